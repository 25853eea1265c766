"""Exports on real machines' topologies, with rows whose timings are simulated."""

import re
import tarfile
from dataclasses import replace

import pytest

import cputune as ct
from cputune.engine.request import check_request
from cputune.engine.service.request import for_service
from cputune.export import formats
from cputune.records.entries import Readback
from cputune.records.header import Candidate
from cputune.settings.launch import resolve
from cputune.settings.runtimes import GNU_OPENMP, MKL, ONNX_RUNTIME, OPENBLAS, PYTORCH
from cputune.settings.space import affinity_modes, configurations, instance_grids
from tests.export.deploy.support import NAMES, served, won
from tests.simulation import fake_machine

SMT = fake_machine(8, "split")
# The libraries that default to a thread for each core. The others take one for each CPU.
PER_CORE = (MKL, ONNX_RUNTIME, PYTORCH)
STACKS = [[GNU_OPENMP, PYTORCH], [OPENBLAS, GNU_OPENMP], [MKL], [ONNX_RUNTIME]]
ASKED = {
    "dockerfile": r"--cpus=([\d.]+)",
    "compose": r'cpus: "(.*)"',
    "kubernetes": r'cpu: "(.*)"',
    "systemd": r"CPUQuota=(.*)00%",
    "slurm": r"--cpus-per-task=(\d+)",
}


@pytest.fixture(scope="module")
def templates():
    return {
        False: won({"threads": 1}, *resolve({"threads": 1}, [GNU_OPENMP], lambda *_: {}, SMT, {})),
        True: served(),
    }


def exported(template, machine, configuration, runtimes, seen=None):
    """The text of each format for a winner with this configuration."""
    summary, launchable = (
        template.summary,
        {k: v for k, v in configuration.items() if k != "workers"},
    )
    launches = resolve(launchable, runtimes, lambda *_: {}, machine, {})
    candidates, rows, index = [*summary.header.candidates], [*summary.rows], summary.winner.index
    candidates[index] = Candidate(configuration, launches, tuple(each.name for each in runtimes))
    readback = Readback(index, threads=seen or {})
    rows[index] = replace(
        rows[index], configuration=configuration, launches=launches, readback=readback
    )
    header = replace(summary.header, machine=machine, candidates=tuple(candidates))
    summary = replace(summary, header=header, rows=tuple(rows))
    return {name: formats.text(name, summary) for name in NAMES}, launches


def counts(text):
    body = " ".join(line for line in text.splitlines() if not line.startswith("# "))
    return {name: int(n) for name, n in re.findall(r"(\w+_THREADS)\W+(?:value\W+)?(\d+)", body)}


def rows_for(machine):
    modes = affinity_modes(machine)
    calls = [{"threads": [None, 2, machine.cores], "affinity": [None, *modes], "MODE": ["a"]}]
    servers = [{"workers": [3], "threads": [None, 2]}]
    return configurations([*calls, *instance_grids(machine)[:3], *servers])


@pytest.mark.slow
def test_no_export_asks_for_more_cpus_or_threads_than_its_row_used(
    templates, outside_folder, tmp_path
):
    archives = sorted(outside_folder("CPUTUNE_TOPOLOGIES").glob("*.tar.xz"))
    assert archives
    for archive in archives:
        with tarfile.open(archive) as packed:
            packed.extractall(tmp_path / archive.name, filter="data")
        machine = ct.machine(tmp_path / archive.name)
        for row in rows_for(machine):
            for number, stack in enumerate(STACKS):
                check_row(templates["workers" in row], machine, row, stack, is_seen=number % 2)


def check_row(template, machine, row, stack, is_seen):
    launchable = {axis: value for axis, value in row.items() if axis != "workers"}
    mask = set(resolve(launchable, stack, lambda *_: {}, machine, {})[0].cpus or machine.cpus)
    cores = len({cpu.core for cpu in machine.topology if cpu.id in mask})
    pools = {r: row.get("threads") or (cores if r in PER_CORE else len(mask)) for r in stack}
    seen = {runtime.name: size for runtime, size in pools.items() if is_seen}
    seen["BLIS"] = len(machine.cpus)  # It is loaded, and does none of the work.
    texts, launches = exported(template, machine, row, stack, seen)
    processes = row.get("workers", len(launches))
    used = min(processes * max(pools.values()), len(launches) * len(mask), len(machine.cpus))
    for name, text in texts.items():
        case = (machine.model, row, [runtime.name for runtime in stack], name)
        given = counts(text)
        for runtime, size in pools.items():
            assert next((given[v] for v in runtime.thread_variables if v in given), 0) <= size, case
        if name in ASKED:
            tasks = len(launches) if name == "slurm" else 1
            asked = {float(each) * tasks for each in re.findall(ASKED[name], text)}
            assert asked == {used} if is_seen or "threads" in row else 0 < max(asked) <= used, case


def test_a_pool_that_was_not_measured_gets_no_count_and_the_header_says_so(templates):
    texts, _ = exported(templates[False], SMT, {"MODE": "a"}, [ONNX_RUNTIME, MKL])
    assert not counts(texts["dockerfile"])
    assert "ONNX Runtime and MKL was not measured" in texts["dockerfile"]


def test_the_header_names_the_onnx_runtime_that_reads_the_variable(templates):
    texts, _ = exported(templates[False], SMT, {"threads": 2}, [ONNX_RUNTIME])
    assert all("needs ONNX Runtime 1.29" in text for text in texts.values())


@pytest.mark.parametrize(
    ("row", "whole"),
    [
        ({"threads": 8, "affinity": "cores"}, True),
        ({"threads": 8}, True),
        ({"threads": 8, "affinity": "compact"}, False),
        ({"threads": 16}, False),
    ],
)
def test_slurm_gives_whole_cores_to_threads_that_had_them(templates, row, whole):
    text = exported(templates[False], SMT, row, [MKL])[0]["slurm"]
    assert text.count("--hint=nomultithread") == 2 * whole
    assert ("--cpu-bind" in text) != whole


def test_children_that_no_pool_counts_are_given_their_cpus(templates):
    summary = templates[False].summary
    busy = replace(summary.winner, cpu_seconds=5.9 * summary.winner.seconds)
    header = replace(summary.header, machine=SMT)
    text = formats.text("kubernetes", replace(summary, header=header, rows=(summary.rows[0], busy)))
    assert 'cpu: "6"' in text


def test_one_process_for_each_core_is_tried_first_where_cores_have_two_cpus():
    assert configurations(instance_grids(SMT))[0] == {"instances": 8, "threads": 1}
    app = ct.service(["sh", "{port}"], p99=1)
    request = for_service(check_request(app, fake_machine(32, "split"), {}))
    first = configurations(request.workload.default_space({"MKL"}, request.machine, ""))[0]
    assert (request.workload.spare_cores, first) == (3, {"workers": 29, "threads": 1})
