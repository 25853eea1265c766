"""Limits, ties, items, quality, duels and a rate of 0, as the charts and the verdict show them."""

from dataclasses import replace

import pytest

import cputune as ct
from cputune.analysis.limits import ZERO_RATE
from cputune.charts import style
from cputune.charts.views import VIEWS, informative
from cputune.present import fragments
from cputune.records.entries import Readback
from cputune.records.header import QualityRecord
from cputune.records.verdict import Estimate
from tests.charts.support import HOSTILE, data, hostile, known, texts
from tests.simulation import simulate

pytestmark = pytest.mark.slow


def summary_of(rows=(), header=None, **verdict):
    """A baseline of 4 ms, and rows of 1, 2 and 3 ms, with the given fields changed."""
    base = simulate({"ARM": [1, 2, 3]}, lambda c: 1e-3 * c.get("ARM", 4)).summary
    return replace(
        base,
        rows=tuple(replace(row, **dict(rows).get(row.index, {})) for row in base.rows),
        header=replace(base.header, **header or {}),
        verdict=replace(base.verdict, **verdict),
    )


def graded():
    under = {"status": "wrong-output", "speedup": None, "seconds": None}
    rows = {1: {"readback": Readback(1, quality=0.9995)}}
    rows[2] = {"readback": Readback(2, quality=0.99), **under}
    return summary_of(rows, {"quality": QualityRecord("cosine", 0.999)})


def test_the_winner_is_on_top_then_its_ties_and_a_row_over_a_limit_is_listed_once():
    over = {"status": "over-limit", "reasons": ("memory",), "speedup": 9.0}
    ranking = VIEWS["ranking"].draw(summary_of({2: over, 3: {"speedup": 4.1}}, rivals=(3,)))
    assert [(row["name"][-3:], row["tag"]) for row in data(ranking, "tag")] == [
        ("[1]", "winner"),
        ("[3]", "tied"),
        ("[0]", ""),
        ("[2]", "over limit"),
    ]


def test_a_row_under_the_floor_has_a_figure_but_no_speed():
    summary = graded()
    chart = VIEWS["quality"].draw(summary)
    points = {(p["quality"], round(p["speedup"], 2), p["kind"]) for p in data(chart, "kind")}
    assert points == {
        (0.9995, 4, "meets the floor"),
        (0.99, 0, "under the floor: not timed"),
        (1, 1.33, "full precision"),
        (1, 1, "full precision"),
    }
    assert "floor 0.999" in texts(chart)
    assert "0.99000, under the floor" in fragments.details(summary, summary.rows[2])
    assert "quality" in informative(summary)
    assert "quality" not in known().views


def test_a_baseline_with_no_rate_gives_no_infinite_figure():
    zero = {"status": "over-limit", "reasons": (ZERO_RATE,), "speedup": None, "seconds": None}
    summary = summary_of(
        {0: zero}, {"objective": "throughput"}, baseline_breaks=ZERO_RATE, zero_baseline=True
    )
    result = ct.Result(known().run)
    result.summary = summary
    charts = [view.draw(summary) for view in VIEWS.values()]
    charts += [ct.compare(result, known()).chart(view) for view in ("speedup", "time")]
    words = " ".join(text for chart in charts for text in texts(chart))
    assert "inf" not in words.lower()
    assert "NaN" not in words
    assert "Speedup over the slowest row that has a rate" in words
    assert "<b>1,000/s</b>" in fragments.verdict(summary)


@pytest.mark.parametrize(
    ("changes", "badge", "kind"),
    [
        ({"outcome": "faster"}, "<b>4.00x</b> <span>faster", "ct-faster"),
        (
            {"outcome": "faster", "at_least": 9, "estimate": Estimate(4, 3.9, 4.1, 4)},
            "<span>falls short",
            "ct-failed",
        ),
        ({"outcome": "slower"}, "x</b> <span>slower", "ct-failed"),
        ({"outcome": "same"}, "<b></b> <span>same", "ct-same"),
        ({"outcome": "wrong"}, "<b></b> <span>wrong", "ct-failed"),
        ({"outcome": "none-fits", "candidate": None}, "<b></b> <span>none fits", "ct-none-fits"),
    ],
)
def test_each_outcome_has_its_badge(changes, badge, kind):
    box = fragments.verdict(summary_of(**changes))
    assert badge in box
    assert kind in box


def test_figures_per_item_say_so():
    summary = summary_of()
    candidates = tuple(replace(each, items=8) for each in summary.header.candidates)
    summary = summary_of({1: {"items": 8}}, {"candidates": candidates})
    assert "<dt>Time per item</dt><dd>1 ms" in fragments.details(summary, summary.rows[1])
    assert "items per second, all instances" in texts(VIEWS["pareto"].draw(summary))


def test_a_long_label_is_cut_between_words():
    settings = ["onnxruntime", "threads=2", "affinity=cores", "allocator=tcmalloc", "unpacked"]
    for most in range(30, 70):
        cut = style.short(" · ".join(settings), most)
        assert len(cut) <= most
        assert set(cut.split()) <= {*settings, "·", "…"}, cut


def test_compare_takes_a_list_names_files_and_writes_a_page(tmp_path):
    (tmp_path / "old").mkdir()
    paths = [tmp_path / name for name in ("laptop.jsonl", "server.jsonl", "old/server.jsonl")]
    small = simulate({"ARM": [1]}, lambda c: 1e-3 if c else 2e-3)
    runs = ct.compare([*map(small.save, paths), {HOSTILE: hostile()}])
    assert list(runs.results) == ["laptop", f"{tmp_path.name}/server", "old/server", HOSTILE]
    page = runs.to_html(tmp_path / "runs.html").read_text()
    assert "<h2>laptop</h2>" in page
    assert "<img" not in page
    (tmp_path / "runs.html").write_text(f"{page}mine")
    with pytest.raises(ct.OverwriteError):
        runs.to_html(tmp_path / "runs.html")
