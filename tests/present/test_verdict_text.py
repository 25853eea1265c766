"""A verdict is a short headline, a line for each remark, and what to do next."""

from dataclasses import replace
from typing import get_args

import pytest

from cputune.analysis.effects import effects
from cputune.analysis.why import explain
from cputune.present import fragments, table
from cputune.records.header import QualityRecord
from cputune.records.remarks import Remark
from cputune.records.verdict import Estimate, Outcome, Verdict
from tests.simulation import simulate

GAIN = Estimate(1.62, 1.55, 1.70, samples=4)
HOSTILE = "<b>{0}\nrm -rf"


@pytest.fixture(scope="module")
def won():
    return simulate({"ARM": ["a", "b", "c"]}, lambda c: 1e-3 if c.get("ARM") == "a" else 2e-3)


@pytest.fixture(scope="module")
def leading():
    return simulate({"threads": [1]}, lambda configuration: 10 if configuration else 30)


@pytest.mark.parametrize("breaks", ["", "memory 2 GiB is over the limit of 1 GiB"])
@pytest.mark.parametrize("outcome", get_args(Outcome)[:5])
def test_the_headline_stays_short_and_long_settings_follow_in_full(outcome, breaks):
    settings = {"MODE": "{x}" * 100, "threads": 1}
    verdict = Verdict(outcome, "p99", 1, settings, GAIN, {1: GAIN}, baseline_breaks=breaks)
    headline, *others = str(verdict).splitlines()
    assert len(headline) <= 160
    assert "1.62x" in headline
    assert "1.55-1.70" in headline
    if "MODE" in headline:
        assert others[0] == f"The settings in full: MODE={'{x}' * 100}, threads=1."
    assert others[-1].startswith("Next: ")


def test_a_long_cause_moves_to_a_line_of_its_own():
    verdict = Verdict("inconclusive", notes=(Remark("cut-short", {"cause": "x" * 200}),))
    assert verdict.lines()[:2] == [
        "The sweep was inconclusive.",
        f"It was cut short, as {'x' * 200}.",
    ]


def test_a_risk_comes_before_a_routine_remark_and_says_what_to_do():
    notes = (Remark("changes-arguments"), Remark("output-not-checked", {"cause": "it varies"}))
    verdict = Verdict("improved", "latency", 1, {"threads": 1}, GAIN, {1: GAIN}, notes=notes)
    headline, risk, routine, step = str(verdict).splitlines()
    assert (
        headline == "1.62x faster than your current settings (95% interval 1.55-1.70): threads=1."
    )
    assert risk.startswith("Output not checked, as it varies. Compare the results yourself")
    assert "changes its arguments" in routine
    assert step == 'Next: export it with result.to_python("tuned.py").'


def test_a_users_text_stays_on_its_line_and_stays_text(won):
    verdict = won.verdict.remarking(Remark("first-failure", {"reason": HOSTILE}))
    assert len(str(verdict).splitlines()) == len(str(won.verdict).splitlines()) + 1
    assert "&lt;b&gt;{0} rm -rf" in fragments.verdict(replace(won.summary, verdict=verdict))


def test_a_leader_is_advised_on_in_the_terms_of_the_place(leading):
    assert "result.resume(budget=" in str(leading.verdict)
    assert 'result.to_python("tuned.py", row=1)' in str(leading.verdict)
    box = fragments.verdict(leading.summary)
    assert "press Continue" in box
    for text in (box, leading.to_env(row=1)):
        assert "result." not in text
    assert "not confirmed" in leading.to_env(row=1)


def test_rows_with_nothing_of_their_own_are_folded():
    grid = {"ARM": list(range(100))}
    result = simulate(grid, lambda c: 1e-3 if c else 2e-3, budget=20, start_s=1)
    untried = list(result.frame.status).count("not-run")
    (line,) = [line for line in repr(result).splitlines() if "not reached" in line]
    assert line.startswith("Not tried")
    assert line.endswith(f"and {untried - 3} more.")


def test_a_row_that_is_the_same_as_another_is_named_below_the_table(won):
    rows = (*won.summary.rows[:3], replace(won.summary.rows[3], same_as=2))
    text = table.text(replace(won.summary, rows=rows))
    assert text.count("ARM=c") == 1
    assert text.endswith("The same as another row: ARM=c (as row 2).")


def test_a_row_under_the_floor_is_not_called_wrong(won):
    header, row = won.summary.header, replace(won.summary.rows[2], status="wrong-output")
    assert won.summary.status(row) == "different output"
    lossy = tuple(replace(candidate, lossy=True) for candidate in header.candidates)
    header = replace(header, candidates=lossy, quality=QualityRecord("cosine", 0.99))
    assert replace(won.summary, header=header).status(row) == "quality too low"


@pytest.mark.parametrize(
    ("low", "high", "processes", "is_named"),
    [(0.3, 1.1, 4, False), (0.5, 0.67, 1, False), (0.5, 0.67, 4, True)],
)
def test_why_names_no_cause_that_may_be_chance(won, low, high, processes, is_named):
    baseline, first, second, _ = won.summary.rows
    rows = (
        baseline,
        replace(first, speedup=1.0, low=0.98, high=1.02),
        replace(second, speedup=0.58, low=low, high=high, processes=processes),
    )
    verdict = replace(won.verdict, outcome="keep")
    summary = replace(won.summary, rows=rows, effects=effects(rows), verdict=verdict)
    assert ("0.58x" in str(explain(summary))) == is_named
