import sys

import cputune as ct
from cputune.engine.contract import Progress
from cputune.present.status import StatusLine
from tests.real import sleeper


def test_a_terminal_sees_one_line_that_is_gone_at_the_end(capsys, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    result = ct.sweep(sleeper(), allocator=["system"])
    shown = capsys.readouterr().out
    assert shown.startswith("\rcputune: Starting the baseline (0%)")
    assert "\n" not in shown
    assert shown.split("\r")[-2].isspace()
    assert "# supply nap as in the original sweep" in result.to_code()


def test_a_log_gets_only_the_reason_for_a_wait_and_only_once(capsys):
    line = StatusLine()
    for stage in ("waiting", "waiting", "starting", "racing", "confirming", "done"):
        line(Progress(stage, stage, 0.5))
    line.clear()
    assert capsys.readouterr() == ("", "cputune: waiting.\n")
