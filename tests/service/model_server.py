"""A pre-forking server with a small model: model_server.py PORT WORKERS."""

import json
import os
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import tuned


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        (output,) = session.run(None, {"x": np.linspace(-1, 1, 64, dtype="float32")[None]})
        with open(os.environ["SEEN"], "a") as seen:
            print(type(session).__name__, json.dumps(tuned.options()), file=seen)
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"scores": output[0].tolist()}).encode())

    def log_message(self, *_):
        pass


HTTPServer.request_queue_size = 1024
server = HTTPServer(("127.0.0.1", int(sys.argv[1])), Handler)
for _ in range(int(sys.argv[2]) - 1):
    if not os.fork():
        break
session = tuned.tune("model.onnx")
while True:
    connection, address = server.get_request()
    server.finish_request(connection, address)
    server.shutdown_request(connection)
