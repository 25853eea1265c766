"""The folder beside a snippet, and the snippet's way to the runtime in it."""

import os
import shutil
import stat
import sys
from dataclasses import replace

import pytest

import cputune as ct
from cputune import disk
from cputune.export import snippet
from cputune.export.folder import zipped
from tests.simulation import fake_machine, simulate, simulated_header

FUNCTIONS = """
def load(name="scale"):
    return _runtime(name).Scale((FILES / "model/weights").read_text())
"""
RUNTIME = {
    "runtime/__init__.py": b"",
    "runtime/factor.py": b"FACTOR = 2\n",
    "runtime/scale.py": (
        b"from .factor import FACTOR\n"
        b"class Scale:\n"
        b"    def __init__(self, text): self.text = text\n"
        b"    def __call__(self): return self.text * FACTOR\n"
    ),
}


@pytest.fixture
def shipping(monkeypatch):
    """Gives a result whose workload ships these files."""

    def result(files, grid=None, machine=None, functions=FUNCTIONS):
        class Shipping(ct.Workload):
            snippet = staticmethod(lambda parameters, options: functions if files else "")
            snippet_files = staticmethod(lambda parameters, options: files)

        monkeypatch.setattr(snippet, "saved_class", lambda record: Shipping)
        header = simulated_header(grid or {"threads": [1]}, machine or ct.machine(), "throughput")
        return simulate(header, lambda configuration: 1e-3 if configuration else 2e-3)

    return result


