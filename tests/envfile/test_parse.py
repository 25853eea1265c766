"""Env files as people save them, read as `baseline=FILE` reads them."""

import pytest

from cputune.envfile.baseline import read_baseline
from cputune.errors import InputError
from cputune.settings.syntax import expected, named_cpus

SECRET = "hunter2"
CLEAN = {"OMP_NUM_THREADS": "2", "OMP_PROC_BIND": "close"}


@pytest.fixture
def baseline(tmp_path):
    def read(content, swept=()):
        path = tmp_path / "prod.env"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        found = read_baseline(path, swept)
        assert "DB_PASSWORD" not in found.environment
        assert found.variables.items() <= found.environment.items()
        return found.variables

    return read


@pytest.mark.parametrize(
    "content",
    [
        "OMP_NUM_THREADS=2\nOMP_PROC_BIND=close",
        "\ufeffOMP_NUM_THREADS=2\r\nOMP_PROC_BIND=close\r\n",
        "OMP_NUM_THREADS=2\r\rOMP_PROC_BIND=close\r",
        "export OMP_NUM_THREADS=\"2\"\n\texport  OMP_PROC_BIND='close'\n",
        "# OMP_DYNAMIC=true\n;MKL_DYNAMIC=true\nOMP_NUM_THREADS = 2  # two\nOMP_PROC_BIND=close \n",
        "OMP_NUM_THREADS=8\nOMP_NUM_THREADS=2\nOMP_PROC_BIND=close\n",
        "CORES=2\nOMP_NUM_THREADS=${CORES}\nOMP_PROC_BIND=${NOT_SET_ANYWHERE:-close}\n",
        'DB_PASSWORD="a\nMKL_NUM_THREADS=9\nb"\nOMP_NUM_THREADS=2\nOMP_PROC_BIND=close\n',
        'RUN="env MKL_NUM_THREADS=9 app"\nOMP_NUM_THREADS=2\nOMP_PROC_BIND=close\n',
        "Settings for production\n[main]\nOMP_NUM_THREADS=2\nOMP_PROC_BIND=close\n",
        "# café\nOMP_NUM_THREADS=2\nOMP_PROC_BIND=close\n".encode("cp1252"),
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(baseline, content):
    assert baseline(content) == CLEAN


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("\r\r\nOMP_NUM_THREADS: 2\n", "line 3 is not of the form"),
        ("OMP_NUM_THREADS:2\n", "line 1 is not of the form"),
        ("set OMP_NUM_THREADS=2\n", "line 1 is not of the form"),
        ("$env:OMP_NUM_THREADS=2\n", "line 1 is not of the form"),
        ("A=1\n\ufeffOMP_NUM_THREADS=2\n", "line 2 is not of the form"),
        ("OMP_NUM_THREADS\n", "line 1 gives no value"),
        ("OMP_NUM_THREADS=$(nproc)\n", "line 1 is not valid"),
        (f"export DB_PASSWORD={SECRET} OMP_NUM_THREADS=2\n", "more than one assignment"),
        (f"OMP_NUM_THREADS=2 DB_PASSWORD={SECRET}\n", "more than one assignment"),
        (f"OMP_NUM_THREADS=2DB_PASSWORD={SECRET}\n", "line 1 is not valid"),
        (f'OMP_NUM_THREADS="2\nDB_PASSWORD={SECRET}\n', "line 1 opens a quote"),
        (f'OMP_NUM_THREADS="2\nDB_PASSWORD={SECRET}"\n', "line 1 is not valid"),
        (f'DB_PASSWORD="{SECRET}\nOMP_NUM_THREADS=2\nA="b"\n', "line 1 opens a quote"),
        (f"DB_PASSWORD={SECRET}\nOMP_NUM_THREADS=${{DB_PASSWORD}}\n", "from another variable"),
        ("PIN=90210777\nOMP_NUM_THREADS=${PIN}\n", "from another variable"),
        ("OMP_NUM_THREADS=${NOT_SET_ANYWHERE}\n", "from another variable"),
    ],
)
def test_an_ambiguous_line_is_named_and_not_quoted(baseline, content, cause):
    with pytest.raises(InputError, match=cause) as caught:
        baseline(content)
    assert "OMP_NUM_THREADS" in str(caught.value)
    assert SECRET not in str(caught.value)


def test_a_secret_does_not_get_in_through_a_chain_or_the_environment(baseline, monkeypatch):
    monkeypatch.setenv("API_KEY", SECRET)
    chain = "MALLOC_CONF=${API_KEY}\nLD_PRELOAD=${MALLOC_CONF}\nMALLOC_CONF=narenas:1\n"
    with pytest.raises(InputError, match="line 2 takes LD_PRELOAD"):
        baseline(chain)
    with pytest.raises(InputError, match="line 1 takes MODE"):
        baseline("MODE=${API_KEY}\n", swept=["MODE"])


def test_empty_values_swept_variables_and_mkl_domains_are_kept(baseline):
    domains = "MKL_DOMAIN_ALL=1, MKL_DOMAIN_BLAS=2"
    content = f"OMP_NUM_THREADS=\nMODE=a b\nMKL_DOMAIN_NUM_THREADS={domains}\n"
    assert baseline(content, swept=["MODE"]) == {
        "OMP_NUM_THREADS": "",
        "MODE": "a b",
        "MKL_DOMAIN_NUM_THREADS": domains,
    }


def test_utf16_is_refused_with_the_way_out(baseline):
    with pytest.raises(InputError, match="save it as UTF-8"):
        baseline("OMP_NUM_THREADS=2\n".encode("utf-16"))


@pytest.mark.parametrize(
    ("name", "value", "cpus"),
    [
        ("OMP_PLACES", "cores(4)", set()),
        ("OMP_PLACES", "{0,1}, {4}", {0, 1, 4}),
        ("OMP_PLACES", "{0:2}:3:4", {0, 1, 4, 5, 8, 9}),
        ("OMP_PLACES", "{6:3:-2}", {6, 4, 2}),
        ("OMP_PLACES", "{0:4,!2},7:2,!{8}", {0, 1, 3, 7}),
        ("GOMP_CPU_AFFINITY", "1 3-4,8-12:2", {1, 3, 4, 8, 10, 12}),
        ("KMP_AFFINITY", "granularity=fine,compact,1,0", set()),
        ("KMP_AFFINITY", "verbose,proclist=[3,{5,6},8-9],explicit", {3, 5, 6, 8, 9}),
    ],
)
def test_each_runtimes_notation_for_cpus(name, value, cpus):
    assert expected(name, value) is None
    assert named_cpus(name, value) == cpus
