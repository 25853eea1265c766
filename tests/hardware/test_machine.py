import ctypes
import json
import os
import re
import shutil
import sys
import tarfile

import pytest

import cputune as ct
from cputune.hardware.cpulist import format_cpus, parse_cpus
from cputune.hardware.libraries import loaded_libraries
from cputune.hardware.model import cpuinfo_values
from cputune.kernels.libraries import find
from tests.simulation import fake_machine

REAL = [
    "arm-gb10-hybrid",
    "intel-i7-1370p-hybrid",
    "opteron-cgroup2-cpuset",
    "power9-smt4-gpu-numa",
    "xeon-4108-2s-smt",
    "xeon-6230-2s-snc",
    "xeon-e5-offline-cpu0",
]


def tree(root, files, cpus=4):
    """A machine with 2 threads a core, whose core ids repeat, plus `files`."""
    made = {"sys/devices/system/cpu/online": f"0-{cpus - 1}"}
    for cpu in range(cpus):
        folder = f"sys/devices/system/cpu/cpu{cpu}"
        made[f"{folder}/topology/thread_siblings_list"] = f"{cpu & ~1}-{cpu | 1}"
        made[f"{folder}/topology/core_id"] = "0"
        made[f"{folder}/topology/physical_package_id"] = str(cpu // 2)
        made[f"{folder}/cache/index3/level"] = "3"
        made[f"{folder}/cache/index3/size"] = "1024K"
        made[f"{folder}/cache/index3/shared_cpu_map"] = f"00000000,{3 << (cpu & ~1):08x}"
    for name, text in (made | files).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")
    return ct.machine(root=root)


def test_cores_are_sibling_sets_and_caches_may_come_as_bitmaps(tmp_path):
    machine = tree(tmp_path, {"sys/devices/system/node/node7/cpulist": ""})
    assert (machine.cores, machine.sockets, machine.l3_domains, machine.numa_nodes) == (2, 2, 2, 1)
    assert (machine.l3_bytes, machine.quota, machine.memory_limit) == (2 * 2**20, None, None)


def test_the_tightest_cgroup_v2_limit_may_sit_on_an_ancestor(tmp_path):
    files = {
        "proc/self/cgroup": "0::/pod/app",
        "sys/fs/cgroup/pod/cpu.max": "75000 50000",
        "sys/fs/cgroup/pod/memory.max": "1000000",
        "sys/fs/cgroup/pod/app/cpu.max": "max 100000",
        "sys/fs/cgroup/pod/app/memory.max": "max",
    }
    machine = tree(tmp_path, files)
    assert (machine.quota, machine.quota_period_s, machine.memory_limit) == (1.5, 0.05, 1000000)


def test_cgroup_v1_in_a_container_that_sees_only_its_own_subtree(tmp_path):
    files = {
        "proc/self/cgroup": "3:cpu,cpuacct:/docker/ab\n2:memory:/docker/ab",
        "proc/self/mountinfo": (
            "1 0 0:1 /docker/ab /sys/fs/cgroup/cpu,cpuacct ro - cgroup cgroup rw,cpu,cpuacct\n"
            "2 0 0:2 /docker/ab /sys/fs/cgroup/memory ro - cgroup cgroup rw,memory"
        ),
        "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us": "50000",
        "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us": "100000",
        "sys/fs/cgroup/memory/memory.limit_in_bytes": "9223372036854771712",
    }
    machine = tree(tmp_path, files)
    assert (machine.quota, machine.memory_limit) == (0.5, None)


@pytest.mark.parametrize(
    ("speeds", "fast"), [((52, 52, 50, 50), (0, 1, 2, 3)), ((39, 39, 52, 50), (2, 3))]
)
def test_only_a_large_step_in_frequency_makes_another_kind_of_core(tmp_path, speeds, fast):
    name = "sys/devices/system/cpu/cpu{}/cpufreq/cpuinfo_max_freq"
    machine = tree(tmp_path, {name.format(cpu): speed for cpu, speed in enumerate(speeds)})
    assert machine.performance_cpus == fast


@pytest.mark.parametrize(
    ("siblings", "mode", "expected"),
    [
        ("adjacent", "cores", (0, 2, 4, 6, 1)),
        ("adjacent", "spread", (0, 4, 2, 6, 1)),
        ("split", "compact", (0, 4, 1, 5, 2)),
        ("split", "3,0-1", (3, 0, 1, 3, 0)),
        ("split", "none", ()),
    ],
)
def test_placements(siblings, mode, expected):
    assert fake_machine(4, siblings, sockets=2).placement(mode, threads=5) == expected


@pytest.mark.parametrize(
    ("affinity", "message"),
    [
        ("0-7", r"names CPUs 2-7, .* \(allowed: 0-1\)"),
        ("scatter", "is unknown; use none, compact"),
        ("1-0", "not a CPU list"),
        ("0-999999999", "CPU numbers are below"),
    ],
)
def test_a_bad_affinity_is_named(affinity, message):
    with pytest.raises(ct.InputError, match=message):
        fake_machine(2).placement(affinity, threads=1)


def test_cpu_lists_go_both_ways():
    assert parse_cpus("8, 0-3,2") == (8, 0, 1, 2, 3)
    assert format_cpus((8, 0, 1, 2, 3)) == "0-3,8"


@pytest.mark.parametrize("name", REAL)
@pytest.mark.slow
def test_real_machines(name, tmp_path, outside_folder):
    folder = outside_folder("CPUTUNE_TOPOLOGIES")
    expected = json.loads((folder / "expected.json").read_text())[name]
    with tarfile.open(folder / f"{name}.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    machine = ct.machine(root=tmp_path)
    assert name != "arm-gb10-hybrid" or machine.model == "Arm Cortex-A725 + Arm Cortex-X925"
    assert format_cpus(machine.cpus) == expected["cpu_list"]
    for count in ("cores", "sockets", "numa_nodes", "l3_domains"):
        assert expected[count] in (None, getattr(machine, count))
    fast = expected.get("performance_cpus", expected["cpu_list"])
    assert format_cpus(machine.placement("performance")) == fast

    def distinct(level, mode, threads):
        chosen = machine.placement(mode, threads)
        return len({getattr(cpu, level) for cpu in machine.topology if cpu.id in chosen})

    assert distinct("core", "cores", machine.cores) == machine.cores
    assert distinct("core", "spread", machine.cores) == machine.cores
    assert distinct("socket", "cores", 4) == 1
    assert distinct("socket", "spread", machine.sockets) == machine.sockets
    assert distinct("l3", "spread", machine.l3_domains) == machine.l3_domains
    assert distinct("core", "compact", 2) == (1 if machine.cores < len(machine.cpus) else 2)


@pytest.mark.slow
def test_the_process_mask_limits_the_usable_cpus(python, two_cpus):
    source = f"""
import os, cputune
os.sched_setaffinity(0, [{two_cpus[1]}])
print(cputune.machine().cpus)
"""
    assert python(source).stdout == f"({two_cpus[1]},)\n"


@pytest.mark.slow
def test_a_main_thread_pinned_by_gnu_openmp_does_not_shrink_the_machine(python, two_cpus):
    from ctypes.util import find_library

    if not (gomp := find_library("gomp")):
        pytest.skip("GNU OpenMP is not installed")
    source = f"""
import ctypes, os, re, shutil, subprocess, sys, cputune
show = "import ctypes; ctypes.CDLL({gomp!r}); print(open('/proc/self/maps').read())"
path = re.search(r"/.*libgomp.*", subprocess.check_output([sys.executable, "-c", show], text=True))
os.mkdir("My Projects")
ctypes.CDLL(shutil.copy(path[0], os.path.abspath("My Projects")))
print(len(os.sched_getaffinity(0)), len(cputune.machine().cpus))
"""
    assert python(source, OMP_PROC_BIND="true").stdout == f"1 {len(os.sched_getaffinity(0))}\n"


def test_windows_is_pointed_to_wsl(monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    with pytest.raises(ct.UnsupportedError, match="WSL"):
        ct.machine()


@pytest.mark.parametrize(
    "files",
    [
        {"sys/fs/cgroup/memory.high": "5000", "sys/fs/cgroup/memory.max": "9000"},
        {
            "sys/fs/cgroup/memory/memory.limit_in_bytes": "9223372036854771712",
            "sys/fs/cgroup/memory/memory.stat": "cache 1\nhierarchical_memory_limit 5000",
        },
    ],
)
def test_throttling_and_hidden_ancestors_limit_memory_too(tmp_path, files):
    assert tree(tmp_path, files).memory_limit == 5000


@pytest.mark.parametrize(
    ("maker", "part", "name"),
    [("0x41", "0xd0c", "Arm Neoverse-N1"), ("0xc0", "0xac3", "Ampere part 0xac3")],
)
def test_arm_chips_are_told_apart(tmp_path, maker, part, name):
    info = f"model name\t: ARMv8 Processor\nCPU implementer\t: {maker}\nCPU part\t: {part}"
    assert tree(tmp_path, {"proc/cpuinfo": info}).model == name
    assert cpuinfo_values(name) == [part]


@pytest.mark.slow
@pytest.mark.skipif(not find("mkl_rt"), reason="needs MKL")
def test_a_thread_pinned_by_an_mkl_call_does_not_shrink_the_machine(python, two_cpus):
    source = f"""
import ctypes, os, cputune
n, one = 300, ctypes.c_float(1)
a, c = (ctypes.c_float * n**2)(), (ctypes.c_float * n**2)()
ctypes.CDLL({find("mkl_rt")!r}).cblas_sgemm(101, 111, 111, n, n, n, one, a, n, a, n, one, c, n)
print(len(cputune.machine().cpus), len(os.sched_getaffinity(0)))
"""
    done = python(source, KMP_AFFINITY="granularity=fine,compact", MKL_DYNAMIC="false")
    assert done.stdout == f"{len(os.sched_getaffinity(0))} 1\n"


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_library_is_listed_by_its_path_even_after_it_was_replaced(tmp_path):
    (folder := tmp_path / "My Projects").mkdir()
    maths = next(path for path in loaded_libraries() if re.search(r"/libm[.-]", path))
    copy = shutil.copy(maths, str(folder / "libcopy.so.1"))
    ctypes.CDLL(copy)
    os.remove(copy)
    assert copy in loaded_libraries(os.getpid())
