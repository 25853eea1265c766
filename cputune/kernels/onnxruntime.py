"""A layer as an ONNX Runtime session."""

import ctypes
import os
import tempfile
import time
from collections.abc import Callable
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import numpy as np

from cputune.errors import UnsupportedError
from cputune.kernels.affinity import allowed_cpus, check_pinnable
from cputune.kernels.graph import layer_model
from cputune.kernels.spec import Array, Kernel, Plan, Report, Spec
from cputune.runtime.graphs import operators_in
from cputune.runtime.host import load_onnxruntime, thread_ids
from cputune.runtime.sessions import session_options
from cputune.settings.runtimes import ONNX_RUNTIME

ort = load_onnxruntime()

PACKING_TRIES = 8


def _thread_count(spec: Spec) -> int:
    """The pool's size, or 0 for the default. That ignores a CPU mask, so a mask sets a size."""
    inherited = os.environ.get(ONNX_RUNTIME.thread_variables[0], "")
    allowed = allowed_cpus()
    narrowed = len(allowed) if allowed and len(allowed) < (os.cpu_count() or 0) else 0
    return spec.threads or (int(inherited) if inherited.isdecimal() else 0) or narrowed


class SessionKernel(Kernel):
    def __init__(self, weight: Array, bias: "Array | None", spec: Spec) -> None:
        super().__init__(weight, bias, spec)
        if spec.cpus:
            check_pinnable(spec.cpus)
        self._model = layer_model(self.inputs, self.outputs, bias is not None, spec)
        arrays = {"w": weight} if bias is None else {"w": weight, "b": bias}
        self._constants = {name: ort.OrtValue.ortvalue_from_numpy(a) for name, a in arrays.items()}
        self._start()

    def _start(self) -> None:
        spec, threads = self.spec, _thread_count(self.spec)
        pool: dict[str, Any] = {"wait": spec.wait} if spec.wait else {}
        if spec.cpus:
            pool["cpus"] = list(islice(cycle(spec.cpus), threads))
        before = thread_ids()
        self.session = self._open(self._options(spec.packed, threads, **pool))
        self._pool = {ONNX_RUNTIME.name: 1 + len(thread_ids() - before)} if before else {}

    def forked(self) -> None:
        """Freeing the parent's session would wait for ever on its threads, so it is leaked."""
        if self.session and self.spec.threads != 1:
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(self.session))
            self.session = None

    def _options(self, packed: bool, threads: int, **pool: Any) -> Any:
        fused = self.spec.fused
        options = session_options({"packed": packed, "fused": fused, "threads": threads, **pool})
        if fused:
            options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
        options.add_external_initializers(list(self._constants), list(self._constants.values()))
        return options

    def _open(self, options: Any) -> Any:
        return ort.InferenceSession(self._model, options, providers=["CPUExecutionProvider"])

    def plan(self, rows: int) -> Plan:
        if not self.session:
            self._start()
        session, binding = self.session, self.session.io_binding()
        bound_x = bound_out = 0

        def run(x: Array, out: Array, x_at: int, out_at: int) -> None:
            # Binding takes as long as a small product, so an array that comes again stays bound.
            nonlocal bound_x, bound_out
            if x_at != bound_x:
                binding.bind_input("x", "cpu", 0, np.float32, x.shape, x_at)
                bound_x = x_at
            if out_at != bound_out:
                binding.bind_output("y", "cpu", 0, np.float32, out.shape, out_at)
                bound_out = out_at
            session.run_with_iobinding(binding)

        return run

    def calls(self, x: Array, out: Array) -> list[Callable[[], object]]:
        binding = self.session.io_binding()
        binding.bind_ortvalue_input("x", ort.OrtValue.ortvalue_from_numpy(x))
        binding.bind_ortvalue_output("y", ort.OrtValue.ortvalue_from_numpy(out))
        return [partial(self.session.run_with_iobinding, binding)]

    def _optimised_operators(self) -> list[str]:
        options = self._options(packed=False, threads=1)
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "optimised.onnx")
            options.optimized_model_filepath = str(path)
            # Keeps the weight out of the file that is parsed.
            options.add_session_config_entry(
                "session.optimized_model_external_initializers_file_name", "weights"
            )
            self._open(options)
            return operators_in(path)

    def _pack_s(self) -> float | None:
        """The library does not time its packing: this is how much longer a session takes."""

        def opening_s(packed: bool) -> float:
            options = self._options(packed, threads=1)
            start = time.perf_counter()
            session = self._open(options)
            elapsed = time.perf_counter() - start
            del session
            return elapsed

        packed_s, plain_s = opening_s(True), opening_s(False)
        for _ in range(PACKING_TRIES):
            packed_s, plain_s = min(packed_s, opening_s(True)), min(plain_s, opening_s(False))
            if packed_s > plain_s:
                return packed_s - plain_s
        return None  # lost in noise

    def report(self, rows: int) -> Report:
        operators, steps = self._optimised_operators(), self.epilogue
        if len(operators) != (1 if self.spec.fused else 1 + len(steps)):
            raise UnsupportedError(
                f"ONNX Runtime runs {', '.join(operators)}, which is not fused={self.spec.fused}."
            )
        return Report(
            " + ".join(operators),
            f"{operators[0]}({', '.join(steps)})" if self.spec.fused else "none",
            self._pool,
            self._pack_s() if self.spec.packed else None,
        )
