"""Running a worker in another Python environment, which need not have cputune."""

import os
import sys
from importlib.util import find_spec
from pathlib import Path

# What a worker imports. They are pure Python or built for every version.
LENT = ("cputune", "cloudpickle", "psutil", "threadpoolctl")


def lending_folder(scratch: Path) -> Path:
    """Links to these packages alone, so that no other stands in for one that is missing there."""
    folder = scratch / "lent"
    if not folder.exists():
        folder.mkdir()
        for spec in filter(None, map(find_spec, LENT)):
            origin = Path(str(spec.origin))
            source = origin.parent if spec.submodule_search_locations else origin
            (folder / source.name).symlink_to(source)
    return folder


def own_path() -> list[str]:
    """The entries of sys.path that hold the user's code, and not this environment's."""
    installed = [os.path.join(prefix, "lib") for prefix in (sys.prefix, sys.base_prefix)]
    return [
        entry
        for entry in sys.path
        if not entry.startswith(tuple(installed)) and not entry.endswith("-packages")
    ]
