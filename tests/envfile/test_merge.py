"""Result.to_env into a file that holds the user's own lines."""

import io
import random
import subprocess

import pytest
from dotenv import dotenv_values

import cputune as ct
from cputune.envfile.merge import BEGIN, COMMENT, SUPERSEDED, end_line, merge
from tests.simulation import simulate


def merged(existing, **variables):
    lines = [BEGIN, f'{COMMENT}the library\'s "best"', *map("=".join, variables.items())]
    return merge(existing, "\n".join([*lines, end_line(variables), ""]), variables)


def values(text):
    return dict(dotenv_values(stream=io.StringIO(text.removeprefix("\ufeff"))))


def outside_block(text):
    """The user's lines, with those that were superseded as they were."""
    before, _, rest = text.removeprefix("\ufeff").partition(BEGIN)
    after = rest.partition(end_line([]))[2].partition("\n")[2]
    return [line.removeprefix(SUPERSEDED) for line in (before + after).splitlines()]


@pytest.fixture
def result():
    """Its export sets OMP_NUM_THREADS=1."""
    return simulate({"threads": [1]}, lambda configuration: 1e-3 if configuration else 2e-3)


LINES = [
    *("", "  ", "# a comment", "#: looks like cputune's", "not an assignment", "BARE"),
    *("A=1", "export B='x y'", "C=café # why", "D=${A}", "\tE = 5 ", "F='x'y", "G=\udce9"),
    *('KEY="-----BEGIN\nOMP_NUM_THREADS=3\n\n-----END"', "H='one\ntwo'"),
    *("OMP_NUM_THREADS=8", '  export OMP_NUM_THREADS="4" # old', "MKL_NUM_THREADS=2"),
    *("OMP_WAIT_POLICY=ACTIVE", "OMP_PLACES=cores", "OMP_NUM_THREADS='1\n2'"),
]


@pytest.mark.parametrize("seed", range(3))
def test_no_line_is_lost_and_merging_twice_equals_merging_once(seed):
    rng = random.Random(seed)
    for _ in range(150):
        chosen = rng.choices(LINES, k=rng.randrange(9)) + rng.choice([[], [], ["OPEN='never"]])
        body = "\n".join(chosen) + rng.choice(["", "\n"])
        body = body.replace("\n", rng.choice(["\n", "\r\n"]))
        existing = rng.choice(["", "\ufeff"]) + body

        once = merged(existing, OMP_NUM_THREADS="1")
        later = merged(once, OMP_PROC_BIND="close")

        assert merged(once, OMP_NUM_THREADS="1") == once, existing
        assert outside_block(once) == outside_block(later) == body.splitlines(), existing
        assert once.startswith("\ufeff") == existing.startswith("\ufeff")
        kept = {name: v for name, v in values(existing).items() if name != "MKL_NUM_THREADS"}
        assert values(once) == {**kept, "OMP_NUM_THREADS": "1"}, existing
        assert later.count(BEGIN) == 1
        assert "OMP_NUM_THREADS" not in values(later)


def test_lines_that_the_user_added_to_the_block_survive_the_next_export():
    added = "OMP_NUM_THREADS=1 # measured in May\nTOKEN=abc\n#: mine\n"
    edited = merged("", OMP_NUM_THREADS="1").replace("OMP_NUM_THREADS=1\n", added)
    again = merged(edited, OMP_NUM_THREADS="2")
    assert again.endswith(SUPERSEDED + added)
    assert values(again) == {"OMP_NUM_THREADS": "2", "TOKEN": "abc"}


def test_a_block_without_its_end_takes_no_line_with_it():
    edited = merged("", OMP_NUM_THREADS="1").replace(end_line(["OMP_NUM_THREADS"]), "A=1\n#: mine")
    assert merged(edited, OMP_NUM_THREADS="2").endswith("A=1\n#: mine\n")


def test_a_line_that_refers_to_a_superseded_variable_gets_the_new_value():
    existing = "OMP_NUM_THREADS=8\nJOBS=${OMP_NUM_THREADS}\n" + merged("", OMP_DYNAMIC="true")
    assert values(merged(existing, OMP_NUM_THREADS="1"))["JOBS"] == "1"


def test_a_file_of_export_lines_still_works_with_source(result, tmp_path):
    (path := tmp_path / "job.env").write_text("export A=1\nexport OMP_NUM_THREADS=8\n")
    result.to_env(path)
    once = path.read_text()
    result.to_env(path)
    script = ["bash", "-c", '. "$0"; /usr/bin/env', path]
    assert "OMP_NUM_THREADS=1" in subprocess.check_output(script, env={}, text=True).split()
    assert path.read_text() == once


@pytest.mark.parametrize(
    "existing",
    [
        "A=1\nexport TOKEN=hunter2 OMP_NUM_THREADS=8\n",
        "A=1\ndeclare -x MKL_NUM_THREADS=8\n",
        'A=1\nTOKEN="hunter2\nOMP_NUM_THREADS=8\nB="b"\n',
        "A=1\nTOKEN='hunter2\n" + merged("", OMP_DYNAMIC="true"),
    ],
)
def test_a_line_that_readers_disagree_on_leaves_the_file_unchanged(result, tmp_path, existing):
    (path := tmp_path / ".env").write_text(existing)
    with pytest.raises(ct.InputError, match="line 2") as caught:
        result.to_env(path)
    assert "hunter2" not in str(caught.value)
    assert path.read_text() == existing


def test_the_users_bytes_permissions_and_symlink_are_kept(result, tmp_path):
    original = b'\xef\xbb\xbfNAME=caf\xe9\r\nKEY="one\r\ntwo"\r\n'
    (real := tmp_path / "shared.env").write_bytes(original)
    real.chmod(0o640)
    (link := tmp_path / ".env").symlink_to(real)

    result.to_env(link)

    assert link.is_symlink()
    assert real.stat().st_mode & 0o777 == 0o640
    assert real.read_bytes() == original + result.to_env().encode()
    assert set(tmp_path.iterdir()) == {real, link}
