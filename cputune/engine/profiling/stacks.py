"""What one sampled stack was doing, and on behalf of which line."""

import os
import re
import sys
from collections.abc import Sequence
from functools import lru_cache
from itertools import takewhile
from typing import Literal, NamedTuple

from cputune.records.profile import Site
from cputune.settings.runtimes import GNU_OPENMP, INTEL_OPENMP, OPENBLAS, TBB, runtimes_in
from cputune.worker.faults import PACKAGE
from cputune.worker.profiled import profiled_call

State = Literal["python", "native", "waiting"]

_NATIVE_SOURCE = re.compile(r"\.(pyx|pxd|pxi|tp|c|cc|cpp|cxx|h|hpp|rs|S|s|f|f90)$")
# Where Python was built with debugging information, its extensions show as their source files.
_STANDARD_SOURCE = r"(?:.*/)?Modules/(?:clinic/)?_?([a-z0-9]+?)(?:module)?[./_](?:.*\.)?[ch]$"
_SYSTEM = re.compile(r"(lib(c|m|rt|dl|pthread|stdc\+\+|gcc_s)[.-]|ld-|\[)")
_INTERPRETER = re.compile(r"(lib)?python[\d.]*t?(\.so|$)")
_ALLOCATOR_LIBRARY = re.compile(r"lib(tc|je|mi)malloc")
_ALLOCATES = re.compile(
    r"(__libc_|_int_)?(malloc|calloc|realloc|c?free|(posix_)?memalign|aligned_alloc)$"
    r"|operator (new|delete)|_*(s?brk|mmap(64)?|munmap|mremap|madvise)$"
)
_BLOCKS = re.compile(
    r"sleep|wait|poll|select|futex|acquire_lock|mutex_lock|flock|fcntl|recv|accept|connect|"
    r"f(data)?sync|^_*(libc_)?(p?read|p?write|send|syscall)"
)
# The parts of OpenBLAS in which a thread hands out work, or spins until others have done it.
_OPENBLAS_OVERHEAD = re.compile(r"exec_blas|inner_thread|blas_thread")
# The parts of NumPy that check arguments and make arrays. They cost the same for any size, so they
# show only where Python makes very many small calls, and count as Python's time.
_NUMPY_DISPATCH = re.compile(
    r"ufunc_|PyUFunc_|NpyIter_|npyiter_(?!copy|buffered)|dispatcher_|gentype_|promote_|"
    r"PyArray_(Discover|NewFrom|From|Scalar)|npy_\w+_floatstatus|get_view_from_index|is_anyscalar"
)
_POOL_RUNTIMES = {GNU_OPENMP.name, INTEL_OPENMP.name, TBB.name}
_POOL_PACKAGES = {"threading", "queue", "multiprocessing", "concurrent", "joblib", "loky"}
# A pool reaches these on its way to a process, and so may the user's own code.
_PLUMBING = {
    "select",
    "selectors",
    "posixsubprocess",
    "pickle",
    "cloudpickle",
    "contextlib",
    "subprocess",
    "runpy",
    "weakref",
}
# A pool calls its tasks from these functions. Between tasks, they wait only for a lock.
_RUNS_TASK = re.compile(
    r"(\w+\.)?(run|__call__|worker|(star)?mapstar|_process_(worker|chunk))(\.<locals>.*)?$"
)
_TASKS_WAIT = re.compile(r"sleep|poll|select|recv|accept|connect|read$|write$|send|sync")
# A thread that wakes another often gives up its CPU there, so far too many samples show these.
_HANDS_OVER = re.compile(r"sem_post|pthread_cond_(signal|broadcast)")
_TORCH_OPERATOR = re.compile(r"at::_ops::(\w+)::call")
_TORCH_LAYERS = re.compile(r"/torch/nn/modules/(?!module|container)")
_PUBLIC = re.compile(r"[A-Za-z]\w*(\.([a-z]\w*|__\w+__))?")
# How the kernels of PyTorch and NumPy spell the 16-bit formats.
_NARROW = {
    "bfloat16": re.compile(r"c10::BFloat16|bf16"),
    "float16": re.compile(r"c10::Half|fp16|\bHALF_|npy_half"),
}


