"""Converted methods as attributes of an estimator, which keeps its class and all else."""

import inspect
import sys
import warnings
from collections.abc import Iterable
from typing import Any

from .converting import original_method
from .estimators import is_booster
from .tables import Frame, Sparse, Step

# These change a booster's trees inside the native library, where no attribute shows it.
_BOOSTER_CHANGES = (
    "update boost rollback_one_iter set_leaf_output shuffle_models model_from_string "
    "reset_parameter load_model load_config set_param set_attr _set_feature_info"
)
# A ColumnTransformer sets this whenever it makes a DataFrame.
_SCRATCH_ATTRIBUTE = "_transformers_feature_names_out"
# set_output() changes this dict in place.
_OUTPUT_SETTINGS = "_sklearn_output_config"


class _Method:
    """Takes the place of one method on one object, and looks like that bound method."""

    def __init__(self, model: Any, name: str) -> None:
        self.__self__, self.__name__ = model, name
        self.original = original_method(model, name)

    @property
    def __signature__(self) -> inspect.Signature:
        return inspect.signature(self.original)

    def __reduce__(self) -> tuple[Any, ...]:
        return getattr, (self.__self__, self.__name__)


class _PlainState(_Method):
    """As `__getstate__`, it keeps all of these methods out of copies and pickles."""

    def __call__(self) -> Any:
        state = self.original()
        return {name: value for name, value in state.items() if not isinstance(value, _Method)}


class _Change(_Method):
    def __call__(self, *args: Any, **keywords: Any) -> Any:
        # Saving an XGBoost model sets attributes too, and only this one changes its answers.
        if self.__name__ != "set_attr" or "best_iteration" in keywords:
            _release(self.__self__)
        return self.original(*args, **keywords)


def _release(model: Any) -> None:
    """Give the model its own methods back. Every Watch on it then sees a change."""
    added = [name for name, value in list(vars(model).items()) if isinstance(value, _Method)]
    removed = [vars(model).pop(name, None) for name in added]
    if any(isinstance(each, DropIn) for each in removed):
        warnings.warn(
            f"cputune: this {type(model).__name__} has changed, so it runs untuned from now on; "
            "call tune() on it again",
            stacklevel=3,
        )


class Watch:
    """The attributes of some objects, and the lists among them, beside their copies.

    Comparing the two takes one operation, which is quick while each value is the same object.
    """

    def __init__(self, objects: Iterable[Any]) -> None:
        self.live: list[Any] = []
        for attributes in map(vars, objects):
            inner = (v for k, v in attributes.items() if type(v) is list or k == _OUTPUT_SETTINGS)
            self.live += [attributes, *inner]
        self.copies = [each.copy() for each in self.live]

    def is_unchanged(self) -> bool:
        for live, copy in zip(self.live, self.copies, strict=True):
            if type(live) is dict and _SCRATCH_ATTRIBUTE in live:
                copy[_SCRATCH_ATTRIBUTE] = live[_SCRATCH_ATTRIBUTE]
        try:
            return self.live == self.copies
        except Exception:  # Arrays cannot be compared in this way.
            return False


class DropIn(_Method):
    def __init__(self, model: Any, name: str, step: Step, parts: list[Any], place: int) -> None:
        """`place` is that of the model among those in its holder."""
        super().__init__(model, name)
        self.step, self.parts, self.place, self.watch = step, parts, place, Watch(())
        self.__doc__ = getattr(type(model), name).__doc__
        # scikit-learn's settings, which differ by thread, decide what a transformer returns.
        transforms = any(hasattr(type(part), "transform") for part in parts)
        self._settings = sys.modules["sklearn"].get_config if transforms else None
        self._converted_under = self._settings and self._settings()

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        watch = self.watch
        try:
            is_current = watch.live == watch.copies
        except Exception:
            is_current = False
        if not (is_current or watch.is_unchanged()):
            watch.live, watch.copies = [True], [False]
            _release(self.__self__)
        elif (
            len(args) == 1
            and not keywords
            and (self._settings is None or self._settings() == self._converted_under)
        ):
            answer = self.step(args[0])
            return answer.real() if type(answer) in (Frame, Sparse) else answer
        return self.original(*args, **keywords)


def install(drop_ins: list[DropIn]) -> None:
    """Put them on their models. Those may share parts, so the watching starts last."""
    for drop_in in drop_ins:
        vars(drop_in.__self__)[drop_in.__name__] = drop_in
        for part in (drop_in.__self__, *filter(is_booster, drop_in.parts)):
            changes = _BOOSTER_CHANGES.split() if is_booster(part) else ["set_params"]
            hooks = {name: _Change(part, name) for name in changes if hasattr(type(part), name)}
            vars(part).update(hooks, __getstate__=_PlainState(part, "__getstate__"))
    for drop_in in drop_ins:
        drop_in.watch = Watch(drop_in.parts)
