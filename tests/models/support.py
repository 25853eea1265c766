"""One row of a model's sweep and its export, made in this process so that tests stay quick."""

import copy
import dataclasses
import importlib.util
import os
import sys
import tempfile
import warnings
from contextlib import contextmanager
from unittest import mock

from cputune.workloads.job import SCRATCH_VARIABLE

ORT, OPENVINO = {"backend": "onnxruntime"}, {"backend": "openvino"}
HEAD = """
import importlib, pathlib, warnings
FILES, AFTER_APPLY, _warn = pathlib.Path(__file__).with_name("tuned_files"), [], warnings.warn
def _runtime(name): return importlib.import_module("cputune.runtime." + name)
def options(): return {!r}
"""


@contextmanager
def job_of(workload, options):
    """The job as a worker makes it. This process does not stay in inference mode."""
    with (
        tempfile.TemporaryDirectory() as scratch,
        mock.patch.dict(os.environ, {SCRATCH_VARIABLE: scratch}),
    ):
        job = copy.copy(workload).prepare(options)
        try:
            yield job
        finally:
            if hasattr(job, "mode"):
                job.mode.__exit__(None, None, None)


def exported(workload, options, folder):
    """What the row's worker reports, and the snippet with its folder, imported."""
    with job_of(workload, options) as job:
        job.first()
        found = job.inspect()
    parameters = {"facts": found.facts, **workload.parameters()}
    folder = type(folder)(tempfile.mkdtemp(dir=folder))
    for name, content in workload.snippet_files(parameters, options).items():
        (path := folder / "tuned_files" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.read_bytes())
    (folder / "tuned.py").write_text(HEAD.format(options) + workload.snippet(parameters, options))
    return found, imported(folder / "tuned.py")


def imported(path):
    spec = importlib.util.spec_from_file_location(path.stem, path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


def assert_same(fast, module, *args, converted=True, **keywords):
    """`converted` says whether the backend has to answer; with None, either may."""
    torch, before = sys.modules["torch"], getattr(fast.forward, "converted_calls", 0)
    with torch.inference_mode(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        warnings.filterwarnings("error" if converted else "ignore", "cputune")
        got, expected = fast(*args, **keywords), module(*args, **keywords)
    assert type(got) is type(expected)
    if dataclasses.is_dataclass(got):
        got, expected = vars(got), vars(expected)
    torch.testing.assert_close(got, expected, equal_nan=True, atol=1e-4, rtol=1e-4)
    if converted is not None:
        assert getattr(fast.forward, "converted_calls", 0) - before == int(converted)
