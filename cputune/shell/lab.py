"""`cputune lab`."""

import os
import sys
from pathlib import Path

from cputune.bundled import bundled
from cputune.errors import InputError

TUNER = "00-tuner.ipynb"
DEFAULT_FOLDER = Path("cputune-notebooks")


def _home(folder: Path) -> Path:
    """From inside a copy of the notebooks, the default is that copy and not a new one in it."""
    if folder != DEFAULT_FOLDER:
        return folder
    here = Path.cwd()
    around = [here, *(parent for parent in here.parents if parent.name == folder.name)]
    return next((each for each in around if (each / TUNER).is_file()), folder)


def copy_notebooks(folder: Path) -> list[str]:
    """Copy the notebooks that `folder` lacks, and say what was done. It replaces nothing."""
    lines = []
    try:
        folder = _home(folder)
        folder.mkdir(parents=True, exist_ok=True)
        for source in sorted(bundled("notebooks").glob("*.ipynb")):
            target = folder / source.name
            if not os.path.lexists(target):
                target.write_bytes(source.read_bytes())
                lines.append(f"copied {target}")
            elif not target.is_file() or target.read_bytes() != source.read_bytes():
                lines.append(f"kept your {target} (delete it to get a fresh copy)")
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror}; name another.") from None
    return lines or [f"{folder} already has the notebooks"]


def start_jupyterlab(folder: Path) -> None:
    """Become JupyterLab, with the tuner open."""
    command = [sys.executable, "-P", "-m", "jupyterlab", f"--LabApp.default_url=/lab/tree/{TUNER}"]
    if os.geteuid() == 0:  # as in most containers; JupyterLab would otherwise refuse to start
        command.append("--allow-root")
    sys.stdout.flush()
    os.chdir(_home(folder))
    os.execv(sys.executable, command)
