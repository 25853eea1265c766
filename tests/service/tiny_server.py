"""A pre-forking server with a fixed service time: tiny_server.py PORT [WORKERS].

Each worker answers one request at a time. The path picks a fault, and so does $MODE.
"""

import json
import os
import sys
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

MODE = os.environ.get("MODE", "")
SERVICE_S = float(os.environ.get("SERVICE_S", "0.001"))


class Handler(BaseHTTPRequestHandler):
    served = 0

    def do_GET(self):
        Handler.served += 1
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        status, reply = 200, {"body": body, "method": self.command, "wrong": MODE == "wrong"}
        reply["token"] = self.headers.get("X-Token")
        if self.path == "/500" or (self.path == "/flaky" and not Handler.served % 50):
            status = 500
        elif self.path == "/drops" and not Handler.served % 50:
            return
        elif self.path == "/moved":
            status = 307
        elif self.path == "/loading":
            status = 503
        elif self.path == "/hang":
            time.sleep(60)
        elif self.path == "/pid":
            reply = os.getpid()
        elif self.path == "/ids":
            tired = MODE == "tires" and Handler.served > 100
            reply = {"items": [{"id": os.urandom(8).hex(), "wrong": reply["wrong"] or tired}]}
        elif self.path == "/die" and Handler.served > 5:
            os._exit(7)
        time.sleep(0.3 if MODE == "slow" else SERVICE_S)
        self.send_response(status)
        self.send_header("Location", "/")
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    do_POST = do_PUT = do_GET

    def log_message(self, *_):
        pass


HTTPServer.request_queue_size = 1024
server = HTTPServer(("127.0.0.1", int(sys.argv[1])), Handler)
workers = int(sys.argv[2] if sys.argv[2:] else os.environ.get("WEB_CONCURRENCY", 1))
for _ in range(0 if MODE == "single" else workers - 1):
    if not os.fork():
        time.sleep(float(os.environ.get("LATE_S", "0")))
        break
while True:
    connection, address = server.get_request()
    server.finish_request(connection, address)
    server.shutdown_request(connection)