class Frame(NamedTuple):
    function: str
    file: str
    line: int

    @property
    def is_native(self) -> bool:
        if self.file.endswith(".py") or self.file.startswith("<"):
            return False
        return not self.line or bool(_NATIVE_SOURCE.search(self.file))


Stack = tuple[Frame, ...]
"""The outermost frame comes first."""


class Doing(NamedTuple):
    state: State
    site: Site | None
    """The innermost line of the user's own or, without one, of a library's public code."""
    is_blocked: bool = False
    """Native code that waits for its own threads counts as working, although it is blocked."""
    runtime: str = ""
    overhead_of: str = ""
    """The pool that it starts, feeds or waits for."""
    operator: str = ""
    precision: str = ""
    """The 16-bit format in which it computes, if any."""
    imports: bool = False
    allocates: bool = False


@lru_cache(maxsize=4096)
def package_of(file: str) -> str:
    """The installed package or standard module that a file belongs to; empty for the user's own."""
    if file.startswith(PACKAGE):
        return "cputune"
    patterns = (
        r".*/(?:site|dist)-packages/(\w+)",
        r".*/lib(?:64)?/python3\.\d+t?/(?:lib-dynload/_?)?(\w+)",
        r"<frozen (\w+)",
        _STANDARD_SOURCE,
        r"<(__array_function__|decorator)",
    )
    return next((found[1] for each in patterns if (found := re.match(each, file))), "")


@lru_cache(maxsize=4096)
def _runtime_of(file: str) -> str:
    return min(runtimes_in([file]), default="")


def _is_system(frame: Frame) -> bool:
    """Whether a native frame is in the interpreter or the C library, and so in no extension."""
    name = os.path.basename(frame.file)
    return any(each.match(name) for each in (_SYSTEM, _INTERPRETER, _ALLOCATOR_LIBRARY))


def inside_call(stack: Stack) -> Stack | None:
    """The part of a worker's stack that belongs to the workload; None between calls."""
    for depth, frame in enumerate(stack):
        if frame.function == profiled_call.__name__ and package_of(frame.file) == "cputune":
            return stack[depth + 1 :]
    return None


def shown_file(file: str) -> str:
    """A cell that the notebook has run is named by its number, as in "In[3]"."""
    if not re.search(r"ipykernel_\d+/|^<(ipython-input|cell)", file):
        return os.path.basename(file)
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    name_of = getattr(getattr(shell, "compile", None), "format_code_name", None)
    named = name_of(file) if name_of else None
    return str(named[1]) if named else "cell"


def _since_fork(stack: Stack) -> Stack:
    """A forked process still has its parent's frames, which say nothing of what it does now."""
    for depth, frame in reversed(list(enumerate(stack))):
        if frame.function.endswith("_bootstrap") and package_of(frame.file) == "multiprocessing":
            return stack[depth:]
    return stack


def _is_public(frame: Frame) -> bool:
    """A decorator's wrapper, or a private helper, says less than the function behind it."""
    return not frame.is_native and bool(_PUBLIC.fullmatch(frame.function))


def _site(stack: Stack) -> Site | None:
    python = [depth for depth, frame in enumerate(stack) if not frame.is_native]
    own = [depth for depth in python if not package_of(stack[depth].file)]
    # A lambda or a comprehension belongs to the function on whose line it stands.
    while len(own) > 1 and stack[own[-1]][1:] == stack[own[-2]][1:]:
        own.pop()
    hidden = {"cputune", *_POOL_PACKAGES, *_PLUMBING}
    others = [d for d in python if package_of(stack[d].file) not in hidden and _is_public(stack[d])]
    if not own and not others:
        return None
    depth = (own or others)[-1]
    at = stack[depth]
    called = [frame for frame in stack[depth + 1 :] if package_of(frame.file)]
    library = package_of(called[0].file) if called else ""
    inside = takewhile(lambda frame: package_of(frame.file) == library, called)
    callee = next((frame.function for frame in inside if _is_public(frame)), "")
    name = at.function.rpartition("<locals>.")[2]
    return Site(shown_file(at.file), at.line, name, library, callee, bool(own))


