"""The tuner in JupyterLab at 1280x800. The tests share one server and one page."""

import zipfile
from contextlib import suppress

import nbformat
import psutil
import pytest
from nbconvert import HTMLExporter
from playwright.sync_api import expect

import cputune as ct
from tests.charts.support import hostile
from tests.widgets.lab import TIMEOUT_MS, button, chromium, field, open_lab, shot, start, until

pytestmark = [
    pytest.mark.long,
    pytest.mark.skipif(not chromium(), reason="Chromium is not on PATH"),
]
expect.set_options(timeout=TIMEOUT_MS)

BARS = ".ct-result .mark-rect path[stroke]"
TUNER_CELL = 1
NAP = """
import time
data = [3, 1, 2]
def nap(data, seconds=0.004):
    time.sleep(seconds)
    return sorted(data)
"""


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with open_lab(tmp_path_factory.mktemp("lab")) as lab:
        yield lab
        assert (lab.outside, lab.errors) == ([], [])


@pytest.fixture
def board(lab):
    """The tuner's dashboard, idle."""
    board = lab.page.locator(".ct-dashboard").first
    if not board.is_visible():
        lab.run_cell(TUNER_CELL)
    expect(button(board, "Run")).to_be_enabled()
    return board


def pick_long_nap(lab, board):
    lab.python(NAP)
    button(board, "From this notebook").click()
    field(board, "function or model").select_option("nap")
    field(board, "arguments (Python)").fill("data, seconds=0.7")
    field(board, "params").fill("seconds=0.701,0.702")
    field(board, "Let cputune choose").uncheck()
    expect(board.locator(".ct-status")).to_contain_text("configuration")


def headline(result):
    return str(result.verdict).splitlines()[0]


def newest(lab):
    return ct.load(max((lab.folder / "cputune-runs").iterdir()))


def test_run_is_on_the_first_screen_and_what_is_ticked_is_what_runs(lab, board):
    expect(button(board, "Run")).to_be_in_viewport(ratio=1)
    status = board.locator(".ct-status")
    field(board, "batch").fill("2.7")
    expect(status).to_contain_text("batch=2.7 is not valid")
    field(board, "batch").fill("4")
    field(board, "onnxruntime").uncheck()
    expect(field(board, "packed")).to_be_disabled()
    assert lab.python("print(tuner.controls.sweep[1]['backend'])") == "['numpy']"

    button(board, "More axes").press("Enter")
    field(board, "env").fill("OMP_PLACES=cores,threads")
    expect(board).to_contain_text("OMP_PLACES: cores | threads")
    field(board, "env").fill("OMP_NUM_THREADS=0,-1,abc")
    expect(status).to_contain_text("OMP_NUM_THREADS=0 is not valid")
    button(board, "More axes: env").press("Space")
    expect(status).to_contain_text("OMP_NUM_THREADS=0 is not valid")
    lab.python("tuner.controls.axes.variables.value = ''")

    while (ticked := board.locator(".ct-chip :checked:enabled")).count():
        ticked.first.click()
    button(board, "Run").click()
    expect(board.locator(".ct-error")).to_contain_text("Nothing is ticked")
    assert not (lab.folder / "cputune-runs").exists()


@pytest.fixture(scope="module")
def finished(lab):
    """The result of a function of the notebook's, set up and run with the keyboard alone."""
    board, keys = lab.page.locator(".ct-dashboard").first, lab.page.keyboard
    if not board.is_visible():
        lab.run_cell(TUNER_CELL)
    lab.python(f"{NAP}\nimport os; before = dict(os.environ)")

    def tab_to(control):
        expect(control).to_be_visible()
        for _ in range(40):
            keys.press("Tab")
            if control.evaluate("control => control === document.activeElement"):
                return
        pytest.fail(f"Tab does not reach {control}")

    button(board, "From this notebook").press("Enter")
    tab_to(field(board, "function or model"))
    keys.type("dd")  # the notebook's shortcut for deleting the cell
    tab_to(field(board, "arguments (Python)"))
    keys.type("data")
    tab_to(field(board, "params"))
    keys.type("seconds=0.001,0.008")
    tab_to(field(board, "Let cputune choose"))
    keys.press("Space")
    expect(board.locator(".ct-status")).to_contain_text("2 configurations")
    tab_to(button(board, "Run"))
    keys.press("Enter")
    expect(button(board, "Run")).to_be_disabled()
    expect(button(board, "Run")).to_be_enabled()
    return newest(lab)


