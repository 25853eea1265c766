"""Which row wins, and what the verdict admits, on simulated machines."""

from collections import Counter
from functools import partial

import pytest

from cputune.engine.selection import proposals
from cputune.engine.workers.contract import WorkerFailure
from cputune.records.entries import Readback, Slice
from tests.simulation import QUIET, Noise, Stalling, fake_machine, simulate

CLOSE = dict(zip("abcdefg", [107, 107, 100, 107, 107, 108, 200], strict=True))


def arms(microseconds, baseline=400):
    return lambda configuration: microseconds.get(configuration.get("ARM"), baseline) * 1e-6


@pytest.mark.slow
def test_the_best_of_close_rows_wins_despite_the_bias_of_each_process():
    noise = Noise(bias=0.04, jitter=0.02)
    found = [simulate({"ARM": list(CLOSE)}, arms(CLOSE), noise, seed=s).best for s in range(40)]
    assert found.count({"ARM": "c"}) >= 38


@pytest.mark.slow
def test_a_steady_row_beats_one_that_is_quicker_between_its_stalls():
    rows = {"steady": 100e-6, "stalling": Stalling(85e-6, 0.075, 1500)}
    for seed in range(20):
        result = simulate(
            {"ARM": list(rows)}, lambda c: rows.get(c.get("ARM"), 4e-4), QUIET, seed=seed
        )
        assert result.best == {"ARM": "steady"}
        assert result.frame.speedup.idxmax() == 1


def test_a_row_that_lost_to_one_hiccup_gets_a_second_process():
    slices = Counter()

    def unlucky(spec):
        slices["b"] += 1
        return 4e-4 if slices["b"] == 2 else 0.8e-4

    rows = {"a": 1e-4, "b": unlucky}
    result = simulate({"ARM": list(rows)}, lambda c: rows.get(c.get("ARM"), 4e-4))
    assert result.best == {"ARM": "b"}


def test_rivals_that_time_did_not_separate_are_named_with_a_budget_that_does():
    grid, truth = {"ARM": list("abcd")}, arms(dict.fromkeys("abcd", 100))
    sweep = partial(simulate, grid, truth, Noise(bias=0.03), start_s=3)
    short = {seed: sweep(budget=45, seed=seed).verdict for seed in range(8)}
    unsure = {seed: verdict for seed, verdict in short.items() if verdict.rivals}
    assert unsure
    for verdict in unsure.values():
        assert verdict.improved
        assert f"Too close to call: (ARM={'abcd'[verdict.rivals[0] - 1]})" in str(verdict)
        assert f"budget={verdict.budget_needed:.0f}" in verdict.advice
        assert "result.resume(budget=" in str(verdict)
    longer = [sweep(budget=v.budget_needed, seed=seed).verdict for seed, v in unsure.items()]
    assert sum(not verdict.rivals for verdict in longer) > len(longer) / 2


def test_an_improved_verdict_counts_what_was_not_tried():
    result = simulate(
        {"ARM": list(range(100))}, lambda c: 1e-3 if c else 2e-3, budget=20, start_s=1
    )
    verdict, tried = result.verdict, (result.frame.status[1:] == "ok").sum()
    assert (verdict.improved, verdict.tried, verdict.total) == (True, tried, 100)
    assert f"Only {tried} of 100 configurations were tried" in str(verdict)


@pytest.mark.parametrize("budget", [4, 5, 7, 10, 14])
@pytest.mark.parametrize(("microseconds", "pairs"), [(130, 2), (280, 3), (360, 4)])
def test_a_smaller_gain_needs_more_pairs(budget, microseconds, pairs):
    verdict = simulate({"ARM": ["a"]}, arms({"a": microseconds}), budget=budget, start_s=1).verdict
    assert verdict.improved == (verdict.pairs == pairs)
    assert verdict.improved or verdict.budget_needed > budget


def test_a_grid_that_is_slightly_too_large_is_searched_while_time_remains():
    verdict = simulate({"ARM": list(range(400))}, lambda c: 1e-3 if c else 2e-3).verdict
    assert 150 < verdict.tried < 400


def test_changes_that_paid_are_combined():
    def truth(c):
        return 1e-3 / (1.5 if c.get("threads") == 1 else 1) / (1.2 if "allocator" in c else 1)

    space = [{"threads": [1, 2]}, {"allocator": ["jemalloc"]}]
    assert simulate(space, truth).best == {"threads": 1, "allocator": "jemalloc"}


@pytest.mark.parametrize("small", [1, 1.1])
def test_a_named_row_that_lost_is_tried_again_under_the_settings_that_did_no_harm(small):
    def truth(c):
        speeds = (small, 1.9) if "allocator" in c else (1, 0.5)
        return 1e-3 / speeds[c.get("ARM") == "large"]

    result = simulate({"ARM": ["small", "large"]}, truth, later=[{"allocator": "jemalloc"}])
    assert result.best == {"ARM": "large", "allocator": "jemalloc"}


