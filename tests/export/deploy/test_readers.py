"""The exports in the hands of their real readers, which .ci/readers.sh installs."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest
import yaml

from tests.export.deploy.support import AWKWARD, eventually, free_port, pinned_apart, run, served

pytestmark = pytest.mark.long

DEPLOYMENT = """
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      containers:
        - name: api
          image: mine
          env:
            - {name: OWN, value: kept}
            - {name: WEB_CONCURRENCY, value: "8"}
            - {name: OMP_NUM_THREADS, valueFrom: {resourceFieldRef: {resource: limits.cpu}}}
          resources: {limits: {memory: 1Gi}}
"""
APP = """
import json, os, pathlib
def report():
    state = {"cpus": sorted(os.sched_getaffinity(0)), "env": dict(os.environ)}
    state["jemalloc"] = "libjemalloc" in open("/proc/self/maps").read()
    pathlib.Path(f"{os.getpid()}.part").write_text(json.dumps(state))
    os.rename(f"{os.getpid()}.part", f"{os.getpid()}.json")
report()
def app(environ, start): ...
"""


def program(name):
    return shutil.which(name) or pytest.skip(f"needs {name}")


def test_compose_merges_the_override_into_a_file_with_limits_of_its_own(tmp_path):
    own = {"image": "mine", "cpus": 8, "environment": ["OWN=kept", "OMP_NUM_THREADS=8"]}
    (tmp_path / "compose.yaml").write_text(yaml.dump({"services": {"web": own}}))
    served(cpus=[0, 1], KNOB=AWKWARD).export("compose", tmp_path / "more.yaml", service="web")
    files = ["-f", "compose.yaml", "-f", "more.yaml"]
    done = run(program("docker-compose"), *files, "config", "--format=json", cwd=tmp_path)
    web = json.loads(done.stdout)["services"]["web"]
    assert web["environment"] == {
        "KNOB": AWKWARD.replace("$", "$$"),  # it prints a Compose file again
        "OMP_NUM_THREADS": "1",
        "OWN": "kept",
        "WEB_CONCURRENCY": "2",
    }
    assert (web["cpuset"], web["cpus"], done.stderr) == ("0-1", 2, "")
    assert float(web["deploy"]["resources"]["reservations"]["cpus"]) == 2


def test_kubectl_applies_the_patch_and_the_schema_accepts_the_outcome(tmp_path):
    schema = pytest.importorskip("kubernetes_validate")
    (tmp_path / "own.yaml").write_text(DEPLOYMENT)
    served(KNOB=AWKWARD).export(
        "kubernetes", tmp_path / "p.yaml", deployment="web", container="api"
    )
    (tmp_path / "kustomization.yaml").write_text("resources: [own.yaml]\npatches: [{path: p.yaml}]")
    patched = yaml.safe_load(run(program("kubectl"), "kustomize", tmp_path).stdout)
    schema.validate(patched, schema.latest_version(), strict=True)
    (api,) = patched["spec"]["template"]["spec"]["containers"]
    assert {each["name"]: each["value"] for each in api["env"]} == {
        "KNOB": AWKWARD.replace("$", "$$"),
        "OMP_NUM_THREADS": "1",
        "OWN": "kept",
        "WEB_CONCURRENCY": "2",
    }
    assert not any(each.get("valueFrom") for each in api["env"])
    patch = [program("kubectl"), "patch", "--local", "-f", "own.yaml", "--patch-file=p.yaml"]
    assert "resourceFieldRef" not in run(*patch, "-o", "yaml", cwd=tmp_path).stdout
    assert api["resources"] == {"limits": {"cpu": "2", "memory": "1Gi"}, "requests": {"cpu": "2"}}


def test_systemd_reads_the_drop_in(tmp_path):
    (unit := tmp_path / "web.service").write_text("[Service]\nExecStart=/bin/true\nCPUAffinity=0\n")
    (folder := tmp_path / "web.service.d").mkdir()
    served(cpus=[1], KNOB=AWKWARD).export("systemd", folder / "cputune.conf")
    verify = [program("systemd-analyze"), "verify", unit]
    assert "web.service" not in run(*verify).stderr
    dump = run(*verify, env=os.environ | {"SYSTEMD_LOG_LEVEL": "debug"}).stdout
    lines = {line.strip() for line in dump.splitlines()}
    assert {f"Environment: KNOB={AWKWARD}", "Environment: WEB_CONCURRENCY=2"} <= lines
    assert {"CPUAffinity: 1", "CPUQuotaPerSecSec: 1s"} <= lines


@contextmanager
def gunicorn(result, folder, *options):
    pytest.importorskip("gunicorn")
    (folder / "app.py").write_text(APP)
    config = result.export("gunicorn", folder / "gunicorn_cputune.py").name
    command = [sys.executable, "-m", "gunicorn", "-c", config, "-b", f"127.0.0.1:{free_port()}"]
    home = {"HOME": str(folder), "XDG_RUNTIME_DIR": str(folder)}
    server = subprocess.Popen([*command, *options, "app:app"], cwd=folder, env=os.environ | home)
    try:
        yield server
    finally:
        server.terminate()
        server.wait(40)


def reports(folder, count):
    eventually(lambda: len(list(folder.glob("*.json"))) >= count)
    return {int(path.stem): json.loads(path.read_text()) for path in folder.glob("*.json")}


def test_gunicorn_starts_the_workers_with_their_mask_and_allocator(tmp_path, two_cpus):
    result = served(3, two_cpus[1:], KNOB=AWKWARD, LD_PRELOAD="libjemalloc.so.2")
    with gunicorn(result, tmp_path, "--env", "OWN=kept"):
        workers = reports(tmp_path, 3).values()
    assert len(workers) == 3
    for worker in workers:
        assert (worker["cpus"], worker["jemalloc"]) == (two_cpus[1:], True)
        assert {"KNOB": AWKWARD, "OMP_NUM_THREADS": "1"}.items() <= worker["env"].items()


def test_gunicorn_pins_workers_apart_and_a_new_one_takes_the_free_place(tmp_path, two_cpus):
    with gunicorn(pinned_apart(two_cpus), tmp_path):
        first = reports(tmp_path, 2)
        places = sorted((each["cpus"], each["env"]["OMP_PLACES"]) for each in first.values())
        assert places == [([cpu], f"{{{cpu}}}") for cpu in two_cpus]
        os.kill(ended := max(first), signal.SIGTERM)
        (new,) = (each for pid, each in reports(tmp_path, 3).items() if pid not in first)
    assert new["cpus"] == first[ended]["cpus"]


@pytest.mark.parametrize(
    ("cpus", "options", "cause"),
    [((0, 8000), [], "need the CPUs"), (None, ["--preload"], "remove")],
)
def test_gunicorn_refuses_pinning_that_would_not_hold(
    tmp_path, two_cpus, capfd, cpus, options, cause
):
    with gunicorn(pinned_apart(cpus or two_cpus), tmp_path, *options) as server:
        assert server.wait(30) != 0
    assert re.search(cause, capfd.readouterr().err)
