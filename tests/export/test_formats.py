import json
import os
from dataclasses import replace
from functools import cache
from pathlib import Path

import pytest

import cputune as ct
from cputune.api.compare import named
from cputune.export import formats
from cputune.present import fragments
from cputune.records.entries import Failure
from cputune.records.run import Run
from cputune.shell.output import print_json
from tests.charts.support import known
from tests.simulation import simulate

SETTINGS = [name for name in formats.names() if formats.find(name).of_row]


@cache
def no_winner():
    return simulate({"threads": [1]}, lambda _: 1e-3)


def test_the_named_methods_are_formats():
    result = known()
    assert result.export("env", row=1) == result.to_env(row=1)
    assert result.export("python") == result.to_python()
    assert result.to_code() in result.export("code")


def test_an_unknown_format_or_option_is_named():
    with pytest.raises(ct.InputError, match="no format 'yaml'; use one of env, python"):
        known().export("yaml")
    with pytest.raises(ct.InputError, match="'colour'; it takes instance"):
        known().export("env", colour=1)


@pytest.mark.parametrize("name", SETTINGS)
def test_no_winner_leaves_an_earlier_export_alone(name, tmp_path):
    path = known().export(name, tmp_path / formats.find(name).file_name)
    before = path.read_bytes()
    with pytest.warns(UserWarning, match="no winner, so .* is unchanged") as caught:
        no_winner().export(name, path, overwrite=True)
    assert (path.read_bytes(), caught[0].filename) == (before, __file__)
    no_winner().export(name, path, row=1)
    assert path.read_bytes() != before


@pytest.mark.parametrize("comment", [("#", ""), None])
def test_a_new_format_never_replaces_an_edited_file(comment, tmp_path, monkeypatch):
    own = ct.Format(lambda choice: json.dumps(choice.row.index), "row", comment=comment)
    monkeypatch.setitem(formats._BUILT_IN, "row", own)
    path = known().export("row", tmp_path / "row", row=1)
    if comment:
        assert known().export("row", path, row=2).read_text().startswith("2\n# Checksum")
    else:
        assert path.read_text() == "1"
    path.write_text(edited := "9" + path.read_text())
    with pytest.raises(ct.OverwriteError):
        known().export("row", path)
    assert path.read_text() == edited
    assert known().export("row", path, row=3, overwrite=True).read_text().startswith("3")


@pytest.mark.parametrize("field", ["kind", "name", "digest"])
def test_save_replaces_only_the_same_workloads_result(field, tmp_path):
    path, header = no_winner().save(tmp_path / "run.jsonl"), known().run.header
    before = known().save(path).read_bytes()
    workload = replace(header.workload, **{field: "other"})
    other = ct.Result(Run(replace(header, workload=workload)))
    with pytest.raises(ct.OverwriteError, match="holds a result for"):
        other.save(path)
    assert path.read_bytes() == before
    assert ct.load(other.save(path, overwrite=True)).run.header.workload == workload


@pytest.mark.parametrize(
    "path",
    ["x" * 300, "x/" * 3000 + "y", "~nouser/a", "a\0b", "\ud800", "", "loop", "file/a", 3],
    ids=lambda path: ascii(path)[:12],
)
def test_an_unusable_path_is_refused_in_one_short_line(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("loop").symlink_to("loop")
    Path("file").touch()
    for use in (ct.load, known().save, known().to_env, known().to_python):
        with pytest.raises(ct.InputError) as caught:
            use(path)
        assert str(caught.value).isprintable()
        assert len(str(caught.value)) < 400


def test_an_inaccessible_folder_is_refused(tmp_path):
    (tmp_path / "shut").mkdir(mode=0)
    result, user = known(), os.geteuid()
    result.to_python()  # another user may not be able to import what this needs
    uses = (ct.load, result.save, result.to_env, result.to_python)
    os.seteuid(user or 65534)  # root may enter any folder
    try:
        for use in uses:
            for name in ("shut/a", "shut/inner/a"):
                with pytest.raises(ct.InputError, match=r"[Pp]ermission denied"):
                    use(tmp_path / name)
    finally:
        os.seteuid(user)


@pytest.mark.slow
def test_a_comparison_names_its_failures():
    error = ct.BaselineError("it raises")
    error.add_note("<b>why</b>")
    for results in ([known()], []):
        both = named(results, {"broken": error})
        assert (len(both), both.failures) == (len(results), {"broken": error})
        assert "broken failed: it raises\n<b>why</b>" in repr(both)
        assert "&lt;b&gt;why" in both._repr_html_()


@pytest.mark.slow
def test_the_workloads_own_text_is_shown_but_never_written(tmp_path, capsys):
    secret, run = "postgres://me:hunter2@db", known().run
    failure = Failure(1, "failed", "it raised OSError", detail=f"Traceback\nOSError: {secret}")
    result = ct.Result(Run(run.header, [*run.entries, failure]))
    summary = result.summary
    shown = [repr(result), result.frame.message[1], fragments.details(summary, summary.rows[1])]
    assert all(secret in text for text in shown)
    print_json(result, str)
    written = [capsys.readouterr().out, result.save(tmp_path / "run.jsonl").read_text()]
    written += map(result.export, formats.names())
    assert "it raised OSError" in written[0]
    assert not any("hunter2" in text for text in written)
