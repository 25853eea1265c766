"""The snippets and env files that a release wrote still run, and `ct.check` still reads them."""

import gzip
from pathlib import Path

import pytest

import cputune as ct
from tests.released import record

HERE = Path(__file__).parent
ROOT = str(HERE.parents[1])


def shipped(name, folder):
    """A copy of the file, with a snippet under the name that it was shipped by."""
    content = (HERE / name).read_bytes()
    path = folder / ("tuned.env" if name.endswith(".env") else "tuned.py")
    path.write_bytes(gzip.decompress(content) if name.endswith(".gz") else content)
    return path


LAYER = """
import numpy as np
weight, x = np.ones((1024, 1024), np.float32), np.ones((4, 1024), np.float32)
print(tuned.linear(weight, np.ones(1024, np.float32))(x)[0, 0])
"""
SESSION = """
import numpy as np
session = tuned.tune(record.relu_file())
print(session.run(None, {"x": np.arange(-4, 4, dtype=np.float32)[None]})[0].sum())
"""
MODULE = """
import torch
model, x = record.{}
with torch.inference_mode():
    fast, plain = tuned.tune(model.eval())(x), model(x)
print(torch.cosine_similarity(fast.flatten(), plain.flatten(), 0).item() > 0.999)
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "use", "printed"),
    [
        ("0.1.0/snippet.txt", "print(os.environ['MODE'])", "fast"),
        ("0.2.0/snippet.txt", "print(os.environ['MODE'])", "fast"),
        ("0.2.0/params.txt", "print(tuned.PARAMS)", "{'batch': 8}"),
        ("0.2.0/fc.txt", LAYER, "1025.0"),
        ("0.2.0/onnx.txt", SESSION, "6.0"),
        *(
            pytest.param(name, MODULE.format(model), "True", marks=pytest.mark.long)
            for name, model in [
                ("0.2.0/torch.txt.gz", "dense(1024, 1)"),
                ("0.2.0/converted.txt.gz", "dense(16, 8)"),
                ("0.2.0/int8.txt.gz", "convolutional()"),
            ]
        ),
    ],
    ids=lambda value: value if "/" in value else "",
)
def test_a_released_snippet_still_runs(name, use, printed, tmp_path, python):
    if name.endswith(".gz"):
        pytest.importorskip("nncf" if "int8" in name else "torch")
    shipped(name, tmp_path)
    start = "import os, tuned; tuned.apply()\nfrom tests.released import record\n"
    done = python(start + use, PYTHONPATH=ROOT, CPUTUNE_CACHE=str(tmp_path / "cache"))
    assert done.stdout.splitlines()[-1] == printed
    assert "not converted" not in done.stderr


@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "work", "objective", "processes"),
    [
        ("0.1.0/merged.env", record.nap, "latency", 1),
        ("0.2.0/merged.env", record.nap, "latency", 1),
        ("0.2.0/snippet.txt", record.nap, "latency", 1),
        ("0.2.0/params.txt", record.nap_over, "throughput", 1),
        ("0.2.0/instances.txt", record.nap, "throughput", 2),
        ("0.2.0/instances.env", record.nap, "throughput", 2),
    ],
)
def test_a_released_file_is_checked_for_what_it_was_tuned_for(
    name, work, objective, processes, tmp_path, two_cpus
):
    result = ct.check(shipped(name, tmp_path), ct.function(work))
    assert result.run.header.objective == objective
    assert len(result.summary.rows[1].launches) == processes
    assert result.verdict.outcome == "faster"  # the workloads only sleep


@pytest.mark.long
def test_a_released_snippet_that_converts_a_module_is_checked(tmp_path, monkeypatch):
    pytest.importorskip("torch")
    monkeypatch.setenv("CPUTUNE_CACHE", str(tmp_path / "cache"))
    path = shipped("0.2.0/converted.txt.gz", tmp_path)
    verdict = ct.check(path, ct.torch_module(*record.dense(16, 8)), budget=240).verdict
    assert verdict.outcome != "wrong"
    assert verdict.output_checked
