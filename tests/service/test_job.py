"""Starting, warming and loading one server. The job runs in this process."""

import os
import re
import shlex
import socket
import sys
import time
from pathlib import Path

import psutil
import pytest

from cputune.api.service import service
from cputune.errors import CputuneError
from cputune.worker.watchdog import end_all
from cputune.workloads.service import server, traffic
from cputune.workloads.service.workload import Service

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


def test_a_generator_of_several_processes_sends_each_request_once(start, monkeypatch):
    monkeypatch.setattr(Service, "spare_cores", 3)
    job, _ = start(path="/flaky", p99=5)
    tried = job.trial(400, 2 * 50, "seed")
    assert tried.due_s == pytest.approx(traffic.poisson_arrivals(400, 100, "seed"))
    assert sum(seconds > 5 for seconds in tried.latencies_s) == 2


def test_the_generator_raises_its_limit_on_open_files(python):
    source = """
import resource
from cputune.workloads.service.traffic import Generator
hard = min(resource.getrlimit(resource.RLIMIT_NOFILE)[1] % 2**63, 1000)
resource.setrlimit(resource.RLIMIT_NOFILE, (100, hard))
users = Generator(None, 0, None).most_users
assert 100 < users < resource.getrlimit(resource.RLIMIT_NOFILE)[0] == hard
"""
    python(source)


def test_errors_count_as_misses_however_fast_they_come(start):
    job, _ = start(path="/flaky", p99=5)
    tried = job.trial(200, 2 * 50, "seed")
    assert sum(seconds > 5 for seconds in tried.latencies_s) == 2
    assert list(map(str, tried.remarks)) == ["some requests got status 500"]


def test_a_dropped_request_is_a_miss_and_is_not_sent_again(start):
    job, _ = start(path="/drops", p99=5)
    tried = job.trial(200, 2 * 50, "seed")
    assert sum(seconds > 5 for seconds in tried.latencies_s) == 2
    assert list(map(str, tried.remarks)) == ["some requests got a dropped connection"]


def test_a_probe_says_when_the_generator_was_the_ceiling(start, monkeypatch):
    job, _ = start(p99=5)
    monkeypatch.setattr(traffic.time, "process_time", lambda: 0.0)
    assert not job.probe(0.02, 0.02).remarks
    monkeypatch.setattr(traffic.time, "process_time", time.perf_counter)
    (remark,) = job.probe(0.02, 0.02).remarks
    assert remark.kind == "generator-ceiling"


@pytest.mark.parametrize(
    ("request_", "reason"),
    [
        ({"path": "/500"}, "the endpoint gave status 500$"),
        ({"path": "/moved"}, "status 307, and redirects are not followed"),
        ({"path": "/hang", "patience_s": 1.5}, "never answered within 1.5 s"),
        (
            {"argv": [*TINY, "1", "--preload"], "path": "/hang", "patience_s": 1.5},
            "never answered.* a thread pool that was used before the server forked",
        ),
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


@pytest.mark.long
@pytest.mark.parametrize("started_by", ["command", "script", "configuration"])
@pytest.mark.parametrize("has_runtime_directory", [True, False])
def test_a_swept_gunicorn_leaves_another_ones_control_socket_alone(
    start, tmp_path, monkeypatch, started_by, has_runtime_directory
):
    pytest.importorskip("gunicorn", minversion="27")
    (folder := tmp_path / ".gunicorn").mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(folder) if has_runtime_directory else "")
    (live := folder / "gunicorn.ctl").write_text("stands for the live socket")
    argv = [sys.executable, "-m", "gunicorn", "wsgiref.simple_server:demo_app"]
    argv += ["-b", "127.0.0.1:{port}"]
    if started_by == "script":
        argv = ["sh", "-c", shlex.join(argv)]
    elif started_by == "configuration":
        Path("gunicorn.conf.py").write_text(f"control_socket = {str(live)!r}")
    start(argv)
    assert live.is_file()


def test_a_server_still_reaches_the_rest_of_the_runtime_directory(start, tmp_path, monkeypatch):
    (tmp_path / "bus").touch()
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(tmp_path))
    script = f'test -e "$XDG_RUNTIME_DIR/bus" && exec {shlex.join(TINY)}'
    assert start(["sh", "-c", script])[1] == 1
