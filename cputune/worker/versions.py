"""The code that a worker has loaded, so that results from other code are not mixed with its own."""

import os
import sys

from cputune.packages import digest_of_contents, sort_modules


def versions() -> dict[str, str]:
    """Versions of the installed packages in use, and one digest for the user's own modules."""
    standard = os.path.dirname(os.__file__) + os.sep
    files = {}
    for name, module in sys.modules.copy().items():
        file = getattr(module, "__dict__", {}).get("__file__")  # getattr would wake a lazy module
        top = name.partition(".")[0]
        if isinstance(file, str) and top not in ("cputune", "__main__", "__mp_main__"):
            is_standard = file.startswith(standard) and "-packages" not in file[len(standard) :]
            if not is_standard:
                files[name] = file
    found, own = sort_modules(files)
    if digest := digest_of_contents(own):
        found["your modules"] = digest
    return found
