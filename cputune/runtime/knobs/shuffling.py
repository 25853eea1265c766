"""Keeps a loader's shuffled order when its workers become persistent, or cease to be.

A loader draws a seed for its workers in every epoch, but with persistent workers only in the
first. The same generator shuffles the data, so one draw more or less changes every later epoch.
"""

from typing import Any

import torch
from torch.utils.data import DataLoader


class SameOrderLoader(DataLoader):  # type: ignore[misc]
    """Draws random numbers as a loader with the opposite `persistent_workers` does."""

    _has_started = False

    def __iter__(self) -> Any:
        is_later, self._has_started = self._has_started, True
        generator = self.generator or torch.default_generator
        if is_later and self.persistent_workers:
            torch.empty((), dtype=torch.int64).random_(generator=generator)
        elif is_later and not self.num_workers:  # Workers would shuffle as they start.
            state, batches = generator.get_state(), super().__iter__()
            generator.set_state(state)
            return batches
        return super().__iter__()


def keep_order(loader: Any) -> None:
    """`loader` has just had its persistence switched. The user's own subclass is left as it is."""
    if type(loader) is DataLoader:
        loader.__class__ = SameOrderLoader
    elif type(loader) is SameOrderLoader:
        loader.__class__ = DataLoader
