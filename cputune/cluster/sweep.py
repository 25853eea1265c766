"""ct.sweep_cluster: one sweep for each kind of machine in a Dask cluster."""

import os
import re
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING, Any

from cputune.api.result import Result
from cputune.api.update import Update
from cputune.cluster.host import Errand, News
from cputune.cluster.parcel import pack
from cputune.cluster.survey import Node, group, survey
from cputune.disk import AnyPath, replaceable, write_atomically
from cputune.engine.request import Baseline, read_baseline
from cputune.errors import CputuneError, InputError
from cputune.hardware.cpulist import format_cpus
from cputune.records import file
from cputune.records.entries import Note, Resumed
from cputune.records.header import BASELINE
from cputune.records.run import Run
from cputune.settings.variables import TUNING_VARIABLES
from cputune.workloads.base import Workload

if TYPE_CHECKING:
    from distributed import Client


class ClusterResults(dict[str, Result]):
    """A result for each machine, by name."""

    def __init__(self) -> None:
        super().__init__()
        self.problems: dict[str, str] = {}
        """Why a host was left out, or a machine's sweep did not finish."""
        self.files: dict[str, Path] = {}
        """Where `save=` put each result."""

    def __repr__(self) -> str:
        lines = [
            f"{name}\n  {result.verdict}\n  Baseline: {result.run.header.baseline_source}."
            for name, result in self.items()
        ]
        return "\n".join([*lines, *(f"{name}: {why}" for name, why in self.problems.items())])


def _check(client: object, workload: object) -> None:
    try:
        from distributed import Client
    except ImportError:
        raise InputError("sweep_cluster needs Dask; run pip install 'cputune[cluster]'.") from None
    if not isinstance(client, Client) or client.asynchronous or client.status != "running":
        raise InputError(
            f"the {type(client).__name__} given is not an open, synchronous distributed.Client; "
            "pass Client(cluster)."
        )
    if not isinstance(workload, Workload):
        raise InputError(
            f"a {type(workload).__name__} is not a workload; give one, such as ct.function(fn)."
        )


def _save_path(save: AnyPath, node: Node) -> Path:
    """Named for the host, so that a sweep is only ever resumed where it began."""
    quota = f"-quota{node.machine.quota:g}" if node.machine.quota else ""
    where = f"{node.hostname}-cpus{format_cpus(node.machine.cpus)}{quota}"
    return Path(save).with_stem(f"{Path(save).stem}-{re.sub(r'[^A-Za-z0-9.-]', '_', where)}")


def _portable(baseline: Baseline, swept: object) -> tuple[dict[str, str] | None, str]:
    """The baseline's tuning variables, which alone leave this machine, and its source in words."""
    if baseline is None:
        return None, ""
    wanted = TUNING_VARIABLES.union(swept if isinstance(swept, Mapping) else ())
    environment, source = read_baseline(baseline, wanted)
    return {name: environment[name] for name in wanted & environment.keys()}, source


def _labelled(run: Run, node: Node, source: str) -> Result:
    """The remote sweep cannot know whose environment it inherited, or which file was read."""
    listed = ", ".join(f"{name}={value}" for name, value in run.header.baseline_variables.items())
    source = source or f"the Dask worker's environment on {node.hostname}"
    source += f" ({listed})" * bool(listed)
    note = Note(BASELINE, f"The baseline ran with {source}")
    entries = run.entries if note in run.entries else [note, *run.entries]
    return Result(Run(replace(run.header, baseline_source=source), entries))


@contextmanager
def _display(progress: Callable[[Update], None] | None) -> Iterator[Callable[[str, Update], None]]:
    """Tell the caller's callback; without one, draw a bar for each machine."""
    if progress:
        yield lambda name, update: progress(replace(update, message=f"{name}: {update.message}"))
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskID, TextColumn

    name, doing = (TextColumn(t, markup=False) for t in ("{task.description}", "{task.fields[at]}"))
    with Progress(
        name, BarColumn(20), doing, console=Console(stderr=True), auto_refresh=False
    ) as bars:
        tasks: dict[str, TaskID] = {}

        def show(name: str, update: Update) -> None:
            if name not in tasks:
                tasks[name] = bars.add_task(name, total=1, at="")
            bars.update(tasks[name], completed=update.fraction, at=update.stage, refresh=True)

        yield show


def sweep_cluster(
    client: "Client",
    workload: Workload,
    *,
    baseline: Baseline = None,
    save: AnyPath | None = None,
    overwrite: bool = False,
    progress: Callable[[Update], None] | None = None,
    stop: Event | None = None,
    **options: Any,
) -> ClusterResults:
    """Run `ct.sweep(workload, **options)` once for each kind of machine among Dask's workers.

    Hosts sweep in parallel, one sweep at a time each, and every sweep has the whole budget.
    Ctrl-C stops them all and returns what was measured so far.

    baseline: by default the Dask worker's environment, in which Dask sets one thread.
              Give {} for the libraries' defaults, or production's env file.
    save:     a file name here, to which each machine's host and CPUs are added.
    """
    _check(client, workload)
    from cputune.cluster.dispatch import Dispatch, Group

    options["baseline"], source = _portable(baseline, options.get("env"))
    results, parcel = ClusterResults(), pack(workload)
    nodes, results.problems = survey(client)
    if not nodes and not results.problems:
        raise InputError("the cluster has no workers; call client.wait_for_workers(1) first.")
    paths = {node: _save_path(save, node) for node in nodes} if save is not None else {}
    targets = {node: replaceable(path, file.untouched, overwrite) for node, path in paths.items()}
    kept = {} if overwrite else targets
    resumable = [node for node, target in kept.items() if target.exists() and target.stat().st_size]
    groups = [
        Group(name, sorted(members, key=lambda node: node not in resumable))
        for name, members in group(nodes).items()
    ]

    def errand(node: Node) -> Errand:
        cpus = node.machine.cpus if node.machine.can_pin else ()
        saved = (paths[node].name, targets[node].read_bytes()) if node in resumable else None
        return Errand(parcel, options, cpus, os.getcwd(), saved)

    def heard(group: Group, node: Node, news: News) -> None:
        if news.run:
            results[group.name] = _labelled(news.run, node, source)
            # A sweep stopped before it could resume must not replace the saved one.
            if node in targets and (node not in resumable or news.run.all(Resumed)):
                write_atomically(targets[node], file.encode(results[group.name].run))
                results.files[group.name] = paths[node]
        at, so_far = news.progress, results.get(group.name)
        show(group.name, Update(at.stage, at.message, at.fraction, lambda: so_far))

    with _display(progress) as show:
        finished = Dispatch(client, groups, errand, heard).run(stop or Event())
    errors = {group.name: group.error for group in groups if group.error}
    results.problems |= {name: str(error) for name, error in errors.items()}
    if not results and finished:
        kind = next(map(type, errors.values()), CputuneError)
        raise kind(f"no machine could be swept.\n{results}")
    for name, why in results.problems.items():
        warnings.warn(f"{name}: {why}", stacklevel=2)
    return results
