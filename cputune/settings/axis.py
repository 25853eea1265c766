"""An axis: one thing that a sweep can vary."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal

from cputune.errors import InputError
from cputune.hardware.cpulist import MAX_CPUS
from cputune.hardware.machine import Machine
from cputune.settings.runtimes import Runtime, Variables

Value = bool | int | float | str
Configuration = Mapping[str, Value]
"""Axis to value. A key that is none of the workload's axes is an environment variable."""

OWN_MODEL_LESSON = 7
_FLAGS = {"true": True, "on": True, "yes": True, "1": True}
_FLAGS |= {"false": False, "off": False, "no": False, "0": False}


def whole_or_text(text: str) -> int | str:
    """A typed whole number. Other text stays as it is, for a later check to refuse by name."""
    return int(text) if re.fullmatch(r"\s*-?[0-9]{1,18}\s*", text) else text


@dataclass(frozen=True)
class Axis:
    """Such as `Axis("block", (32, 64, 128), "Rows in one tile.")`."""

    name: str
    values: Sequence[Value] = ()
    """The values that it accepts; for a count, those to try when none is named."""
    help: str = ""
    _: KW_ONLY
    kind: Literal["choice", "count", "affinity"] = "choice"
    label: str = ""
    """Switching a flag on, as the subject of a sentence: "Packing the weights"."""
    words: tuple[str, ...] = ()
    """A flag's two states in charts: ("unpacked", "packed")."""
    lesson: int = OWN_MODEL_LESSON
    """The lesson of the course that explains it."""
    effect: Callable[[Runtime, Value], Variables] | None = field(default=None, compare=False)
    """The variables that give one runtime a value. Without it, the workload is told."""
    changes_output: bool = False
    """Whether it may by design, so that rows are checked at the same value, as for a batch."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "values", tuple(self.values))
        if not (isinstance(self.name, str) and self.name.isidentifier()):
            raise InputError(f"{self.name!r} cannot name an axis; use a Python identifier.")
        if odd := [value for value in self.values if not isinstance(value, Value)]:
            raise InputError(
                f"axis {self.name} has the value {odd[0]!r}; use text, numbers, True or False."
            )

    @property
    def is_flag(self) -> bool:
        return bool(self.values) and all(isinstance(value, bool) for value in self.values)

    def checked(self, value: Any, machine: Machine | None = None) -> Value:
        """`value` as a plain Python value, if it is valid, and on `machine` if that is given."""
        if hasattr(value, "dtype") and hasattr(value, "item"):
            value = value.item()
        if self.kind == "count":
            if type(value) is int and 1 <= value <= MAX_CPUS:
                return value
            accepted = f"a whole number from 1 to {MAX_CPUS}"
        elif self.kind == "affinity":
            if isinstance(value, str):
                if machine and value != "none":
                    machine.order(value)
                return value
            accepted = 'a mode such as "cores", or a CPU list in quotes such as "0-3,8"'
        else:
            if isinstance(value, Value):
                for own in self.values:
                    if own == value and isinstance(own, bool) == isinstance(value, bool):
                        return own
            listed = ", ".join(map(str, self.values))
            accepted = "True or False" if self.is_flag else f"one of {listed}"
        raise InputError(f"{self.name}={value!r} is not valid; use {accepted}.")

    def parsed(self, text: str) -> list[Value]:
        """Values as they are typed, with commas. What is not valid stays text, for `checked`."""
        # Neighbouring numbers are one CPU list: "none,0-3,8".
        between = r"(?<![0-9]),|,(?![0-9])" if self.kind == "affinity" else ","
        words = [word.strip() for word in re.split(between, text) if word.strip()]
        if self.kind == "count":
            return [whole_or_text(word) for word in words]
        if self.is_flag:
            return [_FLAGS.get(word.lower(), word) for word in words]
        spelt = {str(value): value for value in self.values}
        spelt |= {f"{value:g}": value for value in self.values if isinstance(value, float)}
        return [spelt.get(word, word) for word in words]


class Watched(Mapping[str, Any]):
    """A mapping that notes which keys were asked for, to find an axis that nothing reads."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self._values = values
        self._asked: set[str] = set()
        self._listed = False

    def __getitem__(self, key: str) -> Any:
        self._asked.add(key)
        return self._values[key]

    def __iter__(self) -> Iterator[str]:
        self._listed = True
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def was_read(self, key: str) -> bool:
        return self._listed or key in self._asked

    def is_unread(self, key: str) -> bool:
        return key in self._values and not self.was_read(key)
