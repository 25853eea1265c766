"""The calculations that the lessons teach, against figures worked out by hand."""

import subprocess
import sys
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

import cputune as ct
from cputune.course import (
    affinity,
    fusion,
    packing,
    precision,
    queues,
    runtimes,
    serving,
    thread_counts,
    threads,
    training,
)
from cputune.hardware import detect
from tests.simulation import fake_machine, simulate


@pytest.mark.parametrize(
    ("permute", "offset", "cpus"),
    [
        (0, 0, [0, 4, 1, 5, 2]),
        (1, 0, [0, 1, 2, 3, 4]),
        (1, 6, [6, 7, 0, 1, 2]),
        (2, 0, [0, 2, 1, 3, 4]),
    ],
)
def test_kmp_permute_moves_inner_levels_to_the_front(permute, offset, cpus):
    machine = fake_machine(cores=4, siblings="split", sockets=2)
    assert affinity.kmp_compact(machine, 5, permute, offset) == cpus


def test_experiments_fit_tiny_huge_and_limited_machines():
    huge = fake_machine(cores=100, siblings="split", sockets=2)
    assert thread_counts(fake_machine(cores=1)) == [1]
    assert thread_counts(huge) == [1, 2, 14, 100]
    assert thread_counts(fake_machine(cores=64, quota=2.5)) == [1, 2]
    assert threads.crowd(huge) == {"threads": [2, 8], "affinity": "0-1"}
    assert threads.crowd(fake_machine(can_pin=False)) == {"threads": [4, 16]}
    assert serving.split(huge) == {"threads": 25, "instances": [1, 4]}
    assert affinity.two_threads(huge)["affinity"] == ["none", "cores", "compact", "spread", "0"]


def test_a_quota_freezes_only_more_threads_than_it_has_cpus():
    assert [threads.running_ms(2, count) for count in (1, 2, 8)] == [100, 100, 25]


def test_a_packed_panel_is_contiguous():
    panel = [packing.packed_position(row, column) for row in range(4) for column in range(4, 8)]
    assert panel == list(range(16, 32))


def test_fusion_saves_four_passes_over_the_output():
    assert fusion.traffic(2, 3, 5, fused=True) == 4 * (6 + 15 + 5 + 10)
    assert fusion.traffic(2, 3, 5, fused=False) == 4 * (6 + 15 + 5 + 50)


def test_the_roof_is_the_lower_of_the_two_limits():
    core = fusion.Limits(flops=100e9, bytes=20e9)
    assert (core.ridge, core.roof(1), core.roof(50)) == (5, 20e9, 100e9)


def test_tiles_cover_a_batch_that_they_do_not_divide():
    x, w = np.arange(21, dtype=np.float32).reshape(7, 3), np.ones((3, 2), np.float32)
    out = np.zeros((7, 2), np.float32)
    fusion.in_tiles(ct.linear(w, threads=1), x, out, rows=3)
    assert np.array_equal(out, x @ w)


def test_a_stale_weight_is_right_at_first_and_wrong_later():
    make = partial(ct.linear, threads=1)
    fresh, stale = training.train(make, 10), training.train(make, 10, repack=False)
    assert stale[0] == fresh[0]
    assert training.largest_gap(stale, fresh) > 0.1


def test_the_simulated_queue_matches_erlangs_formula():
    # At a load of 0.1, a wait of up to t < 1 service times has the chance 0.9 * exp(0.1 * t).
    assert queues.simulated_p99(2.0, 0.1) == pytest.approx(2 * (1 + 10 * np.log(1.1)), rel=0.01)
    with pytest.raises(ct.InputError, match="without end"):
        queues.simulated_p99(1.0, 1.0)


def test_a_tail_that_no_queue_explains_is_blamed_on_a_pause(monkeypatch):
    monkeypatch.setattr(queues, "SIMULATED_REQUESTS", 2000)
    calm, paused = (queues.tails({0.5: [1e-3] * 90 + [s] * 10}, 1e-3) for s in (4e-3, 0.1))
    assert "the median was 1 ms and the p99 4 ms, 4.0x" in repr(calm)
    assert "paused" not in repr(calm)
    assert "paused" in repr(paused)


def test_rounding_is_told_by_error_cosine_and_labels():
    exact = np.array([[3, 4], [0, 5]], np.float32)
    said = repr(precision.rounding(exact, {"coarse": np.array([[4, 3], [0, 5]], np.float32)}))
    assert "off by 20.00%. The worst row's cosine is 0.960000, and 50.0% of the rows" in said


