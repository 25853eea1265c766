"""ct.Workload, ct.Job and ct.Axis, as somebody else's code uses them."""

import os
import time

import pytest

import cputune as ct
from cputune.engine.candidates import build_candidate
from cputune.engine.request import check_request
from cputune.engine.workers.contract import Budget, Order
from cputune.engine.workers.launcher import ProcessLauncher
from cputune.settings.launch import Launch
from tests.real import cell, race_only

pytestmark = pytest.mark.slow

SOURCE = """
import os, pathlib, time, cputune as ct
class Nap(ct.Workload):
    axes = (*ct.Workload.axes, ct.Axis("short", (False, True), label="Napping less"))
    def __init__(self, folder, key="short"):
        self.folder, self.key = folder, key
    def prepare(self, options):
        marker = pathlib.Path(self.folder, str(os.getpid()))
        marker.touch()
        seconds = 0.001 if options.get(self.key, False) else 0.008
        return ct.Job(lambda: time.sleep(seconds), teardown=marker.unlink)
"""


def test_an_own_axis_is_swept_explained_and_exported_and_every_job_is_torn_down(tmp_path):
    result = ct.sweep(cell(SOURCE)["Nap"](str(tmp_path)), short=[False, True])
    assert not list(tmp_path.iterdir())
    loaded = ct.load(result.save(tmp_path / "run.jsonl"))
    assert loaded.best == {"short": True}
    assert loaded.summary.axis("short").label == "Napping less"
    tuned = {}
    exec(loaded.to_python(), tuned)
    assert tuned["options"]() == {"short": True}


def test_a_stopped_sweep_tears_its_jobs_down_too(tmp_path):
    race_only(cell(SOURCE)["Nap"](str(tmp_path)), short=[True])
    assert not list(tmp_path.iterdir())


def test_an_axis_that_prepare_never_reads_is_an_error(tmp_path):
    with pytest.raises(ct.InputError, match="nothing consumes the axis short"):
        ct.sweep(cell(SOURCE)["Nap"](str(tmp_path), key="shrot"), short=[True])


def test_an_axis_that_options_never_reads_is_an_error(tmp_path):
    class Deaf(cell(SOURCE)["Nap"]):
        def options(self, configuration, cpus):
            return {}

    with pytest.raises(ct.InputError, match="nothing consumes the axis short"):
        ct.sweep(Deaf(str(tmp_path)), short=[True])


def test_an_axis_that_matters_only_beside_another_is_no_error():
    class Codec(ct.Workload):
        axes = (ct.Axis("codec", ("a", "b")), ct.Axis("level", (1, 9)))

        def prepare(self, options):
            level = options.get("level", 1) if options.get("codec") == "b" else 0
            return ct.Job(lambda: level >= 0)

    result = race_only(Codec(), codec=["a", "b"], level=[9])
    assert list(result.frame.reason[1:]) == ["the setting level is not used", ""]


def test_an_own_axis_cannot_take_the_name_of_cputunes():
    class Pool(ct.Workload):
        axes = (ct.Axis("threads", (1, 2)),)

        def prepare(self, options):
            return ct.Job(list)

    with pytest.raises(ct.InputError, match="axis threads, and that name is taken"):
        ct.sweep(Pool(), threads=[2])


def test_a_failing_teardown_is_reported():
    class Leaky(ct.Workload):
        def prepare(self, options):
            return ct.Job(list, teardown=lambda: 1 / 0)

    with pytest.warns(UserWarning, match="teardown failed: ZeroDivisionError"):
        race_only(Leaky(), env={"A": [1]})


def test_an_axis_named_precision_gets_none_of_the_rules_for_models():
    class Rounding(ct.Workload):
        axes = (ct.Axis("precision", ("low", "high")),)

        def prepare(self, options):
            return ct.Job(list)

    request = check_request(Rounding(), ct.machine(), {"precision": ["low"]})
    assert not build_candidate(request, (), {"precision": "low"}, "named").lossy


THREADED = """
import threading, cputune as ct
class Threaded(ct.Workload):
    def __init__(self, marker):
        self.marker = marker
    def prepare(self, options):
        for _ in range(64):
            threading.Thread(target=threading.Event().wait, daemon=True).start()
        return ct.Job(list, teardown=self.marker.touch)
"""


@pytest.mark.filterwarnings("error")
def test_a_teardown_runs_when_another_thread_takes_the_signal(tmp_path):
    """Any thread of a suspended process may be the first to wake, so this tries several times."""
    workload = cell(THREADED)["Threaded"](marker := tmp_path / "torn down")
    with ProcessLauncher(
        workload, ct.machine(), os.environ, Budget(60, time.monotonic)
    ) as launcher:
        for _ in range(6):
            launcher.end(launcher.start([Order(0, (Launch(),), read_back=True)]))
            marker.unlink()
