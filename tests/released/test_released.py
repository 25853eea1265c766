"""Files that a release wrote (see record.py) still open, export, draw and count as cputune's."""

import io
import json
import re
import shutil
from pathlib import Path

import pytest
from dotenv import dotenv_values

import cputune as ct
from cputune.export import formats
from cputune.records.entries import Resumed, Slice
from tests.charts.support import texts

HERE = Path(__file__).parent
FIRST = ["command", "faults", "fc", "improved", "keep", "onnx", "resumed", "stopped", "torch"]
ADDED = ["check", "converted", "instances", "int8", "params", "service", "versus"]
NAMES = [*(f"0.1.0/{name}" for name in FIRST), *(f"0.2.0/{name}" for name in FIRST + ADDED)]
each_result = pytest.mark.parametrize("name", NAMES)
each_release = pytest.mark.parametrize("release", ["0.1.0", "0.2.0"])


def opened(name):
    return ct.load(HERE / f"{name}.jsonl")


def said(name):
    """What the release itself made of the file."""
    return json.loads((HERE / f"{name}.json").read_text())


def copied(name, folder):
    return Path(shutil.copy(HERE / name, folder))


@each_result
def test_a_result_opens_whole_with_the_verdict_that_it_had(name):
    result, expected = opened(name), said(name)
    verdict, rows = result.verdict, result.summary.rows
    assert result.run.header.workload.kind == expected["kind"]
    figures = re.findall(r"\d+\.\d+", expected["verdict"])
    assert [figure for figure in figures if figure not in str(verdict)] == []
    for clause in expected["verdict"].removesuffix(".").split("; ")[1:]:
        assert clause.lower() in str(verdict).lower()
    assert (verdict.outcome, result.best) == (expected["outcome"], expected["best"])
    assert [verdict.speedup, verdict.low, verdict.high] == expected["estimate"]
    alone = verdict.variables_alone
    assert (alone and alone.speedup) == expected["variables_alone"]
    assert [row.label for row in rows] == expected["labels"]
    assert [row.status for row in rows] == expected["statuses"]
    assert [row.same_as for row in rows] == expected["same_as"]
    assert [row.confirmed for row in rows] == expected["confirmed"]
    written = (HERE / f"{name}.jsonl").read_text()
    assert len(result.run.all(Slice)) == written.count('"type":"slice"')
    assert len(result.run.entries) == written.count('"type":') > 0
    assert len(result.run.all(Resumed)) == written.count('"type":"resumed"')


@each_result
def test_the_winners_row_has_the_verdicts_figure(name):
    result, expected = opened(name), said(name)
    assert list(result.frame.status) == expected["statuses"]
    if expected["outcome"] == "improved":
        row = result.frame.loc[result.summary.winner.index]
        assert [row.speedup, row.low, row.high] == pytest.approx(expected["estimate"])


@each_result
def test_a_result_exports_the_variables_that_it_did_and_a_snippet_that_compiles(name):
    result = opened(name)
    variables = dotenv_values(stream=io.StringIO(result.to_env()))
    variables.pop("CPUTUNE_TUNED_FOR", None)  # No release up to 0.2.0 wrote it.
    assert [f"{k}={v}" for k, v in variables.items()] == said(name)["variables"]
    assert "apply" in compile(result.to_python(), "tuned.py", "exec").co_names
    question = Path(name).name if name.endswith(("check", "versus")) else "sweep"
    assert question in compile(result.to_code(), "repeat.py", "eval").co_names


@pytest.mark.parametrize("name", ["command", "fc", "improved", "instances", "params", "service"])
def test_a_snippet_with_no_model_is_short_and_has_no_folder(name, tmp_path):
    path = opened(f"0.2.0/{name}").to_python(tmp_path / "tuned.py")
    assert len(path.read_text().splitlines()) <= 150
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("name", ["onnx", "torch", "converted", "int8"])
def test_a_models_snippet_is_short(name):
    assert len(opened(f"0.2.0/{name}").to_python(row=1).splitlines()) <= 150


@each_result
def test_a_result_saved_again_says_the_same(name, tmp_path):
    result = opened(name)
    assert ct.load(result.save(tmp_path / "again.jsonl")).summary == result.summary


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=pytest.mark.long) if "0.2.0" in n else n for n in NAMES]
)
def test_a_result_draws_every_view_and_writes_every_format(name, tmp_path):
    result, expected = opened(name), said(name)
    assert f"{expected['estimate'][0]:.2f}x" in texts(result.chart())
    assert all(texts(result.chart(view)) for view in result.views)
    for each in formats.names():
        assert result.export(each, tmp_path / each, row=1).stat().st_size
    page = (tmp_path / "html").read_text()
    assert page.count("<svg") >= 2
    assert f"{expected['estimate'][0]:.2f}x" in page


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("improved.jsonl", "save"),
        ("snippet.txt", "to_python"),
        pytest.param("report.html", "to_html", marks=pytest.mark.slow),
    ],
)
@each_release
def test_a_released_file_is_replaced_unless_it_was_edited(release, name, write, tmp_path):
    path = copied(f"{release}/{name}", tmp_path)
    export = getattr(opened(f"{release}/improved"), write)
    released = path.read_bytes()
    path.write_bytes(edited := released.replace(b"nap", b"nip", 1))
    with pytest.raises(ct.OverwriteError):
        export(path)
    assert path.read_bytes() == edited
    path.write_bytes(released)
    before = path.stat().st_ino
    assert export(path).stat().st_ino != before  # a new file took its place


@each_release
def test_a_released_env_block_is_replaced_and_the_users_lines_stay(release, tmp_path):
    path = copied(f"{release}/merged.env", tmp_path)
    tuned = {"APP": "prod", "LOG_LEVEL": "info", "MODE": "fast", "OMP_NUM_THREADS": "1"}
    assert dotenv_values(path) == tuned
    opened(f"{release}/improved").to_env(path)
    assert dotenv_values(path) == tuned
    assert path.read_text().count("# >>> cputune") == 1
    assert "# superseded by cputune: OMP_NUM_THREADS=8\n" in path.read_text()
