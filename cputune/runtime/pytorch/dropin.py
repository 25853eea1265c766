"""A module's `forward` on another backend. The exported snippet carries this module."""

import contextlib
import inspect
import os
import threading
import warnings
from collections.abc import Mapping
from typing import Any

from cputune.runtime.converting import _arrays, _converted, _probed
from cputune.runtime.guarded import _agree, _require_finite, _Uncovered
from cputune.runtime.pytorch.calls import _namer, _outline, _take_apart, _unsized
from cputune.runtime.pytorch.copying import _search
from cputune.runtime.pytorch.export import _holds
from cputune.runtime.pytorch.state import _State

REMEMBERED_SHAPES = 4096


class _Route:
    """One outline of a call, and the converted model that serves it."""

    def __init__(self, model: Any, condition: str) -> None:
        self.model, self._condition = model, condition
        self._covered: dict[Any, bool] = {}
        self.builders: dict[Any, Any] = {}
        """By sizes of 1 and layouts: what builds the output, or None if a real call went wrong."""

    def covers(self, shapes: Any) -> bool:
        if (covered := self._covered.get(shapes)) is None:
            if len(self._covered) > REMEMBERED_SHAPES:
                self._covered.clear()
            covered = self._covered[shapes] = _holds(self._condition, shapes)
        return covered


class _Forward:
    """Stands in for `module.forward`, and hands it each call that the conversion does not cover."""

    def __init__(self, module: Any, outlines: list[Any], chosen: Mapping[str, Any]) -> None:
        self._tuned_for, self._outlines, self._chosen = module, outlines, dict(chosen)
        self._lock = threading.RLock()
        self._routes: dict[str, _Route] | None = None
        # Some layers, such as LSTM, ask to write to their weights. That ends the mark by which
        # writes are noticed, which two threads must not do at once.
        self._may_unmark = True
        self._doubts_cache = False
        self.converted_calls = 0
        self.uncovered: _Uncovered | None = None
        """Why a call first ran on the original."""

    def __reduce__(self) -> Any:
        return _Forward, (self._tuned_for, self._outlines, self._chosen)

    @property
    def __wrapped__(self) -> Any:
        return type(self._tuned_for).forward.__get__(self._tuned_for)

    def convert(self) -> None:
        """For the module as it is in eval mode. Raises _Uncovered."""
        module, self._process, routes = self._tuned_for, os.getpid(), dict[str, _Route]()
        self._named = _namer(inspect.signature(self.__wrapped__))
        training = [layer for layer in module.modules() if layer.training]
        try:
            for layer in training:
                layer.training = False
            state = _State(module)
            state.require_usable()
            probes = [_probed(module, outline) for outline in self._outlines]
            made = {}
            for outline, (reads, output) in zip(self._outlines, probes, strict=True):
                state = _State(module, state, [reads])
                # An output's last bits vary with the threads, so it is not in the usual key.
                key = state.digest + output if self._doubts_cache else state.digest
                made[_unsized(outline)] = _Route(*_converted(module, key, outline, self._chosen))
            self._state = _State(module, state, [reads for reads, _ in probes])
            self._digest, routes = self._state.digest, made
        finally:
            for layer in training:
                layer.training = True
            self._routes = routes

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        try:
            return self._run(args, keywords)
        except _Uncovered as error:
            self.warn(error)
        with self._lock if self._routes and self._may_unmark else contextlib.nullcontext():
            return self.__wrapped__(*args, **keywords)

    def warn(self, error: _Uncovered) -> None:
        with self._lock:
            is_first, self.uncovered = self.uncovered is None, self.uncovered or error
        if is_first:
            name, backend = type(self._tuned_for).__name__, self._chosen["backend"]
            message = f"cputune: {name} runs in PyTorch, not {backend}, when {error}"
            warnings.warn(message, stacklevel=3)

    def _route(self, args: Any, keywords: Any, tensors: list[Any]) -> _Route:
        import torch

        if torch.compiler.is_compiling() or torch.jit.is_tracing():
            raise _Uncovered("it is traced or compiled")
        if torch.is_autocast_enabled("cpu") or torch._C._are_functorch_transforms_active():
            raise _Uncovered("it is under autocast or a function transform")
        hooks = torch.nn.modules.module
        if hooks._global_forward_hooks or hooks._global_forward_pre_hooks:
            raise _Uncovered("all modules have a hook")
        if self._routes is None:  # in a copy, or after unpickling
            with self._lock:
                if self._routes is None:
                    self.convert()
        if not self._routes:
            raise _Uncovered("it could not be converted")
        if self._process != os.getpid():
            raise _Uncovered("the process has forked; call tune() after the fork")
        outline = _outline(self._named(args, keywords), tensors, sized=False)
        if (route := self._routes.get(repr(outline))) is None:
            raise _Uncovered("it is given other arguments or types than in the sweep")
        if not self._state.is_current():
            with self._lock:
                self._state = _State(self._tuned_for, self._state)
        self._state.require_usable()
        if self._state.digest != self._digest:
            raise _Uncovered("its weights, attributes or code have changed; call tune() again")
        if torch.is_grad_enabled():
            weights = (tensor for tensor, _, _ in self._state.tensors.values())
            if any(tensor.requires_grad for tensor in (*tensors, *weights)):
                raise _Uncovered("gradients are on; call it under torch.inference_mode()")
        return route

    def _run(self, args: Any, keywords: Any) -> Any:
        import torch

        tensors: list[Any] = []
        route = self._route(args, keywords, tensors)
        arrays = _arrays(tensors)
        shapes = tuple(array.shape for array in arrays)
        if not route.covers(shapes):
            raise _Uncovered("it is given shapes for which its graph does not hold")
        _require_finite(inputs=arrays)
        try:
            *outputs, strays = route.model.open(shapes)(arrays)
        except _Uncovered:
            raise
        except Exception as error:
            raise _Uncovered("the backend fails on its inputs") from error
        if strays:
            raise _Uncovered("an index is out of range, or an attention mask hides a whole row")
        _require_finite(outputs=outputs)
        ones = tuple(size == 1 for shape in shapes for size in shape)
        kind = ones, tuple(tensor.is_contiguous() for tensor in tensors)
        if kind not in route.builders:
            build = self._checked(args, keywords, outputs)
            if build is None and not route.builders and self._convert_again():
                return self._run(args, keywords)
            route.builders[kind] = build
        if (build := route.builders[kind]) is None:
            raise _Uncovered("the converted model computes other numbers")
        self.converted_calls += 1
        return build(map(torch.from_numpy, outputs))

    def _convert_again(self) -> bool:
        """Once, as the cached graph may hold an old value of something that no key can see."""
        with self._lock:
            if self._doubts_cache:
                return False
            self._doubts_cache = True
            self.convert()
        return True

    def _checked(self, args: Any, keywords: Any, outputs: list[Any]) -> Any:
        """The first real call of each kind also runs on the original, to compare."""
        expected: list[Any] = []
        with self._lock:
            build = _take_apart(self.__wrapped__(*args, **keywords), expected)
            self._may_unmark = not self._state.is_current()
            if self._may_unmark:  # or the first call has filled a cache
                self._state = _State(self._tuned_for, self._state)
                self._digest = self._state.digest
        exact = self._chosen.get("precision", "float32") == "float32"
        return build if _agree(_arrays(expected), outputs, exact) else None


