"""Everything that a module's output depends on, apart from its inputs."""

import contextlib
import dis
import functools
import hashlib
import importlib.util
import inspect
import logging
import os
import pickle
import sys
import threading
import types
import weakref
from collections import deque
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from ..fallback import Fallback
from . import private
from .reads import PLAIN, Reads, code_digest, is_followed, is_framework, is_standard
from .unchanged import Unchanged
from .watch import CHANGES_UNSEEN, watch

# Where a model of transformers was loaded from, which differs between machines.
_PROVENANCE = ("_name_or_path", "name_or_path", "_commit_hash")
_WITHOUT_EFFECT = (
    logging.Logger,
    logging.LoggerAdapter,
    type(threading.Lock()),
    type(threading.RLock()),
)
_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8
# PyTorch copies this many values on one thread. Its threads are slow to meet on a busy machine.
HASHED_AT_ONCE = 2**15


def _is_users_hook(hook: Any) -> bool:
    """transformers hooks its own layers, for outputs that only other arguments ask for."""
    module = str(getattr(hook, "__module__", ""))
    return not module.startswith(("transformers.", __package__))


def _hides_state(kind: type) -> bool:
    """Whether its instances hold more than their attributes, as those of native classes do."""
    return kind is not types.SimpleNamespace and any(
        base.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) != _HEAP_TYPE
        or inspect.isbuiltin(vars(base).get("__new__"))
        for base in kind.__mro__[:-1]
    )


def _tensor_digest(tensor: Any) -> bytes:
    """It hashes small copies, as NumPy would ask for write access to the tensor itself."""
    total = hashlib.sha256()
    for part in tensor.detach().reshape(-1).split(HASHED_AT_ONCE):
        total.update(part.clone(memory_format=torch.contiguous_format).view(torch.uint8).numpy())
    return total.digest()


