"""The settings that a sweep compares against: inherited, given, or from an env file."""

import os
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from cputune.disk import AnyPath
from cputune.envfile import parse as envfile
from cputune.envfile.merge import TUNED_FOR
from cputune.errors import InputError
from cputune.settings import syntax
from cputune.settings.performance import MACHINE_VARIABLES, is_performance
from cputune.settings.variables import TUNING_VARIABLES, is_name

BaselineArgument = AnyPath | Mapping[str, object] | None


@dataclass(frozen=True, slots=True, repr=False)
class Baseline:
    environment: dict[str, str]
    """The baseline worker's whole environment. It may hold secrets, and is never stored."""
    variables: dict[str, str]
    """The part of it that results store and exports carry."""
    source: str
    left_out: tuple[str, ...] = ()
    """The names in the file that were not used."""


def _checked(setting: envfile.Assignment, path: AnyPath) -> str:
    """The setting's value. Results store it, so it may not come from a possible secret."""
    name, value, line = setting.name, setting.value, setting.line
    if setting.borrowed and not syntax.is_plain_setting(name, value):
        raise InputError(
            f"{path}: line {line} takes {name} from another variable, which is unset or "
            "may hold a secret; write the value itself."
        )
    if value and (words := syntax.expected(name, value)):
        raise InputError(f"{path}: {name} on line {line} is not valid; use {words}.")
    return value


def _from_file(path: AnyPath, swept: Collection[str]) -> tuple[dict[str, str], tuple[str, ...]]:
    """The file's performance variables, and the names of its others."""
    text = envfile.read_text(path)
    # A line of a pasted key may end in "=", and so look like the name of an empty variable.
    written = [
        (str(statement.key), statement.value)
        for statement in envfile.statements(text)
        if is_name(statement.key) and statement.value and statement.value.strip("=")
    ]
    wanted = {*swept, *filter(is_performance, set(re.findall(r"\w+", text, re.ASCII)))}
    others = {name for name, value in written if not is_performance(name, value)}
    wanted |= {name for name, _ in written} - others
    found, faults = envfile.read(text, wanted)
    for name, cause in faults:
        raise InputError(f"{path}: {cause}; write {name}=value on a line of its own.")
    last = {setting.name: setting for setting in found}
    variables = {name: _checked(setting, path) for name, setting in last.items()}
    return variables, tuple(sorted(others - wanted - {TUNED_FOR}))


def _from_mapping(given: Mapping[str, object], swept: Collection[str]) -> dict[str, str]:
    for name, value in given.items():
        if name not in swept and not (is_name(name) and is_performance(name, str(value))):
            raise InputError(
                f"baseline names {name}, which is neither a tuning variable nor "
                'swept under env=; give variables such as {"OMP_NUM_THREADS": "4"}.'
            )
    return {name: str(value) for name, value in given.items()}


def read_baseline(baseline: BaselineArgument, swept: Collection[str]) -> Baseline:
    """`swept` names the variables under env=, which count as performance variables.

    A file or a dict stands in for all inherited performance variables. Nothing else is taken
    from a file: production's credentials stay out of a sweep.
    """
    if baseline is None:
        # Other inherited performance variables may suit only this host, so exports omit them.
        names = sorted(TUNING_VARIABLES.union(swept) & os.environ.keys())
        inherited = {name: os.environ[name] for name in names}
        return Baseline(dict(os.environ), inherited, "the inherited environment")
    left_out: tuple[str, ...] = ()
    if isinstance(baseline, Mapping):
        given = _from_mapping(baseline, swept)
        source = "the variables given" if given else "the libraries' defaults"
    elif isinstance(baseline, str | os.PathLike):
        given, left_out = _from_file(baseline, swept)
        source = f"the settings in {Path(baseline).name}"
    else:
        raise InputError(f"baseline={baseline!r} is not valid; give an env file's path or a dict.")
    kept = {
        name: value
        for name, value in os.environ.items()
        if name not in swept and (name in MACHINE_VARIABLES or not is_performance(name, value))
    }
    return Baseline(kept | given, dict(sorted(given.items())), source, left_out)
