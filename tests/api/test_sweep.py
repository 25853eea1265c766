"""ct.sweep on real workers."""

import os

import numpy as np
import pytest

import cputune as ct
from cputune.engine.workers import launcher
from tests.real import cell, race_only, rows_by, sleeper

TINY = ct.fc(2, 8, 8)


def test_importing_cputune_loads_no_numerical_library(python):
    source = (
        "import sys, cputune; print({'numpy', 'scipy', 'pandas', 'onnxruntime'} & set(sys.modules))"
    )
    assert python(source).stdout == "set()\n"


@pytest.mark.slow
def test_a_layer_from_sweep_to_snippet(tmp_path, python, two_cpus, monkeypatch):
    monkeypatch.setenv("ORT_INTRA_OP_NUM_THREADS", "3")
    monkeypatch.setenv("API_TOKEN", "hunter2")
    before = dict(os.environ), os.sched_getaffinity(0)
    pinned = f"{two_cpus[0]},{two_cpus[1]}"
    axes = {"threads": [2], "affinity": [pinned, f"{pinned},{two_cpus[0]}"], "fused": [False, True]}
    result = race_only(ct.fc(4, 64, 32), **axes)
    assert (dict(os.environ), os.sched_getaffinity(0)) == before

    frame = result.frame
    assert list(frame.baseline) == [True, False, False, False, False]
    assert list(frame.backend) == ["numpy", *["onnxruntime"] * 4]
    assert set(frame.status) == {"ok"}
    assert list(frame.same_as[3:]) == [1, 2]
    assert ["FusedGemm" in name for name in frame.implementation[1:3]] == [False, True]
    assert frame.gflops[2] == pytest.approx(2 * 4 * 64 * 32 / frame.seconds[2] / 1e9, rel=0.05)
    readback = result.summary.rows[2].readback
    assert readback.threads["ONNX Runtime"] == 2
    assert str(two_cpus[1]) in readback.masks
    assert "hunter2" not in result.save(tmp_path / "run.jsonl").read_text()

    ct.load(tmp_path / "run.jsonl").to_python(tmp_path / "tuned.py", row=2)
    source = """
import tuned; tuned.apply()
import numpy as np
print(tuned.linear(np.eye(2, dtype="f4"), np.ones(2, "f4"))(np.array([[-3, 2]], "f4")).tolist())
"""
    assert python(source).stdout == "[[0.0, 3.0]]\n"


@pytest.mark.slow
def test_an_inherited_variable_does_not_beat_a_swept_one(two_cpus, monkeypatch):
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "2")
    result = race_only(ct.function(np.dot, np.eye(2), np.eye(2)), env={"OMP_NUM_THREADS": [1]})
    assert [row.readback.threads["OpenBLAS"] for row in result.summary.rows] == [2, 1]


@pytest.mark.slow
def test_a_baseline_file_replaces_the_inherited_settings_and_leaks_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("MKL_NUM_THREADS", "5")
    (tmp_path / "prod.env").write_text("export OMP_NUM_THREADS='3'\nPASSWORD=hunter2\nMODE=fast\n")
    names = ["OMP_NUM_THREADS", "MKL_NUM_THREADS", "PASSWORD"]
    check = f"assert [*map(os.environ.get, {names})] == ['3', None, None]"
    result = ct.sweep(
        sleeper(check), env={"MODE": ["fast", "slow"]}, baseline=tmp_path / "prod.env"
    )
    assert result.verdict.outcome == "keep"
    assert rows_by(result, "MODE")["fast"].same_as == 0
    stored = result.save(tmp_path / "run.jsonl").read_text()
    assert "hunter2" not in stored + result.to_env() + result.to_python() + result.to_code()
    assert "the settings in prod.env" in result.to_env()


