"""The temporary folders that Python would remove at exit. A worker is killed before it can."""

import os
import sys
import weakref


def temporary_folders() -> set[str]:
    """Those of each live `tempfile.TemporaryDirectory` that this process or its template made."""
    if not (tempfile := sys.modules.get("tempfile")):
        return set()
    # Only the registry tells a folder that this process owns from one that was pickled to it.
    finalizers = list(getattr(weakref.finalize, "_registry", ()))
    return {
        os.path.abspath(owner.name)
        for owner, _, _, keywords in filter(None, (each.peek() for each in finalizers))
        if isinstance(owner, tempfile.TemporaryDirectory) and keywords.get("delete", True)
    }
