"""What ct.sweep_cluster sends, and where; none of it needs a cluster."""

import importlib
import sys
from dataclasses import replace
from pathlib import Path

import pytest

import cputune as ct
from cputune.cluster.package import package
from cputune.cluster.survey import Node, group


def test_only_the_modules_that_the_workload_reaches_travel(tmp_path, monkeypatch):
    (tmp_path / "shipped_package").mkdir()
    (tmp_path / "shipped_package" / "__init__.py").write_text("import json, shipped_next")
    (tmp_path / "shipped_package" / "part.py").write_text("")
    (tmp_path / "shipped_next.py").write_text("import numpy")
    (tmp_path / "credentials_beside.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path)
    importlib.import_module("credentials_beside")
    exec("def fn():\n    import shipped_package.part", cell := {"__name__": "__main__"})

    packaged = package(ct.function(cell["fn"]))

    assert sorted(map(Path, packaged.modules[str(tmp_path)])) == [
        Path("shipped_next.py"),
        Path("shipped_package/__init__.py"),
        Path("shipped_package/part.py"),
    ]


def test_a_host_that_has_the_same_code_runs_it_beside_its_data(tmp_path, monkeypatch):
    (source := tmp_path / "home" / "package_with_data").mkdir(parents=True)
    (source / "__init__.py").write_text("def where(): return __file__")
    monkeypatch.syspath_prepend(source.parent)
    packaged = package(ct.function(importlib.import_module(source.name).where))

    def loaded_from(scratch):
        del sys.modules[source.name]
        return Path(packaged.unpack(scratch).fn())

    assert loaded_from(tmp_path / "same").parent == source
    monkeypatch.chdir(source.parent.rename(tmp_path / "elsewhere"))
    monkeypatch.setattr(sys, "path", ["", *sys.path])
    sys.path_importer_cache.pop("", None)
    source = Path.cwd() / source.name
    assert loaded_from(tmp_path / "moved").parent == source
    (source / "__init__.py").write_text("def where(): return 'an older version'")
    assert loaded_from(tmp_path / "other").is_relative_to(tmp_path / "other")


def test_machines_are_grouped_by_model_topology_and_quota():
    here = ct.machine()
    machines = [
        here,
        replace(here, memory_limit=2**30),
        replace(here, quota=0.25),
        replace(here, model="Another CPU"),
        replace(here, topology=tuple(replace(cpu, node=7) for cpu in here.topology)),
    ]
    groups = group([Node(str(n), "name", "host", each) for n, each in enumerate(machines)])
    addresses = [[node.address for node in members] for members in groups.values()]
    assert sorted(addresses) == [["0", "1"], ["2"], ["3"], ["4"]]


@pytest.mark.long
def test_groups_start_side_by_side_where_they_have_different_hosts():
    pytest.importorskip("distributed", reason="needs the cluster extra")
    from cputune.cluster.dispatch import Group, next_start

    a, b = (Node(host, host, host, ct.machine()) for host in "ab")
    anywhere, only_a = Group("anywhere", [a, b]), Group("only a", [a])
    assert next_start([anywhere, only_a], busy=set()) == (only_a, a)
    assert next_start([anywhere], busy={"a"}) == (anywhere, b)
    assert next_start([only_a], busy={"a"}) is None
