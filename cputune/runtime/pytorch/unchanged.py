"""A quick test that nothing has changed. The exported snippet carries this module.

It runs before every call, on thousands of objects that the last call pushed out of the CPU's
cache. So each kind is tested in one loop that runs no Python code, and touches little memory.
"""

import operator
from collections.abc import Callable
from typing import Any

from cputune.runtime.pytorch.watch import _marked

SPARES = 4000


class _Unchanged:
    def __init__(self) -> None:
        self.checks: list[Callable[[], object]] = []
        self._tensors: list[Any] = []
        self._held: list[Any] = []
        self._aliases: list[Any] = []
        self._unwritten: list[Any] = []
        self._empty: list[Any] = []
        self._dicts: list[Any] = []
        self._dict_copies: list[Any] = []
        self._versions: list[int] = []
        self._others: list[Any] = []
        self._other_copies: list[Any] = []

    def hold(self, container: Any) -> Any:
        self._held.append(container)
        if not container:  # as most are
            self._empty.append(container)
        elif type(container) is dict:
            self._dicts.append(container)
            self._dict_copies.append(container.copy())
        else:
            self._others.append(container)
            self._other_copies.append(container.copy())
        return container

    def hold_tensors(self, tensors: list[Any]) -> None:
        """Call it last."""
        self._tensors, self._unwritten = tensors, [_marked(tensor) for tensor in tensors]
        # The spares fill the gaps in the heap, so that the aliases lie side by side.
        spares = [tensor.detach() for tensor in tensors[:1] * SPARES]
        self._aliases = [tensor.detach() for tensor in tensors]
        del spares
        self._held = sorted([*self._held, *tensors, *self._aliases, *self._unwritten], key=id)

    def _has_same_dicts(self) -> bool:
        """Each write gives a dict a new version, which is far quicker to read than its items."""
        import torch

        versions = list(map(torch._C._dynamo.guards.dict_version, self._dicts))
        if versions != self._versions and self._dicts != self._dict_copies:
            return False
        self._versions = versions
        return True

    def __bool__(self) -> bool:
        import torch

        # This loop is tight enough for the CPU to fetch many objects at once. The tests below
        # would wait for each in turn, and take a third longer.
        self._held.copy()
        try:  # comparing a tensor with another one raises
            return (
                not any(self._empty)
                and self._has_same_dicts()
                and self._others == self._other_copies
                and all(map(torch._C._is_cow_tensor, self._tensors))
                and all(self._unwritten)
                and all(map(torch.Tensor.is_set_to, self._tensors, self._aliases))
                and all(map(operator.call, self.checks))
            )
        except Exception:
            return False
