"""All that a module's output depends on. The exported snippet carries this module."""

import contextlib
import dis
import functools
import hashlib
import importlib.util
import os
import sys
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from cputune.runtime.guarded import _Uncovered
from cputune.runtime.pytorch.reads import _library_of, _Reads
from cputune.runtime.pytorch.unchanged import _Unchanged
from cputune.runtime.pytorch.watch import _watch

# How far to follow the attributes of libraries' objects: a configuration, but not its logger's.
LIBRARY_DEPTH = 3
_MEMBER_STEPS = ("LOAD_ATTR", "LOAD_METHOD", "IMPORT_FROM")
_UNSAVED = "_non_persistent_buffers_set"
_PLAIN = (type(None), bool, int, float, complex, str, bytes)


def _is_foreign(hook: Any) -> bool:
    """transformers hooks its own layers, for outputs that only other arguments ask for."""
    return not str(getattr(hook, "__module__", "")).startswith("transformers.")


class _State:
    """A digest of a module's weights, attributes and code, and a quick test that they are as then.

    A module is taken as the tensors, plain data and functions that can be reached from it,
    and what its calls were seen to read. Without `reads`, those are the ones of `before`.
    """

    def __init__(
        self, module: Any, before: "_State | None" = None, reads: Sequence[_Reads] = ()
    ) -> None:
        self._root, self._total = module, hashlib.sha256()
        self._known = before.tensors if before else {}
        self.tensors: dict[int, tuple[Any, Any, bytes]] = {}
        self.problem = ""
        self._seen: dict[int, tuple[int, Any]] = {}
        self._unchanged = _Unchanged()
        self._hold, self._checks = self._unchanged.hold, self._unchanged.checks
        self._add(module, LIBRARY_DEPTH)
        self._reads: Sequence[_Reads] = reads or (before._reads if before else ())
        for read in self._reads:
            for (code, _), space in read.functions.items():
                self._body(code, space, imports=True)
            for name in sorted(read.variables):
                self._variable(name)
        self._unchanged.hold_tensors([tensor for tensor, _, _ in self.tensors.values()])
        self.digest = self._total.hexdigest()
        self._known, self._seen = {}, {}

    def is_current(self) -> bool:
        return bool(self._unchanged)

    def require_usable(self) -> None:
        if self.problem:
            raise _Uncovered(self.problem)

    def _note(self, *parts: object) -> None:
        self._total.update(repr(parts).encode())

    def _add(self, value: Any, depth: int) -> None:
        import numpy
        import torch

        if type(value) in _PLAIN or isinstance(value, torch.dtype | torch.device):
            return self._note(value)
        if isinstance(value, tuple):
            self._note(len(value))
            for item in value:
                self._add(item, depth)
            return None
        if id(value) in self._seen:
            return self._note("again", self._seen[id(value)][0])
        self._seen[id(value)] = len(self._seen), value
        self._note(type(value).__qualname__)
        if isinstance(value, torch.Tensor):
            self._tensor(value)
        elif isinstance(value, torch.nn.Module):
            self._module(value)
        elif isinstance(value, numpy.ndarray | numpy.generic):
            held = value.tobytes()
            self._note(value.dtype, value.shape, hashlib.sha256(held).digest())
            self._checks.append(lambda: value.tobytes() == held)
        elif isinstance(value, dict):
            self._add(tuple(self._hold(value).items()), depth)
        elif isinstance(value, list):
            self._add(tuple(self._hold(value)), depth)
        elif isinstance(value, set):
            self._note(sorted(repr(item) for item in self._hold(value) if type(item) in _PLAIN))
        elif isinstance(value, types.MethodType):
            self._add((value.__func__, value.__self__), depth)
        elif isinstance(value, functools.partial):
            self._add((value.func, value.args, value.keywords), depth)
        elif isinstance(value, types.CodeType):
            self._add((value.co_code, value.co_consts, value.co_names), depth)
        elif isinstance(value, type | types.FunctionType | types.BuiltinFunctionType):
            self._code(value)
        elif isinstance(value, staticmethod | classmethod | property):
            self._add(value.fget if isinstance(value, property) else value.__func__, depth)
        elif not isinstance(value, types.ModuleType):
            self._object(value, depth)
        return None

    def _object(self, value: Any, depth: int) -> None:
        self._add(type(value), depth)
        if type(value).__module__ == "logging":
            return
        if depth := depth - 1 if _library_of(type(value).__module__) else depth:
            self._add(getattr(value, "__dict__", None), depth)
            for name in getattr(type(value), "__slots__", ()):
                self._named(functools.partial(getattr, value, name, None))

    def _tensor(self, tensor: Any) -> None:
        import torch

        _, same, digest = self._known.get(id(tensor), (None, None, b""))
        if not (same and same(tensor)):
            plain = type(tensor) in (torch.Tensor, torch.nn.Parameter) and not tensor.is_quantized
            if not (plain and tensor.is_cpu and tensor.layout is torch.strided):
                self.problem = "it has weights that are quantised, sparse or not on the CPU"
                return
            # Through a copy: NumPy would ask for write access, and pin the weight's memory.
            flat = tensor.detach().clone(memory_format=torch.contiguous_format).reshape(-1)
            digest = hashlib.sha256(flat.view(torch.uint8).numpy()).digest()
            if not (same := _watch(tensor)):
                self.problem = "it has weights in shared or mapped memory, which can change unseen"
                return
        self.tensors[id(tensor)] = tensor, same, digest
        self._note(tensor.dtype, tuple(tensor.shape), digest)

    def _module(self, module: Any) -> None:
        self._add(type(module), LIBRARY_DEPTH)
        if module.training:
            layer = "a layer is new or in training mode; call .eval(), then tune() again"
            self.problem = "it is in training mode" if self._root.training else layer
        if module is not self._root:  # whose hooks run around the converted call
            for hooks in (module._forward_hooks, module._forward_pre_hooks):
                self._hold(hooks)
                if any(map(_is_foreign, hooks.values())):
                    self.problem = "one of its layers has a hook"
        for name, value in sorted(self._hold(vars(module)).items()):
            is_bookkeeping = name == _UNSAVED or (name.startswith("_") and "hook" in name)
            if not (is_bookkeeping or (name == "forward" and hasattr(value, "_tuned_for"))):
                self._add((name, value), LIBRARY_DEPTH)

    def _named(self, read: Callable[[], Any]) -> None:
        """A global, a closure's variable or a class's member, which may be given another value."""
        value = read()
        self._checks.append(lambda: read() is value)
        self._add(value, LIBRARY_DEPTH)

    def _variable(self, name: str) -> None:
        value = os.environ.get(name)
        self._checks.append(lambda: os.environ.get(name) == value)
        self._note(name, value)

    def _code(self, code: Any) -> None:
        if library := _library_of(code.__module__ or "builtins"):
            self._note(library, code.__qualname__)
            self._add(getattr(code, "__wrapped__", None), LIBRARY_DEPTH)
        elif isinstance(code, type):
            self._add(code.__bases__, LIBRARY_DEPTH)
            for name in sorted(vars(code)):
                if name in ("__call__", "__getattr__") or not name.startswith(("__", "_abc")):
                    self._note(name)
                    self._named(functools.partial(vars(code).get, name))
        elif isinstance(code, types.FunctionType):
            self._add((code.__defaults__, code.__kwdefaults__), LIBRARY_DEPTH)
            for cell in code.__closure__ or ():
                self._named(functools.partial(getattr, cell, "cell_contents"))
            self._body(code.__code__, code.__globals__, imports=False)

    def _body(self, code: types.CodeType, own: dict[str, Any], imports: bool) -> None:
        """Code and the globals that it names. Only code that ran has loaded its `imports`."""
        self._add(code, LIBRARY_DEPTH)
        steps = [step for step in _instructions(code) if step.opname != "EXTENDED_ARG"]
        names = {step.argval for step in steps if step.opname == "LOAD_GLOBAL"}
        members = {step.argval for step in steps if step.opname in _MEMBER_STEPS}
        spaces = [(own, names)]

        def follow(found: Any) -> None:
            is_users = isinstance(found, types.ModuleType) and not _library_of(found.__name__)
            if is_users and not any(vars(found) is space for space, _ in spaces[1:]):
                spaces.append((vars(found), members))

        for level, step in zip(steps, steps[2:], strict=False):
            if imports and step.opname == "IMPORT_NAME":
                with contextlib.suppress(ImportError):
                    relative = "." * level.argval + step.argval
                    name = importlib.util.resolve_name(relative, own.get("__package__"))
                    follow(sys.modules.get(name))
                    follow(sys.modules.get(name.partition(".")[0]))
        for space, wanted in spaces:  # which grows by the user's modules, as in `helpers.scale`
            for name in sorted(wanted & space.keys()):
                self._named(functools.partial(space.get, name))
                follow(space[name])


def _instructions(code: types.CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            yield from _instructions(inner)
