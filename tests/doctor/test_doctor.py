"""ct.doctor: each kind of finding, no false alarm, and no secret."""

import importlib
import os
import pickle
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest

import cputune as ct
from cputune.doctor import host as doctor_host
from cputune.doctor.program import EXAMINED
from cputune.envfile.merge import BEGIN, end_line
from cputune.hardware.machine import Machine
from cputune.hardware.placement import Cpu
from cputune.kernels.libraries import find
from cputune.settings.launch import resolve
from cputune.settings.rules import RULES
from cputune.settings.runtimes import RUNTIMES
from cputune.settings.variables import with_agreeing

FOUR_CPUS = Machine("Test CPU", tuple(Cpu(n, n) for n in range(4)), online=8)
NUMPY_AND_SKLEARN = ["numpy.libs/libscipy_openblas64_-1a.so", "scikit_learn.libs/libgomp-2b.so.1"]
INTEL = ["/env/lib/libmkl_rt.so.2", "/env/lib/libiomp5.so"]
LOADED_GOMP = "print(next(w for w in open('/proc/self/maps').read().split() if 'libgomp' in w))"
REPORT = """
import os, cputune
state = lambda: (dict(os.environ), getattr(os, "sched_getaffinity", str)(0))
before = state()
print(*cputune.doctor() or ["No problems found."], sep="\\n")
assert state() == before
"""

needs_pinning = pytest.mark.skipif(
    not (ct.machine().can_pin and len(ct.machine().cpus) > 1 and find("gomp")),
    reason="needs two CPUs that can be pinned, and GNU OpenMP",
)


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch):
    for name in EXAMINED:
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def examine(tmp_path, monkeypatch):
    """The doctor on a described host: for a file's text, or for a dict as the environment."""

    def run(given, *, machine=FOUR_CPUS, installed=NUMPY_AND_SKLEARN, loaded=()):
        monkeypatch.setattr(doctor_host, "machine", lambda: machine)
        monkeypatch.setattr(doctor_host, "_installed", lambda: installed)
        monkeypatch.setattr(doctor_host, "loaded_libraries", lambda: tuple(loaded))
        if isinstance(given, dict):
            for name, value in given.items():
                monkeypatch.setenv(name, value)
            return ct.doctor()
        (path := tmp_path / "prod.env").write_bytes(given.encode())
        return ct.doctor(path)

    return run


def kinds(findings):
    return [(finding.kind, finding.variable) for finding in findings]


def python(code, **variables):
    command = [sys.executable, "-c", code]
    return subprocess.check_output(command, env={**os.environ, **variables}, text=True).strip()


