import pytest

import cputune as ct
from cputune.charts.views import VIEWS
from cputune.engine.workers.contract import WorkerFailure
from cputune.records.run import Run
from tests.charts.support import GRID, HOSTILE, data, drawn, hostile, known, texts, truth
from tests.simulation import fake_machine, simulate, simulated_header


@pytest.fixture(scope="module")
def result():
    return known()


def test_the_ranking_puts_the_winner_first_and_marks_the_baseline(result):
    rows = data(result.chart(), "gain")
    assert (rows[0]["gain"], rows[0]["figure"]) == ("4.50x", "267 µs")
    assert [row["gain"] for row in rows if row["name"].startswith("baseline")] == ["1.00x"]
    assert len(rows) == 17


def test_only_confirmed_bars_are_solid(result):
    marks = drawn(result.chart()).iterfind(".//{*}path[@stroke][@fill-opacity]")
    solid = [mark.get("fill-opacity") == "1" for mark in marks]
    assert len(solid) == 17
    assert 2 <= sum(solid) == result.frame.confirmed.sum() < 17


def test_pairs_show_what_the_flag_alone_did(result):
    assert {row["ratio"] for row in data(result.chart("packing"), "ratio")} == {"3.00x"}
    assert {row["ratio"] for row in data(result.chart("fusion"), "ratio")} == {"1.00x"}


def test_effects_come_largest_first(result):
    found = [(row["name"], row["gain"]) for row in data(result.chart("effects"), "gain")]
    assert found[:2] == [("packed vs unpacked", "3.00x"), ("threads=2 vs 1", "1.50x")]


def test_the_ideal_doubles_with_the_threads_and_every_line_is_named(result):
    chart = result.chart("scaling")
    ideal = {row["count"]: row["speedup"] for row in data(chart, "count") if "name" not in row}
    assert ideal == pytest.approx({1: 3, 2: 6})
    assert {row["name"] for row in data(chart, "name")} <= set(texts(chart))


def test_a_heat_map_cell_is_its_best_row(result):
    cells = {(c["count"], c["line"]): c["text"] for c in data(result.chart("heatmap"), "line")}
    assert cells[1, "none"] == "3.00x"
    assert cells[2, "cores"] == "4.50x"


def test_the_distribution_is_of_single_calls(result):
    boxes = data(result.chart("distribution"), "median")
    assert (boxes[0]["figure"], boxes[-1]["figure"]) == ("267 µs", "1.2 ms")
    assert boxes[-1]["median"] == pytest.approx(1200)


def test_the_front_leaves_out_rows_that_are_beaten_on_both():
    # Latency and calls per second: 1 ms, 1000; 3 ms, 667; 2 ms, 2000.
    seconds = {None: 4e-3, 1: 1e-3, 2: 3e-3, 4: 2e-3}
    grid = {"instances": [1, 2, 4], "threads": [1]}
    result = simulate(grid, lambda c: seconds[c.get("instances")], objective="throughput")
    kinds = {
        round(point["latency"]): point["kind"] for point in data(result.chart("pareto"), "kind")
    }
    assert kinds == {1: "on the front", 2: "on the front", 3: "beaten on both", 4: "baseline"}
    assert "pareto" in result.views


def test_a_view_without_data_says_what_to_sweep():
    result = simulate({"threads": [2]}, truth)
    assert "packing" not in result.views
    assert "Sweep packed=[False, True] to see this." in texts(result.chart("packing"))


def test_an_unknown_view_is_named_with_the_known_ones(result):
    with pytest.raises(ct.InputError, match=r"no view 'pie'.*ranking"):
        result.chart("pie")


def all_failed():
    return simulate(GRID, lambda c: WorkerFailure("failed", "no luck") if c else 1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: ct.Result(Run(simulated_header(GRID))), "not reached yet"),
        (all_failed, "failed: no luck"),
        (lambda: known(stop_at=3.3), "4.50x"),
    ],
    ids=["empty", "all failed", "stopped"],
)
def test_every_view_draws_an_unfinished_result(make, words):
    result = make()
    assert not result.verdict.improved
    shown = {view: texts(result.chart(view)) for view in VIEWS}
    assert words in shown["ranking"]
    assert not any(
        bad in text for each in shown.values() for text in each for bad in ("NaN", "null")
    )


@pytest.mark.slow
def test_thousands_of_rows_still_fit_a_cell():
    grid = {**GRID, "threads": range(1, 65), "wait": ["spin", "sleep"], "A": ["x" * 300, "y"]}
    result = simulate(grid, truth, machine=fake_machine(64), budget=30)
    assert len(result.summary.rows) == 2049
    assert any("of 2,049 rows" in text for text in texts(result.chart()))
    for view in result.views:
        picture = drawn(result.chart(view))
        assert float(picture.get("width")) < 1000, view
        assert float(picture.get("height")) < 800, view  # with labels of two lines


def test_markup_in_a_value_or_an_error_stays_text():
    chart = hostile().chart()
    assert not drawn(chart).findall(".//{*}img")
    assert f"failed: {HOSTILE[:-2]}" in texts(chart)


@pytest.fixture(scope="module")
def batches():
    gains = {"batch 1": 3.0, "batch 16": 1.5, "batch 256": 1.0}
    grid = {"threads": [1], "packed": [False, True]}
    return ct.compare({n: simulate(grid, lambda c, g=g: truth(c, g)) for n, g in gains.items()})


def test_an_axis_is_followed_across_workloads_in_their_order(batches):
    chart = batches.chart("packed")
    gains = {point["run"]: point["speedup"] for point in data(chart, "run")}
    assert gains == pytest.approx({"batch 1": 3.0, "batch 16": 1.5, "batch 256": 1.0})
    assert [text for text in texts(chart) if text in gains] == ["batch 1", "batch 16", "batch 256"]
    assert "packed vs unpacked" in texts(chart)


@pytest.mark.slow
def test_a_comparison_shows_each_verdict_and_says_that_it_is_not_paired(batches):
    assert {"3.00x", "1.50x", "keep"} <= set(texts(batches.chart()))
    assert "1.2 ms → 400 µs" in texts(batches.chart("time"))
    assert "not a paired comparison" in batches._repr_html_()
    with pytest.raises(ct.InputError, match=r"no view 'fused'.*packed"):
        batches.chart("fused")


def test_a_comparison_keeps_a_run_that_measured_nothing(result):
    both = ct.compare({"full": result, "empty": ct.Result(Run(simulated_header(GRID)))})
    for view in ("speedup", "time", "effects"):
        assert "empty" in texts(both.chart(view))
