"""Another package may use the names that cputune's own workloads have."""

import pytest

import cputune as ct
from cputune.engine.candidates import build_header
from cputune.engine.request import check_request
from cputune.workloads.kinds import kinds, workload_class
from tests.simulation import fake_machine, simulate


class Service(ct.Workload):
    axes = (*ct.Workload.axes, ct.Axis("workers", (1, 7)))

    def prepare(self, options):
        return ct.Job(lambda: options.get("workers", 1) * 0)


@pytest.mark.slow
@pytest.mark.parametrize("name", kinds())
def test_a_class_named_like_one_of_ours_is_another_kind(name):
    theirs = type(name.title(), (Service,), {"__module__": "their_package.loads"})
    assert (theirs.kind, theirs.name) == (f"their_package.{name}", name)
    assert (workload_class(name).kind, workload_class(theirs.kind)) == (name, ct.Workload)


def test_an_axis_named_workers_is_not_exported_as_a_servers_count():
    header = build_header(check_request(Service(), fake_machine(), {"workers": [7]}))
    result = simulate(header, lambda c: 1e-3 if c.get("workers") == 7 else 2e-3)
    assert result.best == {"workers": 7}
    assert "WEB_CONCURRENCY" not in result.to_env()
    assert "workers = 7" not in result.export("gunicorn")


@pytest.mark.long
def test_a_class_named_service_is_swept_in_calls():
    result = ct.sweep(Service(), workers=[7], budget=8)
    assert list(result.frame.status) == ["ok", "ok"]
    assert not result.run.is_service
