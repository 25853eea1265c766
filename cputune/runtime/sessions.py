"""Session options for an ONNX model. The exported snippet carries this module."""

from typing import Any

from cputune.settings.telemetry import load_onnxruntime


def _session_options(chosen: "Any") -> "Any":
    ort = load_onnxruntime()
    made = ort.SessionOptions()
    if "threads" in chosen:
        made.intra_op_num_threads = chosen["threads"]
    if len(chosen.get("cpus", ())) > 1:
        # The caller is the first thread, and ONNX Runtime numbers CPUs from 1.
        others = ";".join(str(cpu + 1) for cpu in chosen["cpus"][1:])
        made.add_session_config_entry("session.intra_op_thread_affinities", others)
    if "wait" in chosen:
        spin = str(int(chosen["wait"] == "spin"))
        made.add_session_config_entry("session.intra_op.allow_spinning", spin)
    if not chosen.get("packed", True):
        made.add_session_config_entry("session.disable_prepacking", "1")
    if not chosen.get("fused", True):
        made.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    return made
