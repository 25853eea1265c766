"""Which variables a baseline takes, stores and leaves out."""

import os

import pytest

from cputune.envfile.baseline import read_baseline
from cputune.errors import InputError

PERFORMANCE = {
    "ATEN_CPU_CAPABILITY": "avx2",
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1:glibc.malloc.arena_max=2",
    "MKL_DISABLE_FAST_MM": "1",
    "NPY_DISABLE_CPU_FEATURES": "AVX512F AVX512CD",
    "NUMBA_THREADING_LAYER": "tbb",
    "OMP_STACKSIZE": "64M",
    "OPENBLAS_CORETYPE": "SkylakeX",
    "PYTHONMALLOC": "malloc",
    "RAYON_NUM_THREADS": "3",
    "TCMALLOC_MAX_TOTAL_THREAD_CACHE_BYTES": "1073741824",
    "TF_ENABLE_ONEDNN_OPTS": "0",
    "TOKENIZERS_PARALLELISM": "false",
    "WEB_CONCURRENCY": "4",
    "XLA_FLAGS": "--xla_cpu_multi_thread_eigen=false intra_op_parallelism_threads=1",
}
PRIVATE = {
    "DATABASE_URL": "postgres://me:hunter2@db",
    "MKL_LICENSE_KEY": "123",
    "OMP_THREAD_APIKEY": "hunter2",
    "OMP_TOKEN": "hunter2",
    "ORT_HANDSHAKE": "hunter2",
    "TF_API_KEY": "hunter2",
    "TF_VAR_pool_size": "7",
    "TORCH_UNLOCK": "73914455",
}


def written(tmp_path, variables, more=""):
    path = tmp_path / "prod.env"
    path.write_text("".join(f'{name}="{value}"\n' for name, value in variables.items()) + more)
    return path


def test_every_performance_variable_in_a_file_takes_effect_and_no_secret_does(tmp_path):
    found = read_baseline(written(tmp_path, PERFORMANCE | PRIVATE, "c2VjcmV0cw==\n"), ())
    assert found.variables == PERFORMANCE
    assert PERFORMANCE.items() <= found.environment.items()
    assert found.left_out == tuple(PRIVATE)
    assert not PRIVATE.keys() & found.environment.keys()


def test_a_dict_takes_the_same_variables():
    assert read_baseline(PERFORMANCE, ()).variables == PERFORMANCE
    with pytest.raises(InputError, match="names OMP_TOKEN"):
        read_baseline({"OMP_TOKEN": "1"}, ())


def test_a_given_baseline_replaces_inherited_settings_but_not_the_hosts_own(monkeypatch):
    host = {"OPENBLAS_CORETYPE": "Zen", "ORT_DISABLE_TELEMETRY": "1", "OMP_TOKEN": "hunter2"}
    monkeypatch.setattr(os, "environ", host | {"NUMBA_OPT": "0", "OMP_DYNAMIC": "false", "M": "a"})
    found = read_baseline({"WEB_CONCURRENCY": 2}, ["M"])
    assert found.environment == host | {"WEB_CONCURRENCY": "2"}
    assert found.variables == {"WEB_CONCURRENCY": "2"}
    inherited = read_baseline(None, ["M"])
    assert inherited.environment == os.environ
    assert inherited.variables == {"M": "a", "OMP_DYNAMIC": "false"}


@pytest.mark.parametrize(
    "line",
    [
        "WEB_CONCURRENCY=2 db=hunter2",
        "OPENBLAS_CORETYPE=Zen db=hunter2",
        "XLA_FLAGS=--a=1 password=hunter2",
        "DB=hunter2\nXLA_FLAGS=${DB}",
        "export DB=hunter2 PYTHONMALLOC=malloc",
    ],
)
def test_a_secret_does_not_ride_in_on_a_performance_variable(tmp_path, line):
    with pytest.raises(InputError, match="line") as caught:
        read_baseline(written(tmp_path, {}, line), ())
    assert "hunter2" not in str(caught.value)
