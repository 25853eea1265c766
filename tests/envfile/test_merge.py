"""Result.to_env into a file that holds the user's own lines."""

import io
import random
import re
import subprocess
from functools import partial

import pytest
from dotenv import dotenv_values

import cputune as ct
from cputune.envfile.merge import BEGIN, COMMENT, SUPERSEDED, end_line, merge
from cputune.export.choice import Choice
from cputune.export.env import check_target, write_env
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
    *("", "  ", "# it's a comment \\", "#: looks like cputune's", "EMPTY=", "PLACE=~/x#y"),
    *("A=1", "B='x y'", "C=café # why", "D=${A}", "\tE=5 ", "F='x'y", 'G="$A/b":$A', "J=a\\ b"),
    *('KEY="-----BEGIN\nOMP_NUM_THREADS=3\n\n-----END"', "H='one\ntwo'", "I=$((1 + 2))"),
    *("OMP_NUM_THREADS=8", '  OMP_NUM_THREADS="4" # old', "MKL_NUM_THREADS=2"),
    *("OMP_WAIT_POLICY=ACTIVE", "OMP_PLACES=cores", "OMP_NUM_THREADS='1\n\n2'"),
]
COMMANDS = [
    *("export OMP_NUM_THREADS=8 \\\n  DB=prod", "export OMP_NUM_THREADS=8 http_proxy=x"),
    *("if true; then\n  OMP_NUM_THREADS=2\nelse\n  A=2\nfi", "OMP_NUM_THREADS=8;k=v", "unset A"),
    *("OMP_NUM_THREADS=8 true", "A=it's", "A=1 \\\nK=2", "OMP_NUM_THREADS=8&&k=v", "set -a"),
]
# Each export, and the variables that it supersedes.
EXPORTS = [
    ({"OMP_NUM_THREADS": "1"}, {"OMP_NUM_THREADS", "MKL_NUM_THREADS"}),
    ({"OMP_PLACES": "{0,1},{2}"}, {"OMP_PLACES"}),
    ({}, set()),
]
SHOW = r"""for file; do (. "$file"; declare -p $NAMES 2>/dev/null); printf '\0'; done"""
NAMES = {*["A", "B", "C", "D", "E", "F", "G", "H", "I", "J", "K", "KEY", "EMPTY", "PLACE"]} | {
    *("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OMP_WAIT_POLICY", "OMP_PLACES")
}


def random_lines(rng):
    share = rng.choice([0, 0.3, 1])
    return [
        f"export {line}" if "=" in line and rng.random() < share else line
        for line in rng.choices(LINES, k=rng.randrange(9))
    ]


def sourced(texts, folder):
    """For each text, what bash holds after `source`: by name, whether exported and the value."""
    paths = [folder / f"{number}.env" for number in range(len(texts))]
    for path, text in zip(paths, texts, strict=True):
        path.write_bytes(text.encode())
    command = ["bash", "-c", SHOW, "bash", *paths]
    shown = subprocess.check_output(command, env={"NAMES": " ".join(NAMES)}, text=True)
    pattern = r"(?ms)^declare -(.) (\w+)=(.*?)\n(?=declare -|\Z)"
    return [
        {name: (flag == "x", value) for flag, name, value in re.findall(pattern, part)}
        for part in shown.split("\0")[:-1]
    ]


def without(variables, names):
    return {name: value for name, value in variables.items() if name not in names}


@pytest.mark.slow
def test_only_the_tuned_variables_change_for_bash_and_python_dotenv(tmp_path):
    rng = random.Random(0)
    cases = []
    for _ in range(60):
        text = original = "\n".join(random_lines(rng)) + rng.choice(["", "\n"])
        for variables, rivals in rng.sample(EXPORTS, 2):
            text = merged(text, **variables)
            cases.append((original, text, variables, rivals))
    befores = sourced([case[0] for case in cases], tmp_path)
    afters = sourced([case[1] for case in cases], tmp_path)
    assert sum(map(len, befores)) > 200
    for (original, text, variables, rivals), old, new in zip(cases, befores, afters, strict=True):
        assert values(text) == without(values(original), rivals) | variables, original
        exported = "export " in original
        tuned = {name: (exported, f'"{value}"') for name, value in variables.items()}
        assert new == without(old, rivals) | tuned, original