@pytest.mark.parametrize(
    ("text", "kind", "variable", "words"),
    [
        ("OMP_NUM_THREADS=1\nOPENBLAS_NUM_THREADS=2", "overridden", "OMP_NUM_THREADS", "OpenBLAS"),
        ("OMP_NUM_THREADS=4\nOMP_THREAD_LIMIT=2", "overridden", "OMP_NUM_THREADS", "LIMIT=2"),
        ("OMP_WAIT_POLICY=PASSIVE\nGOMP_SPINCOUNT=9k", "overridden", "OMP_WAIT_POLICY", "SPIN"),
        ("OMP_PLACES=cores\nOMP_PROC_BIND=false", "overridden", "OMP_PLACES", "BIND=false"),
        ("OMP_NUM_THREADS=1\n\nOMP_NUM_THREADS=2", "overridden", "OMP_NUM_THREADS", "line 3"),
        ("KMP_AFFINITY=compact", "ignored", "KMP_AFFINITY", "use OMP_PROC_BIND"),
        ("MKL_NUM_THREADS=2", "ignored", "MKL_NUM_THREADS", "use OMP_NUM_THREADS"),
        ("omp_num_thread=2", "ignored", "omp_num_thread", "rename it to OMP_NUM_THREADS"),
        ("OMP_NUM_THREADS=5", "too-many-threads", "OMP_NUM_THREADS", "4 or less"),
        ("OMP_NUM_THREADS=2\nOMP_PLACES={1}", "too-many-threads", "OMP_NUM_THREADS", "PLACES"),
        ("OMP_PLACES={2}:4", "outside-mask", "OMP_PLACES", "(4-5); choose from 0-3"),
        ("GOMP_CPU_AFFINITY='0 9'", "outside-mask", "GOMP_CPU_AFFINITY", "(9)"),
        ("OMP_NUM_THREADS=four", "malformed", "OMP_NUM_THREADS", "'four'"),
        ("OMP_NUM_THREADS=0", "malformed", "OMP_NUM_THREADS", "from 1"),
        ("OMP_NUM_THREADS=", "malformed", "OMP_NUM_THREADS", "empty"),
        ("OMP_NUM_THREADS=$(nproc)", "malformed", "OMP_NUM_THREADS", "shell"),
        ("OMP_NUM_THREADS 4", "malformed", "OMP_NUM_THREADS", "line 1"),
        ("ONEDNN_MAX_CPU_ISA=AVX512", "malformed", "ONEDNN_MAX_CPU_ISA", "AVX512_CORE"),
        ("MKL_ENABLE_INSTRUCTIONS=AVX512_CORE", "malformed", "MKL_ENABLE_INSTRUCTIONS", "AVX512"),
        ("OMP_PLACES=0-3", "malformed", "OMP_PLACES", "{0},{1}"),
        ("KMP_DUPLICATE_LIB_OK=True", "two-openmp", "KMP_DUPLICATE_LIB_OK", "remove it"),
        ("LD_PRELOAD=/$LIB/libgomp.so.1:/$LIB/libiomp5.so", "two-openmp", "LD_PRELOAD", "keep one"),
        ("LD_PRELOAD=/absent/libjemalloc.so", "ignored", "LD_PRELOAD", "/absent/libjemalloc.so"),
        ("LD_PRELOAD=libm.so.6:libabsent.so.2", "ignored", "LD_PRELOAD", "libabsent.so.2"),
    ],
)
def test_each_fault_is_one_finding_with_its_variable_and_remedy(
    examine, text, kind, variable, words
):
    findings = examine(text)
    assert kinds(findings) == [(kind, variable)]
    assert str(findings) == repr(findings)
    assert str(findings).splitlines()[0] == str(findings[0])
    assert str(findings).startswith(variable)
    assert words in str(findings)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "\ufeffexport OMP_NUM_THREADS=\"4\" # all\r\n\r\nOMP_PLACES='{0:4}'\r\nA=x\r\nfree text",
        "OMP_NUM_THREADS=2\nMKL_NUM_THREADS=2\nOPENBLAS_NUM_THREADS=2\nVECLIB_MAXIMUM_THREADS=2",
        "CORES=2\nOMP_NUM_THREADS=${CORES}\nOPENBLAS_NUM_THREADS=${OMP_NUM_THREADS}",
        "OMP_NUM_THREADS=2,2\nOMP_THREAD_LIMIT=4\nOPENBLAS_NUM_THREADS=2",
        "OMP_WAIT_POLICY=passive\nKMP_BLOCKTIME=0\nGOMP_SPINCOUNT=0",
        "RAYON_NUM_THREADS=3\nNUMEXPR_MAX_THREADS=64\nMALLOC_TRIM_THRESHOLD_=65536",
    ],
)
def test_a_sound_file_has_no_findings_whatever_the_environment(examine, monkeypatch, text):
    monkeypatch.setenv("GOTO_NUM_THREADS", "99")
    findings = examine(text)
    assert not findings
    assert str(findings).startswith("No problems found.\nJudged") != ("free text" in text)


def test_what_is_installed_decides_between_ignored_and_overriding(examine):
    text = "OMP_NUM_THREADS=1\nMKL_NUM_THREADS=2"
    assert kinds(examine(text)) == [("ignored", "MKL_NUM_THREADS")]
    for installed in (INTEL, ["torch/lib/libtorch_cpu.so", "torch/lib/libgomp.so.1"]):
        assert kinds(examine(text, installed=installed)) == [("overridden", "OMP_NUM_THREADS")]


