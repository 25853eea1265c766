"""py-spy, which samples the Python and native stacks of a worker and of its children."""

import json
import os
import re
import select
import shutil
import signal
import subprocess
import sys
import sysconfig
import tempfile
from contextlib import suppress
from typing import NamedTuple, Self

from cputune.engine.profiling.stacks import Frame, Stack
from cputune.records.profile import Gap

# py-spy reads the symbols of every loaded library first, which takes longest with PyTorch.
ATTACH_S = 10.0
FINISH_S = 5.0


class Sampled(NamedTuple):
    """The stacks of one Python thread."""

    process: int
    thread: int
    stacks: list[Stack]


def program() -> str | None:
    """The environment's own py-spy comes first, as a kernel's PATH may not lead to it."""
    folders = [sysconfig.get_path("scripts"), sysconfig.get_path("scripts", "posix_user")]
    return shutil.which("py-spy", path=os.pathsep.join(folders)) or shutil.which("py-spy")


def _parsed(speedscope: bytes) -> list[Sampled]:
    document = json.loads(speedscope)
    # The frames that have no file stand for processes, and hold their command lines.
    frames = [
        Frame(each["name"], each["file"], each["line"] or 0) if each["file"] else None
        for each in document["shared"]["frames"]
    ]
    found = []
    for profile in document["profiles"]:
        if ids := re.match(r"Process (\d+) Thread (\d+)", profile["name"]):
            stacks = [tuple(filter(None, (frames[n] for n in s))) for s in profile["samples"]]
            found.append(Sampled(int(ids[1]), int(ids[2]), stacks))
    return found


class Sampler:
    """Samples inside a `with` block. If it cannot, `gap` says why, and nothing is raised."""

    def __init__(self, pid: int, per_second: int) -> None:
        self._options = ["--pid", str(pid), "--rate", str(per_second)]
        self._process: subprocess.Popen[bytes] | None = None
        self.gap: Gap = ""
        self.threads: list[Sampled] = []

    def __enter__(self) -> Self:
        if sys.platform != "linux":  # On macOS py-spy needs root, and reads no native stacks.
            self.gap = "not-linux"
        elif not (path := program()):
            self.gap = "not-installed"
        else:
            self._start(path)
        return self

    def _start(self, path: str) -> None:
        # The file has no name, because what py-spy writes includes command lines.
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 - `stop` closes it
        output = ["--format", "speedscope", "--output", f"/dev/fd/{self._file.fileno()}"]
        wanted = ["--native", "--idle", "--subprocesses", "--full-filenames"]
        try:
            self._process = subprocess.Popen(
                [path, "record", *self._options, *wanted, *output],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                pass_fds=[self._file.fileno()],
                start_new_session=True,
            )
        except OSError:
            self._file.close()
            self.gap = "not-installed"
            return
        try:
            # It prints a line once it has attached, and ends if it cannot.
            assert self._process.stdout
            select.select([self._process.stdout], [], [], ATTACH_S)
        except BaseException:
            self.stop()
            raise

    def stop(self) -> None:
        """Ctrl-C makes py-spy write what it has. If it is killed, the kernel frees the worker."""
        process, self._process = self._process, None
        if process is None:
            return
        with self._file, process:
            try:
                process.send_signal(signal.SIGINT)
                with suppress(subprocess.TimeoutExpired):
                    process.communicate(timeout=FINISH_S)
            finally:
                process.kill()
            try:
                self.threads = _parsed(self._file.read())
            except ValueError:
                self.gap = "refused"

    def __exit__(self, *_: object) -> None:
        self.stop()
