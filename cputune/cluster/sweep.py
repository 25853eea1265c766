"""ct.sweep_cluster: one sweep for each kind of machine in a Dask cluster."""

import os
import re
import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING, Any

from cputune.api.result import Result
from cputune.api.update import Update
from cputune.cluster.host import RemoteSweep, RemoteUpdate
from cputune.cluster.package import package
from cputune.cluster.survey import Node, group, survey
from cputune.disk import AnyPath, has_content, replaceable, write_atomically
from cputune.envfile.baseline import Baseline, BaselineArgument, read_baseline
from cputune.errors import CputuneError, InputError
from cputune.hardware.cpulist import format_cpus
from cputune.present.errors import error_text
from cputune.present.progress import display
from cputune.records import file
from cputune.records.entries import Resumed
from cputune.records.header import BASELINE
from cputune.records.remarks import Note, Remark
from cputune.records.run import Run
from cputune.records.terms import PLAIN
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
        lines = []
        for name, result in self.items():
            said = [*result.verdict.lines(PLAIN), f"Baseline: {result.run.header.baseline_source}."]
            lines.append("\n  ".join([name, *said]))
        return "\n".join([*lines, *(f"{name}: {why}" for name, why in self.problems.items())])


def _check(client: object, workload: object) -> None:
    try:
        from distributed import Client
    except ImportError:
        raise InputError(
            'sweep_cluster needs Dask; run pip install ".[cluster]" in the cputune checkout.'
        ) from None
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


def _labelled(run: Run, node: Node, given: Baseline | None) -> Result:
    """The remote sweep cannot know whose environment it inherited, or which file was read."""
    source = given.source if given else f"the Dask worker's environment on {node.hostname}"
    if variables := run.header.baseline_variables:
        source += f" ({', '.join(f'{name}={value}' for name, value in variables.items())})"
    text = f"The baseline ran with {source}"
    if given and given.left_out:
        text += f"; not used, as they do not tune: {', '.join(given.left_out)}"
    note = Note(BASELINE, Remark("text", {"text": text}))
    entries = run.entries if note in run.entries else [note, *run.entries]
    return Result(Run(replace(run.header, baseline_source=source), entries))


def sweep_cluster(
    client: "Client",
    workload: Workload,
    *,
    baseline: BaselineArgument = None,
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

    swept = env if isinstance(env := options.get("env"), Mapping) else ()
    given = None if baseline is None else read_baseline(baseline, swept)
    options["baseline"] = given.variables if given else None  # nothing else leaves this machine
    results, packaged = ClusterResults(), package(workload)
    nodes, unusable = survey(client)
    if not nodes and not unusable:
        raise InputError("the cluster has no workers; call client.wait_for_workers(1) first.")
    paths = {node: _save_path(save, node) for node in nodes} if save is not None else {}
    targets = {node: replaceable(path, file.untouched, overwrite) for node, path in paths.items()}
    kept = {} if overwrite else targets
    resumable = [node for node, target in kept.items() if has_content(target)]
    groups = [
        Group(name, sorted(members, key=lambda node: node not in resumable))
        for name, members in group(nodes).items()
    ]

    def sweep_for(node: Node) -> RemoteSweep:
        cpus = node.machine.cpus if node.machine.can_pin else ()
        saved = (paths[node].name, targets[node].read_bytes()) if node in resumable else None
        return RemoteSweep(packaged, options, cpus, os.getcwd(), saved)

    def on_update(group: Group, node: Node, update: RemoteUpdate) -> None:
        if update.run:
            results[group.name] = _labelled(update.run, node, given)
            # A sweep stopped before it could resume must not replace the saved one.
            if node in targets and (node not in resumable or update.run.all(Resumed)):
                write_atomically(targets[node], file.encode(results[group.name].run))
                results.files[group.name] = paths[node]
        if progress:
            at, so_far = update.progress, results.get(group.name)
            progress(Update(at.stage, f"{group.name}: {at.message}", at.fraction, lambda: so_far))
        else:
            show(update.progress, group.name)

    with display() as show:
        finished = Dispatch(client, groups, sweep_for, on_update).run(stop or Event())
    failed = {group.name: group.error for group in groups if group.error}
    errors = unusable | failed
    results.problems = {name: str(error) for name, error in errors.items()}
    if not results and finished:
        kind = next(map(type, failed.values()), CputuneError)
        error = kind(f"no machine could be swept.\n{results}")
        for name, each in errors.items():
            for note in getattr(each, "__notes__", ()):
                error.add_note(f"{name}: {note}")
        raise error
    for name, each in errors.items():
        warnings.warn(f"{name}: {error_text(each)}", stacklevel=2)
    return results