def test_no_line_is_lost_and_merging_twice_equals_merging_once():
    rng = random.Random(1)
    for _ in range(60):
        body = "\n".join(random_lines(rng)) + rng.choice(["", "\n"])
        body = body.replace("\n", rng.choice(["\n", "\r\n"]))
        existing = rng.choice(["", "\ufeff"]) + body

        once = merged(existing, OMP_NUM_THREADS="1")
        later = merged(once, OMP_DYNAMIC="false")

        assert merged(once, OMP_NUM_THREADS="1") == once, existing
        assert outside_block(once) == outside_block(later) == body.splitlines(), existing
        assert once.startswith("\ufeff") == existing.startswith("\ufeff")
        assert SUPERSEDED not in later


def test_a_command_among_any_assignments_is_refused_by_its_line():
    rng = random.Random(2)
    for command in rng.choices(COMMANDS, k=60):
        before = "".join(f"{line}\n" for line in random_lines(rng))
        with pytest.raises(ct.InputError, match=f"line {before.count(chr(10)) + 1} "):
            merged(before + "\n".join([command, *random_lines(rng)]), OMP_NUM_THREADS="1")


@pytest.mark.parametrize(
    ("name", "text", "line"),
    [
        ("job.sh", "#!/bin/bash\n#SBATCH -c 8\nexport OMP_NUM_THREADS=8\nsrun app\n", 4),
        ("run.sh", "#!/bin/sh\nA=1 some-program\n", 2),
        ("run", "A=1 env\n", 1),
        ("Dockerfile", "FROM python\nENV OMP_NUM_THREADS=8\n", 1),
        ("app.service", "[Service]\nEnvironment=OMP_NUM_THREADS=8\n", 1),
        ("requirements.txt", "numpy==1.2\n", 1),
        ("pins.env", "# pins\nnumpy>=1.2\n", 2),
        (".env", "A=1\nB=2 c=3\n", 2),
    ],
)
def test_other_files_are_refused_before_and_after_a_sweep(result, tmp_path, name, text, line):
    (path := tmp_path / name).write_text(text)
    for attempt in (check_target, partial(write_env, Choice.of(result.summary, None))):
        with pytest.raises(
            ct.InputError, match=rf"{name} is unchanged: line {line} .*cputune\.env"
        ):
            attempt(path)
    assert path.read_text() == text


def test_unquoted_values_as_docker_and_python_dotenv_take_them_are_kept():
    existing = "URL=db://h?a=1&b=2\nKEY=a$(b;c\nTITLE=Our Shop\nE = 5\nJAVA=-Da=1 -Db=2\na.b=1\n"
    text = merged(existing + "OMP_PLACES=cores(4)\n", OMP_PLACES="threads")
    assert values(text) == values(existing) | {"OMP_PLACES": "threads"}
    assert existing in text


def test_a_variable_that_another_line_needs_is_not_unset():
    with pytest.raises(ct.InputError, match="line 2 takes its value from MKL_NUM_THREADS"):
        merged("MKL_NUM_THREADS=8\nJOBS=${MKL_NUM_THREADS}\n", OMP_NUM_THREADS="1")


def test_a_file_that_release_0_1_merged_gets_its_line_and_its_export_back():
    released = (
        "APP=prod\n"
        "# >>> cputune: the next export replaces this block\n"
        "#: Date: 2026-01-01\n"
        "OMP_NUM_THREADS=1\n"
        "# <<< cputune: OMP_NUM_THREADS\n"
        "# superseded by cputune: export OMP_NUM_THREADS=8\n"
    )
    assert merged(released, OMP_DYNAMIC="false").endswith("\nexport OMP_NUM_THREADS=8\n")
    assert "\nexport OMP_NUM_THREADS=2\n" in merged(released, OMP_NUM_THREADS="2")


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
