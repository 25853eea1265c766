import sys

from cputune.present import progress
from cputune.present.progress import display
from cputune.records.progress import Progress

STAGES = ("waiting", "waiting", "starting", "racing", "racing", "confirming", "done")


def shown(**options):
    with display(**options) as show:
        for stage in STAGES:
            show(Progress(stage, stage, 0.5))


def test_a_terminal_sees_one_line_that_is_gone_at_the_end(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    with display() as show:
        show(Progress("racing", "Round\n1\x1b", 0.3))
    line = "cputune: [###-------]  30% Round 1 "
    assert capsys.readouterr() == ("", f"\r{line}\r{' ' * len(line)}\r")


def test_several_machines_share_the_bar(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    with display() as show:
        show(Progress("done", "Done", 1), "big")
        show(Progress("racing", "Round 1", 0.2), "small")
    assert "[######----]  60% small: Round 1" in capsys.readouterr().err


def test_a_notebook_is_not_repainted_during_the_race(capsys, monkeypatch):
    monkeypatch.setattr(progress, "_in_notebook", lambda: True)
    shown()
    out = capsys.readouterr().out
    assert "confirming" in out
    assert "racing" not in out


def test_a_log_gets_only_the_reason_for_a_wait_and_only_once(capsys):
    shown()
    assert capsys.readouterr() == ("", "cputune: waiting.\n")


def test_a_log_can_get_each_stage_once(capsys):
    shown(log_stages=True)
    stages = ("waiting", "starting", "racing", "confirming")
    assert capsys.readouterr().err.splitlines() == [f"cputune: {stage}." for stage in stages]
