import re
from dataclasses import replace
from html.parser import HTMLParser

import pytest

import cputune as ct
from cputune.analysis.why import LESSONS, explain
from cputune.present import fragments
from cputune.records.run import Run
from cputune.settings.launch import Launch
from tests.charts.support import GRID, HOSTILE, hostile, known
from tests.simulation import simulate, simulated_header


class Parsed(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = [], set(), ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes |= {name for name, _ in attributes}

    def handle_data(self, text):
        self.text += text


@pytest.mark.slow
def test_the_page_has_the_verdict_every_view_and_the_exports_and_loads_nothing():
    result = known()
    page = Parsed(result.to_html())
    assert page.tags.count("svg") == len(result.views) == 8
    assert all(part in page.text for part in (result.verdict.headline, result.why, result.to_env()))
    assert "script" not in page.tags
    assert not {"src", "href"} & page.attributes


@pytest.mark.slow
def test_names_and_errors_stay_text():
    result = hostile()
    summary = result.summary
    pages = [result.to_html(), result._repr_html_(), ct.compare(result, result)._repr_html_()]
    for html in [*pages, str(fragments.details(summary, summary.rows[2]))]:
        page = Parsed(html)
        assert HOSTILE in page.text
        assert "onerror" not in page.attributes


@pytest.mark.slow
def test_a_page_is_replaced_only_while_it_is_as_cputune_wrote_it(tmp_path):
    result, path = ct.Result(Run(simulated_header(GRID))), tmp_path / "run.html"
    assert result.to_html(path) == result.to_html(path) == path
    for own in (path.read_text().replace("<h1>", "<h1>Mine: "), "<p>Somebody's page</p>"):
        path.write_text(own)
        with pytest.raises(ct.OverwriteError):
            result.to_html(path)
        assert path.read_text() == own
    result.to_html(path, overwrite=True)
    assert "nothing to explain" in path.read_text()


def test_why_names_the_changes_that_mattered_and_no_others():
    result = known()
    assert result.why.startswith("Packing the weights gave 3.00x")
    assert "threads=2 in place of 1 gave 1.50x" in result.why
    assert "Fusing" not in result.why
    assert "affinity" not in result.why
    assert explain(result.summary).lesson == 4


def test_why_explains_a_win_for_fewer_threads():
    seconds = {None: 2e-3, 1: 1e-3, 4: 2e-3}
    result = simulate({"threads": [1, 4], "fused": [True]}, lambda c: seconds[c.get("threads")])
    assert "threads=1 in place of 4 gave 2.00x" in result.why


def test_why_says_what_another_backend_made_of_a_model():
    summary = simulate({"backend": ["openvino"]}, lambda c: 1e-3 if c else 3e-3).summary
    baseline, row = summary.rows
    facts = {"fusions": "4 Convolution in place of 12 operations"}
    launches = (Launch(options={"backend": "openvino"}),)
    row = replace(row, launches=launches, readback=replace(row.readback, facts=facts))
    header = replace(summary.header, workload=replace(summary.header.workload, flops=None))
    why = explain(replace(summary, header=header, rows=(baseline, row)))
    assert re.match(r"openvino .* packs .* fuses", str(why))
    assert "Convolution" not in str(why)
    assert LESSONS[why.lesson] == "Precision and backends"


def test_why_invents_no_cause_when_nothing_helped():
    assert simulate(GRID, lambda _: 1e-3).why.startswith("No single setting moved")


@pytest.mark.parametrize(
    ("counter", "words"),
    [
        ("switches", "Context switches per call fell from 40.0 to 0.0."),
        ("faults", "Page faults per call fell from 40.0 to 0.0."),
        ("throttled", "quota held the baseline back"),
    ],
)
def test_why_cites_a_counter_only_where_it_fell(counter, words):
    summary = known().summary
    assert words not in str(explain(summary))
    rows = (replace(summary.rows[0], **{counter: 40.0}), *summary.rows[1:])
    assert words in str(explain(replace(summary, rows=rows)))


def test_the_lesson_is_a_link_where_it_lies_beside_the_notebook(tmp_path, monkeypatch):
    summary, shipped = known().summary, tmp_path / "shipped"
    shipped.mkdir()
    (shipped / "04-packing.ipynb").touch()
    monkeypatch.setattr(fragments, "bundled", lambda _: shipped)
    monkeypatch.chdir(tmp_path)
    assert "href" not in fragments.verdict(summary)
    monkeypatch.chdir(shipped)
    assert 'href="04-packing.ipynb"' in fragments.verdict(summary)
