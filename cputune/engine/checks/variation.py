"""Which parts of an output vary by themselves, as a timestamp or a random number does."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

# Once this many items of a list vary, the others may have agreed only by chance.
VARYING_SIBLINGS = 4

_INDEX = re.compile(r"\[\d+\]")


class Place(NamedTuple):
    """One part of an output. Its names may hold the user's data, and are never stored."""

    name: str
    parents: tuple[str, ...] = ()
    """The larger parts that it belongs to."""
    families: tuple[str, ...] = ()
    """The groups of like parts that it is in, such as one field of every item in a list."""


class Mismatch(NamedTuple):
    place: Place
    problem: str
    """Finishes "the output ...", without quoting it."""
    is_timing: bool = False
    """Whether both sides seem to state the duration or rate of their own call."""


def field_of(path: str) -> str:
    """The path with any index in place of each of its own."""
    return _INDEX.sub("[*]", path)


def place_at(path: str, *parents: str) -> Place:
    indices = _INDEX.finditer(path)
    return Place(path, parents, tuple(f"{path[: i.start()]}[*]{path[i.end() :]}" for i in indices))


def unpaired(
    whole: str, kind: str, missing: str | None, problem: str, families: tuple[str, ...] = ()
) -> Iterator[Mismatch]:
    """A part that only one side has. `missing` names it if that side is the expected one."""
    others, count = f"{whole} has other parts", f"{whole} has another count of {kind}"
    places = [Place(others), Place(count, () if missing else (others,))]
    if missing:
        places.append(Place(missing, (count,)))
    for rank, place in enumerate(places):
        own = tuple(f"{family} unpaired {rank}" for family in families)
        yield Mismatch(place._replace(families=own), problem)


class Variation:
    """The places that have been seen to vary."""

    def __init__(self) -> None:
        self._names: set[str] = set()
        self._families: Counter[str] = Counter()

    def __bool__(self) -> bool:
        return bool(self._names)

    def add(self, place: Place) -> None:
        if place.name not in self._names:
            self._names.add(place.name)
            self._families.update(place.families)

    def __contains__(self, place: Place) -> bool:
        return not self._names.isdisjoint((place.name, *place.parents)) or any(
            self._families[family] >= VARYING_SIBLINGS for family in place.families
        )
