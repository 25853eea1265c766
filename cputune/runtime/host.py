"""What this CPU can do, and loading libraries without their noise and their usage reports."""

import functools
import importlib
import io
import logging
import os
import platform
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any

# The values of oneDNN's limit on instructions that leave out VNNI.
_CAPS_WITHOUT_VNNI = ("SSE41", "AVX", "AVX2", "AVX512_CORE")


@functools.cache
def cpu_flags() -> frozenset[str]:
    """The instruction sets that Linux lists for this CPU. Other systems list none."""
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    flags = next((line for line in lines if line.startswith(("flags", "Features"))), "")
    return frozenset(flags.split()[2:])


def has_bfloat16() -> bool:
    return not cpu_flags().isdisjoint({"avx512_bf16", "amx_bf16"})


def has_vnni() -> bool:
    """Whether sums of 8-bit products are exact. An x86 CPU without VNNI clips them to 16 bits."""
    if platform.machine() != "x86_64":
        return True
    cap = os.environ.get("ONEDNN_MAX_CPU_ISA") or os.environ.get("DNNL_MAX_CPU_ISA", "")
    return cap.upper() not in _CAPS_WITHOUT_VNNI and any("vnni" in flag for flag in cpu_flags())


def core_count() -> int:
    """The physical cores that this process may use. Only Linux tells them from other CPUs."""
    try:
        files = (f"cpu{cpu}/topology/thread_siblings_list" for cpu in os.sched_getaffinity(0))
        return len({Path("/sys/devices/system/cpu", file).read_text() for file in files})
    except (AttributeError, OSError):
        return os.cpu_count() or 1


def thread_ids() -> set[str]:
    """The threads of this process. Only Linux lists them."""
    return set(os.listdir("/proc/self/task")) if os.path.isdir("/proc/self/task") else set()


@contextmanager
def variables(**values: str) -> Iterator[None]:
    """Set the environment variables that the user has not set, and remove them afterwards."""
    added = {name: value for name, value in values.items() if name not in os.environ}
    os.environ.update(added)
    try:
        yield
    finally:
        for name in added:
            os.environ.pop(name, None)


def load_onnxruntime() -> Any:
    """Import ONNX Runtime with its telemetry off, unless the user has chosen otherwise."""
    with variables(ORT_DISABLE_TELEMETRY="1"):
        return importlib.import_module("onnxruntime")


@contextmanager
def quietly() -> Iterator[None]:
    """Hide the warnings, progress bars and graph dumps of exporters and quantisers."""
    disabled = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            redirect_stdout(io.StringIO()),
            redirect_stderr(io.StringIO()),
            variables(ORT_DISABLE_TELEMETRY="1"),
        ):
            yield
    finally:
        logging.disable(disabled)
