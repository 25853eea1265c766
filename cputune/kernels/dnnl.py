"""The part of oneDNN 3's C interface that a layer needs. Objects free themselves."""

import ctypes
import threading
import weakref
from collections.abc import Callable, Mapping
from ctypes import byref, c_char_p, c_float, c_int, c_int64, c_size_t, c_void_p
from functools import partial
from typing import Any

from cputune.errors import CputuneError, UnsupportedError
from cputune.kernels import libraries, openmp
from cputune.kernels.memory import aligned_empty, pointer_to
from cputune.kernels.spec import Spec

# From dnnl_types.h and dnnl_common_types.h.
OUT_OF_MEMORY = 1
CPU_ENGINE, IN_ORDER, FLOAT32, USER_SCRATCHPAD, INFERENCE, MAX_DIMS = 1, 1, 3, 1, 96, 12
ANY, VECTOR, ROW_MAJOR, COLUMN_MAJOR = 1, 2, 3, 14
SRC, SRC_1, DST, WEIGHTS, BIAS, SCRATCHPAD = 1, 2, 17, 33, 41, 80
QUERY_IMPLEMENTATION, QUERY_ARGUMENT, QUERY_BLOCKS = 8, 255, 263
BINARY_ADD = 0x1FFF0
# oneDNN's own relu turns NaN into 0. Its elu with a factor of zero is a relu that keeps NaN.
ELTWISE = {"relu": 0x22, "tanh": 0x21, "sigmoid": 0x29, "gelu": 0x31}
ALPHA = c_float(-0.0)  # elu multiplies it by a negative number; the others ignore it
ISAS = {"sse41": 0x1, "avx": 0x3, "avx2": 0x7, "avx512": 0x27}
SEQUENTIAL, OPENMP, TBB = 1, 2, 4


class _Version(ctypes.Structure):
    _fields_ = (("numbers", c_int * 3), ("hash", c_char_p), ("cpu_runtime", ctypes.c_uint))


class _Argument(ctypes.Structure):
    _fields_ = (("role", c_int), ("memory", c_void_p))


class Handle(c_void_p):
    """A oneDNN object. The objects that it was made from live at least as long."""


def check(status: int, action: str = "run a primitive") -> None:
    if status == OUT_OF_MEMORY:
        raise MemoryError(f"oneDNN has no memory to {action}.")
    if status:
        raise CputuneError(f"oneDNN could not {action} (status {status}).")


