import json
import pickle
import threading

import pytest

import cputune as ct
from cputune.records.entries import Slice
from tests.real import race_only, sleeper

pytestmark = pytest.mark.slow

FAST = {"MODE": ["fast"]}


def test_measurements_are_saved_as_they_arrive_and_a_cut_file_resumes(tmp_path):
    path, on_disk = tmp_path / "run.jsonl", []

    def progress(update):
        if update.stage == "confirming":
            on_disk.append(ct.load(path).run.entries == update.result().run.entries)

    first = ct.sweep(sleeper(), env=FAST, save=path, progress=progress)
    assert set(on_disk) == {True}
    path.write_bytes(path.read_bytes()[:-500])
    second = ct.sweep(sleeper(), env=FAST, save=path)
    assert second.verdict.improved
    assert second.run.heats("race") == first.run.heats("race")
    assert ct.load(path).summary == second.summary
    third = ct.sweep(sleeper(), env=FAST, save=path)  # A finished sweep is confirmed afresh.
    assert not set(third.run.latest(Slice)) & set(second.run.all(Slice))


def stopped_after_one_pair(**options):
    stop = threading.Event()

    def progress(update):
        if update.stage == "confirming" and update.result().run.heats("confirm"):
            stop.set()

    return ct.sweep(sleeper(), env=FAST, progress=progress, stop=stop, **options)


def test_resume_keeps_the_race_and_the_pairs_and_adds_to_the_file(tmp_path):
    first = stopped_after_one_pair(save=tmp_path / "run.jsonl")
    (pair,) = first.run.heats("confirm").values()
    second = first.resume(budget=100)
    assert (first.verdict.outcome, second.verdict.outcome) == ("unconfirmed", "improved")
    assert second.run.heats("race") == first.run.heats("race")
    assert pair in second.run.heats("confirm").values()
    assert second.verdict.pairs == len(second.run.heats("confirm"))
    assert ct.load(tmp_path / "run.jsonl").verdict == second.verdict


def test_a_sweep_that_was_stopped_before_its_baseline_started_can_go_on():
    (stop := threading.Event()).set()
    assert ct.sweep(sleeper(), env=FAST, stop=stop).resume().verdict.improved


def test_resume_refuses_changed_data_and_a_result_without_its_workload():
    data = [1, 2]
    result = race_only(ct.function(sum, data), env=FAST)
    data.append(3)
    with pytest.raises(ct.InputError, match="after a change in code or data"):
        result.resume()
    with pytest.raises(ct.InputError, match="with save= naming its file"):
        pickle.loads(pickle.dumps(result)).resume()


def test_another_sweeps_file_is_neither_mixed_in_nor_overwritten(tmp_path):
    path = tmp_path / "run.jsonl"
    race_only(sleeper(), env=FAST, save=path)
    saved = path.read_bytes()
    for workload, options, cause in [
        (sleeper("mode = mode"), {}, "code or data"),
        (sleeper(), {"baseline": {"OMP_NUM_THREADS": 1}}, "baseline"),
        (sleeper(), {"threads": [1]}, "configurations"),
    ]:
        with pytest.raises(ct.OverwriteError, match=f"differs in {cause}"):
            ct.sweep(workload, env=FAST, save=path, **options)
        assert path.read_bytes() == saved


def test_an_edit_to_a_module_beside_the_notebook_is_noticed(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    workload, path = sleeper("import beside"), tmp_path / "run.jsonl"
    (tmp_path / "beside.py").write_text("A = 1")
    race_only(workload, env=FAST, save=path)
    (tmp_path / "beside.py").write_text("A = 22")
    with pytest.raises(ct.OverwriteError, match="code or data"):
        ct.sweep(workload, env=FAST, save=path)


def test_a_full_disk_is_an_error_that_leaves_earlier_data_whole(tmp_path, python):
    source = """
import resource, time, cputune as ct
resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))
try:
    ct.sweep(ct.function(time.sleep, 0.001), threads=[1], save="run.jsonl")
except ct.CputuneError as error:
    print(error)
"""
    assert "What it holds is whole" in python(source, PYTHONDONTWRITEBYTECODE="1").stdout
    whole_lines = (tmp_path / "run.jsonl").read_text().split("\n")[:-1]
    slices = [line for line in map(json.loads, whole_lines) if line.get("type") == "slice"]
    assert len(ct.load(tmp_path / "run.jsonl").run.all(Slice)) >= len(slices) > 0
