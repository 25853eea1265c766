"""The shared libraries in a process. Not from threadpoolctl, whose import sets a variable."""

import ctypes
import os
import re
from pathlib import Path

from cputune.hardware.sysfs import read

# A library that was upgraded after it was loaded is listed as deleted.
_MAPPED = re.compile(r" (/.*\.so\b[^/\n]*?)(?: \(deleted\))?$", re.MULTILINE)


def loaded_libraries(pid: int | None = None) -> tuple[str, ...]:
    """Their paths, for this process or for `pid`. macOS shows only this process's own."""
    process = ctypes.CDLL(None)
    if pid in (None, os.getpid()) and hasattr(process, "_dyld_image_count"):
        image = process._dyld_get_image_name
        image.restype = ctypes.c_char_p
        return tuple(os.fsdecode(image(n) or b"") for n in range(process._dyld_image_count()))
    return tuple(sorted(set(_MAPPED.findall(read(Path(f"/proc/{pid or 'self'}/maps"))))))
