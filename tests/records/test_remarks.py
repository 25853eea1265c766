"""Remarks are data: in a verdict, in a file, and when they come from an older file."""

import json
from pathlib import Path

import pytest

import cputune as ct
from cputune.records import remarks
from cputune.records.migration import migrated
from cputune.records.remarks import Remark
from cputune.records.verdict import Verdict
from tests.simulation import simulate

RELEASED = sorted((Path(__file__).parents[1] / "released").glob("*/*.jsonl"))


@pytest.fixture
def busy(monkeypatch):
    monkeypatch.setattr("tests.simulation.SimulatedLauncher.outside_load", lambda launcher: 1.5)
    return simulate({"threads": [1]}, lambda c: 1e-3 if c else 2e-3)


def test_a_file_holds_the_kind_and_the_data_but_not_the_words(busy, tmp_path):
    path = busy.save(tmp_path / "run.jsonl")
    assert "other programs" not in path.read_text()
    assert ct.load(path).verdict.notes == (
        Remark("busy-machine", {"busy": 1.5, "cpus": 4}),
        Remark("not-read-back", {"setting": "thread count"}, row=1),
    )


@pytest.mark.parametrize(
    ("old", "new"), [("busy-machine", "unheard-of"), ('"busy":1.5', '"busy":[]'), ('"busy"', '"x"')]
)
def test_a_remark_that_cannot_be_worded_is_damage(busy, tmp_path, old, new):
    path = busy.save(tmp_path / "run.jsonl")
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(ct.InputError, match="damaged"):
        ct.load(path)


def test_the_kind_decides_whether_the_output_was_checked_and_the_words_do_not(monkeypatch):
    monkeypatch.setitem(remarks._WORDING, "output-not-checked", lambda: "in other words")
    assert not Verdict("keep", notes=(Remark("output-not-checked"),)).output_checked
    assert Verdict("keep", notes=(Remark("text", {"text": "output not checked"}),)).output_checked


def test_released_verdicts_keep_their_notes_and_what_followed_from_them():
    unchecked = 0
    for path in RELEASED:
        last = json.loads(path.read_text().splitlines()[-1])
        if last.get("type") == "verdict" and (texts := last.get("notes")):
            verdict = ct.load(path).verdict
            assert [str(note) for note in verdict.notes if note.kind != "advice"] == texts
            assert verdict.advice == last["advice"]
            assert verdict.output_checked == ("output not checked" not in "".join(texts))
            unchecked += not verdict.output_checked
    assert unchecked


def test_an_older_files_zero_rate_and_unapplied_setting_become_data():
    assert migrated({"type": "verdict", "baseline_breaks": "the rate is 0"})["zero_baseline"]
    assert not migrated({"type": "verdict", "baseline_breaks": "memory 2 GiB"})["zero_baseline"]
    failure = migrated({"type": "failure", "reason": "not applied: the allocator is system"})
    assert failure["not_applied"] == "the allocator is system"