@pytest.mark.parametrize(
    ("change", "threads", "children", "is_same"),
    [
        ({"threads": 2}, {"PyTorch": 2, "OpenVINO": 2}, 0, True),
        ({"threads": 2}, {"PyTorch": 2, "OpenBLAS": 4}, 0, False),
        ({"threads": 2}, {"PyTorch": 2}, 1, False),
        ({"threads": 2}, {}, 0, False),
        ({"threads": 2, "affinity": "cores"}, {"PyTorch": 2}, 0, False),
    ],
)
def test_a_thread_count_is_skipped_only_if_every_pool_has_it(change, threads, children, is_same):
    assert proposals.spells_out(change, Readback(1, threads=threads, children=children)) is is_same


def test_a_combined_row_names_no_change_that_its_launch_ignores():
    def launch_key(configuration):
        ignored = ["packed"] if "backend" in configuration else []
        return repr({axis: v for axis, v in configuration.items() if axis not in ignored})

    row = {"backend": "openvino", "threads": 1, "packed": True}
    assert proposals.without_idle_changes(row, launch_key) == {"backend": "openvino", "threads": 1}


def test_a_clear_gain_is_not_confirmed_again_for_a_row_that_only_ties():
    grids, noise = [{"ARM": list("abcdef")}], Noise(bias=0.03, jitter=0.02)
    truth = arms(dict.fromkeys("abcdef", 100))
    for seed in range(10):
        slices = simulate(grids, truth, noise, seed=seed, start_s=5).run.all(Slice)
        assert len({each.candidate for each in slices if each.stage == "confirm"} - {0}) == 1


def test_named_axes_are_not_combined_into_rows_that_nobody_named():
    result = simulate({"threads": [1, 2], "wait": ["sleep"]}, lambda c: 1e-3 if c else 2e-3)
    assert len(result.frame) == 3


@pytest.mark.parametrize(("pinning_gain", "bind"), [(1.0, False), (1.01, False), (1.2, None)])
def test_the_mask_alone_wins_unless_pinning_each_thread_is_shown_faster(pinning_gain, bind):
    def truth(c):
        return 1e-3 / (pinning_gain if c.get("bind", True) else 1) if c else 2e-3

    result = simulate({"threads": [2], "affinity": ["cores"]}, truth, Noise(0.01, 0.01))
    assert result.best.get("bind") is bind
    assert ("OMP_PLACES" in result.to_python().partition("MEASURED_ON")[0]) == (bind is None)


def test_a_winning_rule_of_thumb_is_reduced_to_what_matters():
    def truth(c):
        return 1e-3 if "rule" in c or c.get("threads") == 4 else 2e-3

    assert simulate({"rule": ["paddlepaddle"]}, truth).best == {"threads": 4}


def test_an_option_switched_off_counts_as_a_change():
    result = simulate({"threads": [2], "fused": [False, None]}, lambda c: 1e-3 if c else 2e-3)
    assert result.best == {"threads": 2}


def test_keep_is_never_said_when_no_challenger_ran():
    hung = WorkerFailure("timeout", "no answer")
    verdict = simulate({"ARM": ["a", "b"]}, lambda c: hung if c else 1e-3).verdict
    assert (verdict.outcome, verdict.budget_needed) == ("inconclusive", None)
    assert "no alternative could be measured (timed out: 2)" in str(verdict)


def test_an_env_file_that_fails_by_itself_is_named():
    def without_its_option(order):
        return order.candidate and not order.launches[0].options

    result = simulate(
        {"threads": [2], "packed": [True]},
        lambda c: 1e-3 if c else 2e-3,
        crashes=without_its_option,
    )
    assert result.verdict.improved
    assert result.verdict.env_file_failed == "crashed"
    assert "The env file fails by itself (crashed)" in str(result.verdict)


def test_paddlepaddles_rule_never_switches_dynamic_teams_on_under_pytorch():
    from cputune.errors import UnsupportedError
    from cputune.settings.launch import resolve
    from cputune.settings.runtimes import GNU_OPENMP, PYTORCH

    def variables(configuration, runtimes, inherited):
        machine = fake_machine(siblings="adjacent")
        (launch,) = resolve(configuration, runtimes, lambda *_: {}, machine, inherited)
        return {**inherited, **launch.variables}

    rule, torch = {"rule": "paddlepaddle"}, [PYTORCH, GNU_OPENMP]
    assert variables(rule, [GNU_OPENMP], {})["OMP_DYNAMIC"] == "true"
    assert variables(rule, torch, {})["OMP_DYNAMIC"] == "false"
    assert variables({"threads": 2}, torch, {"OMP_DYNAMIC": "TRUE"})["OMP_DYNAMIC"] == "false"
    for asked in ({"dynamic": True}, {"OMP_DYNAMIC": "true"}):
        with pytest.raises(UnsupportedError, match="wrong numbers"):
            variables(asked, torch, {})
