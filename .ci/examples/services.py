from pathlib import Path

BUDGET_S = 60
Path("app.py").write_text("""
import time


def app(environ, start_response):
    time.sleep(0.02)
    start_response("200 OK", [("Content-Length", "2")])
    return [b"ok"]
""")
