"""Arrays that are windows on a file. Another one on the same file never writes to it."""

import mmap
import os
import re
import zlib
from pathlib import Path
from typing import Any, NamedTuple

from cputune.hardware.sysfs import read
from cputune.workloads.data.layout import Layout, span_of
from cputune.workloads.data.values import is_a


class Window(NamedTuple):
    file: str
    offset: int
    layout: Layout
    is_memmap: bool


def map_under(array: Any) -> Any:
    """The numpy.memmap that `array` is a view of, if any."""
    while (base := getattr(array, "base", None)) is not None:
        if isinstance(base, mmap.mmap):
            return array if is_a(array, "numpy", "memmap") else None
        array = base
    return None


def _kernel_entry(address: int) -> str:
    """What Linux says about the mapping that holds `address`."""
    entries = re.split(r"^([0-9a-f]+)-([0-9a-f]+) ", read(Path("/proc/self/smaps")), flags=re.M)
    for start, end, entry in zip(entries[1::3], entries[2::3], entries[3::3], strict=True):
        if int(start, 16) <= address < int(end, 16):
            return entry
    return ""


def window_of(array: Any) -> Window | None:
    """Where a file holds `array`. None if none does, as after a private change or a deletion."""
    root = map_under(array)
    if root is None or not array.size or not os.path.isfile(root.filename or ""):
        return None
    span = span_of(array)
    offset = root.offset + span.ctypes.data - root.ctypes.data
    window = Window(str(root.filename), offset, Layout.of(array), is_a(array, "numpy", "memmap"))
    entry = _kernel_entry(span.ctypes.data)
    if "(deleted)\n" in entry or os.path.getsize(window.file) < offset + span.size:
        return None
    # The file may be larger than memory, so it is read only if the two can differ.
    if root.mode != "c" or re.search(r"^Anonymous: +0 kB", entry, re.M):
        return window
    return window if zlib.crc32(span) == zlib.crc32(span_of(open_window(window))) else None


def open_window(window: Window) -> Any:
    """The array again. If it is writable, what is written stays in this process."""
    import numpy

    layout = window.layout
    mode: Any = "c" if layout.writeable else "r"
    span = numpy.memmap(window.file, "u1", mode, window.offset, (layout.span_bytes,))
    array = layout.over(span)
    if window.is_memmap:
        array = array.view(numpy.memmap)
        vars(array).update(vars(span))
    return array
