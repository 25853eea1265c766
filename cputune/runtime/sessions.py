"""ONNX Runtime sessions with the measured options."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .host import load_onnxruntime


def session_options(options: Mapping[str, Any]) -> Any:
    onnxruntime = load_onnxruntime()
    made = onnxruntime.SessionOptions()
    if "threads" in options:
        made.intra_op_num_threads = options["threads"]
    if len(options.get("cpus", ())) > 1:
        # The caller is the first thread, and ONNX Runtime numbers CPUs from 1.
        others = ";".join(str(cpu + 1) for cpu in options["cpus"][1:])
        made.add_session_config_entry("session.intra_op_thread_affinities", others)
    if "wait" in options:
        spin = str(int(options["wait"] == "spin"))
        made.add_session_config_entry("session.intra_op.allow_spinning", spin)
    if not options.get("packed", True):
        made.add_session_config_entry("session.disable_prepacking", "1")
    if not options.get("fused", True):
        made.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return made


def open_session(path: Path, settings: Any) -> Any:
    return load_onnxruntime().InferenceSession(str(path), settings, ["CPUExecutionProvider"])
