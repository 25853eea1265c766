"""A whole sweep where there is no affinity call, no /sys and no /proc."""

import json
import os

import pytest

SITECUSTOMIZE = """
import builtins, io, os, sys
import psutil  # on a Mac it asks the kernel, so it keeps its own way to /proc here
for name in ("sched_getaffinity", "sched_setaffinity", "waitid"):
    vars(os).pop(name, None)

def hiding(original):
    def call(path=".", *args, **kwargs):
        caller = sys._getframe(1).f_globals["__name__"]
        if str(path).startswith(("/proc", "/sys")) and not caller.startswith("psutil"):
            raise FileNotFoundError(2, "No such file or directory", path)
        return original(path, *args, **kwargs)
    return call

builtins.open = io.open = hiding(io.open)
os.listdir, os.scandir, os.stat = hiding(os.listdir), hiding(os.scandir), hiding(os.stat)
"""
SYSCTL = """#!/bin/sh
case $2 in
  machdep.cpu.brand_string) echo "Apple M2" ;;
  hw.perflevel0.logicalcpu) echo 1 ;;
  *) exit 1 ;;
esac
"""
SWEEP = """
import json, cputune as ct
result = ct.sweep(ct.fc(4, 1024, 1024), threads=[1], affinity=["none", "cores"], budget=30)
result.to_python("tuned.py", row=1)
import tuned, warnings
warnings.simplefilter("error")
tuned.apply()
machine = ct.load(result.save("run.jsonl")).machine
rows = result.frame[["status", "reason", "confirmed"]].values.tolist()
print(json.dumps([machine.model, machine.performance_cpus, repr(machine), rows]))
"""


@pytest.mark.long
def test_pinning_is_unsupported_and_the_rest_runs(tmp_path, python):
    (tmp_path / "sitecustomize.py").write_text(SITECUSTOMIZE)
    (tmp_path / "sysctl").write_text(SYSCTL)
    (tmp_path / "sysctl").chmod(0o755)
    done = python(SWEEP, PYTHONPATH=str(tmp_path), PATH=f"{tmp_path}:{os.environ['PATH']}")
    model, fast, shown, (baseline, unpinned, pinned) = json.loads(done.stdout)
    assert (model, fast) == ("Apple M2", [0])
    assert "unsupported on macOS" in shown
    assert baseline == ["ok", "", True]
    assert unpinned == ["ok", "", True]  # its CPU time shows that one thread worked
    assert pinned[0] == "unsupported"
    assert "pinning is unsupported on macOS" in pinned[1]
