"""Imports point one way, and the light parts stay light."""

import ast
import re
from importlib.util import resolve_name
from pathlib import Path

import pytest

import cputune

PACKAGE = Path(cputune.__file__).parent
# A part may import those before it. docs/development.md says what each is for.
PARTS = [
    "runtime",
    *("errors", "units", "disk", "bundled", "plugins", "packages"),
    *("hardware", "settings", "envfile", "kernels"),
    *("records", "models", "workloads", "worker", "analysis", "engine"),
    *("charts", "present", "export", "api"),
    *("doctor", "cluster", "widgets", "course", "shell"),
]
NUMERICAL = {"numpy", "scipy", "pandas", "onnx", "onnxruntime", "torch", "altair"}


def imported_parts(source, package):
    """With line numbers, wherever the import stands. A public name counts as its home."""
    for node in ast.walk(ast.parse(source)):
        modules = []
        if isinstance(node, ast.Import):
            modules = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            base = resolve_name("." * node.level + (node.module or ""), package)
            modules = [f"{base}.{alias.name}" for alias in node.names]
        for top, *below in (module.split(".") for module in modules):
            if top == "cputune" and below and below[0] != "__version__":
                yield node.lineno, cputune._HOMES.get(below[0], below[0]).partition(".")[0]


def test_imports_are_found_wherever_they_stand():
    source = (
        "import cputune.api.result\n"
        "if TYPE_CHECKING:\n    from cputune import engine, load\n"
        "def late():\n    from ..shell import cli\n"
    )
    found = sorted(imported_parts(source, "cputune.records"))
    assert found == [(1, "api"), (3, "api"), (3, "engine"), (5, "shell")]


@pytest.mark.slow
def test_imports_point_only_up_the_list():
    wrong, seen = [], set()
    for path in PACKAGE.rglob("*.py"):
        name = path.relative_to(PACKAGE.parent)
        own = name.parts[1].removesuffix(".py")
        if own not in ("__init__", "__main__"):
            seen.add(own)
            wrong += [
                f"{name}:{line} imports {part}"
                for line, part in imported_parts(path.read_bytes(), ".".join(name.parts[:-1]))
                if PARTS.index(part) > PARTS.index(own)
            ]
    assert seen == set(PARTS)
    assert not wrong, "\n".join(wrong)


def loaded_by(python, source):
    return set(python(f"import sys, cputune as ct\n{source}\nprint(*sys.modules)").stdout.split())


@pytest.mark.slow
def test_importing_cputune_loads_no_numerical_library(python):
    loaded = loaded_by(python, "")
    assert "cputune" in loaded
    assert not loaded & NUMERICAL


@pytest.mark.slow
def test_reading_a_result_loads_nothing_of_the_engine(python):
    path = Path(__file__).parent / "released" / "0.1.0" / "fc.jsonl"
    loaded = loaded_by(python, f"repr(ct.load({str(path)!r}))")
    assert "cputune.records.file" in loaded
    assert not [name for name in loaded if name.startswith("cputune.engine")]


@pytest.mark.slow
def test_a_worker_imports_only_what_another_python_is_lent(python):
    modules = ("worker.main", "workloads.pairs.pair", "workloads.function.source_file")
    loaded = loaded_by(python, "\n".join(f"import cputune.{name}" for name in modules))
    assert not loaded & {"msgspec", *NUMERICAL}


def test_the_runtime_imports_cputune_only_by_relative_names_so_that_it_can_be_copied():
    sources = {path: path.read_text() for path in (PACKAGE / "runtime").rglob("*.py")}
    assert sources
    assert [
        p.name for p, text in sources.items() if re.search(r"(from|import) cputune", text)
    ] == []
