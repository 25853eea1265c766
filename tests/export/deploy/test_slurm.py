"""A real Slurm of one node, on loopback, with all its files in a temporary folder."""

import getpass
import json
import os
import shutil
import subprocess
import sys
from contextlib import ExitStack

import pytest

import cputune as ct
from tests.export.deploy.support import AWKWARD, eventually, free_port, pinned_apart, run

pytestmark = pytest.mark.long

CONFIGURATION = """
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={folder}/munge
StateSaveLocation={folder}
SlurmdSpoolDir={folder}
SlurmctldPidFile={folder}/controller.pid
SlurmdPidFile={folder}/node.pid
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/affinity
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
NodeName=localhost NodeAddr=127.0.0.1 {hardware}
PartitionName=main Nodes=localhost Default=YES State=UP
"""
REPORT = """
import json, os
state = [sorted(os.sched_getaffinity(0)), os.environ["OMP_NUM_THREADS"], os.environ["KNOB"]]
json.dump(state, open(os.environ["SLURM_PROCID"] + ".json", "w"))
"""


@pytest.fixture(scope="module")
def slurm(tmp_path_factory):
    if not all(map(shutil.which, ["munged", "slurmctld", "slurmd", "sbatch"])) or os.getuid():
        pytest.skip("needs Slurm, and root")
    folder = tmp_path_factory.mktemp("slurm")
    hardware = run("slurmd", "-C").stdout.splitlines()[0].partition(" ")[2]
    ports, user = (free_port(), free_port()), getpass.getuser()
    text = CONFIGURATION.format(ports=ports, user=user, folder=folder, hardware=hardware)
    (folder / "slurm.conf").write_text(text)
    run("mungekey", "--create", f"--keyfile={folder}/key")
    files = [f"--{name}-file={folder}/{name}" for name in ("key", "pid", "seed")]
    with pytest.MonkeyPatch.context() as patch, ExitStack() as daemons:
        patch.setenv("SLURM_CONF", str(folder / "slurm.conf"))

        def start(*command):
            daemon = daemons.enter_context(subprocess.Popen(command, cwd=folder))
            daemons.callback(daemon.terminate)

        # Without --force it wants a folder that every user can reach.
        start("munged", "--foreground", "--force", f"--socket={folder}/munge", *files)
        eventually((folder / "munge").exists)
        start("slurmctld", "-D")
        start("slurmd", "-D", "-N", "localhost")
        eventually(lambda: run("sinfo", "-h", "-o%t").stdout.strip() == "idle")
        yield
        run("scancel", f"--user={user}")
        eventually(lambda: not run("squeue", "-h").stdout)


def test_sbatch_runs_one_task_for_each_instance_on_its_own_cpu(slurm, tmp_path, two_cpus):
    script = pinned_apart(two_cpus, KNOB=AWKWARD).export("slurm", tmp_path / "cputune.sbatch")
    run("sbatch", "--wait", script, sys.executable, "-c", REPORT, cwd=tmp_path)
    first, second = (json.loads(path.read_text()) for path in tmp_path.glob("*.json"))
    assert first[1:] == second[1:] == ["1", AWKWARD]
    assert len(first[0]) == len(second[0]) == 1
    assert first[0] != second[0]


def test_a_sweep_runs_on_a_node_that_dask_jobqueue_asked_for(slurm, tmp_path, monkeypatch):
    jobqueue, distributed = map(pytest.importorskip, ["dask_jobqueue", "distributed"])
    monkeypatch.chdir(tmp_path)
    with (
        jobqueue.SLURMCluster(
            cores=1,
            memory="2GB",
            processes=1,
            job_extra_directives=["--exclusive"],
            worker_extra_args=["--host", "127.0.0.1", "--no-dashboard"],
            scheduler_options={"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"},
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        cluster.scale(jobs=1)
        client.wait_for_workers(1, timeout=90)
        layer = ct.fc(4, 64, 64)
        results = ct.sweep_cluster(
            client, layer, threads=[1], packed=[True], baseline={}, budget=20
        )
    (result,) = results.values()
    assert not results.problems
    assert result.summary.header.machine.cpus == ct.machine().cpus
    assert result.summary.rows[1].status == "ok"
