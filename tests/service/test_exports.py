"""What a simulated service's exports and verdict say about each row."""

import re
from dataclasses import replace

import pytest

from cputune.api.result import Result
from cputune.api.service import service
from cputune.export.choice import Choice
from cputune.export.deploy import compose, deployment, kubernetes
from cputune.present.table import basis
from cputune.records.load import MODEL
from cputune.records.run import Run
from cputune.records.terms import PYTHON
from cputune.records.verdict_text import next_step
from cputune.units import rate
from cputune.workloads.service.model import ModelRow, ServedModel
from tests.service.simulation import Servers, swept_service
from tests.simulation import fake_machine


@pytest.fixture(scope="module")
def result():
    return swept_service(Servers({1: 0.02, 2: 0.005, 3: 0.03}), fake_machine(2))


@pytest.fixture(scope="module")
def open_with_model(result):
    """The same sweep, had it served a model and ended without an answer."""
    header, (*entries, verdict) = result.run.header, result.run.entries
    parameters = {**header.workload.parameters, MODEL: {}}
    workload = replace(header.workload, name="gunicorn", parameters=parameters)
    verdict = replace(verdict, outcome="inconclusive", leader=verdict.candidate)
    return Result(Run(replace(header, workload=workload), [*entries, verdict])).summary


def test_an_export_states_the_rates_of_its_own_row_and_no_other(result):
    rows = [row for row in result.summary.rows if row.status == "ok"]
    assert {row.safe_rate is None for row in rows} == {True, False}
    for row in rows:
        stated = re.findall(r"[\d.,]+/s\b", result.export("systemd", row=row.index))
        assert stated == ([rate(row.throughput), rate(row.safe_rate)] if row.safe_rate else [])


@pytest.mark.parametrize("module", [compose, kubernetes])
def test_a_format_that_builds_no_image_leaves_out_the_snippet(open_with_model, module, monkeypatch):
    monkeypatch.setattr(deployment, "has_folder", lambda choice: True)
    assert "Leaves out: tuned.py, tuned_files/" in module._text(Choice.of(open_with_model, 0))


def test_a_served_models_leader_is_sent_to_a_deployment_export(open_with_model):
    step = next_step(open_with_model.verdict, PYTHON)
    assert 'result.export("gunicorn", "gunicorn_cputune.py", row=' in step


def test_the_basis_counts_pairs_while_the_verdict_is_open(result, open_with_model):
    winner, pairs = result.summary.winner, result.summary.verdict.pairs
    assert basis(result.summary, winner) == "confirmed"
    assert basis(open_with_model, winner) == f"{pairs} pairs"


def test_the_model_as_it_is_gets_the_likeliest_layout_too(result):
    ranked = [{"backend": "openvino"}, {}, {"precision": "bf16"}]
    app = service(["sh", "{port}", "{workers}"], p99=1)
    rows = tuple(ModelRow(settings, {}, False, "", {}) for settings in ranked)
    app.model = ServedModel(result.run.header.workload, None, rows)
    layout = {"workers": [2], "threads": [1]}
    assert app.default_space((), fake_machine(2), "throughput") == [
        {**layout, "backend": ["openvino"]},
        layout,
        {**layout, "precision": ["bf16"]},
    ]
