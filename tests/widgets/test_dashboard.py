"""The dashboard's widgets, driven from Python."""

import threading

import psutil
import pytest

import cputune as ct
from cputune.widgets import controls, history
from cputune.widgets.canvas import Canvas
from cputune.widgets.runner import Runner
from tests.charts.support import hostile, known
from tests.simulation import fake_machine, simulate

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def form(workload=None, **machine):
    made = controls.Controls(workload, fake_machine(**machine), lambda: None)
    made.refresh()
    return made


def test_the_count_follows_the_ticks():
    made = form()
    assert made.estimate.startswith("16 configurations, about")
    made.rows["threads"].others.value = "3"
    made.rows["fused"].tick([])
    assert made.estimate.startswith("12 configurations")
    assert made.sweep[1]["threads"] == [1, 2, 3]
    assert "fused" not in made.sweep[1]


def test_a_function_gets_its_own_axes_and_lets_cputune_choose():
    made = form(ct.function(sorted, [2, 1]))
    assert {"threads", "blas_threads"} <= made.rows.keys()
    assert not {"backend", "packed", "fused"} & made.rows.keys()
    assert made.sweep[1] == {"objective": "latency", "budget": 120}
    made.automatic.value, made.variables.value = False, "CHUNK=1,2"
    assert made.sweep[1]["env"] == {"CHUNK": ["1", "2"]}


def test_what_does_not_apply_is_disabled_with_the_reason():
    made = form(can_pin=False, system="macOS")
    made.layer.kind.value = "gemm"
    for axis, value, reason in (("fused", True, "nothing to fuse"), ("affinity", "cores", "macOS")):
        assert made.rows[axis].boxes[value].disabled
        assert reason in made.rows[axis].remark.value
        assert value not in made.sweep[1][axis]
    made.layer.kind.value = "fc"
    assert made.sweep[1]["fused"] == [False, True]


def test_an_error_stands_beside_its_control_and_blocks_run():
    board = ct.dashboard()
    rows, layer = board.controls.rows, board.controls.layer
    for control, bad, remark, words in (
        (rows["threads"].others, "0", rows["threads"].remark, "threads=0"),
        (rows["affinity"].others, "8000", rows["affinity"].remark, "CPU 8000"),
        (layer.sizes["fc"][0], -1, layer.remark, "batch=-1"),
    ):
        good, control.value = control.value, bad
        assert words in remark.value
        assert board.run_button.disabled
        control.value = good
        assert words not in remark.value
        assert not board.run_button.disabled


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


def test_a_workloads_own_axes_get_rows_in_its_own_words():
    class Tiled(ct.Workload):
        axes = (ct.Axis("block", (32, 64)), ct.Axis("turn", (False, True), words=("no", "yes")))
        prepare = None

    made = form(Tiled())
    made.automatic.value = False
    made.rows["block"].tick([64])
    assert [box.description for box in made.rows["turn"].boxes.values()] == ["no", "yes"]
    assert (made.sweep[1]["block"], made.sweep[1]["turn"]) == ([64], [False, True])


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


def test_a_failing_workload_shows_its_error_and_leaves_no_file(tmp_path):
    board = ct.dashboard(ct.function(int, "<b>no number</b>"))
    board.run()
    assert board.wait() is None
    assert "&lt;b&gt;no number" in board.notice.value
    assert not board.run_button.disabled
    assert not list((tmp_path / "cputune-runs").iterdir())


def test_every_worker_is_suspended_during_a_redraw():
    running, ended, earlier = [], [], set(psutil.Process().children())

    def redraw(update):
        if update.stage == "racing":
            children = set(psutil.Process().children()) - earlier
            workers = [c for c in children if "cputune.worker.main" in " ".join(c.cmdline())]
            _, alive = psutil.wait_procs(workers, 0.1)  # time for the signal to arrive
            running.extend(worker.status() != psutil.STATUS_STOPPED for worker in alive)
            runner.stop.set()
        runner.hurry()

    workload = ct.function(sorted, [2, 1])
    runner = Runner(workload, {"env": {"A": [1]}}, redraw, lambda *outcome: ended.extend(outcome))
    runner.thread.start()
    runner.thread.join()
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
