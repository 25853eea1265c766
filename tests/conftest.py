import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from cputune.engine.lock import LOCK_VARIABLE
from cputune.engine.profiling import in_sweep
from cputune.settings.variables import TUNING_VARIABLES

PROFILED_SHARE = in_sweep.BASELINE_SHARE


@pytest.fixture(autouse=True, scope="session")
def untuned_environment(tmp_path_factory):
    """Tests start from the libraries' defaults, whatever the developer's shell exports."""
    with pytest.MonkeyPatch.context() as patch:
        for name in TUNING_VARIABLES:
            patch.delenv(name, raising=False)
        patch.setenv(LOCK_VARIABLE, str(tmp_path_factory.mktemp("lock") / "lock"))
        yield


@pytest.fixture(autouse=True, scope="session")
def interruptible():
    """A shell starts background jobs with SIGINT ignored, and some tests send it."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.fixture(autouse=True, scope="session")
def sweeps_without_profiles():
    """A profile adds a second to a sweep, and prunes rows by what it happens to sample."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(in_sweep, "BASELINE_SHARE", 0.0)
        yield


@pytest.fixture
def profiled(monkeypatch):
    """Sweeps take their profiles, as they do outside the tests."""
    monkeypatch.setattr(in_sweep, "BASELINE_SHARE", PROFILED_SHARE)


@pytest.fixture
def two_cpus():
    if not hasattr(os, "sched_getaffinity") or len(os.sched_getaffinity(0)) < 2:
        pytest.skip("needs Linux and two CPUs")
    return sorted(os.sched_getaffinity(0))[:2]


@pytest.fixture
def python(tmp_path):
    """Runs source in a new interpreter, in tmp_path, and returns the finished process."""

    def run(source, **variables):
        done = subprocess.run(
            [sys.executable, "-c", source],
            cwd=tmp_path,
            env=os.environ | variables,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert done.returncode == 0, done.stderr
        return done

    return run


@pytest.fixture
def outside_folder():
    """Finds a folder of test data that is not part of the project, by the variable naming it."""

    def find(variable):
        if not os.environ.get(variable):
            pytest.skip(f"{variable} does not name a folder of test data")
        return Path(os.environ[variable])

    return find
