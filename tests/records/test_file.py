import json
import random

import pytest

import cputune as ct
from tests.simulation import QUIET, simulate


@pytest.fixture(scope="module")
def result():
    grid = {"threads": [1, 2], "affinity": ["cores"], "packed": [True]}
    return simulate(grid, lambda c: 1e-3 / c.get("threads", 1), QUIET)


@pytest.fixture
def path(result, tmp_path):
    return result.save(tmp_path / "run.jsonl")


def test_a_saved_result_is_json_lines_and_loads_whole(result, path):
    header, *entries = map(json.loads, path.read_text().splitlines())
    assert (header["format"], header["version"]) == ("cputune", 3)
    assert sum(entry["type"] == "slice" for entry in entries) > 10
    assert ct.load(path).summary == result.summary


def test_windows_line_ends_and_a_bom_change_nothing(result, path):
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert ct.load(path).summary == result.summary


@pytest.mark.slow
def test_a_file_cut_anywhere_after_its_header_loads(path):
    whole = path.read_bytes()
    start = whole.index(b"\n")
    for cut in [
        *range(start, start + 30),
        *random.Random(0).sample(range(start, len(whole) - 2), 100),
    ]:
        path.write_bytes(whole[:cut])
        loaded = ct.load(path)
        assert loaded.verdict.outcome == "unconfirmed"
        assert len(loaded.run.entries) >= whole[:cut].count(b"\n") - 1
        assert "baseline" in repr(loaded)
        assert "unchanged" in loaded.to_env()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('{"format"', "format", "does not start with a whole cputune header"),
        ('"version":3', '"version":99', "version 99 .* upgrade cputune"),
        ('"type":"slice"', '"type":"slice', "damaged at line"),
        ('"type":"slice"', '"type":"exec"', "damaged at line"),
        ('"calls":', '"calls":-', "damaged at line .* no calls"),
        ('"candidate":1', '"candidate":7', "damaged at line .* the header lacks"),
        ('"OMP_NUM_THREADS"', '"A=1\\nB"', "damaged at line 1 .* name"),
    ],
)
def test_a_damaged_file_is_named(path, old, new, message):
    path.write_text(path.read_text().replace(old, new, 1))
    with pytest.raises(ct.InputError, match=f"run.jsonl.* {message}"):
        ct.load(path)


def test_a_result_with_its_slices_removed_is_named_as_damaged(path):
    lines = path.read_text().splitlines(keepends=True)
    path.write_text("".join(line for line in lines if '"type":"slice"' not in line))
    with pytest.raises(ct.InputError, match=r"damaged .* slices behind its verdict are missing"):
        ct.load(path)


def test_save_replaces_its_own_file_only(result, path):
    whole = path.read_text()
    result.save(path)
    for foreign in ("notes", whole + "notes", whole.replace('"calls":', '"calls":1', 1)):
        path.write_text(foreign)
        with pytest.raises(ct.OverwriteError, match="overwrite=True"):
            result.save(path)
        assert path.read_text() == foreign
    assert result.save(path, overwrite=True).read_text() == whole