def test_the_shell_recipe_starts_each_instance_on_its_cpu(two_cpus, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    grid = {"threads": [1], "instances": [2], "bind": [True]}
    grid["affinity"] = [",".join(map(str, two_cpus))]
    result = simulate(
        grid, lambda configuration: 1e-3, machine=ct.machine(), objective="throughput"
    )
    result.to_env(tmp_path / "my settings.env")
    (tmp_path / "serve.py").write_text(
        "import os\n"
        "seen = os.environ['OMP_NUM_THREADS'], os.environ['OMP_PLACES'], *os.sched_getaffinity(0)\n"
        "os.write(1, f'{seen}\\n'.encode())\n"
    )
    blocks = serving.recipes(result, "my settings.env", f"{sys.executable} serve.py").blocks
    shell = ["bash", "-c", f"{blocks['Shell']}\nwait"]
    printed = subprocess.check_output(shell, cwd=tmp_path, text=True)
    assert set(printed.splitlines()) == {f"('1', '{{{cpu}}}', {cpu})" for cpu in two_cpus}


def test_recipes_refuse_the_file_of_another_sweep(tmp_path):
    mine, other = (
        simulate({"threads": [count]}, lambda configuration: 1e-3 if configuration else 2e-3)
        for count in (1, 3)
    )
    path = tmp_path / "a.env"
    path.write_text("COLOUR=blue\n")
    other.to_env(path)
    with pytest.raises(ct.InputError, match="does not hold this sweep's winner"):
        serving.recipes(mine, str(path))
    mine.to_env(path)
    said = repr(serving.recipes(mine, str(path)))
    assert "These start the winner: threads=1" in said
    assert "&" not in said


@pytest.mark.parametrize(
    ("even_s", "random_s", "words"),
    [(1e-3, 4e-3, "the bunches that cost"), (9e-3, 4e-3, "did not show"), (1e-3, 1, "more than")],
)
def test_bunches_are_blamed_only_if_the_figures_show_it(monkeypatch, even_s, random_s, words):
    monkeypatch.setattr(queues, "SIMULATED_REQUESTS", 2000)
    assert words in queues.spacing([even_s] * 9, [random_s] * 9, 1e-3, 0.5).sentences[-1]


@pytest.mark.parametrize(("gain", "words"), [(3, "more than doubled"), (1.5, "less than doubled")])
def test_a_second_place_is_compared_with_double_by_the_interval(gain, words):
    result = simulate({"threads": [1]}, lambda configuration: 1e-3 / (gain if configuration else 1))
    assert words in repr(queues.second_place(result))


@pytest.mark.parametrize(
    ("l3_mib", "free_mib", "mib"), [(64, 9000, 256), (8, 9000, 128), (64, 60, 10)]
)
def test_the_fused_output_overflows_the_cache_if_memory_allows(monkeypatch, l3_mib, free_mib, mib):
    machine = replace(fake_machine(), l3_bytes=l3_mib * 2**20)
    monkeypatch.setattr(detect, "machine", lambda: machine)
    monkeypatch.setattr(detect, "free_memory", lambda: free_mib * 2**20)
    assert fusion.large_batch(outputs=1024) * 1024 * 4 == mib * 2**20


def test_recipes_change_nothing_without_a_confirmed_gain():
    found = serving.recipes(simulate({"instances": [2]}, lambda configuration: 1e-3), "a.env")
    assert "No gain was confirmed" in repr(found)
    assert "taskset" not in repr(found)
    assert not any("a.env" in block for block in found.blocks.values())


@pytest.mark.parametrize(
    ("found", "blas", "names"),
    [
        (["SSE42", "AVX"], "openblas64", ["Nehalem", "Sandybridge"]),
        (["X86_V2", "X86_V3"], "scipy-openblas", ["Nehalem", "Sandybridge", "Haswell"]),
        (["NEON"], "scipy-openblas", None),
        (["X86_V2"], "accelerate", None),
    ],
)
def test_openblas_is_asked_only_for_instructions_that_the_cpu_has(monkeypatch, found, blas, names):
    config = {"SIMD Extensions": {"found": found}, "Build Dependencies": {"blas": {"name": blas}}}
    monkeypatch.setattr(np, "show_config", lambda mode: config)
    assert runtimes.openblas_sets().get("OPENBLAS_CORETYPE") == names
