"""How the load generator uses connections, against a server in this process."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from cputune.workloads.service import traffic
from cputune.workloads.service.endpoint import Endpoint

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("reconnections_per_s", "expected"), [(1e-3, 4), (1e9, 40)])
def test_users_keep_their_connections_until_they_are_due_for_renewal(
    monkeypatch, reconnections_per_s, expected
):
    connections = set()

    class KeepingAlive(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self):
            connections.add(self)
            self.send_response_only(204)
            self.end_headers()

    monkeypatch.setattr(traffic, "RECONNECTIONS_PER_S", reconnections_per_s)
    with ThreadingHTTPServer(("127.0.0.1", 0), KeepingAlive) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        endpoint = Endpoint("GET", "/", {}, (None,), None)
        generator = traffic.Generator(endpoint, server.server_port, lambda: None)
        sent = generator.closed_loop(users=4, seconds=0, fewest=40, timeout_s=30)
        server.shutdown()
    assert sent.problems == [""] * 40
    assert len(connections) == expected