def _name_of(root: Any, path: str) -> str:
    return f"{type(root).__name__}.{path}".rstrip(".")


def _install(module: Any, outlines: list[Any], chosen: Mapping[str, Any]) -> _Forward:
    """Converts `module` in place. Raises _Uncovered."""
    if hasattr(vars(module).get("forward"), "_tuned_for"):
        del module.forward
    if "forward" in vars(module):
        raise _Uncovered("its forward method has been replaced")
    forward = _Forward(module, outlines, chosen)
    forward.convert()
    module.forward = forward
    return forward


def _convert_all(
    holder: Any, calls: Mapping[str, Any], chosen: Mapping[str, Any]
) -> list[_Forward]:
    """Converts the modules that `calls` names, in place. One that cannot be stays as it is."""
    done: list[_Forward] = []
    problems = dict.fromkeys(calls, "it is not there")
    for root in _search(holder)[0]:
        for path, module in root.named_modules():
            if (name := _name_of(root, path)) in calls:
                try:
                    done.append(_install(module, calls[name], chosen))
                    problems.pop(name, None)
                except _Uncovered as error:
                    if name in problems:  # another module of the same name may have been meant
                        problems[name] = str(error)
    for name, problem in problems.items():
        warnings.warn(f"cputune: {name} is not converted, as {problem}", stacklevel=4)
    return done