def test_run_draws_the_rows_and_the_verdict(lab, board, finished):
    assert finished.best == {"seconds": 0.001}
    expect(board.locator(".ct-sentence")).to_have_text(headline(finished))
    expect(board.locator(BARS)).to_have_count(3)
    expect(field(board, "saved")).to_contain_text(f"improved {finished.verdict.speedup:.2f}x")
    assert (
        lab.python("print(before == dict(os.environ), tuner.panel.canvas._watched)") == "True True"
    )
    assert board.evaluate("board => board.scrollWidth <= board.clientWidth")


def test_a_row_clicked_by_its_name_is_exported_under_the_name_typed(lab, board, finished):
    board.locator(".ct-result text", has_text="[2]").click()
    field(board, "Export").select_option("Python snippet")
    expect(board.locator(".ct-export pre")).to_contain_text("Settings: seconds=0.008")
    expect(field(board, "file")).to_have_value("tuned.py")
    field(board, "file").fill("mine.py")
    field(board, "Export").select_option("Show as code")
    expect(board.locator(".ct-export pre")).to_contain_text("ct.sweep(")
    button(board, "Copy").click()
    expect(button(board, "Copied")).to_be_visible()
    typed = finished.to_code().replace("*args", "data").replace("supply args", "supply data")
    assert typed in lab.page.evaluate("navigator.clipboard.readText()")
    field(board, "Export").select_option("Python snippet")
    expect(field(board, "file")).to_have_value("mine.py")
    field(board, "file").press("Enter")
    expect(board.locator(".ct-done")).to_have_text("Saved mine.py.")
    download = downloaded(lab, board)
    assert download.suggested_filename == "mine.py"
    assert download.path().read_text() == (lab.folder / "mine.py").read_text()


def downloaded(lab, board):
    with lab.page.expect_download() as download:
        button(board, "Download").click()
    return download.value


def test_download_gives_what_was_chosen_last_even_while_a_cell_runs(lab, board, finished):
    field(board, "Export").select_option("Report")
    report = downloaded(lab, board)
    assert report.suggested_filename == "cputune-report.html"
    assert report.path().read_text().startswith("<!doctype html>")

    field(board, "Export").select_option("Env file")
    expect(board.locator(".ct-export pre")).to_contain_text(">>> cputune")
    start(lab, "import time; time.sleep(3)")
    for row in (2, 0, 1):
        rows = field(board, "Selected row")
        rows.select_option(rows.locator("option", has_text=f"[{row}]").inner_text())
    assert "Settings: seconds=0.001" in downloaded(lab, board).path().read_text()


def test_save_writes_what_was_chosen_last_even_while_a_cell_runs(lab, board, finished):
    field(board, "Export").select_option("Env file")
    expect(board.locator(".ct-export pre")).to_contain_text(">>> cputune")
    start(lab, "import time; time.sleep(3)")
    for row in (2, 0, 1):
        rows = field(board, "Selected row")
        rows.select_option(rows.locator("option", has_text=f"[{row}]").inner_text())
    for label in ("Compose", "Slurm", "systemd"):
        field(board, "Export").select_option(label)
    button(board, "Save").click()
    expect(board.locator(".ct-done")).to_have_text("Saved cputune.conf.")
    assert "Settings: seconds=0.001" in (lab.folder / "cputune.conf").read_text()


