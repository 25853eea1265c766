"""Token rates in the frame, the verdict, the chart and the limits, from records alone."""

from dataclasses import replace
from pathlib import Path

import pytest

import cputune as ct
from cputune.analysis.quality import parsed_floor
from cputune.records.entries import Readback, Writing
from cputune.records.replies import NextTokens
from cputune.records.run import Run
from cputune.settings.limits import checked_limits

RECORDED = Path(__file__).parents[1] / "released/0.2.0/improved.jsonl"
TEXTS = "<b>first\x1b secret", "second secret"


def writing(limits=None, first_s=(2e-6, 1e-6)):
    """A recorded sweep, as if a call wrote 50 tokens. `first_s` is the baseline's, then a row's."""
    run = ct.load(RECORDED).run
    made = [Writing(50, *each) for each in zip(first_s, TEXTS, strict=True)]
    entries = [
        replace(each, writing=made[bool(each.candidate)]) if isinstance(each, Readback) else each
        for each in run.entries
    ]
    return ct.Result(Run(replace(run.header, limits=checked_limits(limits)), entries))


def test_the_verdict_and_the_chart_have_the_rates_of_the_frame():
    result = writing()
    baseline, winner = (result.frame.loc[row] for row in (0, result.verdict.candidate))
    assert winner.tokens_per_second == pytest.approx(50 / winner.seconds)
    said = f"{50 / winner.seconds:,.1f} tokens a second against {50 / baseline.seconds:,.1f}"
    assert f"{said}, and the first after 1 µs against 2 µs" in str(result.verdict)
    assert "tokens" in set(result.views) - set(ct.load(RECORDED).views)
    assert "µs to the first token" in str(result.chart("tokens").to_dict())


def test_limits_put_out_a_late_first_token_and_a_low_rate():
    result = writing()
    rates = result.frame.tokens_per_second
    between = (rates[0] * rates[result.verdict.candidate]) ** 0.5
    for limits in ({"first_token_seconds": "1.5us"}, {"tokens_per_second": between}):
        status = writing(limits).frame.status
        assert (status[0], status[result.verdict.candidate]) == ("over-limit", "ok")


def test_the_first_token_never_comes_after_the_end_of_the_call():
    frame = writing({"first_token_seconds": 50}, first_s=(100, 100)).frame
    assert (frame.status[0], frame.first_token_seconds[0]) == ("ok", frame.seconds[0])


def test_texts_are_shown_as_text_and_are_not_stored(tmp_path):
    from cputune.present import fragments

    result = writing()
    assert any("first  secret" in line and TEXTS[1] in line for line in repr(result).splitlines())
    assert "&lt;b&gt;first" in fragments.verdict(result.summary)
    assert "secret" not in result.save(tmp_path / "run.jsonl").read_text()
    assert "secret" not in fragments.verdict(result.stored_summary)


def test_same_token_is_the_share_of_equal_positions():
    floor, expected = parsed_floor("same_token:0.75"), [NextTokens([1, 2, 3, 4])]
    assert floor(expected, [NextTokens([1, 9, 3, 4])])
    assert not floor(expected, [NextTokens([1, 9, 9, 4])])
    assert not floor(expected, [NextTokens([1, 2, 3])])
    with pytest.raises(ct.InputError, match="generate"):
        floor([[1, 2]], [[1, 2]])