@pytest.mark.slow
def test_installing_a_package_ends_the_finding(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_NUM_THREADS", "1")
    monkeypatch.setattr(doctor_host, "loaded_libraries", tuple)
    monkeypatch.setattr(
        sys, "path", [*(p for p in sys.path if "-packages" not in p), str(tmp_path)]
    )
    assert kinds(ct.doctor()) == [("ignored", "NUMBA_NUM_THREADS")]
    (record := tmp_path / "site" / "numba-1.0.dist-info" / "RECORD").parent.mkdir(parents=True)
    record.write_text("numba/np/ufunc/workqueue.cpython-311-x86_64-linux-gnu.so,,\n")
    sys.path.append(str(tmp_path / "site"))
    assert not ct.doctor()


def test_the_loaded_openmp_counts_over_one_that_is_only_installed(examine):
    given = {"KMP_BLOCKTIME": "1"}
    assert not examine(given, installed=INTEL)
    assert "ignored by GNU OpenMP" in str(examine(given, installed=INTEL, loaded=["/libgomp.so.1"]))


def test_a_quota_limits_threads_to_its_next_whole_cpu(examine):
    limited = replace(FOUR_CPUS, quota=1.5)
    assert not examine("OMP_NUM_THREADS=2", machine=limited)
    assert "quota of 1.5 CPUs" in str(examine("OMP_NUM_THREADS=3", machine=limited))


def test_quotes_that_docker_leaves_in_the_environment_are_explained(examine):
    assert "without quotes" in str(examine({"OMP_NUM_THREADS": '"2"'}))


def test_two_kinds_of_openmp_are_a_finding_and_two_copies_of_gnus_are_not(examine):
    copies = ["/torch/libgomp.so.1", "/sklearn/libgomp-2b.so.1"]
    assert not examine({}, loaded=copies)
    assert kinds(examine({}, loaded=copies + INTEL)) == [("two-openmp", "MKL_THREADING_LAYER")]
    assert "libiomp5.so, libomp.so" in str(examine({}, loaded=["/libiomp5.so", "/libomp.so"]))


@pytest.mark.slow
@needs_pinning
def test_two_runtimes_are_seen_in_a_real_process(tmp_path):
    gomp = python(f"import ctypes; ctypes.CDLL({find('gomp')!r}); {LOADED_GOMP}")
    other = shutil.copy(gomp, tmp_path / "libiomp5.so")
    code = f"import ctypes; ctypes.CDLL({gomp!r}); ctypes.CDLL({str(other)!r}){REPORT}"
    assert "two OpenMP runtimes" in python(code)


@pytest.mark.slow
@needs_pinning
def test_a_process_that_openmp_pinned_is_found_and_left_as_it_was():
    report = python(f"import ctypes; ctypes.CDLL({find('gomp')!r}){REPORT}", OMP_PROC_BIND="true")
    assert report.startswith("OMP_PROC_BIND has pinned this process to CPU")
    assert "\n" not in report


@pytest.mark.slow
@needs_pinning
def test_a_one_cpu_mask_from_the_parent_is_found_and_left_as_it_was():
    cpu = ct.machine().cpus[-1]
    assert f"to CPU {cpu}" in python(f"import os; os.sched_setaffinity(0, [{cpu}]){REPORT}")


@pytest.mark.parametrize("imports", ["", "import numpy, threadpoolctl"])
@pytest.mark.slow
def test_a_clean_process_has_no_findings_and_is_left_as_it_was(imports):
    assert python(imports + REPORT) == "No problems found."


@pytest.mark.slow
def test_on_macos_binding_is_ignored_and_accelerate_is_there(monkeypatch):
    importlib.import_module("psutil")  # it picks its native half by the platform
    monkeypatch.setattr(sys, "platform", "darwin")
    for name in ("sched_getaffinity", "sched_setaffinity"):
        monkeypatch.delattr(os, name, raising=False)
    monkeypatch.setattr(doctor_host, "loaded_libraries", tuple)
    monkeypatch.setenv("VECLIB_MAXIMUM_THREADS", "1")
    monkeypatch.setenv("OMP_PLACES", "{999}")
    assert list(map(str, ct.doctor())) == [
        "OMP_PLACES is ignored, as macOS cannot pin threads; remove it."
    ]


def exported(variables):
    return "\n".join([BEGIN, *map("=".join, variables.items()), end_line(variables), ""])


@pytest.mark.parametrize(
    "configuration",
    [
        {"blas_threads": 1, "omp_threads": 4},
        {"threads": 2, "affinity": "0", "wait": "spin", "dynamic": True},
        {"threads": 3, "affinity": "cores", "wait": "sleep", "runtime": "gnu", "isa": "sse41"},
        {"affinity": "none", "isa": "avx512", "allocator": "system"},
        *({"rule": rule} for rule in RULES),
    ],
)
def test_no_export_raises_an_alarm(examine, configuration):
    inherited = {"MKL_DOMAIN_NUM_THREADS": "MKL_DOMAIN_ALL=2", "OMP_PROC_BIND": "true"}
    inherited |= {"KMP_LIBRARY": "serial", "LD_PRELOAD": "libjemalloc.so.2"}
    runtimes = list(RUNTIMES.values())
    if configuration.get("dynamic"):  # refused where oneDNN is
        runtimes = [r for r in runtimes if r.name not in ("oneDNN", "PyTorch")]
    (launch,) = resolve(configuration, runtimes, lambda *_: {}, FOUR_CPUS, inherited)
    assert not examine(exported(inherited | launch.variables))


def test_an_export_is_still_judged_against_later_lines_and_another_machine(examine):
    assert kinds(examine(exported({"OMP_NUM_THREADS": "8"}) + "OPENBLAS_NUM_THREADS=1")) == [
        ("overridden", "OMP_NUM_THREADS"),
        ("too-many-threads", "OMP_NUM_THREADS"),
    ]


@pytest.mark.parametrize(
    "text",
    [
        "PIN=7391\nOMP_NUM_THREADS=${PIN}",
        "PIN=7391\nOMP_NUM_THREADS=1\nOPENBLAS_NUM_THREADS=${PIN}",
        "PIN=7391\nGOMP_CPU_AFFINITY=${PIN}",
        "OMP_PROC_BIND=${INHERITED_PIN}",
        "OMP_DYNAMIC=${INHERITED_PIN}\nGOMP_CPU_AFFINITY=${OMP_DYNAMIC}",
        'OMP_NUM_THREADS="2\nPIN=7391',
        'OMP_NUM_THREADS="2\n7391"',
        'OMP_NUM_THREADS="2\nPIN="7391"',
        "OMP_NUM_THREADS=2PIN=7391",
        "PIN=7391 OMP_NUM_THREADS=2",
        "OMP_NUM_THREADS: 2, PIN: 7391",
    ],
)
def test_values_of_other_variables_are_neither_printed_nor_stored(examine, monkeypatch, text):
    monkeypatch.setenv("INHERITED_PIN", "7391")
    findings = examine(text)
    assert findings
    assert "7391" not in str(findings)
    assert b"7391" not in pickle.dumps(findings)


@pytest.mark.parametrize(("text", "status"), [("A=1", 0), ("OMP_DYNAMIC=maybe", 1), (None, 2)])
@pytest.mark.slow
def test_the_shells_exit_status(tmp_path, text, status):
    if text:
        (tmp_path / "a.env").write_text(text)
    command = [sys.executable, "-m", "cputune.shell.cli", "doctor", tmp_path / "a.env"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == status
    assert ["No problems", "OMP_DYNAMIC", "cannot read"][status] in done.stdout + done.stderr


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("MKL_DOMAIN_NUM_THREADS=MKL_BLAS=64", ("too-many-threads", "MKL_DOMAIN_NUM_THREADS")),
        ("MKL_THREADING_LAYER=SEQUENTIAL\nMKL_NUM_THREADS=2", ("overridden", "MKL_NUM_THREADS")),
        ("MKL_THREADING_LAYER=GNU\nKMP_AFFINITY=compact", ("ignored", "KMP_AFFINITY")),
        ("MKL_THREADING_LAYER=INTEL\nKMP_AFFINITY=compact", None),
        ("MKL_THREADING_LAYER=SEQUENTIAL\nMKL_NUM_THREADS=1", None),
    ],
)
def test_what_mkl_makes_of_its_variables(examine, text, found):
    assert kinds(examine(text, installed=INTEL)) == ([found] if found else [])


