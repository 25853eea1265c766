"""params=, items= and auto=, on real workers."""

import json
import sys

import numpy as np
import pytest

import cputune as ct
from cputune.engine.workers import launcher
from tests.real import cell, race_only

DEFINED = cell("""
import os, time
def batched(batch=1, shape=None):
    time.sleep(0.004)
    return [1.0 if os.environ.get("MODE") != "wrong" or batch == 1 else 2.0] * batch
def load(size): return size
def use(loaded, scale=1): return loaded * scale
def napping(nap=8):
    time.sleep(nap / (4000 if os.environ.get("LD_PRELOAD") else 1000))
""")


@pytest.mark.slow
def test_batch_sizes_compete_per_item_and_the_snippet_carries_the_winner(tmp_path, python):
    params = {"batch": [2, 8], "shape": [(1, 2)]}
    result = ct.sweep(ct.function(DEFINED["batched"]), params=params, items="batch")
    assert list(result.frame.batch) == [1, 2, 8]
    assert result.best == {"batch": 8, "shape": (1, 2)}
    assert 2 / 0.004 < result.frame.throughput[2] < 12 / 0.004  # items, where calls are under 250
    assert "The output changes with batch" in str(result.verdict)
    assert "params={'batch': [2, 8], 'shape': [(1, 2)]}" in result.to_code()
    ct.load(result.save(tmp_path / "run.jsonl")).to_python(tmp_path / "tuned.py")
    assert python("import tuned; print(tuned.PARAMS)").stdout == "{'batch': 8, 'shape': (1, 2)}\n"
    assert ct.check(tmp_path / "tuned.py", ct.function(DEFINED["batched"]), at_least=4).passed


@pytest.mark.slow
def test_rows_are_checked_against_default_settings_at_the_same_parameters():
    workload = ct.function(DEFINED["batched"])
    result = race_only(workload, params={"batch": [4]}, env={"MODE": ["wrong", "right"]})
    assert list(result.frame.status) == ["ok", "wrong-output", "ok"]


def test_each_name_goes_to_whichever_takes_it_and_a_missing_default_is_the_first_value():
    from cputune.engine.request import with_params

    workload = ct.function(DEFINED["use"], setup=DEFINED["load"])
    swept = with_params(workload, {"size": np.arange(3, 5), "scale": [10]}, ct.machine())
    assert swept.prepare({}).call() == 3
    assert swept.prepare({"params": {"size": "4", "scale": "10"}}).call() == 40


@pytest.mark.slow
def test_a_commands_value_stays_one_argument_and_other_braces_stay(tmp_path):
    program = (
        "import json, sys; print(json.dumps({0: sys.argv[2:]}[0]), file=open(sys.argv[1], 'a'))"
    )
    argv = [sys.executable, "-c", program, tmp_path / "seen", "--n={threads}", "{other}", "hunter2"]
    result = race_only(ct.command(argv), params={"threads": [1, "a b; {threads}"]})
    seen = {tuple(json.loads(line)) for line in (tmp_path / "seen").read_text().splitlines()}
    assert seen == {(f"--n={n}", "{other}", "hunter2") for n in (1, "a b; {threads}")}
    assert list(result.frame.threads_param) == [1, 1, "a b; {threads}"]
    assert "hunter2" not in result.save(tmp_path / "run.jsonl").read_text()


@pytest.mark.long
def test_auto_finds_one_winner_from_parameters_and_settings():
    from cputune.settings.allocators import installed_allocators

    if not installed_allocators():
        pytest.skip("needs tcmalloc or jemalloc")
    result = ct.sweep(ct.function(DEFINED["napping"]), params={"nap": [4, 16]}, auto=True)
    assert result.best["nap"] == 4
    assert result.best["allocator"] in installed_allocators()


@pytest.mark.parametrize(
    ("workload", "options", "message"),
    [
        (ct.function(DEFINED["batched"]), {"params": {"bach": [1]}}, "takes no keyword bach"),
        (ct.function(DEFINED["batched"], 1), {"params": {"batch": [1]}}, "takes no keyword batch"),
        (ct.command(["true"]), {"params": {"jobs": [1]}}, "has no {jobs}"),
        (ct.fc(2, 8, 8), {"params": {"n": [1]}}, "has no parameter n"),
        (ct.function(DEFINED["batched"]), {"params": {"batch": [np.eye(2)]}}, "cannot be stored"),
        (ct.function(DEFINED["batched"]), {"params": {"batch": [None, "None"]}}, "look alike"),
        (ct.function(DEFINED["batched"]), {"params": {"batch": []}}, "has no values"),
        (ct.function(DEFINED["batched"]), {"params": {"batch": [0]}, "items": "batch"}, "as items"),
        (ct.function(DEFINED["batched"]), {"items": "batch"}, "names none of params"),
        (ct.function(abs, 1), {"env": {"precision": ["low"]}}, "one of cputune's axes"),
        (ct.function(lambda **_: 0), {"params": {"isa": [1], "isa_param": [1]}}, "rename one"),
        (ct.function(abs, 1), {"limits": {"p90": 1}}, "there is no limit 'p90'"),
        (ct.function(abs, 1), {"limits": {"memory": "2 potatoes"}}, 'such as "2GB"'),
        (ct.function(abs, 1), {"quality": 0.99}, r"write quality=ct.cosine"),
        (ct.fc(2, 8, 8), {"quality": ct.cosine(0.99)}, "no lower precision"),
    ],
)
def test_bad_input_is_refused_before_any_worker_starts(workload, options, message, monkeypatch):
    monkeypatch.delattr(launcher, "Process")
    with pytest.raises(ct.InputError, match=message):
        ct.sweep(workload, **options)


@pytest.mark.slow
def test_only_the_parameter_that_changes_the_output_is_blamed():
    result = race_only(ct.function(DEFINED["batched"]), params={"shape": [3], "batch": [2]})
    assert [note.data["axes"] for note in result.verdict.noted("output-changes")] == [["batch"]]


@pytest.mark.slow
def test_a_parameter_may_have_the_name_of_any_axis():
    values = {"precision": "low", "backend": "mine", "channels_last": True, "batch": 2, "isa": 1}
    defined = cell("def f(precision=0, backend=0, channels_last=0, batch=0, isa=0): return 1")
    result = race_only(ct.function(defined["f"]), params={n: [v] for n, v in values.items()})
    assert list(result.frame.status) == ["ok", "ok"]
    assert list(result.frame.precision_param) == [0, "low"]
    assert not result.run.candidates[1].lossy
