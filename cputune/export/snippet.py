"""The Python snippet: a module that applies a configuration the way its worker did.

snippet.template holds its text. A block between `#if a or b` and `#end` is written only if the
export needs one of those parts.
"""

import re
import sys
from collections.abc import Collection
from importlib.resources import files
from pathlib import Path
from pprint import pformat
from string import Template
from textwrap import TextWrapper
from typing import Any

from cputune.export.choice import Choice, one_line
from cputune.export.claim import module_claim
from cputune.export.folder import Files
from cputune.hardware.machine import Machine
from cputune.hardware.model import cpuinfo_values
from cputune.records.header import BASELINE
from cputune.runtime import pinning
from cputune.settings.params import PARAMS
from cputune.settings.runtimes import Runtime
from cputune.settings.variables import BINDING_VARIABLES, TUNING_VARIABLES
from cputune.workloads.kinds import saved_class

# A reviewer should be able to read a snippet whole.
MAX_LINES = 150
# Lists of CPUs grow with the machine, so a snippet takes the first width at which it fits.
WIDTHS = (100, 120, 200, 400, 1000, sys.maxsize)
# With more processes than this, the settings that they share are written once.
MAX_LISTED_PROCESSES = 2


class _Code(str):
    """Source text, which pformat writes without quotes."""

    __repr__ = str.__str__


def _reads(runtime: Runtime, name: str) -> bool:
    settings = [*runtime.wait.values(), runtime.unbind, runtime.bind([0]) if runtime.bind else {}]
    singles = (runtime.dynamic_variable, runtime.isa_variable, runtime.layer_variable)
    return name in (*runtime.thread_variables, *singles) or any(name in s for s in settings)


def _readers(choice: Choice) -> dict[str, list[str]]:
    """For each variable, the modules after whose import it is too late to set it."""
    used, readers = choice.runtimes, {}
    for name in choice.variables(choice.launches[0]):
        runtimes = [r for r in used if _reads(r, name)] if name in TUNING_VARIABLES else used
        if modules := sorted({module for runtime in runtimes for module in runtime.modules}):
            readers[name] = modules
    return readers


def _after(start: str, value: object, width: int) -> str:
    """`start` and then `value` as source, with later lines aligned under the first."""
    text = pformat(value, width=width - len(start), compact=True, sort_dicts=False)
    return start + text.replace("\n", "\n" + " " * len(start))


def _shared(values: list[Any], name: str, varying: dict[str, list[Any]]) -> object:
    """One value for all processes. Each part that differs moves to `varying`, and is looked up."""
    if all(value == values[0] for value in values):
        return values[0]
    if all(isinstance(value, dict) and value.keys() == values[0].keys() for value in values):
        return {k: _shared([v[k] for v in values], f"{name} {k}", varying) for k in values[0]}
    varying[name.strip()] = values
    return _Code(f"PER_PROCESS[{name.strip()!r}][n]")


def _settings(choice: Choice, width: int) -> str:
    each = [
        {
            "variables": choice.variables(launch),
            "cpus": list(launch.cpus),
            "options": {name: v for name, v in launch.options.items() if name != PARAMS},
        }
        for launch in choice.launches
    ]
    if len(each) <= MAX_LISTED_PROCESSES:
        return f"# One entry per process.\n{_after('SETTINGS = ', each, width)}"
    varying: dict[str, list[Any]] = {}
    entry = _after("SETTINGS = [", _shared(each, "", varying), width)
    return f"{_after('PER_PROCESS = ', varying, width)}\n{entry} for n in range({len(each)})]"


def _measured(choice: Choice) -> dict[str, object]:
    summary, header = choice.summary, choice.summary.header
    found = {
        "objective": header.objective,
        "processes": len(choice.launches),
        "baseline": summary.params(summary.rows[BASELINE]),
        "items": header.arguments.get("items"),
        "output_changes": bool(summary.verdict.noted("output-changes")),
    }
    if header.quality and header.quality.name and header.candidates[choice.row.index].lossy:
        found["quality"] = f"{header.quality.name}:{header.quality.floor}"
    return {name: value for name, value in found.items() if value}


