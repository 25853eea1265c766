"""A quick test that thousands of objects are as they were.

It runs before every call of a drop-in, so each kind of object is tested in one loop that runs no
Python code.
"""

import operator
from collections.abc import Callable, Mapping
from itertools import chain
from typing import Any

import torch

from . import private
from .watch import mark


def _are_same(now: Any, before: list[Any]) -> bool:
    return all(map(operator.is_, now, before))


class _Containers:
    """Containers, with the very objects that each held."""

    def __init__(self) -> None:
        self._views: list[Any] = []
        self._lengths: list[int] = []
        self._members: list[Any] = []

    def add(self, container: Any) -> None:
        for view in (container, container.values()) if isinstance(container, dict) else [container]:
            self._views.append(view)
            self._lengths.append(len(view))
            self._members += view

    def are_unchanged(self) -> bool:
        is_as_long = list(map(len, self._views)) == self._lengths
        return is_as_long and _are_same(chain.from_iterable(self._views), self._members)


class Bindings:
    """Names, with the very objects that they stood for."""

    def __init__(self, lookup: Callable[[Any, str], Any]) -> None:
        self._lookup = lookup
        self._owners: list[Any] = []
        self._names: list[str] = []
        self._values: list[Any] = []

    def add(self, owner: Any, name: str) -> Any:
        self._values.append(value := self._lookup(owner, name))
        self._owners.append(owner)
        self._names.append(name)
        return value

    def are_unchanged(self) -> bool:
        try:
            return _are_same(map(self._lookup, self._owners, self._names), self._values)
        except (LookupError, AttributeError, ValueError):
            return False


class Unchanged:
    def __init__(self) -> None:
        self.items, self.attributes = Bindings(operator.getitem), Bindings(getattr)
        self.checks: list[Callable[[], object]] = []
        self._empty: list[Any] = []
        self._dicts: list[Any] = []
        self._versions: list[int] = []
        self._in_dicts, self._in_others = _Containers(), _Containers()
        self._tensors: list[Any] = []
        self._aliases: list[Any] = []
        self._marks: list[Any] = []
        self._is_marked, self._version_of = private.marking()[1], private.dict_version()

    def hold(self, container: Any) -> Any:
        if not container:  # Most of a module's dicts are.
            self._empty.append(container)
        elif type(container) is dict and self._version_of:
            self._dicts.append(container)
            self._in_dicts.add(container)
        else:
            self._in_others.add(container)
        return container

    def hold_names(self, namespace: Mapping[str, Any]) -> None:
        """Notice a new name, such as a method that hides an inherited one."""
        size = len(namespace)
        self.checks.append(lambda: len(namespace) == size)

    def hold_tensors(self, tensors: list[Any]) -> None:
        self._tensors, self._marks = tensors, list(map(mark, tensors))
        self._aliases = [tensor.detach() for tensor in tensors]

    def _has_same_dicts(self) -> bool:
        """Each write gives a dict a new version, which is far quicker to read than its items."""
        versions = list(map(self._version_of, self._dicts)) if self._version_of else []
        if versions != self._versions and not self._in_dicts.are_unchanged():
            return False
        self._versions = versions
        return True

    def __bool__(self) -> bool:
        try:
            return (
                not any(self._empty)
                and self._has_same_dicts()
                and self._in_others.are_unchanged()
                and self.items.are_unchanged()
                and self.attributes.are_unchanged()
                and all(map(self._is_marked, self._tensors))
                and all(self._marks)
                and all(map(torch.Tensor.is_set_to, self._tensors, self._aliases))
                and all(map(operator.call, self.checks))
            )
        except Exception:  # A changed object may raise anything when it is looked at.
            return False