def tree(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def test_files_are_copied_through_links_and_other_users_can_read_them(shipping, tmp_path):
    (tmp_path / "blob").write_bytes(b"weights")
    (tmp_path / "blob").chmod(0o600)
    (tmp_path / "link").symlink_to("blob")
    before = os.umask(0o022)
    try:
        shipping({"model/weights": tmp_path / "link"}).to_python(tmp_path / "fast.py")
    finally:
        os.umask(before)
    folder = tmp_path / "fast_files"
    assert (folder / "model/weights").read_bytes() == b"weights"
    paths = (folder, folder / "model", folder / "model/weights")
    assert [stat.S_IMODE(path.lstat().st_mode) for path in paths] == [0o755, 0o755, 0o644]


def test_an_own_folder_is_replaced_whole_and_removed_when_none_is_needed(shipping, tmp_path):
    path, folder = tmp_path / "fast.py", tmp_path / "fast_files"
    shipping({"old": b"1"}).to_python(path)
    (folder / "__pycache__").mkdir()
    (folder / "__pycache__/old.pyc").write_bytes(b"compiled")
    shipping({"new": b"2"}).to_python(path)
    assert tree(folder).keys() == {"new", "checksum"}
    shipping({}).to_python(path)
    assert os.listdir(tmp_path) == ["fast.py"]


EDITS = {
    "a changed file": lambda folder: (folder / "a").write_bytes(b"9"),
    "an added file": lambda folder: (folder / "notes").write_bytes(b"mine"),
    "a renamed file": lambda folder: (folder / "a").rename(folder / "b"),
    "a foreign folder": lambda folder: (folder / "checksum").unlink(),
    "a changed snippet": lambda folder: (folder.parent / "fast.py").write_text("mine = 1\n"),
}


@pytest.mark.parametrize("edit", EDITS)
def test_nothing_is_written_over_the_users_work_unless_that_is_asked(edit, shipping, tmp_path):
    shipping({"a": b"1"}).to_python(tmp_path / "fast.py")
    EDITS[edit](tmp_path / "fast_files")
    before, result = tree(tmp_path), shipping({"a": b"2"}, {"threads": [2]})
    with pytest.raises(ct.OverwriteError):
        result.to_python(tmp_path / "fast.py")
    assert tree(tmp_path) == before
    result.to_python(tmp_path / "fast.py", overwrite=True)
    assert tree(tmp_path).keys() == {"fast.py", "fast_files/a", "fast_files/checksum"}
    assert (tmp_path / "fast_files/a").read_bytes() == b"2"


def test_an_export_with_no_folder_leaves_the_users_own_alone(shipping, tmp_path):
    (tmp_path / "fast_files").mkdir()
    (tmp_path / "fast_files/notes").write_bytes(b"mine")
    shipping({}).to_python(tmp_path / "fast.py", overwrite=True)
    assert tree(tmp_path / "fast_files") == {"notes": b"mine"}


def test_overwriting_a_linked_folder_leaves_its_target_alone(shipping, tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/notes").write_bytes(b"mine")
    (tmp_path / "fast_files").symlink_to("data")
    shipping({"a": b"1"}).to_python(tmp_path / "fast.py", overwrite=True)
    assert tree(tmp_path / "data") == {"notes": b"mine"}


@pytest.mark.parametrize("failing", ["a copy", "a name", "the snippet"])
def test_a_failure_half_way_leaves_the_old_pair(failing, shipping, tmp_path, monkeypatch):
    def full(*_):
        raise ct.CputuneError("the disk is full")

    shipping({"a": b"1"}).to_python(tmp_path / "fast.py")
    before = tree(tmp_path)
    bad = {"a copy": {"b": tmp_path / "absent"}, "a name": {"../../b": b""}}.get(failing, {})
    if not bad:
        monkeypatch.setattr(disk, "write_atomically", full)
    with pytest.raises(ct.CputuneError):
        shipping({"a": b"2", **bad}, {"threads": [2]}).to_python(tmp_path / "fast.py")
    assert tree(tmp_path) == before
    assert sorted(os.listdir(tmp_path)) == ["fast.py", "fast_files"]


WITHOUT_CPUTUNE = "import pickle, runpy, sys; sys.modules['cputune'] = None\n"


@pytest.mark.slow
def test_two_snippets_keep_their_own_runtimes_and_pickles_outlive_a_move(
    shipping, tmp_path, python
):
    for name, factor in (("one", b"FACTOR = 2"), ("two", b"FACTOR = 3")):
        (tmp_path / name).mkdir()
        files = RUNTIME | {"runtime/factor.py": factor, "model/weights": name.encode()}
        shipping(files).to_python(tmp_path / name / "tuned.py")
    source = """
both = [runpy.run_path(f"{name}/tuned.py")["load"]() for name in ("one", "two")]
print(*(scale() for scale in both))
open("saved", "wb").write(pickle.dumps(both[1]))
"""
    assert python(WITHOUT_CPUTUNE + source).stdout == "oneone twotwotwo\n"
    (tmp_path / "two").rename(tmp_path / "moved")
    source = "import moved.tuned; print(pickle.load(open('saved', 'rb'))())"
    assert python(WITHOUT_CPUTUNE + source).stdout == "twotwotwo\n"


@pytest.mark.slow
def test_without_its_folder_a_snippet_uses_cputune_or_says_what_is_missing(
    shipping, tmp_path, python
):
    shipping(RUNTIME).to_python(tmp_path / "fast.py")
    shutil.rmtree(tmp_path / "fast_files")
    source = """
import fast
try:
    print(fast._runtime("pinning").__name__)
except ImportError as error:
    print(error)
"""
    assert python(source).stdout == "cputune.runtime.pinning\n"
    assert "put fast_files/ beside this file, or install" in python(WITHOUT_CPUTUNE + source).stdout


@pytest.mark.slow
def test_a_snippet_with_a_folder_pins_without_cputune(shipping, tmp_path, python, two_cpus):
    grid = {"threads": [1], "affinity": [str(two_cpus[1])]}
    shipping(RUNTIME, grid).to_python(tmp_path / "fast.py", row=1)
    source = "import os, fast; fast.apply(); print(*os.sched_getaffinity(0), sys.meta_path[0])"
    printed = python(WITHOUT_CPUTUNE + source).stdout
    assert printed.startswith(f"{two_cpus[1]} <")
    assert "MaskKeeper" in printed


@pytest.mark.long
def test_a_snippet_is_checked_with_its_folder(shipping, tmp_path):
    files = RUNTIME | {"model/weights": b"x"}
    functions = f"{FUNCTIONS}\nassert load()() == 'xx'"
    path = shipping(files, functions=functions).to_python(tmp_path / "fast.py")
    work = ct.command([sys.executable, "-c", "print(1)"])
    assert ct.check(path, work, budget=20).verdict.outcome != "wrong"
    (tmp_path / "fast_files/model/weights").unlink()
    assert ct.check(path, work, budget=20).verdict.outcome == "wrong"


PINNED = {"threads": [2], "affinity": ["cores"], "bind": [True], "packed": [True]}


@pytest.mark.parametrize(
    ("grid", "cpus", "with_runtime", "limit"),
    [
        ({"threads": [2], "packed": [True]}, 64, True, 112),
        (PINNED, 64, False, 150),
        (PINNED | {"instances": [2], "MALLOC_ARENA_MAX": ["1"]}, 4, False, 150),
        (PINNED | {"instances": [12]}, 24, False, 150),
    ],
)
def test_a_snippet_stays_short(grid, cpus, with_runtime, limit, shipping):
    machine = replace(fake_machine(cpus), online=cpus)
    text = shipping(RUNTIME if with_runtime else {}, grid, machine).to_python(row=1)
    assert len(text.replace(FUNCTIONS, "").splitlines()) <= limit
    assert max(map(len, text.splitlines())) <= 120


def test_each_of_many_processes_has_its_own_settings(shipping):
    result = shipping({}, PINNED | {"instances": [4]}, fake_machine(8))
    exec(result.to_python(row=1), tuned := {})
    assert [each["cpus"] for each in tuned["SETTINGS"]] == [[0, 1], [2, 3], [4, 5], [6, 7]]
    assert tuned["SETTINGS"][3]["variables"]["OMP_PLACES"] == "{6},{7}"
    assert tuned["SETTINGS"][3]["variables"]["OMP_NUM_THREADS"] == "2"


def test_a_zip_too_large_for_a_browser_is_refused_with_a_way_out(tmp_path):
    with (tmp_path / "sparse").open("wb") as file:
        file.truncate(3 * 2**30)
    with pytest.raises(ct.CputuneError, match=r"takes 3\.0 GiB.* 2\.0 GiB; save it"):
        zipped("fast.py", b"", {"weights": tmp_path / "sparse"})
