"""What ONNX Runtime and OpenVINO made of a graph, as they tell it."""

import hashlib
import os
import re
import tempfile
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from cputune.runtime.backends.openvino import PROVIDERS
from cputune.runtime.sessions import _session_options
from cputune.settings.axes import FUSED, PACKED
from cputune.settings.telemetry import load_onnxruntime
from cputune.units import counted
from cputune.workloads.job import SCRATCH_VARIABLE

SHOWN_OPERATORS = 6
_PRODUCTS = ("FullyConnected", "Convolution", "MatMul")


def _listed(counts: Counter[str]) -> str:
    shown = [f"{count} {name}" for name, count in counts.most_common(SHOWN_OPERATORS)]
    return ", ".join([*shown, "others"] if len(counts) > SHOWN_OPERATORS else shown)


def _optimisations(path: Path) -> str:
    """What optimisation put into the graph, and what it took out."""
    from cputune.kernels.graph import operators_in

    with tempfile.TemporaryDirectory(dir=os.environ[SCRATCH_VARIABLE]) as folder:
        options = _session_options({PACKED.name: False, "threads": 1})
        options.log_severity_level = 3
        options.optimized_model_filepath = os.path.join(folder, "optimised.onnx")
        options.add_session_config_entry(
            "session.optimized_model_external_initializers_file_name", "weights"
        )
        load_onnxruntime().InferenceSession(str(path), options, PROVIDERS)
        after = Counter(operators_in(Path(options.optimized_model_filepath)))
    before = Counter(operators_in(path))
    added, removed = _listed(after - before), _listed(before - after)
    return f"{added or 'nothing new'} in place of {removed}" if removed else added or "none"


def onnxruntime_facts(path: Path, options: Mapping[str, Any]) -> dict[str, str]:
    if not options.get(FUSED.name, True):
        return {"fusions": "none"}
    # Writing the graph out is slow, and every worker that fuses gets the same one.
    name = hashlib.sha256(os.fsencode(path)).hexdigest()[:16]
    if not (shared := Path(os.environ[SCRATCH_VARIABLE], f"fusions-{name}")).exists():
        shared.write_text(_optimisations(path))
    return {"fusions": shared.read_text()}


def openvino_facts(compiled: Any) -> dict[str, str]:
    """Its kernels for products, which run on packed weights, and those that took others in."""
    kernels, merged = Counter[str](), Counter[str]()
    operations = 0
    for node in compiled.get_runtime_model().get_ops():
        info = node.get_rt_info()
        kind, kernel, sources = (
            info[key].astype(str) for key in ("layerType", "primitiveType", "originalLayersNames")
        )
        if kind in _PRODUCTS:
            kernels[f"{kind} ({kernel})"] += 1
        if kind not in ("Const", "Input", "Output") and (count := len(set(sources.split(",")))) > 1:
            merged["generated loop" if kind == "Subgraph" else kind] += 1
            operations += count
    fusions = f"{_listed(merged)} in place of {operations} operations" if merged else "none"
    return {"implementation": _listed(kernels) or "no matrix product", "fusions": fusions}


def openvino_threads(compiled: Any) -> int:
    return int(compiled.get_property("INFERENCE_NUM_THREADS"))


def inductor_facts(library: Path) -> dict[str, str]:
    """From the C++ that it wrote."""
    source = library.with_suffix(".cpp").read_text(errors="replace")
    products = Counter(re.findall(r"aoti_torch_cpu_+(\w*(?:linear|conv|mm)\w*)\(", source))
    loops = len(set(re.findall(r"\bcpp_fused_\w+", source)))
    return {
        "implementation": _listed(products) or "no matrix product",
        "fusions": counted(loops, "generated loop") if loops else "none",
    }