@pytest.mark.parametrize(
    ("text", "beaten"),
    [
        ("GOMP_CPU_AFFINITY=0 OMP_PLACES=cores", ["OMP_PLACES"]),
        ("GOMP_CPU_AFFINITY=0 OMP_PROC_BIND=false", ["OMP_PROC_BIND"]),
        ("KMP_AFFINITY=none OMP_PLACES=cores", ["OMP_PLACES"]),
        ("KMP_AFFINITY=none OMP_PROC_BIND=false", []),
        ("KMP_AFFINITY=verbose OMP_PLACES=cores OMP_PROC_BIND=close", []),
        ("KMP_AFFINITY=compact GOMP_CPU_AFFINITY=0", ["GOMP_CPU_AFFINITY"]),
        ("MKL_NUM_THREADS=2 MKL_DOMAIN_NUM_THREADS=MKL_DOMAIN_ALL=1", ["MKL_DOMAIN_NUM_THREADS"]),
        ("MKL_NUM_THREADS=2 MKL_DOMAIN_NUM_THREADS=MKL_DOMAIN_BLAS=1", ["MKL_NUM_THREADS"]),
        ("OMP_NUM_THREADS=2 MKL_DOMAIN_NUM_THREADS=MKL_DOMAIN_ALL=1", ["OMP_NUM_THREADS"]),
    ],
)
def test_precedence_in_intels_runtimes(examine, text, beaten):
    findings = examine(text.replace(" ", "\n"), installed=INTEL)
    assert kinds(findings) == [("overridden", name) for name in beaten]


