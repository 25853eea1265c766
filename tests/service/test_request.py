"""What ct.service accepts, and what a sweep of it sets out to run."""

import sys

import pytest

import cputune as ct
from cputune.api.service import service
from cputune.engine.candidates import build_header, first_candidates
from cputune.engine.request import check_request
from cputune.engine.service.request import adapted, for_service
from cputune.errors import InputError
from cputune.export.code import sweep_call
from cputune.hardware.machine import Machine
from cputune.hardware.placement import Cpu

PLAIN = [sys.executable, "serve.py", "{port}"]
COUNTED = [*PLAIN, "{workers}"]


def planned(app, cores=2, axes=None, **options):
    machine = Machine("test", tuple(Cpu(n, n) for n in range(cores)), cores)
    request, loaded = for_service(check_request(app, machine, axes or {}, **options)), {"PyTorch"}
    return request, [adapted(request, loaded, row) for row in first_candidates(request, loaded)]


def layouts(rows):
    return [(row.configuration["workers"], row.configuration.get("threads")) for row in rows]


def test_the_default_sweep_has_workers_by_threads_and_the_rule_of_2n_plus_1():
    request, rows = planned(service(COUNTED, p99="150ms"))
    assert layouts(rows) == [(1, None), (2, 1), (5, None), (2, None), (1, 1)]
    assert (request.budget_s, request.workload.parameters()) == (300, {"p99": 0.15})
    assert not any(row.varied for row in rows)


def test_with_enough_cores_the_generator_gets_one_and_the_layouts_fill_the_rest():
    request, rows = planned(service(COUNTED, p99=1), cores=5)
    assert (request.workload.spare_cpus, request.machine.cpus) == ((4,), (0, 1, 2, 3))
    assert layouts(rows)[1:5] == [(4, 1), (2, 2), (1, 4), (9, None)]
    request, _ = planned(service(COUNTED, p99=1), cores=5, axes={"affinity": ["3-4"]})
    assert not request.workload.spare_cpus


def test_without_a_placeholder_the_count_is_a_variable_that_exports_can_carry():
    request, rows = planned(service(PLAIN, p99=1), params={"workers": [1, 3]})
    assert request.baseline.environment["WEB_CONCURRENCY"] == "1"
    (launch,) = rows[-1].launches
    assert (launch.variables, launch.options) == ({"WEB_CONCURRENCY": "3"}, {})


@pytest.mark.parametrize(
    ("workers", "options", "expected"),
    [
        (4, {}, 4),
        (4, {"params": {"workers": [1, 2]}}, 4),
        (None, {"params": {"workers": [3, 2]}}, 3),
        (None, {"baseline": {"WEB_CONCURRENCY": "7"}}, 7),
    ],
)
def test_the_user_can_say_how_many_workers_the_baseline_has(workers, options, expected):
    _, rows = planned(service(PLAIN, p99=1, workers=workers), **options)
    assert rows[0].configuration == {"workers": expected}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"argv": ["serve"]}, "no {port}"),
        ({"argv": "serve {port}"}, "write a list"),
        ({"path": "http://127.0.0.1/SECRET"}, "cannot be a URL"),
        ({"ready": "@127.0.0.1/SECRET"}, "cannot be a URL"),
        ({"p99": 150}, "such as 0.15"),
        ({"p99": 0}, "not valid"),
        ({"json": []}, "no request"),
        ({"json": [{"SECRET": {1}}]}, "JSON cannot"),
        ({"json": [1], "data": b"SECRET"}, "leave one"),
        ({"data": [{"SECRET": 1}]}, "bytes or text"),
        ({"headers": {"Authorization": "SECRET\n"}}, "header 1 is not valid"),
        ({"workers": 0}, "whole number"),
    ],
)
def test_bad_arguments_are_refused_without_quoting_a_secret(arguments, message):
    with pytest.raises(InputError) as caught:
        service(**{"argv": PLAIN, "p99": 1, **arguments})
    assert message in str(caught.value)
    assert "SECRET" not in str(caught.value)


@pytest.mark.parametrize(
    "options",
    [
        {"objective": "latency"},
        {"gap": 1},
        {"limits": {"p99": 1}},
        {"params": {"port": [1]}},
        {"params": {"workers": ["many"]}},
        {"params": {"absent": [1]}},
        {"axes": {"instances": [2]}},
    ],
)
def test_what_does_not_apply_to_a_service_is_refused(options):
    with pytest.raises(InputError):
        planned(service(PLAIN, p99=1), **options)


@pytest.mark.parametrize("objective", ["latency", "throughput"])
def test_versus_and_check_refuse_a_service(objective, tmp_path):
    app = service(PLAIN, p99=1)
    (path := tmp_path / "tuned.env").write_text("OMP_NUM_THREADS=1\n")
    for call, other in ((ct.versus, app), (ct.versus, ct.command(["true"])), (ct.check, path)):
        with pytest.raises(InputError, match=r"neither ct\.versus, ct\.check.*use ct\.sweep"):
            call(other, app, objective=objective)


@pytest.mark.parametrize(
    ("options", "shown"),
    [({}, False), ({"axes": {"threads": [1]}}, False), ({"params": {"workers": [1, 2]}}, True)],
)
def test_the_call_that_repeats_a_sweep_has_workers_only_if_they_were_named(options, shown):
    request, _ = planned(service(COUNTED, p99=1), **options)
    assert ("params={'workers'" in sweep_call(build_header(request))) == shown
