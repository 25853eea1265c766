"""A run that is written as it goes, and taken up again by `save=` or by `Result.resume`."""

from pathlib import Path

from cputune.disk import write_atomically
from cputune.engine.candidates import now
from cputune.errors import InputError, OverwriteError
from cputune.records import file
from cputune.records.entries import Resumed
from cputune.records.header import Header
from cputune.records.run import Run
from cputune.records.verdict import Verdict


def _identity(header: Header) -> dict[str, object]:
    """What must be equal for measurements to belong together. The budget may differ."""
    return {
        "code or data": (header.workload.digest, header.versions.get("your modules")),
        "baseline": header.baseline_variables,
        "library versions": {k: v for k, v in header.versions.items() if k != "your modules"},
        "machine": header.machine,
        "configurations": [c.configuration for c in header.candidates if c.origin == "named"],
        "objective": (header.objective, header.arguments.get("gap")),
        "params, items or auto": (
            header.params,
            header.arguments.get("items"),
            header.arguments.get("auto"),
        ),
        "tolerance": header.arguments.get("tolerance"),
        "quality": header.quality,
        "limits": header.limits,
    }


def _differences(earlier: Header, current: Header) -> str:
    before, after = _identity(earlier), _identity(current)
    return ", ".join(name for name in after if before[name] != after[name])


def opened_run(header: Header, path: Path | None, overwrite: bool, earlier: Run | None) -> Run:
    """The run in `path` if it is this same sweep; else `earlier`, or a new one."""
    run = earlier.snapshot() if earlier else None
    if run and (changed := _differences(run.header, header)):
        raise InputError(f"this sweep cannot go on after a change in {changed}; start a new one.")
    if path and not overwrite and path.exists() and path.stat().st_size:
        run = file.read(path)
        if changed := _differences(run.header, header):
            raise OverwriteError(
                f"{path.name} holds a sweep that differs in {changed}; choose "
                "another name, or pass overwrite=True."
            )
    if run:
        is_over = any(each.outcome in ("improved", "keep") for each in run.latest(Verdict))
        run.add(Resumed(now(), keeps_pairs=earlier is not None or not is_over))
    run = run or Run(header)
    if path:
        write_atomically(path, file.encode(run))
        run.listener = file.Journal(path).append
    return run
