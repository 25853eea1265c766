"""Wrong code fails and good code passes, whatever else varies in its output."""

import sys

import pytest

import cputune as ct
from cputune.present.markdown import summary_text
from tests.real import cell, sleeper

pytestmark = pytest.mark.slow


def function(expression, seconds):
    source = f"""
import os, random, time
calls = 0
def f():
    global calls
    calls += 1
    time.sleep({seconds})
    return {expression}
"""
    return ct.function(cell(source)["f"])


def functions(old, new):
    return ct.versus(function(old, 0.004), function(new, 0), budget=30)


def commands(old, new):
    return ct.versus(*(ct.command(["sh", "-c", text]) for text in (f"sleep 0.02; {old}", new)))


def heading(result):
    return summary_text(result.stored_summary).splitlines()[0]


def test_a_function_that_is_right_only_in_its_first_call_is_wrong():
    verdict = functions("5", "5 if calls == 1 else 6").verdict
    assert verdict.outcome == "wrong"
    assert "in a later call" in str(verdict)


@pytest.mark.parametrize("when", ["calls == 2", "1 < calls < 10", "calls % 50 == 0"])
def test_a_function_that_is_wrong_in_a_few_calls_is_wrong(when):
    old, new = function("[calls, 5]", 0.001), function(f"[calls, 6 if {when} else 5]", 0)
    assert ct.versus(old, new, budget=10).verdict.outcome == "wrong"


def test_a_row_that_is_right_only_in_its_first_call_cannot_win():
    late = "if mode and os.environ.setdefault('CALLED', repr(t := time.time())) != repr(t): return"
    result = ct.sweep(sleeper(late), env={"MODE": ["fast"]}, budget=30)
    assert list(result.frame.status) == ["ok", "wrong-output"]


def test_a_command_that_is_wrong_in_every_third_run_is_wrong(tmp_path):
    flaky = f"echo >> {tmp_path}/runs; echo $(( $(wc -l < {tmp_path}/runs) % 3 ? 5 : 6 ))"
    assert commands("echo 5", flaky).verdict.outcome == "wrong"


@pytest.mark.parametrize(("total", "outcome"), [(5, "faster"), (6, "wrong")])
def test_timestamps_and_ids_hide_nothing_beside_them(total, outcome):
    text = 'date +%s%N >&2; echo "$(date +%T) pid $$ total {}"'
    result = commands(text.format(5), text.format(total))
    assert (result.verdict.outcome, result.verdict.output_checked) == (outcome, True)


def test_a_training_step_is_compared_in_its_first_call():
    verdict = functions("1 / calls", "1 / calls").verdict
    assert (verdict.passed, verdict.output_checked) == (True, True)
    assert verdict.noted("output-varies-by-call")


@pytest.mark.long
@pytest.mark.parametrize(
    "expression",
    ["[calls // 200, 5]", "[int(time.time()), 5]", "[random.random() < 0.5 for _ in range(99)]"],
)
def test_what_the_baseline_repeats_by_chance_does_not_fail_good_code(expression):
    assert functions(expression, expression).passed


def test_the_heading_says_passed_only_if_something_was_compared():
    result = commands("echo id $$", "echo id $$")
    assert not result.verdict.output_checked
    assert "passed" not in heading(result)
    assert "output not checked" in heading(result)


def test_running_out_of_time_is_not_a_wrong_answer():
    old, new = (
        ct.command([sys.executable, "-c", f"import time; time.sleep({s})"]) for s in (0, 60)
    )
    verdict = ct.versus(old, new, timeout=1).verdict
    assert (verdict.outcome, verdict.passed, verdict.failed) == ("inconclusive", False, False)


@pytest.mark.long
def test_a_slow_first_call_may_use_the_budget(tmp_path):
    cache = repr(str(tmp_path / "cache"))
    cold = f"os.path.exists({cache}) or time.sleep(18) or os.mkdir({cache}) or True"
    assert ct.versus(function("True", 0.008), function(cold, 0.001)).passed
