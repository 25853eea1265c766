"""ONNX Runtime sessions with the measured options."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .host import load_onnxruntime


def session_entries(options: Mapping[str, Any]) -> dict[str, str]:
    """The options that ONNX Runtime takes as text."""
    entries = {}
    if len(options.get("cpus", ())) > 1:
        # The caller is the first thread, and ONNX Runtime numbers CPUs from 1.
        others = ";".join(str(cpu + 1) for cpu in options["cpus"][1:])
        entries["session.intra_op_thread_affinities"] = others
    if "wait" in options:
        entries["session.intra_op.allow_spinning"] = str(int(options["wait"] == "spin"))
    if not options.get("packed", True):
        entries["session.disable_prepacking"] = "1"
    return entries


def session_options(options: Mapping[str, Any]) -> Any:
    onnxruntime = load_onnxruntime()
    made = onnxruntime.SessionOptions()
    if "threads" in options:
        made.intra_op_num_threads = options["threads"]
    for name, value in session_entries(options).items():
        made.add_session_config_entry(name, value)
    if not options.get("fused", True):
        made.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return made


def open_session(path: Path, settings: Any) -> Any:
    return load_onnxruntime().InferenceSession(str(path), settings, ["CPUExecutionProvider"])