class State:
    """A digest of a module's weights, attributes and code, and a quick test that they are as then.

    It takes in what can be reached from the module, the code that its calls ran, and the globals
    that this code names. An object that it cannot see into makes the module unsafe to convert.
    The digest is the same in any process that builds the same module.
    """

    def __init__(self, module: Any, reads: Reads, before: "State | None" = None) -> None:
        """With `before`, the weights that were not written to since are not hashed again."""
        self._root, self._reads, self._total = module, reads, hashlib.sha256()
        self._known = before.tensors if before else {}
        self.tensors: dict[int, tuple[Any, Any, bytes]] = {}
        self.problem = reads.problem
        if reads.computes_globals:
            self.problem = "it runs code or looks up globals by computed names"
        self._seen: dict[int, tuple[int, Any]] = {}
        self._unchanged = Unchanged()
        try:
            self._add(module)
            for (code, _), namespace in reads.functions.items():
                self._add_code_that_ran(code, namespace)
        except RecursionError:
            self.problem = "its attributes are nested too deeply to be watched"
        if any(layer.training for layer in module.modules()):
            layer = "a layer is new or in training mode; call .eval(), then tune() again"
            self.problem = "it is in training mode" if module.training else layer
        for name in sorted(reads.variables):
            self._add_setting(functools.partial(os.environ.get, name))
        self._add_setting(torch.get_default_dtype)
        self._add_setting(torch.backends.mha.get_fastpath_enabled)
        self._unchanged.hold_tensors([tensor for tensor, _, _ in self.tensors.values()])
        self.digest = self._total.hexdigest()
        self._known, self._seen = {}, {}

    def is_current(self) -> bool:
        return bool(self._unchanged)

    def renewed(self) -> "State":
        return State(self._root, self._reads, self)

    def require_safe(self) -> None:
        if self.problem:
            raise Fallback(self.problem)

    def _note(self, *parts: object) -> None:
        self._total.update(repr(parts).encode())

    def _add_setting(self, read: Any) -> None:
        self._note(value := read())
        self._unchanged.checks.append(lambda: read() == value)

    def _add(self, value: Any, is_read: bool = True) -> None:
        """Objects of other classes are passed over under a name that no code `is_read` by."""
        if isinstance(value, (*PLAIN, range, np.generic, torch.dtype, torch.device)):
            self._note(value)
        elif isinstance(value, tuple):
            self._note(len(value))
            for item in value:
                self._add(item, is_read)
        elif id(value) in self._seen:
            self._note("again", self._seen[id(value)][0])
        elif is_read or isinstance(value, torch.Tensor | torch.nn.Module | dict | list | set):
            self._seen[id(value)] = len(self._seen), value
            self._note(type(value).__name__)
            self._add_contents(value, is_read)

    def _add_contents(self, value: Any, is_read: bool) -> None:
        hold = self._unchanged.hold
        if isinstance(value, torch.Tensor):
            self._add_tensor(value)
        elif isinstance(value, torch.nn.Module):
            self._add_module(value)
        elif isinstance(value, dict | list | deque):
            self._add(
                tuple(hold(value).items() if isinstance(value, dict) else hold(value)), is_read
            )
            if hasattr(value, "__dict__") and is_followed(type(value).__module__):
                self._add_attributes(value)
        elif isinstance(value, set | frozenset) and all(type(item) in PLAIN for item in value):
            self._note(sorted(map(repr, hold(value))))
        elif isinstance(value, np.ndarray) and not value.dtype.hasobject:
            self._add_snapshot(lambda: repr((value.dtype, value.shape)).encode() + value.tobytes())
        elif isinstance(value, types.MethodType):
            self._add((value.__func__, value.__self__))
        elif isinstance(value, functools.partial):
            self._add((value.func, value.args, value.keywords))
        elif isinstance(value, slice | weakref.ref):
            self._add((value.start, value.stop, value.step) if type(value) is slice else value())
        elif isinstance(value, staticmethod | classmethod | property):
            self._add(value.fget if isinstance(value, property) else value.__func__)
        elif isinstance(value, type):
            self._add_class(value)
        elif isinstance(value, types.ModuleType):
            if is_followed(value.__name__):
                self._add_namespace(vars(value))
        elif inspect.isroutine(value) or inspect.isdatadescriptor(value):
            self._add_function(value)
        elif not isinstance(value, _WITHOUT_EFFECT):
            self._add_attributes(value)
            if _hides_state(type(value)):
                self._add_snapshot(functools.partial(pickle.dumps, value))

    def _add_snapshot(self, take: Any) -> None:
        """For an object that has to be read whole before each call."""
        try:
            snapshot = take()
        except Exception:  # The object's own code may raise anything.
            self.problem = "it reads an object in which changes cannot be seen"
        else:
            self._total.update(snapshot)
            self._unchanged.checks.append(lambda: take() == snapshot)

    def _add_tensor(self, tensor: Any) -> None:
        _, is_same, digest = self._known.get(id(tensor), (None, None, b""))
        if not (is_same and is_same(tensor)):
            is_plain = (
                type(tensor) in (torch.Tensor, torch.nn.Parameter) and not tensor.is_quantized
            )
            if not (is_plain and tensor.is_cpu and tensor.layout is torch.strided):
                self.problem = "it has weights that are quantised, sparse or not on the CPU"
                return
            digest = _tensor_digest(tensor)
            if not (is_same := watch(tensor)):
                self.problem = f"it has {CHANGES_UNSEEN}; call tune() again"
                return
        self.tensors[id(tensor)] = tensor, is_same, digest
        self._note(tensor.dtype, tuple(tensor.shape), digest)

    def _add_module(self, module: Any) -> None:
        if module is not self._root:  # The root's hooks run around the converted call.
            for hooks in private.hooks_of(module):
                if any(map(_is_users_hook, self._unchanged.hold(hooks).values())):
                    self.problem = "one of its layers has a hook"
        self._add_attributes(module)

    def _add_attributes(self, value: Any) -> None:
        reads = self._reads
        self._add(self._unchanged.attributes.add(value, "__class__"))
        for name, member in sorted(self._unchanged.hold(getattr(value, "__dict__", {})).items()):
            is_ours = name == "forward" and hasattr(member, "converted_calls")
            is_named = name in reads.names or name in reads.framework_names
            is_ignored = name in _PROVENANCE or private.is_bookkeeping(name)
            if not is_ours and (name in reads.names or not is_ignored):
                self._note(name)
                self._add(member, is_named or reads.computes_members)
        for base in type(value).__mro__:
            for name, slot in vars(base).items() if "__slots__" in vars(base) else ():
                if inspect.ismemberdescriptor(slot) and hasattr(value, name):
                    self._add(self._unchanged.attributes.add(value, name))

    def _add_members(self, namespace: Mapping[str, Any], names: set[str]) -> None:
        for name in sorted(names & namespace.keys()):
            self._note(name)
            self._add(self._unchanged.items.add(namespace, name))

    def _add_namespace(self, namespace: Mapping[str, Any]) -> None:
        """The members of a class or a Python module that the code which ran may have read."""
        names = self._reads.names - {"__dict__", "__module__", "__doc__", "__name__", "__file__"}
        if self._reads.computes_members:
            names |= {name for name in namespace if not name.startswith(("__", "_abc"))}
        self._add_members(namespace, names)

    def _add_class(self, kind: type) -> None:
        self._note(kind.__name__)
        if kind.__module__.startswith("transformers."):
            self._note(sys.modules["transformers"].__version__)
        if is_framework(kind.__module__):
            self._add_members(vars(kind), {"forward"})
        elif is_followed(kind.__module__):
            self._unchanged.hold_names(vars(kind))
            self._add_namespace(vars(kind))
        self._add(kind.__bases__)

    def _add_function(self, function: Any) -> None:
        """Its own code. What that code names is added only if it ran."""
        self._note(getattr(function, "__name__", ""))
        self._add(getattr(function, "__wrapped__", None))
        if not isinstance(owner := getattr(function, "__self__", None), types.ModuleType):
            self._add(owner)
        if isinstance(function, types.FunctionType) and not is_standard(function.__module__):
            attribute = functools.partial(self._unchanged.attributes.add, function)
            self._note(code_digest(attribute("__code__")))
            if is_followed(function.__globals__.get("__name__")):
                self._add((attribute("__defaults__"), attribute("__kwdefaults__"), vars(function)))
                for cell in function.__closure__ or ():
                    with contextlib.suppress(ValueError):  # The cell is empty.
                        self._add(self._unchanged.attributes.add(cell, "cell_contents"))

    def _add_code_that_ran(self, code: types.CodeType, namespace: dict[str, Any]) -> None:
        self._note(code_digest(code))
        steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
        self._add_members(namespace, {s.argval for s in steps if s.opname == "LOAD_GLOBAL"})
        for level, step in zip(steps, steps[2:], strict=False):
            if step.opname == "IMPORT_NAME":
                with contextlib.suppress(ImportError):
                    relative = "." * level.argval + step.argval
                    name = importlib.util.resolve_name(relative, namespace.get("__package__"))
                    self._add((sys.modules.get(name), sys.modules.get(name.partition(".")[0])))
