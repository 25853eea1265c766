"""The Python snippet: a module that applies a configuration the way its worker did."""

import inspect
import os
from pathlib import Path
from pprint import pformat
from shlex import quote
from string import Template
from textwrap import wrap

from cputune import disk
from cputune.export import seal
from cputune.export.choice import Choice, one_line
from cputune.hardware.model import cpu_name
from cputune.records.header import BASELINE
from cputune.records.verdict import OUTPUT_CHANGES
from cputune.settings.mask_keeper import _MaskKeeper
from cputune.settings.params import PARAMS
from cputune.settings.runtimes import RUNTIMES, Runtime
from cputune.settings.variables import BINDING_VARIABLES, TUNING_VARIABLES
from cputune.workloads.kinds import workload_class

_COMMENT = ("#", "")

_MODULE = Template('''\
"""CPU settings found by cputune. Call apply() before importing any numerical library."""

$header

import importlib.util
import os
import platform
import re
import sys
import threading
import warnings

# One entry per process.
SETTINGS = $settings

# Pass these to your own function or command.
PARAMS = $params
# What `cputune check` needs to repeat the measurement.
MEASURED = $measured

# The model, the number of CPUs, and those that the process could use.
MEASURED_ON = $machine
PINNING_VARIABLES = $pinning
# Importing one of these modules reads the variable, once and for good.
READ_BY = $readers
# These are read before Python runs any code, so apply() can only check them.
AT_LAUNCH = $at_launch
# Modules that apply() ends by loading, if they are installed, each with its function.
AFTER_APPLY = []


$cpu_name


def _this_machine():
    if not hasattr(os, "sched_getaffinity"):
        return platform.machine(), os.cpu_count(), []
    with open("/proc/cpuinfo") as file:
        name = cpu_name(file.read()) or platform.machine()
    return name, os.cpu_count(), sorted(os.sched_getaffinity(0))


_machine = _this_machine()
_same_cpus = $same_cpus
_instance = $instance


def _may_pin():
    return _same_cpus and _instance is not None


$mask_keeper


def apply(override=True, instance=None):
    """Set the variables and the CPU mask. override=False keeps variables already set."""
    global _instance
    if instance is not None:
        if instance not in range(len(SETTINGS)):
            raise ValueError(f"instance {instance!r} is not one of 0 to {len(SETTINGS) - 1}")
        _instance = instance
    if not _same_cpus:
        _warn(f"these CPUs {_machine} differ from the measured {MEASURED_ON}: not pinning")
    elif _instance is None:
        _warn("each process needs its own apply(instance=N), counting from 0: not pinning")
    settings = SETTINGS[_instance or 0]
    for name, value in settings["variables"].items():
        kept = name in os.environ and (not override or os.environ[name] == value)
        if kept or (name in PINNING_VARIABLES and not _may_pin()):
            continue
        if name in AT_LAUNCH:
            _warn(f"{name} acts only at launch: start with {name}={value} python ...")
            continue
        os.environ[name] = value
        if early := [module for module in READ_BY.get(name, ()) if module in sys.modules]:
            _warn(f"{early[0]} was imported too early for {name} to act: call apply() first")
    if settings["cpus"] and _may_pin():
        for thread in map(int, os.listdir("/proc/self/task")):
            try:
                if not os.sched_getaffinity(thread) <= set(settings["cpus"]):
                    os.sched_setaffinity(thread, settings["cpus"])
            except ProcessLookupError:
                pass  # the thread has just ended
        sys.meta_path[:] = [f for f in sys.meta_path if not isinstance(f, _MaskKeeper)]
        if any(name in os.environ for name in PINNING_VARIABLES):
            sys.meta_path.insert(0, _MaskKeeper())
    for module, load in AFTER_APPLY:
        if module not in sys.modules and importlib.util.find_spec(module):
            load()


def _warn(message):
    warnings.warn(f"cputune: {message}", stacklevel=3)
''')

_OPTIONS = '''

def options():
    """What the library itself is told."""
    chosen = SETTINGS[_instance or 0]["options"]
    return {name: value for name, value in chosen.items() if name != "cpus" or _may_pin()}
'''