SHIP_A_MODEL = """
import os, pathlib, unittest.mock
from cputune.workloads.function.workload import Function
pathlib.Path("weights").write_bytes(os.urandom(20 * 2**20 + 1))
files = {"model/weights": pathlib.Path("weights")}
shipping = unittest.mock.patch.object(Function, "snippet_files", lambda *_: files)
shipping.start()
"""


def test_a_snippet_with_a_folder_is_saved_with_it_and_downloaded_as_a_zip(lab, board, finished):
    lab.python(SHIP_A_MODEL)
    field(board, "Export").select_option("Python snippet")
    expect(board.locator(".ct-export pre")).to_contain_text("def apply(")
    field(board, "file").fill("fast.py")
    download = downloaded(lab, board)
    button(board, "Save").click()
    expect(board.locator(".ct-done")).to_have_text("Saved fast.py and fast_files/.")
    lab.python("shipping.stop()")
    assert download.suggested_filename == "fast.zip"
    with zipfile.ZipFile(download.path()) as archive:
        names = sorted(archive.namelist())
        assert names == ["fast.py", "fast_files/checksum", "fast_files/model/weights"]
        assert all(archive.read(name) == (lab.folder / name).read_bytes() for name in names)
        assert archive.read(names[-1]) == (lab.folder / "weights").read_bytes()


def test_the_lesson_opens_in_the_same_jupyterlab(lab, board, finished):
    link = board.locator(".ct-why a")
    name = link.get_attribute("href")
    link.click()
    lab.page.wait_for_function(
        "name => jupyterapp.shell.currentWidget.title.label === name", arg=name
    )
    assert len(lab.page.context.pages) == 1
    lab.await_kernel()
    lab.page.evaluate("() => jupyterapp.shell.currentWidget.dispose()")
    lab.command("docmanager:open", path="00-tuner.ipynb")


def brightness(picture):
    """Of the top right corner, as the browser painted it."""
    return picture.evaluate(
        """async (_, bytes) => {
          const image = await createImageBitmap(new Blob([new Uint8Array(bytes)]));
          const pen = new OffscreenCanvas(image.width, image.height).getContext("2d");
          pen.drawImage(image, 0, 0);
          return pen.getImageData(image.width - 4, 4, 1, 1).data[0];
        }""",
        list(picture.screenshot()),
    )


def test_charts_follow_the_theme(lab, board, finished):
    label = board.locator(".ct-result .role-axis-label text").first
    ink = "text => Number(getComputedStyle(text).fill.match(/\\d+/)[0])"
    picture = lab.add_cell("tuner.result.chart()").locator("img.cputune-picture")
    assert label.evaluate(ink) < 60 < 200 < brightness(picture)
    lab.theme("dark")
    assert brightness(picture) < 60 < 200 < label.evaluate(ink)


def test_a_saved_notebook_keeps_the_dashboards_chart(lab, board, finished):
    expect(lab.page.locator(".ct-snapshot img").first).to_be_hidden()
    lab.command("docmanager:save")
    notebook = nbformat.read(lab.folder / "00-tuner.ipynb", 4)
    html, _ = HTMLExporter().from_notebook_node(notebook)
    page = lab.page.context.new_page()
    page.route("**/*", lambda route: route.abort())  # nbconvert's template asks for MathJax
    page.set_content(html)
    expect(page.locator(".ct-snapshot .ct-sentence")).to_have_text(headline(finished))
    assert page.locator(".ct-snapshot img").evaluate("image => image.naturalWidth") > 400
    page.close()


def test_markup_in_names_and_errors_stays_text(lab, board):
    hostile().save(lab.folder / "hostile.jsonl")
    output = lab.add_cell("r = ct.load('hostile.jsonl'); display(r); ct.dashboard(r)")
    output.locator('[aria-label^="Row 2:"]').click()
    expect(output.locator(".ct-details .ct-error")).to_contain_text("<img src=x")
    expect(output.locator(".ct-verdict").first).to_contain_text("$x$")
    assert lab.page.evaluate("window.injected") is None


