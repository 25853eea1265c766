import subprocess
import sys
import time

import pytest

from cputune.worker.timing import SliceSpec, take_slice
from cputune.worker.usage import Usage
from cputune.workloads.job import Job


@pytest.fixture
def timed(monkeypatch):
    """Takes a slice of calls with the given durations, on a clock that only they advance."""
    now = [0.0]

    def advance(seconds):
        now[0] += seconds

    monkeypatch.setattr(time, "perf_counter", lambda: now[0])
    monkeypatch.setattr(time, "sleep", advance)

    def run(durations, spec, before_s=None):
        remaining = iter(durations)
        job = Job(lambda: advance(next(remaining)))
        job.before = before_s and (lambda: advance(before_s))
        return take_slice(job, spec, Usage(False))

    return run


def test_the_first_call_is_dropped_and_stalls_count(timed):
    timing = timed([100, 1, 1, 1, 9], SliceSpec(seconds=5))
    assert (timing.calls, timing.elapsed_s, timing.p99_s) == (4, 12, None)


def test_gaps_and_preparation_are_not_part_of_latency(timed):
    timing = timed([1] * 9, SliceSpec(seconds=15, lead_in_s=None, gap_s=2), before_s=2)
    assert (timing.calls, timing.elapsed_s, timing.wall_s) == (3, 3, 9)


def test_p99_comes_only_from_enough_calls(timed):
    spec = SliceSpec(seconds=1, min_calls=500, lead_in_s=None)
    assert timed([1] * 490 + [7] * 10, spec).p99_s == 7


@pytest.mark.slow
def test_cpu_time_includes_child_processes():
    burn = "import time\nwhile time.process_time() < 0.2: pass\nprint(flush=True)\ninput()"
    usage = Usage(False)
    before = usage.read()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", burn], **pipes) as child:
        child.stdout.readline()
        living = usage.read()
        child.communicate(b"\n")
    assert living.cpu_s - before.cpu_s > 0.15
    assert usage.read().cpu_s - before.cpu_s > 0.15
