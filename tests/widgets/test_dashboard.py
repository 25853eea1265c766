"""The dashboard's widgets, driven from Python."""

import threading
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

import cputune as ct
from cputune.shell.lab import DEFAULT_FOLDER, copy_notebooks
from cputune.widgets import history
from cputune.widgets.canvas import Canvas
from cputune.widgets.runner import Runner
from cputune.widgets.stop_button import StopButton
from tests.charts.support import hostile, known
from tests.real import sleeper
from tests.simulation import simulate

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_selected_row_is_exported_and_a_failed_one_says_why():
    panel = ct.dashboard(known()).panel
    assert "OMP_NUM_THREADS=2" in panel.exports.handover.text
    panel.canvas.selected = 1
    assert panel.row.value == 1
    assert "OMP_NUM_THREADS=1" in panel.exports.handover.text
    panel = ct.dashboard(hostile()).panel
    panel.row.value = 2
    assert "failed: &lt;img" in panel.details.value
    assert panel.exports.save.disabled
    assert not panel.exports.handover.text


def test_a_stopped_sweep_selects_the_verdicts_row_which_replaces_settings_if_asked(tmp_path):
    run = known().run.snapshot()
    run.add(verdict := replace(known().verdict, outcome="unconfirmed"))
    panel = ct.dashboard(ct.Result(run)).panel
    assert panel.row.value == verdict.candidate != 0
    assert "Continue" not in panel.verdict.value  # a result on its own has no such button
    (tmp_path / "cputune.env").write_text("OMP_NUM_THREADS=7\n")
    panel.exports.save.click()
    assert (tmp_path / "cputune.env").read_text() == "OMP_NUM_THREADS=7\n"
    panel.exports.replace.click()
    assert "OMP_NUM_THREADS=2" in (tmp_path / "cputune.env").read_text().splitlines()


def test_options_are_explained_where_they_apply_and_typed_code_is_only_shown_as_code():
    exports = ct.dashboard(known()).panel.exports
    assert exports.options.layout.display == "none"
    exports.format.value, exports.typed_code = "compose", "ct.function(fetch, 10)"
    assert "service=web names" in exports.remark.value
    for name in ("code", "html"):
        exports.format.value = name
        assert ("fetch, 10" in exports.handover.text) == (name == "code")


def test_save_keeps_the_users_files(tmp_path):
    exports = ct.dashboard(known()).panel.exports
    (tmp_path / "cputune.env").write_text("TOKEN=mine\n")
    (tmp_path / "tuned.py").write_text("mine = True\n")
    exports.save.click()
    lines = (tmp_path / "cputune.env").read_text().splitlines()
    assert {"TOKEN=mine", "OMP_NUM_THREADS=2"} <= set(lines)
    exports.format.label = "Python snippet"
    exports.save.click()
    assert (tmp_path / "tuned.py").read_text() == "mine = True\n"
    assert "choose another name" in exports.remark.value


def test_save_after_a_sweep_with_no_winner_keeps_the_earlier_one(tmp_path):
    exports = ct.dashboard(simulate({"threads": [1]}, lambda _: 1e-3)).panel.exports
    for name, file in (("env", "cputune.env"), ("python", "tuned.py")):
        before = known().export(name, tmp_path / file).read_text()
        exports.format.value = name
        exports.save.click()
        assert (tmp_path / file).read_text() == before
        assert f"no winner, so {file} is unchanged" in exports.remark.value


@pytest.mark.parametrize("folder", ["x" * 300, "/dev/null/runs"], ids=["long", "under a file"])
def test_an_unusable_folder_lists_nothing(folder):
    assert len(ct.dashboard(ct.function(sorted, [1]), folder=folder).earlier.options) == 1


def test_earlier_sweeps_are_reopened_and_a_damaged_one_is_named(tmp_path):
    good, damaged = (history.new_file(tmp_path / "cputune-runs", "../a b") for _ in range(2))
    assert good != damaged
    known().save(good)
    damaged.write_text("no header")
    board = ct.dashboard()
    board.earlier.value = good
    assert board.result.verdict.speedup == pytest.approx(4.5)
    board.earlier.value = damaged
    assert damaged.name in board.notice.value
    assert (board.result, board.panel.verdict.value) == (None, "")
    assert "4.50x" not in str(board.page.kept)
    endings = [label.split(" · ")[1] for label, _ in board.earlier.options[1:]]
    assert endings == ["cut short or damaged", "improved 4.50x"]


