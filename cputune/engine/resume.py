"""`save=`: a run that is written as it goes, and taken up again where it stopped."""

from pathlib import Path

from cputune.disk import write_atomically
from cputune.engine.candidates import now
from cputune.errors import OverwriteError
from cputune.records import file
from cputune.records.entries import Resumed
from cputune.records.header import Header
from cputune.records.run import Run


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


def saved_run(header: Header, path: Path, overwrite: bool) -> Run:
    """The run in `path` if it is this same sweep, or a new one if there is none."""
    run = Run(header)
    if not overwrite and path.exists() and path.stat().st_size:
        run = file.read(path)
        earlier, current = _identity(run.header), _identity(header)
        if changed := [name for name in current if earlier[name] != current[name]]:
            raise OverwriteError(
                f"{path.name} holds a sweep that differs in {', '.join(changed)}; choose "
                "another name, or pass overwrite=True."
            )
        run.add(Resumed(now()))
    write_atomically(path, file.encode(run))
    run.listener = file.Journal(path).append
    return run