def _operator(stack: Stack) -> str:
    """A PyTorch operator. A stack may end inside MKL, and then the calling layer names it."""
    native = list(takewhile(lambda frame: frame.is_native, reversed(stack)))
    for frame in reversed(native):
        if found := _TORCH_OPERATOR.match(frame.function):
            return found[1]
    caller = stack[-len(native) - 1] if 0 < len(native) < len(stack) else None
    if caller and _TORCH_LAYERS.search(caller.file):
        return re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", "_", caller.function.partition(".")[0]).lower()
    return ""


def _precision(native: Sequence[Frame]) -> str:
    names = " ".join(frame.function for frame in native)
    return next((name for name, pattern in _NARROW.items() if pattern.search(names)), "")


def _python_pool(packages: Sequence[str]) -> str:
    """The pool whose own Python code is running, by the outermost of its packages."""
    if "importlib" in packages:  # What a pool's new process imports is part of starting it.
        packages = packages[: packages.index("importlib")]
    tail = takewhile(lambda name: name in _POOL_PACKAGES | _PLUMBING, reversed(packages))
    pools = [name for name in reversed(list(tail)) if name in _POOL_PACKAGES]
    # Every thread starts in threading, whichever pool it belongs to.
    return min(pools, key=lambda name: name == "threading", default="")


def _in_task(stack: Stack, on_lock: bool) -> bool:
    """Whether the innermost frame of a pool has called a task, and is not waiting for one."""
    python = [frame for frame in stack if not frame.is_native]
    pools = [frame for frame in python if package_of(frame.file) in _POOL_PACKAGES]
    if not pools or not _RUNS_TASK.match(pools[-1].function):
        return False
    return pools[-1] != python[-1] or not on_lock


def _native_pool(leaf: Frame) -> str:
    runtime = _runtime_of(leaf.file)
    spins = runtime == OPENBLAS.name and _OPENBLAS_OVERHEAD.match(leaf.function)
    return runtime if spins or runtime in _POOL_RUNTIMES else ""


def doing(stack: Stack) -> Doing:
    stack = _since_fork(stack)
    # From the leaf outwards: the C library, then the native code that called it, then Python.
    native = list(takewhile(lambda frame: frame.is_native, reversed(stack)))
    system = list(takewhile(_is_system, native))
    extension = [frame for frame in native if not _is_system(frame)]
    packages = [package_of(frame.file) for frame in stack if not frame.is_native]
    is_blocked = any(_BLOCKS.search(frame.function) for frame in system)
    if extension:  # The C library's frames may have no names, as below a lock between processes.
        is_blocked |= bool(system) and package_of(extension[0].file) == "multiprocessing"
    else:
        is_blocked |= any(_HANDS_OVER.search(frame.function) for frame in system)
    on_own_threads = any(re.search(r"cond_|futex|syscall|sem_", f.function) for f in system)
    is_library = extension and not re.search(
        f"/lib-dynload/|^{_STANDARD_SOURCE}", extension[0].file
    )
    computes = extension and not _NUMPY_DISPATCH.match(extension[0].function)
    state: State = "native" if computes else "python"
    if is_blocked and not (is_library and on_own_threads):
        # Outside a library and its locks, a condition variable is the interpreter's lock.
        on_interpreter = any("pthread_cond_" in frame.function for frame in system)
        state = "python" if on_interpreter and not extension else "waiting"
    # A pool's task may itself be a native function, which runs with no Python frame of its own.
    in_task = extension and package_of(extension[-1].file) not in _POOL_PACKAGES | _PLUMBING
    is_pools = state == "waiting" or "importlib" in packages or not in_task
    on_lock = is_blocked and not any(_TASKS_WAIT.search(frame.function) for frame in system)
    pool = _python_pool(packages) if is_pools and not _in_task(stack, on_lock) else ""
    return Doing(
        state,
        _site(stack),
        is_blocked,
        runtime=next(filter(None, (_runtime_of(frame.file) for frame in reversed(extension))), ""),
        overhead_of=(_native_pool(extension[0]) if extension else "") or pool,
        operator=_operator(stack),
        precision=_precision(extension),
        imports="importlib" in packages,
        allocates=any(_ALLOCATES.match(frame.function) for frame in system)
        or any(_ALLOCATOR_LIBRARY.search(frame.file) for frame in system),
    )
