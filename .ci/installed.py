"""Check an installed cputune as a new user meets it: a sweep, the shell and `cputune lab`."""

import json
import os
import secrets
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

import typer.main

import cputune as ct
from cputune.shell.cli import app

CPUTUNE = Path(sys.executable).with_name("cputune")


def sweep():
    assert Path(ct.__file__).is_relative_to(sys.prefix), ct.__file__
    result = ct.sweep(ct.fc(4, 1024, 1024), threads=[1], packed=[False, True], budget=30)
    print(result.verdict)
    assert set(result.frame.status) == {"ok"}, result
    assert result.frame.confirmed.any(), result
    assert "<svg" in result.to_html()
    assert ct.shapes()
    assert ct.dashboard()._repr_mimebundle_()


def shell(folder):
    def run(*arguments):
        return subprocess.check_output([CPUTUNE, *arguments], cwd=folder, text=True)

    usage = run("--help")
    for name in typer.main.get_command(app).commands:
        assert name in usage, usage
        assert f"cputune {name}" in run(name, "--help")
    assert json.loads(run("machine", "--json"))["cpus"] == list(ct.machine().cpus)
    print(run("tune", "fc:4x1024x1024", "--threads", "1", "--budget", "20", "--save", "run.jsonl"))
    run("report", "run.jsonl")
    assert "<svg" in Path(folder, "run.html").read_text()
    Path(folder, "good.env").write_text("OMP_NUM_THREADS=1\n")
    run("doctor", "good.env")


def lab(folder):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    token = secrets.token_hex()
    settings = {"JUPYTER_PORT": str(port), "JUPYTER_TOKEN": token, "BROWSER": "true"}
    url = f"http://127.0.0.1:{port}/api/contents/00-tuner.ipynb?token={token}"
    command = [CPUTUNE, "lab", folder]
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with subprocess.Popen(command, env=os.environ | settings, stderr=subprocess.DEVNULL) as server:
        try:
            for _ in range(120):
                try:
                    assert json.load(opener.open(url, timeout=30))["type"] == "notebook"
                    print("cputune lab serves the tuner")
                    return
                except OSError:
                    time.sleep(0.5)
            sys.exit("cputune lab did not serve the tuner within a minute.")
        finally:
            server.terminate()


if __name__ == "__main__":
    sweep()
    with tempfile.TemporaryDirectory() as folder:
        shell(folder)
        lab(Path(folder, "notebooks"))
