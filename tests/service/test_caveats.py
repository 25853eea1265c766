"""What a service's verdict and exports say, on simulated servers."""

import io
import re

import pytest
from dotenv import dotenv_values

from tests.service.simulation import Servers, swept_service
from tests.simulation import fake_machine

pytestmark = pytest.mark.slow
SERVICE_S = {1: 0.02, 2: 0.01}


def test_a_late_trial_is_not_held_against_the_server():
    servers = Servers(SERVICE_S, late={1: [3, 6]})
    result = swept_service(servers)
    baseline = result.summary.rows[0]
    assert len(baseline.trials) == servers.trials[1] - 2
    assert all(trial.misses < trial.requests for trial in baseline.trials)
    assert "keep up" not in str(result.verdict) + baseline.reason


@pytest.mark.parametrize(
    ("workers", "row", "effect"),
    [
        (1, "With your current settings", "speedups too high"),
        (2, "With these settings", "its speedup too"),
    ],
)
def test_a_generator_that_stays_late_is_noted_with_its_row(workers, row, effect):
    result = swept_service(Servers({1: 0.02, 2: 0.005}, late={workers: [1, 2]}))
    note = f"could not keep up, so that rate may be too low and {effect}"
    assert re.search(f"{row}, the load generator.* {note}", str(result.verdict))
    assert not result.summary.remarks
    assert result.export("gunicorn").count("could not keep up") == 1


def test_other_programs_are_noted_and_exports_set_only_the_worker_count():
    result = swept_service(Servers(SERVICE_S, busy=1.5), fake_machine(2))
    assert "other programs kept 1.5 of 2 CPUs busy" in str(result.verdict)
    env = result.to_env()
    assert dotenv_values(stream=io.StringIO(env)) == {"WEB_CONCURRENCY": "2"}
    assert f"alone, for the service sh: {result.verdict.speedup:.2f}x" in env
    assert "snippet" not in env
    for name in ("dockerfile", "compose", "kubernetes", "slurm"):
        assert "OMP_NUM_THREADS" not in result.export(name)
    assert "import" not in result.export("gunicorn")


def test_a_remark_on_the_baseline_says_whose_it_is():
    (remark,) = swept_service(Servers({1: 0.09, 2: 0.01})).summary.remarks
    assert remark.startswith("with your current settings, no rate was shown")
