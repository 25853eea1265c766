"""ct.versus and ct.check."""

import subprocess
import sys
import venv

import pytest

import cputune as ct
from cputune.engine.selection import policy
from cputune.records.verdict import Estimate, Verdict
from tests.real import cell, race_only, sleeper

NAP = cell("import time\ndef nap(seconds, answer=1): time.sleep(seconds); return answer")["nap"]


@pytest.mark.parametrize(
    ("low", "high", "at_least", "outcome", "passed", "failed"),
    [
        (1.1, 1.3, None, "faster", True, False),
        (0.97, 1.04, None, "same", True, False),
        (0.85, 0.95, None, "slower", False, True),
        (0.9, 1.1, None, "inconclusive", False, False),
        (1.1, 1.15, 1.2, "faster", False, True),
        (1.1, 1.3, 1.2, "faster", False, False),
        (1.25, 1.3, 1.2, "faster", True, False),
    ],
)
def test_what_an_interval_answers(low, high, at_least, outcome, passed, failed):
    estimate = Estimate((low * high) ** 0.5, low, high, samples=4)
    found = policy.duel_outcome(estimate)
    verdict = Verdict(
        found, candidate=1, estimate=estimate, finalists={1: estimate}, at_least=at_least
    )
    assert (found, verdict.passed, verdict.failed) == (outcome, passed, failed)


@pytest.mark.parametrize(("pairs", "passed"), [(2, False), (3, False), (4, True)])
def test_an_inconclusive_run_passes_only_on_four_pairs(pairs, passed):
    estimate = Estimate(4.0, 0.99, 16.0, samples=pairs)
    verdict = Verdict("inconclusive", candidate=1, estimate=estimate, finalists={1: estimate})
    assert (verdict.passed, verdict.failed) == (passed, False)


@pytest.mark.slow
def test_a_slower_rewrite_does_not_pass(tmp_path):
    result = ct.versus(ct.function(NAP, 0.001), ct.function(NAP, 0.008))
    assert (result.verdict.outcome, result.passed) == ("slower", False)
    assert str(result.verdict).startswith("Slower: the new version runs at 0.")
    assert ct.load(result.save(tmp_path / "run.jsonl")).verdict == result.verdict


@pytest.mark.slow
@pytest.mark.parametrize(
    ("old", "new"),
    [
        (ct.function(NAP, 0.002), ct.function(NAP, 0.001, 2)),
        (ct.function(NAP, 0.002), ct.function(NAP, None)),
        (ct.command(["echo", "41"]), ct.command(["echo", "42"])),
    ],
)
def test_another_answer_or_a_crash_is_wrong(old, new):
    result = ct.versus(old, new)
    assert (result.verdict.outcome, result.passed) == ("wrong", False)


@pytest.mark.slow
def test_one_function_in_two_environments_that_lack_cputune(tmp_path):
    for name, seconds in (("before", 0.008), ("after", 0.001)):
        venv.create(tmp_path / name)
        where = "import sysconfig; print(sysconfig.get_path('purelib'))"
        folder = subprocess.check_output([tmp_path / name / "bin/python", "-c", where], text=True)
        (tmp_path / folder.strip() / "upgraded.py").write_text(f"SECONDS = {seconds}")
    source = """
import importlib.util, time
def f():
    import upgraded
    assert not importlib.util.find_spec("pytest")
    time.sleep(upgraded.SECONDS)
"""
    result = ct.versus(
        ct.function(cell(source)["f"]), python=(tmp_path / "before", tmp_path / "after")
    )
    assert (result.verdict.outcome, result.passed) == ("faster", True)


def test_what_cannot_be_compared_is_refused():
    with pytest.raises(ct.InputError, match="two of one kind"):
        ct.versus(ct.function(NAP, 0), ct.command([sys.executable]))
    with pytest.raises(ct.InputError, match="absent is not a Python"):
        ct.versus(ct.function(NAP, 0), python=("absent", sys.executable))


@pytest.mark.slow
def test_an_env_file_is_measured_as_it_is_and_its_secrets_stay_out(tmp_path):
    (tmp_path / "prod.env").write_text("export MODE=fast\nPASSWORD=hunter2\n")
    result = ct.check(tmp_path / "prod.env", sleeper(), at_least=20)
    assert (result.verdict.outcome, result.passed, result.verdict.failed) == ("faster", False, True)
    assert "short of the 20x asked for" in str(result.verdict)
    assert "hunter2" not in result.save(tmp_path / "run.jsonl").read_text()


@pytest.mark.slow
def test_a_snippet_that_was_edited_into_a_wrong_one_fails(tmp_path):
    workload = sleeper("if mode == 'bad': return 41")
    text = race_only(workload, env={"MODE": ["fast"]}).to_python(row=1)
    (tmp_path / "tuned.py").write_text(text.replace("'MODE': 'fast'", "'MODE': 'bad'"))
    assert ct.check(tmp_path / "tuned.py", workload).verdict.outcome == "wrong"


@pytest.mark.parametrize(("name", "text"), [("a.py", "print(1)"), ("a.env", "RUN make all\n")])
def test_a_file_of_another_kind_is_refused(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    with pytest.raises(ct.InputError, match=name):
        ct.check(tmp_path / name, sleeper())


@pytest.mark.slow
def test_an_allocator_that_is_gone_fails_the_check(tmp_path):
    (tmp_path / "prod.env").write_text("LD_PRELOAD=/absent/libtcmalloc.so\n")
    verdict = ct.check(tmp_path / "prod.env", sleeper()).verdict
    assert verdict.outcome == "wrong"
    assert "did not load" in str(verdict)


@pytest.mark.slow
def test_an_env_file_is_checked_with_as_many_processes_as_it_was_tuned_for(tmp_path, two_cpus):
    tuned = race_only(sleeper(), instances=[2], objective="throughput")
    checked = ct.check(tuned.to_env(tmp_path / "a.env", row=1), sleeper(), at_least=1.3)
    assert checked.passed


@pytest.mark.slow
def test_params_that_have_come_to_change_the_answer_are_wrong(tmp_path):
    race_only(ct.function(lambda n=1: 0), params={"n": [2]}).to_python(tmp_path / "t.py", row=1)
    assert ct.check(tmp_path / "t.py", ct.function(lambda n=1: n)).verdict.outcome == "wrong"
