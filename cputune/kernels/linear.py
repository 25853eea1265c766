"""A fully connected layer on a native library."""

import os
import threading
import weakref
from collections.abc import Iterable
from dataclasses import replace
from numbers import Integral
from typing import Any, NoReturn

import numpy as np
from numpy import empty, ndarray

from cputune.errors import InputError
from cputune.hardware.cpulist import MAX_CPUS
from cputune.kernels.backends import BACKEND, BACKENDS, DEFAULT_BACKEND
from cputune.kernels.memory import DATA, WORD, aligned_copy
from cputune.kernels.spec import (
    MAX_SIZE,
    Array,
    CannotPackError,
    Kernel,
    Plan,
    Report,
    Spec,
    checked_activation,
)
from cputune.settings.axes import AXES, FUSED, PACKED

FLOAT32 = np.dtype(np.float32)
# Plans hold native objects and scratch space, so a server's stray batch sizes must not pile up.
KEPT_BATCH_SIZES = 64

_Batch = tuple[tuple[int, int], int, int, list[Plan]]
"""For one shape of x: the shape of out, the bytes in each, and the plans that no thread runs."""


class Linear:
    """`activation(x @ w + b)`. Make one with `linear`; any thread may call it."""

    __slots__ = ("__weakref__", "_batches", "_lock", "backend", "inputs", "kernel", "outputs")

    def __init__(self, backend: str, kernel: Kernel) -> None:
        self.backend, self.inputs, self.outputs = backend, kernel.inputs, kernel.outputs
        self.kernel = kernel
        self._batches: dict[tuple[int, ...], _Batch] = {}
        self._lock = threading.Lock()
        _LAYERS.add(self)

    @property
    def spec(self) -> Spec:
        """The settings, with packed and fused filled in."""
        return self.kernel.spec

    def __call__(self, x: Array, out: "Array | None" = None) -> Array:
        """The output for `x` of shape (batch, inputs): a new array, or `out`."""
        # Every line here is paid on each call; anything unusual leaves for `_unusual`.
        if type(x) is not ndarray or (x.dtype is not FLOAT32 and x.dtype != FLOAT32):
            return self._unusual(x, out)
        batch = self._batches.get(x.shape)
        if batch is None or not (x.flags.carray or (x.flags.c_contiguous and x.flags.aligned)):
            return self._unusual(x, out)
        out_shape, x_bytes, out_bytes, plans = batch
        x_at = DATA[id(x) // WORD]
        if out is None:
            out = empty(out_shape, FLOAT32)
            out_at = DATA[id(out) // WORD]
        elif (
            type(out) is not ndarray
            or (out.dtype is not FLOAT32 and out.dtype != FLOAT32)
            or out.shape != out_shape
            or not out.flags.carray
            or -out_bytes < (out_at := DATA[id(out) // WORD]) - x_at < x_bytes
        ):
            return self._unusual(x, out)
        try:
            plan = plans.pop()
        except IndexError:
            plan = self._plan(len(x))
        plan(x, out, x_at, out_at)
        plans.append(plan)
        return out

    def _plan(self, rows: int) -> Plan:
        with self._lock:
            return self.kernel.plan(rows)

    def _unusual(self, x: Array, out: "Array | None") -> Array:
        """Refuse bad arguments, copy awkward ones, and admit a new batch size."""
        _check_float32("x", x)
        if x.ndim != 2 or x.shape[1] != self.inputs or len(x) > MAX_SIZE:
            raise InputError(f"x has shape {x.shape}; this layer takes (batch, {self.inputs}).")
        shape = (len(x), self.outputs)
        if out is not None:
            _check_float32("out", out)
            if out.shape != shape:
                raise InputError(f"out has shape {out.shape}; this batch needs {shape}.")
            if not out.flags.writeable:
                raise InputError("out is read-only; give a writable array, or leave it out.")
        if not len(x):
            return empty(shape, FLOAT32) if out is None else out
        with self._lock:
            self._batches.setdefault(x.shape, (shape, x.nbytes, 4 * len(x) * self.outputs, []))
            if len(self._batches) > KEPT_BATCH_SIZES:
                del self._batches[next(iter(self._batches))]
        result = self(np.require(np.asarray(x), requirements=("C", "A")))
        if out is None:
            return result
        out[...] = result
        return out

    def report(self, batch: int = 1) -> Report:
        """What the library does at this batch size. Raises UnsupportedError if not as asked."""
        if not isinstance(batch, Integral) or not 1 <= batch <= MAX_SIZE:
            raise InputError(f"batch={batch!r} is not valid; use a whole number from 1 up.")
        with self._lock:
            return self.kernel.report(int(batch))

    def __reduce__(self) -> NoReturn:
        raise TypeError("a layer holds native memory; call ct.linear again in the other process.")

    def __repr__(self) -> str:
        spec = self.spec
        return (
            f"<linear {self.inputs} -> {self.outputs}, activation={spec.activation}, "
            f"backend={self.backend}, packed={spec.packed}, fused={spec.fused}>"
        )


_LAYERS: weakref.WeakSet[Linear] = weakref.WeakSet()


def _after_fork() -> None:
    """Plans are made anew, so that a kernel that cannot run in a child says so."""
    for layer in _LAYERS:
        layer._batches, layer._lock = {}, threading.Lock()
        layer.kernel.forked()


os.register_at_fork(after_in_child=_after_fork)


def _check_float32(name: str, array: object) -> None:
    if not isinstance(array, ndarray) or array.dtype != FLOAT32:
        found = f"{array.dtype}" if isinstance(array, ndarray) else f"a {type(array).__name__}"
        raise InputError(f"{name} is {found}; convert it with np.asarray({name}, np.float32).")


def _checked_cpus(cpus: Any) -> tuple[int, ...]:
    listed = tuple(cpus) if isinstance(cpus, Iterable) else ()
    if listed and all(isinstance(cpu, Integral) and 0 <= int(cpu) < MAX_CPUS for cpu in listed):
        return tuple(map(int, listed))
    raise InputError(f"cpus={cpus!r} is not valid; give one CPU id per thread, such as [0, 1].")


def linear(
    w: Array,
    b: "Array | None" = None,
    activation: str | None = "none",
    *,
    backend: str = DEFAULT_BACKEND,
    packed: bool | None = None,
    fused: bool | None = None,
    threads: int | None = None,
    cpus: Iterable[int] | None = None,
    wait: str | None = None,
    runtime: str | None = None,
    isa: str | None = None,
    dynamic: bool | None = None,
) -> Linear:
    """A layer that computes `activation(x @ w + b)` in float32, on a copy of `w` and `b`.

    `w` is (inputs, outputs) and `b` is (outputs,). Left out, `packed` and `fused` are on where
    the library has them. A setting that it cannot apply raises UnsupportedError.

    >>> layer = linear(np.ones((3, 2), np.float32), activation="relu", threads=1)
    >>> layer(np.ones((1, 3), np.float32)).tolist()
    [[3.0, 3.0]]
    """
    _check_float32("w", w)
    if w.ndim != 2 or not all(1 <= size <= MAX_SIZE for size in w.shape):
        raise InputError(f"w has shape {w.shape}; it must be (inputs, outputs), each 1 or more.")
    if b is not None:
        _check_float32("b", b)
        if b.shape != w.shape[1:]:
            raise InputError(f"b has shape {b.shape}; this weight needs {w.shape[1:]}.")
    activation = checked_activation(activation)
    if not (isinstance(backend, str) and backend in BACKENDS):  # listing them all is slow
        backend = str(BACKEND.checked(backend))
    library = BACKENDS[backend]
    given = {
        PACKED.name: packed,
        FUSED.name: fused,
        "threads": threads,
        "wait": wait,
        "runtime": runtime,
        "isa": isa,
        "dynamic": dynamic,
    }
    asked: dict[str, Any] = {k: AXES[k].checked(v) for k, v in given.items() if v is not None}
    if cpus is not None:
        asked["cpus"] = _checked_cpus(cpus)
        asked.setdefault("threads", len(asked["cpus"]))
    spec = Spec(activation, **library.resolve(asked, activation, b is not None))
    arrays = aligned_copy(w), None if b is None else aligned_copy(b)
    try:
        return Linear(library.name, library.load()(*arrays, spec))
    except CannotPackError:
        if packed:
            raise
        return Linear(library.name, library.load()(*arrays, replace(spec, packed=False)))
