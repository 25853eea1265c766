"""The worker processes of PyTorch's data loaders. It never imports PyTorch first."""

import copy
import sys
from collections.abc import Iterator, Mapping
from typing import Any

from ..holders import found_in, replaced

KNOBS = WORKERS, PERSISTENT, PREFETCH = (
    "loader_num_workers",
    "loader_persistent_workers",
    "loader_prefetch_factor",
)
DEFAULT_PREFETCH = 2


def _is_loader(value: Any) -> bool:
    return isinstance(value, sys.modules["torch.utils.data"].DataLoader)


def loaders_in(holder: Any) -> list[Any]:
    return found_in(holder, _is_loader) if "torch.utils.data" in sys.modules else []


def _may_change_workers(loader: Any) -> bool:
    """Each worker reads its own copy of a stream, and a worker_init_fn runs only in workers."""
    is_stream = isinstance(loader.dataset, sys.modules["torch.utils.data"].IterableDataset)
    return not is_stream and loader.worker_init_fn is None


def current(holder: Any) -> Iterator[tuple[str, Any]]:
    for loader in loaders_in(holder):
        if _may_change_workers(loader):
            yield WORKERS, loader.num_workers
        if loader.num_workers:
            yield PERSISTENT, loader.persistent_workers
            yield PREFETCH, loader.prefetch_factor


def _tuned_loader(loader: Any, options: Mapping[str, Any]) -> Any:
    twin = copy.copy(loader)
    if _may_change_workers(loader):
        twin.num_workers = options.get(WORKERS, loader.num_workers)
    if twin.num_workers:
        twin.prefetch_factor = options.get(PREFETCH, loader.prefetch_factor or DEFAULT_PREFETCH)
    else:
        twin.prefetch_factor, twin.timeout = None, 0
    # A loader refuses this change, since its workers may be running. The copy has none yet.
    persists = twin.num_workers > 0 and options.get(PERSISTENT, loader.persistent_workers)
    vars(twin).update(_iterator=None, persistent_workers=persists)
    if twin.persistent_workers != loader.persistent_workers:
        from .shuffling import keep_order

        keep_order(twin)
    return twin


def tuned(holder: Any, options: Mapping[str, Any]) -> Any:
    """Each new loader shares its data set and sampler with the old one."""
    if not loaders_in(holder):
        return holder
    return replaced(holder, _is_loader, lambda loader: _tuned_loader(loader, options))