def with_workers(lab):
    """All that the kernel has started, at a moment when that includes a suspended worker."""

    def seen():
        processes = lab.sweep_processes()
        with suppress(psutil.NoSuchProcess):
            return any(each.status() == psutil.STATUS_STOPPED for each in processes) and processes

    return until(seen)


def alive(processes):
    def lives(process):
        try:
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return [process for process in processes if lives(process)]


def racing(lab, board):
    """Start a sweep that cannot end soon, and wait until it has measured something."""
    pick_long_nap(lab, board)
    button(board, "Run").click()
    expect(board.locator(".ct-status")).to_contain_text("Round")
    return with_workers(lab)


def expect_stopped(lab, board, processes):
    until(lambda: not alive(processes))
    expect(board.locator(".ct-verdict.ct-unconfirmed")).to_be_visible()
    expect(button(board, "Run")).to_be_enabled()
    assert newest(lab).frame.seconds.notna().any()


def test_stop_is_heard_while_a_cell_waits_for_the_sweep(lab, board):
    processes = racing(lab, board)
    output = start(lab, "print(tuner.wait().verdict.outcome)")
    button(board, "Stop").click()
    expect_stopped(lab, board, processes)
    expect(output).to_contain_text("unconfirmed")
    button(board, "Built-in layer").click()  # the controls still reach the kernel
    expect(field(board, "batch")).to_be_visible()


def test_a_kernel_that_cannot_hear_stop_is_offered_the_interrupt(lab, board):
    processes = racing(lab, board)
    start(lab, "import re; re.match('(a|a)*b', 'a' * 33)")  # it holds the GIL for minutes
    button(board, "Stop").click()
    expect(board.locator(".ct-deaf")).to_contain_text("cannot hear Stop")
    button(board, "Interrupt the kernel").click()
    expect_stopped(lab, board, processes)
    expect(board.locator(".ct-deaf")).to_have_count(0)


def test_a_cell_run_again_takes_over_its_sweep_and_interrupt_ends_it(lab, board):
    processes = racing(lab, board)
    lab.run_cell(TUNER_CELL)
    expect(board).to_contain_text("the sweep of nap that was already running")
    expect(board.locator(BARS).first).to_be_visible()
    lab.command("notebook:interrupt-kernel")
    expect_stopped(lab, board, processes)


def test_the_notebook_keeps_the_last_result_but_not_once_another_sweep_began(lab, board, finished):
    lab.reload()
    processes = racing(lab, board)
    button(board, "Stop").click()
    expect_stopped(lab, board, processes)
    kept = lab.page.locator(".ct-snapshot").first
    expect(kept).to_contain_text("The last result")
    expect(kept).to_contain_text(headline(newest(lab)))

    # A restart interrupts first. Whether the sweep then has time to report its end is a race.
    lab.python("tuner.ended = lambda *_: None")
    button(board, "Run").click()
    expect(board.locator(".ct-status")).to_contain_text("Round")
    processes = with_workers(lab)
    expect(kept).to_contain_text("The sweep of nap had not finished")
    lab.page.evaluate("() => { jupyterapp.shell.currentWidget.sessionContext.restartKernel(); }")
    until(lambda: not alive(processes), seconds=10)
    lab.await_kernel()
    for reopened in (False, True):
        if reopened:
            lab.reload()
        expect(kept).to_be_visible()
        expect(kept).to_contain_text(max((lab.folder / "cputune-runs").iterdir()).name)
        expect(kept).to_contain_text("Run this cell")
        expect(kept).not_to_contain_text("The last result")
        expect(board).to_be_hidden()
        expect(lab.page.get_by_text("model not found").first).to_be_hidden()
    shot(lab.page, "restart-mid-sweep")
