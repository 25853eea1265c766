"""The notebooks as files, and the recordings that they fall back on."""

import json
import re
from dataclasses import replace

import pytest

import cputune as ct
from cputune.analysis.why import LESSONS
from cputune.bundled import bundled
from cputune.course import affinity, fusion, race, threads
from cputune.course.evidence import Evidence
from cputune.course.recorded import Recorded
from cputune.hardware import detect
from cputune.kernels.backends import BACKENDS
from cputune.records.entries import Slice
from tests.real import sleeper
from tests.simulation import fake_machine

NOTEBOOKS = bundled("notebooks")


def cells(number):
    (path,) = NOTEBOOKS.glob(f"{number:02}-*.ipynb")
    return json.loads(path.read_text(encoding="utf-8"))["cells"]


def text(number):
    return "\n".join("".join(cell["source"]) for cell in cells(number))


@pytest.mark.parametrize(("number", "title"), LESSONS.items())
def test_each_lesson_that_a_verdict_names_is_whole_and_has_no_outputs(number, title):
    lesson = text(number)
    assert lesson.startswith(f"# {number}. {title}\n")
    assert re.search(r"\*\*Predict\.\*\*.*## Exercise.*<details>", lesson, re.DOTALL)
    assert all((NOTEBOOKS / name).is_file() for name in re.findall(r"\((\S+\.ipynb)\)", lesson))
    assert not any(cell.get("outputs") for cell in cells(number))


def test_the_recordings_are_those_that_the_lessons_name_and_each_compares_something():
    named = {name for n in LESSONS for name in re.findall(r'otherwise="(.+?)"', text(n))}
    files = list((bundled("data") / "recorded").iterdir())
    assert named == {path.stem for path in files}
    assert all(len(Evidence(ct.load(path)).rows) > 1 for path in files)
    assert not any(re.search(r'"/\w', path.read_text()) for path in files)


def test_a_missing_backend_gives_a_recording_that_is_labelled(monkeypatch):
    monkeypatch.setitem(BACKENDS, "mkl", replace(BACKENDS["mkl"], installed=lambda: None))
    result = race(ct.gemm(256, 512, 512), backend="mkl", otherwise="kmp-affinity")
    label = f"Recorded on {result.machine}, not on this machine, since MKL is not installed here."
    assert label in repr(result)
    assert label in affinity.masks(result)._repr_html_()
    assert "Recorded on" in result.chart().title.subtitle[0]


def test_one_core_gives_a_recording_of_scaling(monkeypatch):
    monkeypatch.setattr(detect, "machine", lambda: fake_machine(cores=1))
    result = race(ct.gemm(512, 1024, 1024), threads=[1], otherwise="large-product")
    assert "needs two cores" in repr(threads.scaling(result))


@pytest.mark.slow
def test_a_race_ends_before_any_playoff_or_confirmation():
    result = race(sleeper(), env={"MODE": ["fast", "slow"]}, budget=120)
    assert {piece.stage for piece in result.run.all(Slice)} == {"race"}
    assert [row.status for row in result.summary.rows] == ["ok", "ok", "ok"]


@pytest.mark.slow
def test_a_race_whose_rows_are_refused_gives_the_recording():
    result = race(ct.gemm(2, 2, 2), backend="numpy", packed=True, otherwise="placements")
    assert "NumPy cannot pack" in result.label


def test_a_recording_is_not_drawn_under_this_machines_roof():
    recorded = Recorded("onednn-shallow", "this is a test")
    core = fusion.Limits(flops=100e9, bytes=20e9)
    live = fusion.roofline(core, ct.Result(recorded.run)).charts[0]
    assert "oneDNN" in live.to_json()
    assert "oneDNN" not in fusion.roofline(core, recorded).charts[0].to_json()


def test_an_unknown_recording_is_refused_with_the_choices():
    with pytest.raises(ct.InputError, match="kmp-affinity"):
        Recorded("../shapes", "this is a test")