def _measured_on(machine: Machine) -> tuple[object, ...]:
    cpus = list(machine.cpus) if machine.can_pin else []
    is_range = len(cpus) > 2 and cpus == list(range(len(cpus)))
    listed = _Code(f"list(range({len(cpus)}))") if is_range else cpus
    models = ", ".join(map(repr, cpuinfo_values(machine.model)))
    return _Code(f"{{{models}}}"), machine.online, listed


def _workload_arguments(choice: Choice) -> tuple[dict[str, Any], dict[str, Any]]:
    """What `snippet` and `snippet_files` take. The facts are what the row's worker learnt."""
    row = choice.row if choice.row.same_as is None else choice.summary.rows[choice.row.same_as]
    facts = row.readback.facts if row.readback else {}
    return {"facts": facts, **choice.summary.header.workload.parameters}, choice.launches[0].options


def _header(choice: Choice, functions: str, width: int) -> str:
    comments = [*choice.provenance(), *module_claim(choice, bool(functions)), *choice.layout()]
    wrapper = TextWrapper(width - 4, subsequent_indent="  ", break_on_hyphens=False)
    return "\n".join(
        f"# {line}" for comment in comments for line in wrapper.wrap(one_line(comment))
    )


def _needed_parts(choice: Choice, functions: str, binding: Collection[str]) -> dict[str, object]:
    masks, runtime = any(launch.cpus for launch in choice.launches), "_runtime(" in functions
    return {
        "functions": functions,
        "options": functions or any(each.options.keys() - {PARAMS} for each in choice.launches),
        "several": len(choice.launches) > 1,
        "early": choice.at_launch(),
        "after_apply": "AFTER_APPLY" in functions,
        "files": runtime or "FILES" in functions,
        "runtime": runtime,
        "binds": binding,
        "masks": masks,
        # A snippet with no runtime must stand alone, so it has its own code for pinning.
        "runtime_masks": masks and runtime,
        "own_masks": masks and not runtime,
        "own_keeper": masks and binding and not runtime,
    }


def python_module(choice: Choice) -> str:
    header = choice.summary.header
    functions = saved_class(header.workload).snippet(*_workload_arguments(choice)).strip()
    binding = sorted(BINDING_VARIABLES & choice.variables(choice.launches[0]).keys())
    needed = _needed_parts(choice, functions, binding)
    template = re.sub(
        r"(?ms)^#if (.*?)\n(.*?)^#end\n",
        lambda block: block[2] if any(needed[part] for part in block[1].split(" or ")) else "",
        files("cputune.export").joinpath("snippet.template").read_text(encoding="utf-8"),
    )
    for width in WIDTHS:
        text = Template(template).substitute(
            header=_header(choice, functions, width),
            settings=_settings(choice, width),
            params=_after("PARAMS = ", choice.summary.params(choice.row), width),
            measured=_after("MEASURED = ", _measured(choice), width),
            machine=_after("MEASURED_ON = ", _measured_on(header.machine), width),
            read_by=_after("READ_BY = ", _readers(choice), width),
            pinning=_after("PINNING_VARIABLES = ", binding, width),
            at_launch=_after("AT_LAUNCH = ", list(choice.at_launch()), width),
            instance=0 if len(choice.launches) == 1 else None,
            binds=f"keep_mask={bool(binding)}",
            functions=functions,
        )
        if text.count("\n") < MAX_LINES:  # The checksum adds a line.
            break
    return text


def has_folder(choice: Choice) -> bool:
    """Going by the snippet's functions, since listing the files would check a whole model."""
    functions = saved_class(choice.summary.header.workload).snippet(*_workload_arguments(choice))
    return bool(_needed_parts(choice, functions, ())["files"])


def python_files(choice: Choice) -> Files:
    """The workload's files. A runtime among them also gets what the snippet itself loads."""
    workload = saved_class(choice.summary.header.workload)
    found = workload.snippet_files(*_workload_arguments(choice))
    if any(name.startswith("runtime/") for name in found) and any(c.cpus for c in choice.launches):
        return {"runtime/pinning.py": Path(pinning.__file__), **found}
    return found