def _reads(runtime: Runtime, name: str) -> bool:
    settings = [*runtime.wait.values(), runtime.unbind, runtime.bind([0]) if runtime.bind else {}]
    singles = (runtime.dynamic_variable, runtime.isa_variable, runtime.layer_variable)
    return name in (*runtime.thread_variables, *singles) or any(name in s for s in settings)


def _readers(choice: Choice) -> dict[str, list[str]]:
    """For each variable, the modules after whose import it is too late to set it."""
    known = choice.summary.header.candidates[choice.row.index].runtimes
    used = [RUNTIMES[name] for name in known if name in RUNTIMES]
    readers = {}
    for name in choice.variables(choice.launches[0]):
        runtimes = [r for r in used if _reads(r, name)] if name in TUNING_VARIABLES else used
        if modules := sorted({module for runtime in runtimes for module in runtime.modules}):
            readers[name] = modules
    return readers


def _literal(value: object) -> str:
    return pformat(value, width=88, compact=True, sort_dicts=False).replace("\n", "\n    ")


def _measured(choice: Choice) -> dict[str, object]:
    summary, header = choice.summary, choice.summary.header
    found = {
        "baseline": summary.params(summary.rows[BASELINE]),
        "items": header.arguments.get("items"),
        "output_changes": any(note.startswith(OUTPUT_CHANGES) for note in summary.verdict.notes),
    }
    if header.quality and header.quality.name and header.candidates[choice.row.index].lossy:
        found["quality"] = f"{header.quality.name}:{header.quality.floor}"
    return {name: value for name, value in found.items() if value}


def _facts(choice: Choice) -> dict[str, str]:
    row = choice.row if choice.row.same_as is None else choice.summary.rows[choice.row.same_as]
    return row.readback.facts if row.readback else {}


def write_models(choice: Choice, target: Path) -> None:
    """A changed model is named after its source's contents, so none is ever replaced."""
    from cputune.workloads.onnx.snippet import models_beside

    for name, source in models_beside(_facts(choice)).items():
        if not os.path.lexists(target.with_name(name)):
            disk.write_atomically(target.with_name(name), source.read_bytes())


def python_module(choice: Choice) -> str:
    header, machine = choice.summary.header, choice.summary.header.machine
    comments = [*choice.provenance(), f"Gain of this module: {choice.gain()}.", *choice.layout()]
    settings = [
        {
            "variables": choice.variables(launch),
            "cpus": list(launch.cpus),
            "options": {name: v for name, v in launch.options.items() if name != PARAMS},
        }
        for launch in choice.launches
    ]
    if early := " ".join(f"{name}={quote(value)}" for name, value in choice.at_launch().items()):
        comments.append(f"That gain needs this at launch: {early} PROGRAM")
    builder = workload_class(header.workload.kind)
    # What a row's worker learnt, such as the calls of a model, is among its facts.
    parameters = {"facts": _facts(choice), **header.workload.parameters}
    functions = builder.snippet(parameters, choice.launches[0].options).strip()
    if settings[0]["options"] and not functions:
        comments.append("That gain needs your code to use what options() returns.")
    if PARAMS in choice.launches[0].options:
        comments.append("That gain needs your code to use PARAMS.")
    text = _MODULE.substitute(
        header="\n".join(
            f"# {line}"
            for comment in comments
            for line in wrap(one_line(comment), 96, subsequent_indent="  ", break_on_hyphens=False)
        ),
        mask_keeper=inspect.getsource(_MaskKeeper).rstrip(),
        settings=_literal(settings),
        params=_literal(choice.summary.params(choice.row)),
        measured=_literal(_measured(choice)),
        cpu_name=inspect.getsource(cpu_name).rstrip(),
        machine=_literal((machine.model, machine.online, list(machine.cpus))),
        pinning=_literal(sorted(BINDING_VARIABLES)),
        at_launch=_literal(list(choice.at_launch())),
        readers=_literal(_readers(choice)),
        same_cpus=(
            "MEASURED_ON in (_machine, (platform.machine(), *_machine[1:]))"
            if machine.can_pin
            else "_machine[1:] == (MEASURED_ON[1], [])  # macOS shows neither model nor mask here"
        ),
        instance=0 if len(settings) == 1 else None,
    )
    if functions or any(each["options"] for each in settings):
        text += _OPTIONS
    if functions:
        text += f"\n\n{functions}\n"
    return seal.sealed(f"{text}\n\n", _COMMENT)
