from dataclasses import replace

import pytest

from cputune.export import formats
from cputune.models.pytorch.adapter import CALLS_FACT
from cputune.workloads.pairs.shipped import Snippet
from tests.simulation import fake_machine, simulate, simulated_header

MODEL = {"backend": "openvino", "precision": "int8"}
KINDS = {
    "command": ({}, {}),
    "fc": ({"activation": "relu"}, {"backend": "mkl", "packed": True, "fused": False}),
    "onnx_model": ({"shapes": {"input_ids": [1, 32], "attention_mask": [1, 32]}}, MODEL),
    "torch_module": ({"facts": {CALLS_FACT: repr({"": ["float32[1, 32]"]})}}, MODEL),
}


def pinned_snippet(kind, processes, threads, **row):
    """With the launches that it should hold."""
    machine = fake_machine(cores=max(processes * threads // 2, 2), siblings="split")
    grid = {"instances": [processes], "threads": [threads], "affinity": ["cores"]}
    header = simulated_header(grid | {"MALLOC_ARENA_MAX": [2]}, machine, "throughput")
    summary = simulate(header, lambda c: 1e-3 if c else 2e-3, budget=1e4).summary
    parameters, options = KINDS[kind]
    workload = replace(header.workload, kind=kind, parameters=parameters)
    launches = [
        replace(launch, options={**options, "threads": threads, "cpus": list(launch.cpus)})
        for launch in summary.rows[1].launches
    ]
    rows = [
        summary.rows[0],
        replace(summary.rows[1], launches=tuple(launches), **row),
        *summary.rows[2:],
    ]
    summary = replace(summary, header=replace(summary.header, workload=workload), rows=rows)
    return formats.text("python", summary, 1), launches


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("processes", "threads"), [(1, 128), (2, 64), (16, 4), (64, 2), (256, 1)])
def test_a_pinned_snippet_has_at_most_150_lines(kind, processes, threads, tmp_path):
    text, launches = pinned_snippet(kind, processes, threads)
    assert len(text.splitlines()) <= 150
    assert Snippet.read(tmp_path / "tuned.py", text.encode()).processes == processes
    exec(text, module := {"__name__": "tuned"})
    held = [(each["variables"], each["cpus"], each["options"]) for each in module["SETTINGS"]]
    assert held == [(each.variables, list(each.cpus), each.options) for each in launches]


def test_a_saved_note_on_every_process_is_kept_whole_within_150_lines():
    note = "; ".join(f"threads share CPUs {n},{n + 64} and are not pinned" for n in range(64))
    text, _ = pinned_snippet("onnx_model", 64, 2, reasons=(note,))
    assert len(text.splitlines()) <= 150
    assert f"# Note: {note}\n" in text.replace("\n#   ", " ")
