"""Starting, warming and loading one server. The job runs in this process."""

import os
import re
import socket
import sys
from pathlib import Path

import psutil
import pytest

from cputune.errors import CputuneError
from cputune.worker.watchdog import end_all
from cputune.workloads.service import server
from cputune.workloads.service.workload import service

pytestmark = pytest.mark.slow
TINY = [sys.executable, "-S", str(Path(__file__).with_name("tiny_server.py")), "{port}"]


@pytest.fixture
def start(monkeypatch):
    """Only what the test starts counts as the server's, and all of that is ended."""
    before, started = set(psutil.Process().children(recursive=True)), set()

    def processes(_=None):
        started.update(set(psutil.Process().children(recursive=True)) - before)
        return list(filter(server.is_alive, started))

    def warm(argv=TINY, workers=1, patience_s=30, p99=0.1, **request):
        monkeypatch.setenv("WEB_CONCURRENCY", str(workers))
        job = service(argv, p99=p99, **request).prepare({})
        return job, job.warm_up(workers, patience_s)

    monkeypatch.setattr(server.Server, "processes", processes)
    yield warm
    end_all(processes())


def test_bodies_and_headers_arrive_and_no_proxy_is_used(start, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        proxy.setblocking(False)
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{proxy.getsockname()[1]}")
        monkeypatch.setenv("no_proxy", "")
        job, _ = start(data=[b"one", "two"], method="put", headers={"X-Token": "t"}, ready="/")
        seen = [(reply["method"], reply["body"], reply["token"]) for reply in job.first()]
        assert seen == [("PUT", "one", "t"), ("PUT", "two", "t")]
        with pytest.raises(BlockingIOError):
            proxy.accept()


def test_a_worker_that_loads_late_is_waited_for(start, monkeypatch):
    monkeypatch.setenv("LATE_S", "1")
    assert start(workers=2)[1] == 2


def test_latency_counts_from_when_a_request_was_due(start, monkeypatch):
    monkeypatch.setenv("SERVICE_S", "0.02")
    job, _ = start(p99=5)
    tried = job.trial(1000, 15, "seed")
    assert len(tried.latencies_s) == 15
    assert max(tried.latencies_s) >= 15 * 0.02 - (tried.due_s[-1] - tried.due_s[0])


def test_errors_count_as_misses_however_fast_they_come(start):
    job, _ = start(path="/flaky", p99=5)
    tried = job.trial(200, 2 * 50, "seed")
    assert sum(seconds > 5 for seconds in tried.latencies_s) == 2
    assert tried.remarks == ["some requests got status 500"]


@pytest.mark.parametrize(
    ("request_", "reason"),
    [
        ({"path": "/500"}, "the endpoint gave status 500$"),
        ({"path": "/moved"}, "status 307, and redirects are not followed"),
        ({"path": "/hang", "patience_s": 1.5}, "never answered within 1.5 s"),
        ({"ready": "/loading", "patience_s": 1.5}, "never answered within 1.5 s"),
        ({"path": "/die"}, "the server exited with status 7"),
        ({"argv": [sys.executable, "-c", "exit(3)", "{port}"]}, "exited with status 3"),
    ],
)
def test_a_broken_server_gets_a_plain_reason(start, request_, reason):
    with pytest.raises(CputuneError) as caught:
        start(**request_)
    assert re.search(reason, str(caught.value))


def test_a_worker_that_dies_and_is_not_replaced_is_a_failure(start):
    job, _ = start(workers=2, path="/pid")
    (master,) = [p for p in job._server.processes() if p.ppid() == os.getpid()]
    master.children()[0].kill()
    with pytest.raises(CputuneError, match="a worker of the server died"):
        job.probe(0.05, 0.05)


@pytest.mark.parametrize(
    ("argv", "patience_s", "reason"),
    [
        (TINY, 30, "a port that it needs is in use"),
        (["sh", "-c", "sleep 30", "{port}"], 0.5, "none of its processes listens"),
    ],
)
def test_another_program_on_the_port_is_sent_nothing(start, monkeypatch, argv, patience_s, reason):
    with socket.create_server(("127.0.0.1", 0)) as other:
        other.setblocking(False)
        monkeypatch.setattr(server, "free_port", lambda: other.getsockname()[1])
        with pytest.raises(CputuneError, match=reason):
            start(argv, patience_s=patience_s)
        with pytest.raises(BlockingIOError):
            other.accept()
