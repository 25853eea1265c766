"""A form from which a workload is made."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from cputune.errors import CputuneError
from cputune.widgets import parts
from cputune.workloads.base import Workload


class Source(ABC):
    label = ""
    advice = ""
    code = ""
    """The workload as it was typed, if it was. It may hold data, so no result keeps it."""
    usually_takes_params = False
    """Until there is a workload to ask."""
    usual_class: type[Workload] = Workload  # type: ignore[type-abstract]
    """Whose axes and defaults are offered until there is a workload."""

    def __init__(self, inputs: Sequence[Any], changed: Callable[[], None]) -> None:
        self.inputs, self.widget, self._changed = inputs, parts.line(*inputs), changed
        self._made: Workload | CputuneError | None = None
        self.last_valid: Workload | None = None
        parts.watch(inputs, self._edited)

    @property
    def takes_params(self) -> bool:
        if self.last_valid is None:
            return self.usually_takes_params
        return type(self.last_valid).param_default is not Workload.param_default

    @abstractmethod
    def make(self) -> Workload:
        """Raises CputuneError."""

    def look_around(self) -> None:  # noqa: B027
        """Bring what it offers up to date."""

    def check_call(self, workload: Workload, params: Collection[str]) -> None:  # noqa: B027
        """Raises CputuneError if what is filled in does not go with these params."""

    def forget(self) -> None:
        self._made = None

    def _edited(self) -> None:
        self.forget()
        self._changed()

    def workload(self) -> Workload:
        """Made again only after an edit or `forget`, as that may read or pickle a whole model."""
        if self._made is None:
            try:
                self._made = self.last_valid = self.make()
            except CputuneError as error:
                self._made = error
        if isinstance(self._made, CputuneError):
            raise self._made.with_traceback(None)
        return self._made


class Given(Source):
    """The workload that ct.dashboard was called with."""

    def __init__(self, workload: Workload, names: Mapping[str, object]) -> None:
        """`names` are the notebook's, one of which may stand for the workload in code."""
        super().__init__([], lambda: None)
        self._workload, self.label = workload, workload.name
        own = (name for name, value in names.items() if value is workload and name[0] != "_")
        self.code = next(own, "")

    def make(self) -> Workload:
        return self._workload
