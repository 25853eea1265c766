"""A layer on oneDNN: plain or reordered weights, and post-ops or separate primitives."""

import ctypes
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from ctypes import c_float, c_void_p
from dataclasses import dataclass
from typing import Any

from cputune.errors import UnsupportedError
from cputune.kernels import dnnl as c
from cputune.kernels.affinity import check_confined
from cputune.kernels.dnnl import Handle
from cputune.kernels.memory import pointer_to
from cputune.kernels.spec import Array, CannotPackError, Kernel, Plan, Report, Spec

# Either primitive may be the one that packs weights, depending on the version and the CPU.
MATMUL, INNER_PRODUCT = "matmul", "inner_product_forward"
USUAL_ROWS = 64


@dataclass(frozen=True, slots=True)
class Product:
    descriptor: Handle
    operation: str
    weight_layout: Handle


class DnnlKernel(Kernel):
    def __init__(self, weight: Array, bias: "Array | None", spec: Spec) -> None:
        super().__init__(weight, bias, spec)
        if spec.cpus:
            check_confined(spec.cpus, "oneDNN")
        self._dnnl = c.dnnl_for(spec)
        self._omp = self._dnnl.omp.library if self._dnnl.omp else None
        # Primitives size their scratch space for a thread count, so it is fixed here for good.
        self._threads = self._thread_count()
        self._packings: list[tuple[Handle, Handle]] = []
        with self._own_threads():
            self._usual = self._blocked(USUAL_ROWS) if spec.packed else None
        # A single row or column is contiguous as it is, and oneDNN leaves it so.
        if spec.packed and not self._usual and min(weight.shape) > 1:
            raise self._cannot_pack()

    def _thread_count(self) -> int:
        if not (omp := self._dnnl.omp):
            return 1
        granted = omp.team(self.spec.threads or omp.library.omp_get_max_threads())
        if granted < (self.spec.threads or 1):
            raise UnsupportedError(
                f"OpenMP grants {granted} of threads={self.spec.threads}; use fewer, or unset "
                "what limits it, such as OMP_THREAD_LIMIT."
            )
        return granted

    def _cannot_pack(self) -> CannotPackError:
        return CannotPackError(
            f"oneDNN {self._dnnl.version} has no packed layout for a {self.inputs}x{self.outputs} "
            f"weight with {self._dnnl.isa} instructions; use packed=False."
        )

    @contextmanager
    def _own_threads(self) -> Iterator[None]:
        if not self._omp:
            yield
            return
        before = self._omp.omp_get_max_threads()
        try:
            self._omp.omp_set_num_threads(self._threads)
            yield
        finally:
            self._omp.omp_set_num_threads(before)

    def _weight_layout(self, operation: str, free: bool = False) -> Handle:
        """The weight as it is, or with `free` in any layout. An inner product transposes it."""
        if operation == MATMUL:
            return self._dnnl.layout(c.ANY if free else c.ROW_MAJOR, self.inputs, self.outputs)
        return self._dnnl.layout(c.ANY if free else c.COLUMN_MAJOR, self.outputs, self.inputs)

    def _describe(self, operation: str, rows: int, weight: Handle) -> Product:
        dnnl, fused = self._dnnl, self.spec.fused
        bias = None
        if fused and self.bias is not None:
            shape = (c.ROW_MAJOR, 1) if operation == MATMUL else (c.VECTOR,)
            bias = dnnl.layout(*shape, self.outputs)
        descriptor = dnnl.describe(
            operation,
            dnnl.engine,
            *([c.INFERENCE] if operation == INNER_PRODUCT else []),
            dnnl.layout(c.ROW_MAJOR, rows, self.inputs),
            weight,
            bias,
            dnnl.layout(c.ROW_MAJOR, rows, self.outputs),
            dnnl.attributes(self.spec.activation if fused else "none"),
        )
        return Product(descriptor, operation, dnnl.layout_of(descriptor, c.WEIGHTS))

    def _blocked(self, rows: int) -> Product | None:
        for operation in (MATMUL, INNER_PRODUCT):
            product = self._describe(operation, rows, self._weight_layout(operation, free=True))
            if self._dnnl.is_blocked(product.weight_layout):
                return product
        return None

    def _product(self, rows: int) -> Product:
        if not self._usual:
            return self._describe(MATMUL, rows, self._weight_layout(MATMUL))
        usual = self._usual
        return self._blocked(rows) or self._describe(usual.operation, rows, usual.weight_layout)

    def _reorder(self, product: Product) -> tuple[Handle, Callable[[], int]]:
        """New memory for the packed weight, and the call that fills it."""
        dnnl, plain = self._dnnl, self._weight_layout(product.operation)
        source = dnnl.memory(plain, pointer_to(self.weight))
        packed = dnnl.allocate(product.weight_layout)
        ends = (plain, dnnl.engine, product.weight_layout, dnnl.engine)
        reorder = dnnl.describe("reorder", *ends, dnnl.attributes())
        return packed, dnnl.execution(reorder, {c.SRC: source, c.DST: packed})

    def _weight_for(self, product: Product) -> Handle:
        if not self._usual:
            return self._dnnl.memory(product.weight_layout, pointer_to(self.weight))
        for layout, packed in self._packings:
            if self._dnnl.library.dnnl_memory_desc_equal(layout, product.weight_layout):
                return packed
        packed, fill = self._reorder(product)
        c.check(fill())
        self._packings.append((product.weight_layout, packed))
        return packed

    def _primitives(
        self, product: Product, x: Handle, out: Handle
    ) -> Iterator[tuple[Handle, dict[int, Handle]]]:
        """Each primitive's descriptor and memories, in the order that they run."""
        dnnl, activation = self._dnnl, self.spec.activation
        memories = {c.SRC: x, c.WEIGHTS: self._weight_for(product), c.DST: out}
        if self.spec.fused and self.bias is not None:
            layout = dnnl.layout_of(product.descriptor, c.BIAS)
            memories[c.BIAS] = dnnl.memory(layout, pointer_to(self.bias))
        yield product.descriptor, memories
        if self.spec.fused:
            return
        y, in_place = dnnl.layout_of(product.descriptor, c.DST), {c.SRC: out, c.DST: out}
        if self.bias is not None:
            row = dnnl.layout(c.ROW_MAJOR, 1, self.outputs)
            add = dnnl.describe("binary", dnnl.engine, c.BINARY_ADD, y, row, y, dnnl.attributes())
            yield add, {**in_place, c.SRC_1: dnnl.memory(row, pointer_to(self.bias))}
        if activation != "none":
            operands = (c.INFERENCE, c.ELTWISE[activation], y, y, c.ALPHA, c_float(0))
            yield (
                dnnl.describe("eltwise_forward", dnnl.engine, *operands, dnnl.attributes()),
                in_place,
            )

    def _ends(self, rows: int) -> tuple[Handle, Handle]:
        """Memories for x and out, which point nowhere yet."""
        layout, memory = self._dnnl.layout, self._dnnl.memory
        x, out = (layout(c.ROW_MAJOR, rows, width) for width in (self.inputs, self.outputs))
        return memory(x), memory(out)

    def _steps(self, rows: int, x: Handle, out: Handle) -> list[Callable[[], int]]:
        with self._own_threads():
            primitives = self._primitives(self._product(rows), x, out)
            return [self._dnnl.execution(*primitive) for primitive in primitives]

    def plan(self, rows: int) -> Plan:
        if self._dnnl.omp:
            self._dnnl.omp.check_alive()
        x_memory, out_memory = self._ends(rows)
        steps = self._steps(rows, x_memory, out_memory)
        point = ctypes.PyDLL(self._dnnl.library._name).dnnl_memory_set_data_handle
        omp: Any = self._omp
        threads = self._threads
        get_threads = omp.omp_get_max_threads if omp else lambda: threads
        # oneDNN divides some work in advance, and a thread that is not granted leaves its part out.
        get_dynamic = omp.omp_get_dynamic if omp and threads > 1 else None

        def run(x: Array, out: Array, x_at: int, out_at: int) -> None:
            point(x_memory, c_void_p(x_at))
            point(out_memory, c_void_p(out_at))
            before, dynamic = get_threads(), get_dynamic and get_dynamic()
            other = before != threads or dynamic
            try:
                if other:
                    omp.omp_set_num_threads(threads)
                    if dynamic:
                        omp.omp_set_dynamic(0)
                for step in steps:
                    if status := step():
                        c.check(status)
            finally:
                if other:
                    omp.omp_set_num_threads(before)
                    if dynamic:
                        omp.omp_set_dynamic(1)

        return run

    def calls(self, x: Array, out: Array) -> list[Callable[[], object]]:
        layout, memory = self._dnnl.layout, self._dnnl.memory
        ends = [memory(layout(c.ROW_MAJOR, *a.shape), pointer_to(a)) for a in (x, out)]
        return [*self._steps(len(x), *ends)]

    def _pack_s(self, product: Product) -> float:
        _, fill = self._reorder(product)
        start = time.perf_counter()
        c.check(fill())
        return time.perf_counter() - start

    def report(self, rows: int) -> Report:
        dnnl, spec = c.dnnl_for(self.spec), self.spec
        with self._own_threads():
            product = self._product(rows)
            if spec.packed and not dnnl.is_blocked(product.weight_layout):
                raise self._cannot_pack()
            primitives = self._primitives(product, *self._ends(rows))
            names = [dnnl.implementation(descriptor) for descriptor, _ in primitives]
            pack_s = min(self._pack_s(product), self._pack_s(product)) if spec.packed else None
            omp = dnnl.omp
            threads = {omp.runtime.name: omp.library.omp_get_max_threads()} if omp else {}
        fused = ["bias"] if dnnl.size(dnnl.layout_of(product.descriptor, c.BIAS)) else []
        fused += dnnl.post_ops(product.descriptor)
        if fused != (self.epilogue if spec.fused else []):
            raise UnsupportedError(
                f"oneDNN fuses {', '.join(fused) or 'nothing'}, which is not fused={spec.fused}."
            )
        operation = product.operation.removesuffix("_forward")
        return Report(
            " + ".join(names),
            f"{operation}({', '.join(fused)})" if fused else "none",
            threads,
            pack_s,
            {"primitive": operation, "isa": dnnl.isa, "oneDNN": dnnl.version},
        )
