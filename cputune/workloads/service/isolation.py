"""Keeps a swept server away from the control socket of a gunicorn that the user is running.

Since version 25.1, gunicorn deletes whatever is at its control socket's path when it starts.
"""

import os
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

DEFAULT_SOCKET = "gunicorn.ctl"
NO_SOCKET = "--no-control-socket"
HELP_TIMEOUT_S = 30


def _can_disable_socket(argv: Sequence[str]) -> bool:
    """Whether the command runs a gunicorn that knows the option. Older ones exit on it."""
    for position, word in enumerate(argv):
        is_program = position == 0 or argv[position - 1] in ("-m", "run")
        if is_program and Path(word).name == "gunicorn":
            asking = [*argv[: position + 1], "--help"]
            with suppress(OSError, subprocess.TimeoutExpired):
                shown = subprocess.run(asking, capture_output=True, timeout=HELP_TIMEOUT_S)
                return NO_SOCKET.encode() in shown.stdout
    return False


def server_environment(argv: Sequence[str], folder: Path) -> dict[str, str]:
    """This process's environment, with the empty `folder` as the runtime directory.

    That moves the default socket, even of a gunicorn that a script starts. Links keep the rest
    of the user's runtime directory within reach.
    """
    environment = {**os.environ, "XDG_RUNTIME_DIR": str(folder)}
    with suppress(KeyError, OSError):
        for entry in os.scandir(os.environ["XDG_RUNTIME_DIR"]):
            if entry.name != DEFAULT_SOCKET:
                (folder / entry.name).symlink_to(os.path.abspath(entry.path))
    if _can_disable_socket(argv):  # the command or its configuration may name another path
        environment["GUNICORN_CMD_ARGS"] = f"{os.environ.get('GUNICORN_CMD_ARGS', '')} {NO_SOCKET}"
    return environment
