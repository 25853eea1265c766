"""The rows of a model's sweep that a service's sweep tries, and the module `tuned` for each."""

import os
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from cputune.errors import UnsupportedError
from cputune.models.backends import BACKEND, PRECISION, backend_class
from cputune.records.header import QualityRecord, WorkloadRecord
from cputune.records.load import MODEL, MODULE
from cputune.settings.axes import AXES, THREADS, WAIT, label
from cputune.settings.axis import Axis, Configuration, Value
from cputune.settings.launch import Options
from cputune.workloads.base import Workload
from cputune.workloads.job import SCRATCH_VARIABLE
from cputune.workloads.kinds import saved_class

# How many of the model's best rows a sweep tries by itself.
BEST_ROWS = 3
UNCHANGED = '''\
def tune(model):
    """The measured settings change no model, so this hands it back as it is."""
    return model
'''
# What follows the snippet in a swept server: the row's own settings, and a sign that it was used.
_ENDING = """
SETTINGS, PARAMS = [{{"variables": {{}}, "cpus": [], "options": {options!r}}}], {params!r}


def _signalling(function):
    def call(*args, **keywords):
        open({sign!r}, "a").close()
        return function(*args, **keywords)

    return call


for _name in {{"tune", "load"}} & globals().keys():
    globals()[_name] = _signalling(globals()[_name])
"""
# Servers put their own folder first on the path, and that may hold an earlier export.
_SITE = f"""
import importlib.util, os, sys
from importlib.machinery import PathFinder

HERE = os.path.dirname(__file__)


class Finder:
    @staticmethod
    def find_spec(name, path=None, target=None):
        return PathFinder.find_spec(name, [HERE]) if name == {MODULE!r} else None


sys.meta_path.insert(0, Finder)
if own := PathFinder.find_spec("sitecustomize", [each for each in sys.path if each != HERE]):
    own.loader.exec_module(importlib.util.module_from_spec(own))
"""


def shortlist(ranked: Sequence[Configuration]) -> list[Configuration]:
    """The best few of the settings that change a model, which are given fastest first.

    Backends that tie on all cores can be far apart on one. So the best row of each backend and
    precision comes before a second row of any.
    """
    firsts: dict[object, Configuration] = {}
    for settings in filter(None, ranked):
        firsts.setdefault((settings.get(BACKEND.name), settings.get(PRECISION.name)), settings)
    return sorted(filter(None, ranked), key=lambda each: each not in firsts.values())[:BEST_ROWS]


@dataclass(frozen=True, slots=True)
class ModelRow:
    settings: dict[str, Value]
    """What it does to the model, without threads or CPUs. Empty if it leaves the model alone."""
    facts: dict[str, str]
    """What its worker learnt, from which a snippet is written."""
    is_lossy: bool
    snippet: str
    files: Mapping[str, Path | bytes]


@dataclass(frozen=True, slots=True)
class Supplied:
    """The module as one server gets it."""

    folder: Path

    @property
    def variables(self) -> dict[str, str]:
        path = filter(None, [str(self.folder), os.environ.get("PYTHONPATH")])
        return {"PYTHONPATH": os.pathsep.join(path)}

    @property
    def sign(self) -> Path:
        """A file that exists once the server has called the module."""
        return self.folder / "used"


@dataclass(frozen=True, slots=True)
class ServedModel:
    workload: WorkloadRecord
    floor: QualityRecord | None
    rows: tuple[ModelRow, ...]
    """The fastest first. One of them leaves the model alone."""

    def axes(self) -> list[Axis]:
        values: dict[str, dict[Value, None]] = {}
        for name, value in (item for row in self.rows for item in row.settings.items()):
            values.setdefault(name, {})[value] = None
        about = "As in the rows of the model's own sweep."
        return [AXES.get(name) or Axis(name, list(own), about) for name, own in values.items()]

    def best(self, is_graded: bool) -> list[dict[str, Value]]:
        """The best rows that change the model, and the one that does not, in their order."""
        rows = [row.settings for row in self.rows if is_graded or not row.is_lossy]
        return [settings for settings in rows if not settings or settings in shortlist(rows)]

    def _asked(self, configuration: Configuration) -> dict[str, Value]:
        return {a.name: configuration[a.name] for a in self.axes() if configuration.get(a.name)}

    def row(self, configuration: Configuration) -> ModelRow | None:
        asked = self._asked(configuration)
        return next((row for row in self.rows if row.settings == asked), None)

    def options(self, configuration: Configuration) -> dict[str, Value]:
        """The row's settings, with the layout's threads for a backend that has its own pool."""
        if (row := self.row(configuration)) is None:
            offered = "; ".join(label(row.settings) for row in self.rows if row.settings)
            asked = label(self._asked(configuration))
            raise UnsupportedError(f"{asked} is not among the model's best rows ({offered}).")
        adapter = getattr(saved_class(self.workload), "adapter", None)
        backend = row.settings.get(BACKEND.name, adapter.own_backend if adapter else "")
        taken: tuple[str, ...] = ()
        with suppress(UnsupportedError):  # A library such as PyTorch follows the variables.
            taken = backend_class(str(backend)).axes
        layout = (name for name in (THREADS.name, WAIT.name) if name in taken)
        return row.settings | {
            name: configuration[name] for name in layout if name in configuration
        }

    def parameters(self) -> dict[str, Any]:
        rows = [{"settings": row.settings, "facts": row.facts} for row in self.rows]
        return {MODEL: {"workload": asdict(self.workload), "rows": rows}}

    def supply(self, options: Options, params: Mapping[str, object]) -> Supplied:
        """In a worker: write the module for one server. Servers of one row share its files."""
        row, scratch = self.row(options), Path(os.environ[SCRATCH_VARIABLE])
        assert row
        supplied = Supplied(Path(tempfile.mkdtemp(dir=scratch)))
        files, shared = supplied.folder / f"{MODULE}_files", scratch / f"row-{self.rows.index(row)}"
        if not shared.exists():
            for name, content in {**row.files, "checksum": b"served"}.items():
                (files / name).parent.mkdir(parents=True, exist_ok=True)
                if isinstance(content, bytes):
                    (files / name).write_bytes(content)
                else:
                    shutil.copyfile(content, files / name)
            with suppress(OSError):  # Another server of the same row may have been quicker.
                files.rename(shared)
        if not files.exists():
            files.symlink_to(shared)
        told = self.options(options)
        ending = _ENDING.format(options=told, params=dict(params), sign=str(supplied.sign))
        (supplied.folder / f"{MODULE}.py").write_text(row.snippet + ending, encoding="utf-8")
        (supplied.folder / "sitecustomize.py").write_text(_SITE)
        return supplied


def takes_model_itself(record: WorkloadRecord) -> bool:
    """Whether `tune()` is given the model, and not something to load it from, such as a path."""
    return bool(getattr(saved_class(record), "plain_snippet", None))


def model_of(
    parameters: Mapping[str, Any], options: Options
) -> tuple[type[Workload], dict[str, Any]] | None:
    """From a saved result: the class that writes the model's snippet, and what it is given.

    None if the row leaves the model alone, and handing it back as it is will do.
    """
    record, rows = WorkloadRecord(**parameters[MODEL]["workload"]), parameters[MODEL]["rows"]
    names = {name for row in rows for name in row["settings"]}
    settings = {name: value for name, value in options.items() if name in names}
    if not settings and takes_model_itself(record):
        return None
    facts = next(row["facts"] for row in rows if row["settings"] == settings)
    return saved_class(record), {"facts": facts, **record.parameters}
