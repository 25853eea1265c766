"""A layer as an ONNX Runtime session."""

import ctypes
import os
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from cputune.errors import UnsupportedError
from cputune.kernels.affinity import allowed_cpus, check_pinnable
from cputune.kernels.graph import layer_model
from cputune.kernels.spec import Array, Kernel, Plan, Report, Spec
from cputune.runtime.graphs import operators_in
from cputune.runtime.host import load_onnxruntime
from cputune.settings.runtimes import ONNX_RUNTIME

ort = load_onnxruntime()

# Binding an array to a session takes about 5 µs, and a loop's arrays keep coming back to the
# same few addresses.
KEPT_BINDINGS = 8
PACKING_TRIES = 8


def _thread_count(spec: Spec) -> int:
    """0 is the library's default pool, which pins itself to every core whatever the mask."""
    inherited = os.environ.get(ONNX_RUNTIME.thread_variables[0], "")
    allowed = allowed_cpus()
    narrowed = len(allowed) if allowed and len(allowed) < (os.cpu_count() or 0) else 0
    return spec.threads or (int(inherited) if inherited.isdecimal() else 0) or narrowed


def _process_threads() -> set[int] | None:
    tasks = Path("/proc/self/task")
    return {int(task.name) for task in tasks.iterdir()} if tasks.is_dir() else None


def _runner(session: Any, binding: Any) -> Callable[[], object]:
    """The native method where it is in its usual place; the public one adds checks for GPUs."""
    try:
        return partial(session._sess.run_with_iobinding, binding._iobinding, None)
    except AttributeError:
        return partial(session.run_with_iobinding, binding)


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
        spec = self.spec
        options = self._options(spec.packed, _thread_count(spec))
        if spec.cpus and (others := range(1, options.intra_op_num_threads)):
            # The calling thread is thread 0 and stays as it is. Processors count from 1.
            processors = ";".join(str(spec.cpus[i % len(spec.cpus)] + 1) for i in others)
            options.add_session_config_entry("session.intra_op_thread_affinities", processors)
        if spec.wait:
            spinning = str(int(spec.wait == "spin"))
            options.add_session_config_entry("session.intra_op.allow_spinning", spinning)
        before = _process_threads()
        self.session = self._open(options)
        after = _process_threads()
        self._pool = {ONNX_RUNTIME.name: 1 + len(after - before)} if before and after else {}

    def forked(self) -> None:
        """Freeing the parent's session would wait for ever on its threads, so it is leaked."""
        if self.session and self.spec.threads != 1:
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(self.session))
            self.session = None

    def _options(self, packed: bool, threads: int) -> Any:
        options, levels = ort.SessionOptions(), ort.GraphOptimizationLevel
        options.graph_optimization_level = (
            levels.ORT_ENABLE_EXTENDED if self.spec.fused else levels.ORT_DISABLE_ALL
        )
        options.intra_op_num_threads = threads
        options.add_session_config_entry("session.disable_prepacking", str(int(not packed)))
        options.add_external_initializers(list(self._constants), list(self._constants.values()))
        return options

    def _open(self, options: Any) -> Any:
        return ort.InferenceSession(self._model, options, providers=["CPUExecutionProvider"])

    def plan(self, rows: int) -> Plan:
        if not self.session:
            self._start()
        session = self.session
        x_shape, out_shape = (rows, self.inputs), (rows, self.outputs)
        bindings: dict[tuple[int, int], tuple[Callable[[], object], Any]] = {}

        def bind(x_at: int, out_at: int) -> tuple[Callable[[], object], Any]:
            if len(bindings) < KEPT_BINDINGS:
                old_x, old_out, binding = 0, 0, session.io_binding()
                execute = _runner(session, binding)
            else:
                old_x, old_out = next(iter(bindings))
                execute, binding = bindings.pop((old_x, old_out))
            if x_at != old_x:
                binding.bind_input("x", "cpu", 0, np.float32, x_shape, x_at)
            if out_at != old_out:
                binding.bind_output("y", "cpu", 0, np.float32, out_shape, out_at)
            bindings[x_at, out_at] = execute, binding
            return execute, binding

        def run(x: Array, out: Array, x_at: int, out_at: int) -> None:
            (bindings.get((x_at, out_at)) or bind(x_at, out_at))[0]()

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
