"""What other packages add to cputune, through entry points."""

from functools import cache
from typing import Any, Literal

from cputune.errors import CputuneError

Group = Literal["workloads", "backends", "model_backends", "exports"]


@cache
def _entry_points(group: Group) -> dict[str, Any]:
    from importlib.metadata import entry_points  # slow to import, and most workers do not need it

    return {point.name: point for point in entry_points(group=f"cputune.{group}")}


def names(group: Group) -> list[str]:
    """The names that installed packages have registered. None of their code runs."""
    return sorted(_entry_points(group))


def distribution(group: Group, name: str) -> str:
    return str(_entry_points(group)[name].dist.name)


def load(group: Group, name: str) -> Any:
    point = _entry_points(group)[name]
    try:
        return point.load()
    except Exception as error:  # another package's import may raise anything
        raise CputuneError(
            f"{point.value}, which is registered under cputune.{group} as {name}, fails to load "
            f"({type(error).__name__}); repair or uninstall {point.dist.name}."
        ) from error