@pytest.mark.slow
def test_the_cpu_objective_prefers_sleeping_to_spinning():
    source = """
import os, time
def wait():
    end = time.perf_counter() + 0.004
    while time.perf_counter() < end:
        if os.environ.get("MODE"): time.sleep(0.004)
"""
    workload = ct.function(cell(source)["wait"])
    result = race_only(workload, env={"MODE": ["sleep"]}, objective="cpu", gap=0.01)
    assert result.frame.speedup[1] == pytest.approx(
        result.frame.cpu_seconds[0] / result.frame.cpu_seconds[1]
    )
    assert result.frame.speedup[1] > 2


@pytest.mark.slow
def test_a_gap_really_passes_between_calls_and_is_not_counted_as_latency(tmp_path):
    log = tmp_path / "calls"
    workload = sleeper(f"mode and open({str(log)!r}, 'a').write(f'{{time.monotonic()}}\\n')")
    result = race_only(workload, env={"MODE": ["fast"]}, gap=0.05)
    _, *timed = map(float, log.read_text().split())
    assert min(np.diff(timed)) > 0.05
    assert result.frame.seconds[1] < 0.025


@pytest.mark.slow
def test_p99_is_estimated_from_enough_calls_or_refused():
    result = race_only(ct.function(abs, 1), threads=[1], objective="p99")
    assert result.frame.p99_seconds.notna().all()
    with pytest.raises(ct.InputError, match=r"p99 takes at least 100 calls .* give budget=\d+"):
        ct.sweep(sleeper(), threads=[1], objective="p99", budget=5)


@pytest.mark.slow
def test_a_list_of_workloads_gives_one_result_and_one_file_each(tmp_path):
    workloads = [ct.function(abs, 1), ct.function(round, 1)]
    results = ct.sweep(workloads, allocator=["system"], save=tmp_path / "run.jsonl")
    assert list(results.frame.workload) == ["abs", "abs", "round", "round"]
    assert ct.load(tmp_path / "run-2.jsonl").summary == results["round"].summary


@pytest.mark.slow
def test_a_failing_workload_in_a_list_loses_no_finished_result():
    results = ct.sweep([ct.function(abs, 1), ct.function(divmod, 1, 0)], allocator=["system"])
    assert list(results.results) == ["abs"]
    assert "ZeroDivisionError" in str(results.failures["divmod"])
    assert "divmod" in repr(results)


@pytest.mark.slow
def test_the_call_that_repeats_a_sweep():
    result = race_only(TINY, threads=1, backend="numpy", budget=9)
    recorded = {}
    fake = type(
        "ct", (), {"fc": ct.fc, "sweep": lambda w, **named: recorded.update(named, w=w.name)}
    )
    exec(result.to_code(), {"ct": fake})
    assert recorded == {"w": TINY.name, "threads": [1], "backend": ["numpy"], "budget": 9}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"thread": [1]}, "thread is not an axis; did you mean threads"),
        ({"threads": []}, r"threads=\[\] has no values"),
        ({"threads": [0]}, "threads=0 is not valid"),
        ({"threads": [True]}, "threads=True is not valid"),
        ({"packed": ["yes"]}, "packed='yes' is not valid; use True or False"),
        ({"wait": ["nap"]}, "use one of spin, sleep"),
        ({"affinity": ["8000"]}, "names CPU 8000, which this process may not use"),
        ({"omp_threads": [1]}, "omp_threads does not apply"),
        ({"env": {"A B": [1]}}, "env 'A B' cannot be swept"),
        ({"env": {name: range(10**9) for name in "ABC"}}, "the limit is 20,000"),
        ({"budget": -1}, "budget=-1 is not valid"),
        ({"gap": float("nan")}, "gap=nan is not valid"),
        ({"objective": "speed"}, "use one of latency"),
        ({"baseline": "absent.env"}, "cannot read absent.env"),
        ({"save": "absent/run.jsonl"}, "folder does not exist"),
    ],
)
def test_bad_input_is_refused_before_any_worker_starts(options, message, monkeypatch):
    monkeypatch.delattr(launcher, "Process")
    with pytest.raises(ct.InputError, match=message):
        ct.sweep(TINY, **options)
