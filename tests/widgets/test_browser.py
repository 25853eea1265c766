"""The tuner in JupyterLab. The tests share one server, one page and one finished sweep."""

import re
from contextlib import suppress

import nbformat
import psutil
import pytest
from dotenv import dotenv_values
from nbconvert import HTMLExporter
from playwright.sync_api import expect

import cputune as ct
from tests.charts.support import hostile
from tests.widgets.lab import TIMEOUT_MS, chromium, open_lab, until

pytestmark = [
    pytest.mark.long,
    pytest.mark.skipif(not chromium(), reason="Chromium is not on PATH"),
]
expect.set_options(timeout=TIMEOUT_MS)

BARS = ".ct-result .mark-rect path[stroke]"


def button(board, name):
    return board.get_by_role("button", name=re.compile(rf"\b{name}$"))


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with open_lab(tmp_path_factory.mktemp("lab")) as lab:
        yield lab
        assert (lab.outside, lab.errors) == ([], [])


@pytest.fixture(scope="module")
def board(lab):
    lab.command("notebook:run-all-cells")
    board = lab.page.locator(".ct-dashboard").first
    board.locator(".ct-axis-threads").get_by_label("1", exact=True).wait_for()
    for box in [*board.locator(".ct-axis-threads :checked").all()[1:]]:
        box.uncheck()
    for name in ("cores", "unfused"):
        if (box := board.get_by_label(name, exact=True)).is_enabled():
            box.uncheck()
    expect(board.locator(".ct-status")).to_contain_text("2 configurations")
    return board


@pytest.fixture(scope="module")
def finished(lab, board):
    """The saved result of pressing Run, after bars were seen while it ran."""
    lab.python("import os; before = dict(os.environ)")
    button(board, "Run").click()
    board.locator(BARS).first.wait_for()
    assert lab.python("print(tuner.run_button.disabled)") == "True"  # the kernel answers
    expect(button(board, "Run")).to_be_enabled()
    (path,) = (lab.folder / "cputune-runs").iterdir()
    return ct.load(path)


def test_run_draws_the_rows_and_the_verdict(lab, board, finished):
    expect(board.locator(".ct-sentence")).to_have_text(str(finished.verdict))
    expect(board.locator(BARS)).to_have_count(3)
    assert finished.frame.confirmed.any()
    assert (
        lab.python("print(before == dict(os.environ), tuner.panel.canvas._watched)") == "True True"
    )
    assert board.evaluate("board => board.scrollWidth <= board.clientWidth")


def test_a_clicked_row_is_explained_copied_and_downloaded(lab, board, finished):
    board.locator('[aria-label^="Row 1:"]').click()
    expect(board.locator(".ct-details")).to_contain_text("ONNX Runtime: 1")
    expect(board.locator(".ct-export pre")).to_contain_text(
        f"Settings: {finished.summary.rows[1].label}"
    )
    with lab.page.expect_download() as download:
        button(board, "Download").click()
    assert download.value.suggested_filename == "cputune.env"
    assert download.value.path().read_text() == finished.to_env(row=1)
    assert dotenv_values(download.value.path())["ORT_INTRA_OP_NUM_THREADS"] == "1"
    button(board, "Show as code").click()
    expect(board.locator(".ct-export pre")).to_contain_text("ct.sweep(")
    button(board, "Copy").click()
    expect(button(board, "Copied")).to_be_visible()
    assert finished.to_code() in lab.page.evaluate("navigator.clipboard.readText()")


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
    picture = lab.add_cell("tuner.result.chart('packing')").locator("img.cputune-picture")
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
    expect(page.locator(".ct-snapshot .ct-sentence")).to_have_text(str(finished.verdict))
    assert page.locator(".ct-snapshot img").evaluate("image => image.naturalWidth") > 400
    page.close()


def test_markup_in_names_and_errors_stays_text(lab, board):
    hostile().save(lab.folder / "hostile.jsonl")
    output = lab.add_cell("r = ct.load('hostile.jsonl'); display(r); ct.dashboard(r)")
    output.locator('[aria-label^="Row 2:"]').click()
    expect(output.locator(".ct-details .ct-error")).to_contain_text("<img src=x")
    expect(output.locator(".ct-verdict").first).to_contain_text("$x$")
    assert lab.page.evaluate("window.injected") is None


def racing(lab, board):
    """Start a sweep that cannot end soon, and wait for its first bars."""
    lab.python("tuner.controls.rows['threads'].others.value = str(2 * len(ct.machine().cpus))")
    lab.python(
        "tuner.controls.rows['packed'].tick([True]); tuner.controls.rows['threads'].tick([1])"
    )
    button(board, "Run").click()
    expect(board.locator(".ct-status")).to_contain_text("Round")
    return with_workers(lab)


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


@pytest.mark.parametrize("way", ["Stop", "Interrupt"])
def test_a_sweep_ends_on_request_and_keeps_what_it_measured(lab, board, finished, way):
    runs = lab.folder / "cputune-runs"
    before = set(runs.iterdir())
    processes = racing(lab, board)
    button(board, "Stop").click() if way == "Stop" else lab.command("notebook:interrupt-kernel")
    until(lambda: not alive(processes))
    expect(board.locator(".ct-sentence")).to_contain_text("unconfirmed")
    expect(button(board, "Run")).to_be_enabled()
    (path,) = set(runs.iterdir()) - before
    assert ct.load(path).frame.seconds.notna().sum() == 3


def test_no_worker_survives_a_restart(lab, board, finished):
    button(board, "Run").click()
    processes = with_workers(lab)
    lab.page.evaluate("() => { jupyterapp.shell.currentWidget.sessionContext.restartKernel(); }")
    until(lambda: not alive(processes), seconds=10)
    lab.await_kernel()
