"""What one run of a command loaded, as the dynamic loader and Python themselves report it.

Looking at the processes from outside would miss a different part each time, and a sweep is
resumed only if this comes out the same.
"""

import hashlib
import os
import re
import shutil
from pathlib import Path

from cputune.packages import digest_of_contents, sort_modules

# It runs in any Python that the command starts, and then gives way to the user's own.
_SITECUSTOMIZE = """
import atexit, os, sys

def report(folder=os.path.dirname(__file__)):
    try:
        with open(os.path.join(folder, "modules.%d" % os.getpid()), "wb") as out:
            for name, module in list(sys.modules.items()):
                file = getattr(module, "__dict__", {}).get("__file__")
                if isinstance(file, str) and name != "sitecustomize":
                    out.write(os.fsencode("%s\\0%s\\0" % (name, os.path.abspath(file))))
    except Exception:
        pass

atexit.register(report)
sys.path[:] = [entry for entry in sys.path if entry != os.path.dirname(__file__)]
this = sys.modules.pop("sitecustomize")
try:
    import sitecustomize
except ImportError:
    sys.modules["sitecustomize"] = this
"""


def _environment_of(python: str) -> list[str]:
    """Every package that a Python has, by name and version."""
    return [path.name for path in Path(python).parents[1].glob("lib/python*/*-packages/*-info")]


class Footprint:
    """Run the command with `environment`, and then read what it left in `folder`."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        (folder / "sitecustomize.py").write_text(_SITECUSTOMIZE)
        path = filter(None, [str(folder), os.environ.get("PYTHONPATH")])
        self.environment = os.environ | {
            "PYTHONPATH": os.pathsep.join(path),
            "LD_DEBUG": "files",
            "LD_DEBUG_OUTPUT": str(folder / "loader"),
        }

    def _logged(self, event: str) -> set[str]:
        logs = (os.fsdecode(log.read_bytes()) for log in self._folder.glob("loader.*"))
        return {name for log in logs for name in re.findall(rf"\t{event}: (.+)", log)}

    def libraries(self) -> set[str]:
        """The paths of shared libraries. Only glibc's loader reports them."""
        return set(map(os.path.realpath, self._logged("calling init")))

    def versions(self, program: str) -> dict[str, str]:
        """Names, versions and digests. The keys differ from those of the worker's own packages."""
        found, others = dict[str, str](), list[str]()
        for report in sorted(self._folder.glob("modules.*")):
            words = os.fsdecode(report.read_bytes()).split("\0")
            packages, left = sort_modules(dict(zip(words[::2], words[1::2], strict=False)))
            found |= packages
            others += left
        names = {program, *self._logged("initialize program")}
        programs = [os.path.abspath(path) for path in map(shutil.which, names) if path]
        found["other modules"] = digest_of_contents(others)
        found["programs and libraries"] = digest_of_contents([*programs, *self.libraries()])
        pythons = [path for path in programs if Path(path).name.startswith("python")]
        if pythons and not others:  # python -I reads no PYTHONPATH, and os._exit makes no report
            installed = sorted({name for path in pythons for name in _environment_of(path)})
            found["packages"] = hashlib.sha256(repr(installed).encode()).hexdigest()[:16]
        return {f"{name} (command)": version for name, version in found.items() if version}
