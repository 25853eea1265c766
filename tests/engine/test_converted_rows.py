"""The rows that are tried on top of a converted model."""

from dataclasses import replace

import pytest

from cputune.engine.calls import converted
from cputune.records.header import Conversion
from tests.simulation import SimulatedWorker, simulate, simulated_header

ALLOCATOR, WAIT = {"allocator": "tcmalloc"}, {"wait": "sleep"}


def test_a_converted_model_gets_one_allocator_and_no_rule_of_thumb():
    changes = [{"threads": 1}, ALLOCATOR, WAIT]
    others = [{"allocator": "jemalloc"}, {"rule": "paddlepaddle"}]
    assert converted.worth_a_row(changes + others) == changes


@pytest.mark.parametrize(
    ("faults", "busy_threads", "is_converted", "tried"),
    [
        pytest.param(0, 2.0, True, set(), id="the backend does all the work"),
        pytest.param(500, 2.0, True, {"allocator"}, id="its calls fault pages in"),
        pytest.param(0, 3.0, True, {"wait"}, id="another pool spins beside it"),
        pytest.param(0, None, True, {"wait"}, id="its threads were not seen"),
        pytest.param(0, 2.0, False, {"allocator", "wait"}, id="the leader is not converted"),
    ],
)
def test_a_change_is_tried_only_where_it_has_something_to_act_on(
    monkeypatch, faults, busy_threads, is_converted, tried
):
    class Worker(SimulatedWorker):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            seen = {"threads": {"Engine": 2}, "busy_threads": busy_threads}
            self.readbacks = [replace(each, **seen) for each in self.readbacks]

        def take(self, *arguments):
            return replace(super().take(*arguments), faults=faults)

    monkeypatch.setattr("tests.simulation.SimulatedWorker", Worker)
    header = simulated_header([{"backend": ["engine"]}])
    baseline, engine = header.candidates
    engine = replace(engine, conversion=Conversion("engine") if is_converted else None)
    result = simulate(
        replace(header, candidates=(baseline, engine)),
        lambda configuration: 1e-3 if configuration else 3e-3,
        later=[ALLOCATOR, WAIT],
    )
    assert {axis for row in result.run.candidates for axis in row.configuration} == {
        "backend",
        *tried,
    }
