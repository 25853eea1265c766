"""A layer on MKL: cblas_sgemm, or cblas_sgemm_pack once and cblas_sgemm_compute in each call."""

import ctypes
import mmap
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from ctypes import c_float, c_void_p
from functools import partial
from typing import Any

import numpy as np
from numpy import maximum

from cputune.errors import InputError
from cputune.kernels.affinity import check_confined
from cputune.kernels.memory import aligned_empty, pointer_to
from cputune.kernels.mkl_process import mkl_for
from cputune.kernels.spec import MAX_SIZE, Array, Kernel, Plan, Report, Spec

# From mkl_cblas.h.
ROW_MAJOR, NO_TRANSPOSE, PACKED, B_MATRIX = 101, 111, 151, 162
ZERO, HALF, ONE = c_float(0), c_float(0.5), c_float(1)
# MKL lays a packed weight out for a batch size, and computes any other with it. One packing
# serves each of the ranges that these sizes start, which bounds memory and repacking.
PACKING_RANGES = (1, 4, 32, 256)
FLOAT_ZERO = np.zeros((), np.float32)  # NumPy would convert a Python 0 in every call
HUGE_PAGE = 2 * 2**20

Step = partial[Any]


class MklKernel(Kernel):
    def __init__(self, weight: Array, bias: "Array | None", spec: Spec) -> None:
        super().__init__(weight, bias, spec)
        if spec.cpus:
            check_confined(spec.cpus, "MKL")
        self._mkl = mkl_for(spec)
        self._library = self._mkl.library
        # Sets the calling thread's own count, and returns the earlier one (0 if it had none).
        self._swap_threads = ctypes.PyDLL(self._library._name).MKL_Set_Num_Threads_Local
        self._packings: dict[int, c_void_p] = {}

    @contextmanager
    def _own_threads(self) -> Iterator[None]:
        before = self._swap_threads(self.spec.threads or self._library.MKL_Get_Max_Threads())
        try:
            yield
        finally:
            self._swap_threads(before)

    def _pack(self, rows: int) -> c_void_p:
        sizes = (rows, self.outputs, self.inputs)
        with self._own_threads():
            size = self._library.cblas_sgemm_pack_get_size(B_MATRIX, *sizes)
            # MKL asks for megabytes more than it fills. NumPy would back them with huge pages.
            small = self.weight.nbytes < HUGE_PAGE
            packed = pointer_to(
                np.frombuffer(mmap.mmap(-1, size, mmap.MAP_PRIVATE), np.uint8)
                if small
                else aligned_empty(size // 4 + 1)
            )
            source = (ONE, pointer_to(self.weight), self.outputs)
            self._library.cblas_sgemm_pack(
                ROW_MAJOR, B_MATRIX, NO_TRANSPOSE, *sizes, *source, packed
            )
        return packed

    def _product(self, rows: int, x: c_void_p, out: c_void_p) -> Step:
        n, k = self.outputs, self.inputs
        if not self.spec.packed:
            head = (ROW_MAJOR, NO_TRANSPOSE, NO_TRANSPOSE, rows, n, k, ONE)
            weight = pointer_to(self.weight)
            return partial(self._library.cblas_sgemm, *head, x, k, weight, n, ZERO, out, n)
        start = max(size for size in PACKING_RANGES if size <= rows)
        if start not in self._packings:
            self._packings[start] = self._pack(rows)
        operands = (x, k, self._packings[start], n, ZERO, out, n)
        compute = self._library.cblas_sgemm_compute
        return partial(compute, ROW_MAJOR, NO_TRANSPOSE, PACKED, rows, n, k, *operands)

    def _steps(self, rows: int, x: c_void_p, out: c_void_p) -> list[Step]:
        """MKL's own routines for all but relu, which it lacks."""
        mkl, n, count = self._library, self.outputs, rows * self.outputs
        if count > MAX_SIZE:
            raise InputError(f"MKL counts to {MAX_SIZE:,} outputs; split the batch of {rows:,}.")
        steps = [self._product(rows, x, out)]
        if self.bias is not None:
            ones, bias = pointer_to(np.ones(rows, np.float32)), pointer_to(self.bias)
            steps.append(partial(mkl.cblas_sger, ROW_MAJOR, rows, n, ONE, ones, 1, bias, 1, out, n))
        tanh = partial(mkl.vsTanh, count, out, out)
        if self.spec.activation == "tanh":
            steps.append(tanh)
        elif self.spec.activation == "sigmoid":  # (tanh(y / 2) + 1) / 2
            rescale = partial(mkl.vsLinearFrac, count, out, out, HALF, HALF, ZERO, ONE, out)
            steps += [partial(mkl.cblas_sscal, count, HALF, out, 1), tanh, rescale]
        elif self.spec.activation == "gelu":
            gate = pointer_to(aligned_empty(count))
            steps.append(partial(mkl.vsCdfNorm, count, out, gate))
            steps.append(partial(mkl.vsMul, count, out, gate, out))
        return steps

    def plan(self, rows: int) -> Plan:
        if self._mkl.omp:
            self._mkl.omp.check_alive()
        x_pointer, out_pointer = c_void_p(), c_void_p()
        steps = self._steps(rows, x_pointer, out_pointer)
        swap, threads = self._swap_threads, self.spec.threads
        relu = self.spec.activation == "relu"

        def run(x: Array, out: Array, x_at: int, out_at: int) -> None:
            x_pointer.value, out_pointer.value = x_at, out_at
            before = swap(threads) if threads else None
            try:
                for step in steps:
                    step()
            finally:
                if before is not None:
                    swap(before)
            if relu:
                maximum(out, FLOAT_ZERO, out=out)

        return run

    def calls(self, x: Array, out: Array) -> list[Callable[[], object]]:
        steps: list[Callable[[], object]] = [*self._steps(len(x), pointer_to(x), pointer_to(out))]
        if self.spec.activation == "relu":
            steps.append(partial(maximum, out, FLOAT_ZERO, out=out))
        return steps

    def _pack_s(self, rows: int) -> float:
        start = time.perf_counter()
        packed = self._pack(rows)
        elapsed = time.perf_counter() - start
        del packed
        return elapsed

    def report(self, rows: int) -> Report:
        self._mkl.check(self.spec)
        with self._own_threads():
            threads = self._mkl.threads()
        routines = [step.func.__name__ for step in self._steps(rows, c_void_p(), c_void_p())]
        if self.spec.activation == "relu":
            routines.append("np.maximum")
        facts = {"runtime": self._mkl.layer, "processor": self._mkl.processor}
        if self._mkl.omp:
            facts["dynamic"] = str(bool(self._library.MKL_Get_Dynamic()))
        return Report(
            " + ".join(routines),
            threads=threads,
            pack_s=min(self._pack_s(rows), self._pack_s(rows)) if self.spec.packed else None,
            facts=facts,
        )
