import sys
from importlib import import_module, metadata

import pytest

from cputune.worker.versions import versions


@pytest.mark.parametrize(
    ("module", "file", "source"),
    [
        ("plainly", "plainly.py", ""),
        ("renamed", "renamed/__init__.py", "__version__ = (0, 1)"),
        ("spaced.inner", "spaced/inner/__init__.py", "__version__ = 'stale'"),
    ],
)
def test_a_package_has_its_installed_version(module, file, source, tmp_path, monkeypatch):
    (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / file).write_text(source)
    (record := tmp_path / "some_project-2.5.dist-info").mkdir()
    (record / "RECORD").write_text(f"{file},,\n")
    monkeypatch.syspath_prepend(tmp_path)
    import_module(module)
    try:
        found = versions()
    finally:
        del sys.modules[module]
    assert found[module] == "2.5"
    assert found["pytest"] == metadata.version("pytest")


def test_an_edit_to_an_own_module_shows(tmp_path, monkeypatch):
    (file := tmp_path / "mine.py").write_text("x = 1")
    monkeypatch.syspath_prepend(tmp_path)
    import_module("mine")
    before = versions()
    file.write_text("x = 2")
    after = versions()
    del sys.modules["mine"]
    assert {name for name in after if after[name] != before[name]} == {"your modules"}


@pytest.mark.slow
def test_torch_is_listed():
    pytest.importorskip("torch")
    version = versions()["torch"]
    assert type(version) is str  # or unpickling it would import torch in the parent
    assert version == metadata.version("torch")
