import tarfile
from itertools import combinations

import pytest

import cputune as ct
from cputune.charts.machine import picture
from tests.charts.support import data, drawn, texts
from tests.simulation import fake_machine


def cpus(chart):
    return {int(box["label"]): box for box in data(chart, "level") if box["level"] == "cpu"}


def assert_readable(machine, width):
    chart = picture(machine, width=width)
    boxes = cpus(chart)
    assert sorted(boxes) == sorted(machine.cpus)
    assert float(drawn(chart).get("width")) <= width + 20
    for a, b in combinations(boxes.values(), 2):
        assert a["x2"] <= b["x"] or b["x2"] <= a["x"] or a["y2"] <= b["y"] or b["y2"] <= a["y"]


def test_the_cpus_of_a_placement_are_lit_and_siblings_are_stacked():
    chart = ct.machine_chart("cores", 5, machine=fake_machine(cores=4, siblings="adjacent"))
    boxes = cpus(chart)
    assert {cpu for cpu, box in boxes.items() if box["threads"]} == {0, 2, 4, 6, 1}
    assert boxes[0]["x"] == boxes[1]["x"] != boxes[2]["x"]


def test_a_cpu_with_several_threads_stands_out():
    chart = ct.machine_chart("cores", 3, machine=fake_machine(cores=2))
    assert cpus(chart)[0]["fill"] != cpus(chart)[1]["fill"]
    assert any("several threads" in text for text in texts(chart))


def test_a_large_server_fits():
    assert_readable(fake_machine(cores=112, siblings="split", sockets=2), 760)


@pytest.mark.slow
def test_real_machines_fit_beside_the_controls(tmp_path, outside_folder):
    archives = sorted(outside_folder("CPUTUNE_TOPOLOGIES").glob("*.tar.xz"))
    assert archives
    for archive in archives:
        with tarfile.open(archive) as packed:
            packed.extractall(tmp_path / archive.name, filter="tar")
        (root,) = {
            path.parent
            for path in (tmp_path / archive.name).glob("**/sys")
            if (path / "devices").is_dir()
        }
        assert_readable(ct.machine(root), 310)