class Dnnl:
    def __init__(self, spec: Spec) -> None:
        with openmp.starting_with(spec.wait):
            self.library = lib = libraries.load(str(libraries.find("dnnl", "3")))
            lib.dnnl_version.restype = ctypes.POINTER(_Version)
            version = lib.dnnl_version().contents
            self.omp = openmp.serving(lib) if version.cpu_runtime == OPENMP else None
        self.version, self.threading = ".".join(map(str, version.numbers)), version.cpu_runtime
        if self.threading not in (SEQUENTIAL, OPENMP, TBB):  # the others return before they finish
            raise UnsupportedError(
                "this oneDNN is built for SYCL or an outside thread pool; "
                "install onednn-cpu-gomp, or conda-forge's onednn."
            )
        # It refuses a cap once it has been used, as by another package.
        self.cap = spec.isa if spec.isa and not lib.dnnl_set_max_cpu_isa(ISAS[spec.isa]) else None
        lib.dnnl_primitive_desc_query_md.restype = c_void_p
        lib.dnnl_memory_desc_get_size.restype = c_size_t
        self.engine = self.create("engine", CPU_ENGINE, c_size_t(0))

    def create(self, kind: str, *arguments: object, function: str = "") -> Handle:
        handle, function = Handle(), function or f"{kind}_create"
        check(getattr(self.library, f"dnnl_{function}")(byref(handle), *arguments), function)
        destroy = getattr(self.library, f"dnnl_{kind}_destroy")
        # Not at exit, when another thread may still be computing.
        weakref.finalize(handle, _destroy, destroy, handle.value, arguments).atexit = False
        return handle

    @property
    def isa(self) -> str:
        code = self.library.dnnl_get_effective_cpu_isa()
        name = next((name for name, bits in reversed(ISAS.items()) if code & bits == bits), "")
        return name if code == ISAS.get(name) else f"{name} with extensions" if name else "default"

    def layout(self, tag: int, *dims: int) -> Handle:
        arguments = (len(dims), (c_int64 * MAX_DIMS)(*dims), FLOAT32, tag)
        return self.create("memory_desc", *arguments, function="memory_desc_create_with_tag")

    def layout_of(self, descriptor: Handle, role: int) -> Handle:
        borrowed = self.library.dnnl_primitive_desc_query_md(descriptor, QUERY_ARGUMENT, role)
        return self.create("memory_desc", c_void_p(borrowed), function="memory_desc_clone")

    def size(self, layout: Handle) -> int:
        return int(self.library.dnnl_memory_desc_get_size(layout))

    def is_blocked(self, layout: Handle) -> bool:
        blocks = c_int()
        self.library.dnnl_memory_desc_query(layout, QUERY_BLOCKS, byref(blocks))
        return blocks.value > 0

    def memory(self, layout: Handle, data: c_void_p | None = None) -> Handle:
        return self.create("memory", layout, self.engine, data)

    def allocate(self, layout: Handle) -> Handle:
        return self.memory(layout, pointer_to(aligned_empty(self.size(layout) // 4 + 1)))

    def attributes(self, activation: str = "none") -> Handle:
        """With the caller's scratch space, without which a primitive belongs to one thread."""
        attributes, lib = self.create("primitive_attr"), self.library
        check(lib.dnnl_primitive_attr_set_scratchpad_mode(attributes, USER_SCRATCHPAD))
        if activation != "none":
            chain, zero = self.create("post_ops"), c_float(0)
            check(lib.dnnl_post_ops_append_eltwise(chain, ELTWISE[activation], ALPHA, zero))
            check(lib.dnnl_primitive_attr_set_post_ops(attributes, chain))
        return attributes

    def describe(self, operation: str, *arguments: object) -> Handle:
        function = f"{operation}_primitive_desc_create"
        return self.create("primitive_desc", *arguments, function=function)

    def implementation(self, descriptor: Handle) -> str:
        name = c_char_p()
        self.library.dnnl_primitive_desc_query(descriptor, QUERY_IMPLEMENTATION, 0, byref(name))
        return (name.value or b"").decode()

    def post_ops(self, descriptor: Handle) -> list[str]:
        lib, attributes, chain = self.library, c_void_p(), c_void_p()
        check(lib.dnnl_primitive_desc_get_attr(descriptor, byref(attributes)))
        check(lib.dnnl_primitive_attr_get_post_ops(attributes, byref(chain)))
        names, found = {code: name for name, code in ELTWISE.items()}, []
        for index in range(lib.dnnl_post_ops_len(chain)):
            code, unused = c_int(), byref(c_float())
            check(lib.dnnl_post_ops_get_params_eltwise(chain, index, byref(code), unused, unused))
            found.append(names[code.value])
        return found

    def execution(self, descriptor: Handle, memories: Mapping[int, Handle]) -> Callable[[], int]:
        """A call that runs the primitive on these memories, and returns a status."""
        scratch = self.layout_of(descriptor, SCRATCHPAD)
        if self.size(scratch):
            memories = {**memories, SCRATCHPAD: self.allocate(scratch)}
        pairs = [_Argument(role, memory.value) for role, memory in memories.items()]
        arguments: Any = (_Argument * len(pairs))(*pairs)
        arguments.memories = memories
        primitive = self.create("primitive", descriptor)
        stream = self.create("stream", self.engine, IN_ORDER)
        execute = self.library.dnnl_primitive_execute
        return partial(execute, primitive, stream, len(memories), arguments)


def _destroy(destroy: Callable[[c_void_p], int], address: int | None, parts: object) -> None:
    """`parts` is unused. Holding it keeps the object's ingredients alive until it is destroyed."""
    destroy(c_void_p(address))


_started: list[Dnnl] = []
_lock = threading.Lock()


def dnnl_for(spec: Spec) -> Dnnl:
    """Raises UnsupportedError if this process's oneDNN cannot be what `spec` asks."""
    with _lock:
        if not _started:
            _started.append(Dnnl(spec))
        dnnl = _started[0]
        if spec.isa not in (None, dnnl.isa):
            if dnnl.cap == spec.isa:
                raise UnsupportedError(f"this CPU has no {spec.isa}; oneDNN finds {dnnl.isa}.")
            raise UnsupportedError(
                f"oneDNN uses {dnnl.isa}, not isa={spec.isa}: it takes one cap per process, "
                "from the first layer."
            )
        if dnnl.omp:
            dnnl.omp.check_alive()
            dnnl.omp.check_wait(spec.wait)
            return dnnl
    usable = (None, 1) if dnnl.threading == SEQUENTIAL else (None,)
    if spec.threads not in usable or spec.wait or spec.dynamic is not None:
        raise UnsupportedError(
            "this oneDNN is built without OpenMP; leave threads, wait and dynamic out."
        )
    return dnnl
