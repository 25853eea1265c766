import os
from ctypes.util import find_library
from dataclasses import replace

import pytest

import cputune as ct
from cputune.export.choice import Choice
from cputune.export.snippet import python_module
from cputune.settings.launch import Launch
from tests.simulation import simulate, simulated_header

pytestmark = pytest.mark.slow

SHOW = """
print(sorted(os.sched_getaffinity(0)), *map(os.environ.get, ["OMP_NUM_THREADS", "OMP_PLACES"]))
"""


@pytest.fixture
def export(tmp_path, two_cpus):
    def write(machine=None, **grid):
        grid = grid or {"threads": [1], "affinity": [str(two_cpus[1])]}
        header = simulated_header(grid, machine or ct.machine(), "throughput")
        result = simulate(header, lambda c: 1e-3 if c else 2e-3)
        result.to_python(tmp_path / "tuned.py", row=1)
        return result

    return write


def test_apply_sets_variables_and_mask_and_needs_no_cputune(export, python, two_cpus):
    export()
    done = python(
        f"import os, sys, tuned; tuned.apply(); tuned.apply(){SHOW}print('cputune' in sys.modules)"
    )
    assert done.stdout == f"[{two_cpus[1]}] 1 {{{two_cpus[1]}}}\nFalse\n"
    assert done.stderr == ""


def test_override_false_keeps_what_is_set(export, python):
    export()
    source = "import os, tuned; tuned.apply({}); print(os.environ['OMP_NUM_THREADS'])"
    assert python(source.format("override=False"), OMP_NUM_THREADS="7").stdout == "7\n"
    assert python(source.format(""), OMP_NUM_THREADS="7").stdout == "1\n"


def test_a_library_loaded_too_early_is_named(export, python, tmp_path):
    export()
    (tmp_path / "xgboost.py").touch()
    assert (
        "xgboost was imported too early for OMP_NUM_THREADS"
        in python("import xgboost, tuned; tuned.apply()").stderr
    )


def test_on_other_cpus_it_says_so_and_does_not_pin(export, python):
    export(replace(ct.machine(), model="Another CPU"))
    done = python(f"import os, tuned; tuned.apply(){SHOW}")
    assert done.stdout == f"{sorted(os.sched_getaffinity(0))} 1 None\n"
    assert "differ from the measured" in done.stderr


def test_each_instance_pins_itself_only_when_told_which_it_is(export, python, two_cpus):
    export(instances=[2], threads=[1], affinity=[f"{two_cpus[0]},{two_cpus[1]}"])
    assert python(f"import os, tuned; tuned.apply(instance=1){SHOW}").stdout.startswith(
        f"[{two_cpus[1]}]"
    )
    unsure = python(f"import os, tuned; tuned.apply(){SHOW}")
    assert unsure.stdout.startswith(str(sorted(os.sched_getaffinity(0))))
    assert "apply(instance=N)" in unsure.stderr


@pytest.mark.parametrize("name", ["LD_PRELOAD", "MALLOC_ARENA_MAX", "PYTHONMALLOC"])
def test_what_is_read_before_python_runs_has_to_be_given_at_launch(export, python, name):
    result = export(**{name: ["x"]})
    assert f"start with {name}=x" in python("import tuned; tuned.apply()").stderr
    assert f"needs this at launch: {name}=x" in result.to_python()
    assert "only at launch" in result.to_env()


def test_it_replaces_only_an_unedited_snippet(export, tmp_path):
    export()
    result, path = export(threads=[2]), tmp_path / "tuned.py"
    for foreign in ("import os\n", path.read_text() + "mine = 1\n", "# mine\n" + path.read_text()):
        path.write_text(foreign)
        with pytest.raises(ct.OverwriteError):
            result.to_python(path)
        assert path.read_text() == foreign
    assert result.to_python(path, overwrite=True).read_text() == result.to_python()


MASKS = """
import os, tuned; tuned.apply()
{imports}
print(*(sorted(os.sched_getaffinity(int(thread))) for thread in os.listdir("/proc/self/task")))
"""


@pytest.mark.skipif(not find_library("gomp"), reason="needs GNU OpenMP")
def test_a_library_imported_after_openmp_still_gets_every_cpu(export, python, two_cpus):
    export(threads=[2], affinity=[f"{two_cpus[0]},{two_cpus[1]}"])
    imports = "import ctypes; ctypes.CDLL('libgomp.so.1'); import numpy"
    assert python(MASKS.format(imports=imports)).stdout == f"{two_cpus} {two_cpus}\n"
    own = f"os.sched_setaffinity(0, [{two_cpus[0]}]); import numpy"
    assert python(MASKS.format(imports=own)).stdout == f"[{two_cpus[0]}]\n"


@pytest.mark.long
def test_pytorch_s_threads_stay_apart_after_scikit_learn(export, python, two_cpus):
    pytest.importorskip("sklearn")
    export(threads=[2], affinity=[f"{two_cpus[0]},{two_cpus[1]}"])
    imports = "import sklearn, torch; torch.ones(2**20).exp()"
    assert f"[{two_cpus[1]}]" in python(MASKS.format(imports=imports)).stdout


def test_an_unknown_workload_s_options_and_a_row_s_remark_are_exported(export):
    summary = export().summary
    header = replace(summary.header, workload=replace(summary.header.workload, kind="unknown"))
    row = replace(summary.rows[1], launches=(Launch(options={"block": 32}),), reasons=("in part",))
    text, namespace = python_module(Choice(replace(summary, header=header), row)), {}
    exec(text, namespace)
    assert namespace["options"]() == {"block": 32}
    assert "# Note: in part\n" in text


@pytest.mark.parametrize(
    ("runtime", "exported"), [("PyTorch", "false"), ("oneDNN", "false"), ("MKL", "TRUE")]
)
def test_dynamic_teams_are_not_exported_where_they_give_wrong_numbers(export, runtime, exported):
    summary = export().summary
    candidates = tuple(replace(c, runtimes=(runtime,)) for c in summary.header.candidates)
    header = replace(summary.header, candidates=candidates)
    inherited = replace(header, baseline_variables={"OMP_DYNAMIC": "TRUE"})
    for used, launch in [(inherited, Launch()), (header, Launch({"OMP_DYNAMIC": "TRUE"}))]:
        choice = Choice.of(replace(summary, header=used), 1)
        assert choice.variables(launch) == {"OMP_DYNAMIC": exported}
