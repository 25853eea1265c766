"""The notebooks as files, and the recordings that they fall back on."""

import json
import re
import symtable
from dataclasses import replace

import numpy as np
import pytest

import cputune as ct
from cputune.analysis.why import LESSONS
from cputune.bundled import bundled
from cputune.course import affinity, fusion, race, racing, runtimes, threads, turns
from cputune.course.evidence import Evidence
from cputune.course.recorded import Recorded
from cputune.engine.workers.contract import WorkerFailure
from cputune.hardware import detect
from cputune.kernels.backends import BACKENDS
from cputune.records.entries import Slice
from tests.charts.support import data
from tests.course.support import GLOSSARY, NOTEBOOKS, answers
from tests.real import sleeper
from tests.simulation import fake_machine, simulate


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
    assert all("```python" in part for part in re.findall(r"<details>.*?</details>", lesson, re.S))


@pytest.mark.parametrize("number", LESSONS)
def test_each_lesson_leads_with_an_experiment_that_needs_no_optional_library(number):
    first = next("".join(cell["source"]) for cell in cells(number) if cell["cell_type"] == "code")
    assert re.search(r"perf_counter|race\(|sweep\(|take_turns\(|by_hand\(|rounding\(", first)
    assert not re.search("mkl|onednn|torch|openvino", first)


def test_no_term_is_used_before_the_lesson_that_explains_it():
    # Titles, links and imports may name what is still to come.
    ahead = re.compile(r"^#+ .*|^from .*|^Next: .*|\]\(.*?\)", re.MULTILINE)
    lessons, early = {number: ahead.sub("", text(number)) for number in LESSONS}, []
    for term in GLOSSARY.checked:
        uses = (
            (number, found["bold"])
            for number, lesson in lessons.items()
            if (found := GLOSSARY.first_use(term, lesson))
        )
        if next(uses, None) != (GLOSSARY.lessons[term], "**"):
            early.append(term)
    assert len(GLOSSARY.checked) > 50
    assert not early


def variables(sources):
    """The names that this code sets in the notebook."""
    code = "\n".join(source for source in sources if not source.startswith("%"))
    symbols = symtable.symtable(code, "lesson", "exec").get_symbols()
    return {symbol.get_name() for symbol in symbols if symbol.is_assigned() or symbol.is_imported()}


@pytest.mark.parametrize("number", LESSONS)
def test_no_answer_overwrites_a_variable_of_its_lesson(number):
    code = ["".join(cell["source"]) for cell in cells(number) if cell["cell_type"] == "code"]
    finished = [source for source in code if "# your code here" not in source]
    assert variables(finished) & variables(answers(text(number))) == set()


def test_every_term_in_bold_is_in_the_glossary():
    known = {term.lower() for term in GLOSSARY.lessons}
    bold = {
        " ".join(words.lower().split())
        for number in LESSONS
        for cell in cells(number)
        if cell["cell_type"] == "markdown"
        for words in re.findall(r"\*\*(.+?)\*\*", "".join(cell["source"]), re.DOTALL)
        if words[-1] not in ".?"
    }
    assert {word for word in bold if not {word, word.removesuffix("s")} & known} == set()


def test_the_recordings_are_those_that_the_lessons_name_and_each_compares_something():
    named = {name for n in LESSONS for name in re.findall(r'otherwise="(.+?)"', text(n))}
    files = list((bundled("data") / "recorded").iterdir())
    assert named == {path.stem for path in files}
    assert all(len(Evidence(ct.load(path)).rows) > 1 for path in files)
    assert not any(re.search(r'"/\w', path.read_text()) for path in files)


@pytest.fixture
def no_mkl(monkeypatch):
    monkeypatch.setitem(BACKENDS, "mkl", replace(BACKENDS["mkl"], installed=lambda: None))