def test_a_failing_workload_shows_its_error_and_leaves_no_file(tmp_path):
    board = ct.dashboard(ct.function(int, "<b>no number</b>"))
    board.run()
    assert board.wait() is None
    assert "&lt;b&gt;no number" in board.notice.value
    assert not board.run_button.disabled
    assert not list((tmp_path / "cputune-runs").iterdir())


def test_every_worker_is_suspended_during_a_redraw():
    running, ended, earlier = [], [], set(psutil.Process().children())

    def redraw(runner, update):
        if update.stage == "racing":
            children = set(psutil.Process().children()) - earlier
            workers = [c for c in children if "cputune.worker.main" in " ".join(c.cmdline())]
            _, alive = psutil.wait_procs(workers, 0.1)  # time for the signal to arrive
            running.extend(worker.status() != psutil.STATUS_STOPPED for worker in alive)
            runner.stop.set()
        runner.hurry()

    workload = ct.function(sorted, [2, 1])
    watcher = SimpleNamespace(redraw=redraw, ended=lambda _, *outcome: ended.extend(outcome))
    runner = Runner("nap", None, partial(ct.sweep, workload, env={"A": [1]}), watcher)
    runner.start()
    runner.done.wait()
    assert ended[1] == ""
    assert running == [False, False]
    assert ended[0].verdict.outcome == "unconfirmed"


def test_the_sweep_waits_for_the_pages_answer_but_not_for_a_page_that_is_gone():
    canvas, order = Canvas(), []

    def answer(content):
        order.append("answered")
        canvas._handle_custom_msg({"painted": content["paint"]}, [])

    canvas._handle_custom_msg({"shown": True}, [])
    canvas.send = lambda content: threading.Timer(0.1, answer, [content]).start()
    canvas.await_paint(lambda: False)
    assert order == ["answered"]
    canvas.send = lambda content: None
    canvas.await_paint(lambda: False)
    canvas.await_paint(lambda: pytest.fail("it waited again for a page that had not answered"))


def test_something_else_is_refused():
    with pytest.raises(ct.InputError, match=r"builtin_function_or_method.*ct\.function"):
        ct.dashboard(sorted)


def test_a_new_dashboard_takes_over_a_running_sweep_and_both_get_its_result():
    old = ct.dashboard(ct.function(time.sleep, 600))
    old.run()
    new = ct.dashboard()
    assert new.run_button.disabled
    new.stop()
    assert new.wait(60) is old.wait(60) is not None
    assert new.result.verdict.outcome == "unconfirmed"


def test_a_stop_that_waited_behind_a_cell_spares_the_next_sweep():
    stops = []
    button = StopButton(lambda: stops.append(button.sweep))
    button.arm(True)
    first = button.sweep
    button.arm(False)
    button.arm(True)
    for sweep in (first, button.sweep):
        button._handle_custom_msg({"stop": sweep}, [])
    assert stops == [button.sweep] != [first]


def test_lab_inside_its_own_folder_opens_that_copy(tmp_path, monkeypatch):
    copy_notebooks(DEFAULT_FOLDER)
    (tmp_path / DEFAULT_FOLDER / "cputune-runs").mkdir()
    for inside in ("", "cputune-runs"):
        monkeypatch.chdir(tmp_path / DEFAULT_FOLDER / inside)
        assert "already has the notebooks" in copy_notebooks(DEFAULT_FOLDER)[0]
        assert not DEFAULT_FOLDER.exists()


def test_continue_goes_on_from_a_stopped_sweep_in_the_same_file(monkeypatch):
    board = ct.dashboard(sleeper())
    board.controls.reread()
    monkeypatch.setattr(board.controls, "reread", lambda: None)
    board.controls.sweep = sleeper(), {"env": {"MODE": ["fast"]}}
    monkeypatch.setattr("cputune.widgets.runner.MIN_REDRAW_GAP_S", 0)
    monkeypatch.setattr("cputune.widgets.runner.MEASURING_PER_REDRAW", 0)
    board.redraw = lambda runner, update: update.stage == "confirming" and board.stop()
    board.run()
    stopped = board.wait(60)
    assert stopped.verdict.outcome == "unconfirmed"
    assert board.continue_button.layout.display != "none"
    board.redraw = lambda runner, update: None
    board.continue_button.click()
    finished = board.wait(60)
    assert finished.verdict.improved
    assert finished.run.heats("race") == stopped.run.heats("race")
    assert board.continue_button.layout.display == "none"
    assert [ct.load(path).verdict for path in Path("cputune-runs").iterdir()] == [finished.verdict]
