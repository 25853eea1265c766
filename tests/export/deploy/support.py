"""Results whose winner has a given layout, on a simulated clock."""

import socket
import subprocess
import time
from dataclasses import replace

from cputune.api.result import Result
from cputune.records.header import Candidate
from cputune.records.run import Run
from cputune.settings.launch import Launch
from cputune.settings.runtimes import GNU_OPENMP
from tests.service.simulation import Servers, swept_service
from tests.simulation import fake_machine, simulate, simulated_header

NAMES = ["dockerfile", "compose", "kubernetes", "systemd", "slurm", "gunicorn"]
AWKWARD = """a "b" 'c' $HOME ${X} $(id) `id` %n %% \\ #d: é😀 \\"""


def won(configuration, *launches, name="simulated", machine=None):
    header = simulated_header({"threads": [1]}, machine or fake_machine(2))
    winner = Candidate(configuration, launches, (GNU_OPENMP.name,))
    workload = replace(header.workload, name=name)
    header = replace(header, workload=workload, candidates=(header.candidates[0], winner))
    result = simulate(header, lambda given: 1e-3 if given else 2e-3)
    assert result.summary.winner
    return result


def served(workers=2, cpus=(), **variables):
    """A simulated service's sweep, whose winner then gets this layout."""
    run = swept_service(Servers({1: 0.02, 2: 0.005}), fake_machine(2)).run
    launch = Launch({"OMP_NUM_THREADS": "1", **variables}, tuple(cpus))
    configuration = {"workers": workers, "threads": 1}
    winner = Candidate(configuration, (launch,), (GNU_OPENMP.name,))
    *entries, verdict = run.entries
    candidates = list(run.header.candidates)
    candidates[verdict.candidate] = winner
    header = replace(run.header, candidates=tuple(candidates))
    result = Result(Run(header, [*entries, replace(verdict, configuration=configuration)]))
    assert result.summary.winner
    return result


def pinned_apart(cpus=(0, 1), **variables):
    launches = [
        Launch({"OMP_PROC_BIND": "close", "OMP_PLACES": f"{{{cpu}}}", **variables}, (cpu,))
        for cpu in cpus
    ]
    return won({"instances": len(cpus)}, *launches)


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=90, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def eventually(probe, seconds=30):
    deadline = time.monotonic() + seconds
    while not (found := probe()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return found