KMP = {
    "backend": "mkl",
    "runtime": ["intel", "gnu"],
    "threads": 2,
    "env": {"KMP_AFFINITY": "granularity=fine,compact,1,0"},
    "otherwise": "kmp-affinity",
}


@pytest.mark.parametrize(
    ("rows", "edit"),
    [(128, {}), (256, {"threads": 4}), (256, {"env": {"KMP_AFFINITY": "none"}}), (256, {"gap": 1})],
)
def test_an_edited_cell_does_not_get_the_recording(no_mkl, rows, edit):
    with pytest.raises(ct.UnsupportedError, match=r"gemm\(256, 512, 512\).*pip install"):
        race(ct.gemm(rows, 512, 512), **KMP | edit)


def test_a_missing_backend_gives_a_recording_that_is_labelled(no_mkl):
    result = race(ct.gemm(256, 512, 512), **KMP)
    label = f"Recorded on {result.machine}, not on this machine, since MKL is not installed here."
    assert re.search(r"ct.gemm\(256, 512, 512\) with .*threads=2.*pip install", result.label)
    assert "2 threads were pinned, each to a CPU of its own" in repr(affinity.masks(result))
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


def test_a_race_whose_rows_are_refused_gives_the_recording_of_that_race_alone(monkeypatch):
    refused = simulate({"threads": [1, 2]}, lambda c: WorkerFailure("failed", "no") if c else 1e-3)
    monkeypatch.setattr(racing, "_race_once", lambda *_: refused)
    monkeypatch.setattr(detect, "machine", lambda: fake_machine(cores=8, can_pin=False))
    axes = {**affinity.two_threads(), "otherwise": "placements"}
    assert "it did not run here (no)" in race(ct.gemm(256, 512, 512), **axes).label
    assert race(ct.gemm(2, 2, 2), **axes) is refused


@pytest.mark.parametrize(("spoilt", "runs"), [(0, 1), (1, 2), (9, 3)])
def test_only_a_spoilt_race_is_run_again(monkeypatch, spoilt, runs):
    done, result = [], Recorded("large-product", "this is a test")
    monkeypatch.setattr(racing, "_race_once", lambda *_: done.append(1) or result)
    monkeypatch.setattr(Evidence, "spoilt", property(lambda _: len(done) <= spoilt))
    race(ct.gemm(2, 2, 2), threads=1)
    assert len(done) == runs


def test_an_instruction_set_that_the_cpu_lacks_is_said_plainly():
    said = repr(runtimes.against_first(Recorded("onednn-isa", "this is a test"), "isa"))
    assert said.endswith("isa=avx512 was not measured: the CPU does not have those instructions.")


@pytest.mark.slow
def test_fusing_by_hand_is_checked_and_drawn_under_the_roof(monkeypatch):
    monkeypatch.setattr(turns, "SLICE_S", 1e-4)
    x, y = np.ones((8, 2), np.float32), np.ones((8, 3), np.float32)

    def fill(rows):
        y[:rows] = 1
        return y

    with pytest.raises(ct.InputError, match="different numbers"):
        fusion.by_hand(lambda: fill(8), lambda: fill(4), x)
    found = fusion.roofline(fusion.Limits(1e9, 1e9), fusion.tiled(ct.fc(8, 2, 3), rows=4))
    assert [point["form"] for point in data(found.charts[0], "form")] == ["unfused", "fused"]


def test_a_recording_is_not_drawn_under_this_machines_roof():
    recorded = Recorded("onednn-shallow", "this is a test")
    core = fusion.Limits(flops=100e9, bytes=20e9)
    live = fusion.roofline(core, ct.Result(recorded.run)).charts[0]
    assert "oneDNN" in live.to_json()
    assert "oneDNN" not in fusion.roofline(core, recorded).charts[0].to_json()


def test_an_unknown_recording_is_refused_with_the_choices():
    with pytest.raises(ct.InputError, match="kmp-affinity"):
        Recorded("../shapes", "this is a test")