def test_gnu_openmp_has_the_opposite_order(examine):
    findings = examine("GOMP_CPU_AFFINITY=0\nOMP_PLACES=cores")
    assert kinds(findings) == [("overridden", "GOMP_CPU_AFFINITY")]


@pytest.mark.parametrize(
    ("swept", "inherited", "agreed"),
    [
        ({"MKL_DOMAIN_NUM_THREADS": "MKL_DOMAIN_ALL=1"}, "MKL_NUM_THREADS", "1"),
        ({"MKL_DOMAIN_NUM_THREADS": "MKL_DOMAIN_BLAS=1"}, "MKL_NUM_THREADS", None),
        ({"OMP_PROC_BIND": "close"}, "KMP_AFFINITY", "noverbose"),
    ],
)
def test_a_launch_follows_the_same_precedence(swept, inherited, agreed):
    assert with_agreeing(swept, {inherited: "2"}).get(inherited) == agreed


@pytest.mark.parametrize("library", ["libdnnl.so.3", "libtorch_cpu.so"])
@pytest.mark.parametrize(
    ("variables", "flagged"),
    [
        ({"OMP_DYNAMIC": "TRUE"}, ["OMP_DYNAMIC"]),
        ({"OMP_THREAD_LIMIT": "3"}, ["OMP_THREAD_LIMIT"]),
        ({"OMP_THREAD_LIMIT": "1", "OMP_NUM_THREADS": "1", "OMP_DYNAMIC": "false"}, []),
    ],
)
def test_short_teams_are_flagged_where_onednn_is_even_in_an_export(
    examine, library, variables, flagged
):
    assert not examine(exported(variables))
    findings = examine(exported(variables), installed=[library, "libgomp.so.1"])
    assert kinds(findings) == [("wrong-results", name) for name in flagged]


def test_a_runtime_with_no_library_counts_by_its_package(examine, monkeypatch):
    monkeypatch.setattr(doctor_host, "find_spec", lambda package: package == "joblib")
    assert not examine("LOKY_MAX_CPU_COUNT=2")
    monkeypatch.setattr(doctor_host, "find_spec", lambda package: None)
    assert kinds(examine("LOKY_MAX_CPU_COUNT=2")) == [("ignored", "LOKY_MAX_CPU_COUNT")]


@pytest.mark.slow
@needs_pinning
@pytest.mark.parametrize("load", ["import numpy", f"ctypes.CDLL({find('gomp')!r})"])
def test_a_count_set_after_its_library_loaded_is_found(load):
    start, setting = "import ctypes, os", "os.environ['OMP_NUM_THREADS'] = '1'"
    assert python(f"{start}; {load}; {setting}{REPORT}").startswith("OMP_NUM_THREADS came after")
    assert python(f"{start}; {setting}; {load}{REPORT}") == "No problems found."


@pytest.mark.slow
@needs_pinning
def test_binding_and_an_allocator_set_from_python_are_found():
    late = "os.environ.update(OMP_PROC_BIND='true', MALLOC_ARENA_MAX='1')"
    report = python(f"import ctypes, os; ctypes.CDLL({find('gomp')!r}); {late}{REPORT}")
    assert "MALLOC_ARENA_MAX was set after Python started" in report
    assert "OMP_PROC_BIND came after GNU OpenMP was loaded" in report


def test_a_loaded_pool_that_ignores_omp_num_threads_is_named(examine):
    loaded = ["/onnxruntime_pybind11_state.so"]
    assert "set ORT_INTRA_OP_NUM_THREADS=1" in str(examine({"OMP_NUM_THREADS": "1"}, loaded=loaded))
    assert not examine({"ORT_INTRA_OP_NUM_THREADS": "1"}, loaded=loaded)
