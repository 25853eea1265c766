"""The notebook's side: give each machine's sweep to one Dask worker, and follow it."""

import pickle
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from threading import Event
from typing import Any
from uuid import uuid4

import cloudpickle
import distributed

from cputune.cluster.host import RemoteSweep, RemoteUpdate, foreign
from cputune.cluster.survey import Node
from cputune.errors import CputuneError
from cputune.records.progress import Progress

POLL_S = 0.2
STOPPED = "it was stopped before a sweep could finish there."


@dataclass(slots=True, eq=False)
class Group:
    """Identical machines, and how their one sweep is going."""

    name: str
    untried: list[Node]
    lost: list[Node] = field(default_factory=list)
    error: CputuneError | None = None


def next_start(waiting: Sequence[Group], busy: Collection[str]) -> tuple[Group, Node] | None:
    """A group with a worker on an idle host. Those with the fewest hosts choose first."""
    for group in sorted(waiting, key=lambda group: len({node.host for node in group.untried})):
        for node in group.untried:
            if node.host not in busy:
                return group, node
    return None


@dataclass(slots=True)
class _Attempt:
    group: Group
    node: Node
    queue: Any
    future: Any = None
    stage: str = ""
    """Of the latest update; empty until the task has begun."""


class Dispatch:
    def __init__(
        self,
        client: distributed.Client,
        groups: Sequence[Group],
        sweep_for: Callable[[Node], RemoteSweep],
        on_update: Callable[[Group, Node, RemoteUpdate], None],
    ) -> None:
        self._client, self._sweep_for, self._on_update = client, sweep_for, on_update
        self._waiting = list(groups)
        self._running: list[_Attempt] = []
        self._stop = distributed.Event(f"cputune-stop-{uuid4().hex}", client)

    def run(self, stop: Event) -> bool:
        """False if it was stopped. However it ends, it first waits for the remote processes to."""
        try:
            while (self._waiting or self._running) and not stop.is_set():
                self._start_all()
                time.sleep(POLL_S)
                self._follow()
            return not stop.is_set()
        except KeyboardInterrupt:
            return False
        finally:
            if self._client.status != "running":  # whatever Dask raised for it says less
                raise CputuneError(
                    "the client lost its scheduler, which ends the remote sweeps; connect again. "
                    "With save=, the same call resumes them."
                )
            self._wind_down()

    def _wind_down(self) -> None:
        try:
            self._stop.set()
            self._follow()
            while any(attempt.stage for attempt in self._running):
                time.sleep(POLL_S)
                self._follow()
        finally:
            for attempt in list(self._running):
                self._waiting.append(attempt.group)
                self._release(attempt)
            for group in self._waiting:
                group.error = CputuneError(STOPPED)
            self._stop.clear()

    def _start_all(self) -> None:
        alive = self._client.nthreads()
        for group in list(self._waiting):
            group.lost += [node for node in group.untried if node.address not in alive]
            group.untried = [node for node in group.untried if node.address in alive]
            if not group.untried:
                self._waiting.remove(group)
                where = ", ".join(f"{node.hostname} ({node.address})" for node in group.lost)
                group.error = CputuneError(
                    f"its Dask workers were lost: {where}; start one and sweep again."
                )
        while start := next_start(self._waiting, {each.node.host for each in self._running}):
            self._start(*start)

    def _start(self, group: Group, node: Node) -> None:
        # Nested and given only bytes, so that the scheduler needs neither cputune nor the workload.
        def sweep(pickled: bytes, channel: str, stop: str) -> int:
            from cputune.cluster.host import relay

            return relay(pickled, channel, stop)

        pickled, where = cloudpickle.dumps(self._sweep_for(node)), [node.address]
        self._on_update(
            group, node, RemoteUpdate(Progress("starting", f"Waiting for {node.hostname}", 0.0))
        )
        attempt = _Attempt(group, node, distributed.Queue(client=self._client))
        group.untried.remove(node)
        self._waiting.remove(group)
        self._running.append(attempt)
        with suppress(OSError):  # the worker has just gone, which `_follow` finds
            (sent,) = self._client.scatter([pickled], workers=where, hash=False)
            channels = attempt.queue.name, self._stop.name
            attempt.future = self._client.submit(sweep, sent, *channels, workers=where, pure=False)

    def _follow(self) -> None:
        alive = self._client.nthreads()
        for attempt in list(self._running):
            group, node, future = attempt.group, attempt.node, attempt.future
            status = future.status if future and node.address in alive else "lost"
            for message in attempt.queue.get(batch=True):
                update: RemoteUpdate = pickle.loads(message)
                attempt.stage, group.error = update.progress.stage, update.error
                self._on_update(group, node, update)
            if status != "pending":
                if attempt.stage != "done":
                    self._cut_short(attempt, status)
                self._release(attempt)

    def _cut_short(self, attempt: _Attempt, status: str) -> None:
        """Move a sweep whose worker was lost; any other failure would only happen again."""
        group, future, host = attempt.group, attempt.future, attempt.node.hostname
        if status == "finished":
            cause = f"the sweep's process on {host} ended with status {future.result()}"
            group.error = CputuneError(
                STOPPED if self._stop.is_set() else f"{cause}; see that Dask worker's log."
            )
        elif status == "error" and not isinstance(future.exception(), distributed.KilledWorker):
            group.error = foreign(f"the task on {host} failed", future.exception())
        else:
            group.lost.append(attempt.node)
            self._waiting.append(group)

    def _release(self, attempt: _Attempt) -> None:
        self._running.remove(attempt)
        if attempt.future:
            attempt.future.cancel()
        attempt.queue.close()
