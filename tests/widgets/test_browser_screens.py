"""What the dashboard shows is true: its forms, its code, its views and its waits.

The tests share one server. Each makes its own dashboard, so that their order does not matter.
"""

import json
import os
import signal
import time
from dataclasses import replace

import pytest
from playwright.sync_api import expect

import cputune as ct
from cputune.records.run import Run
from tests.charts import constructed
from tests.widgets.lab import TIMEOUT_MS, button, chromium, field, open_lab, shot, start, until

pytestmark = [
    pytest.mark.long,
    pytest.mark.skipif(not chromium(), reason="Chromium is not on PATH"),
]
expect.set_options(timeout=TIMEOUT_MS)

OWN_WORK = """
import time
X = [3, 1, 2]
def scaled(x, scale=1, mode="slow"):
    if mode == "broken":
        return x[99]
    time.sleep(0.01 if mode == "slow" else 0.001)
    return [scale * each for each in x]
"""
# It runs the code on show, and leaves the arguments of its ct.sweep in `result`.
RUN_SHOWN = """
import unittest.mock
with unittest.mock.patch("cputune.sweep", lambda work, **options: (work, options)):
    exec({code!r})
"""


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with open_lab(tmp_path_factory.mktemp("lab"), height=1700) as lab:
        lab.python("import cputune as ct")
        yield lab
        assert (lab.outside, lab.errors) == ([], [])


def dashboard(lab, arguments=""):
    """A new one, alone on the page. The kernel knows it as `board`."""
    lab.command("notebook:clear-all-cell-outputs")
    expect(lab.page.locator(".ct-dashboard")).to_have_count(0)
    lab.add_cell(f"board = ct.dashboard({arguments}); board")
    board = lab.page.locator(".ct-dashboard")
    expect(board.locator(".ct-canvas svg").first).to_be_visible()
    return board


def stop_when(lab, condition):
    """Press Stop from the sweep's own thread, so that the moment does not depend on timing."""
    lab.python(
        "from cputune.widgets.runner import Runner\n"
        "def progress(self, update, usual=Runner._progress):\n"
        "    usual(self, update)\n"
        f"    if {condition}:\n"
        "        Runner._progress = usual\n"
        "        self.stop.set()\n"
        "Runner._progress = progress"
    )


def shown_code(lab, board, check):
    """Run what "Show as code" gives, and return what `check` then prints."""
    field(board, "Export").select_option("Show as code")
    preview = board.locator(".ct-export pre")
    expect(preview).to_contain_text("ct.sweep(")
    return lab.python(f"{RUN_SHOWN.format(code=preview.inner_text())}\nprint({check})")


def test_a_function_is_stopped_saved_continued_and_shown_as_code_that_runs(lab):
    board = dashboard(lab)
    button(board, "From this notebook").click()
    lab.add_cell("from textwrap import dedent\nfrom numpy import mean")
    lab.add_cell(OWN_WORK)
    functions = field(board, "function or model")
    expect(functions).to_have_value("scaled")
    names = functions.locator("option").all_inner_texts()
    assert names.index("scaled") < names.index("dedent") < names.index("mean")
    field(board, "arguments (Python)").fill("X, scale=2")
    field(board, "params").fill("mode=fast,broken")
    field(board, "Let cputune choose").uncheck()
    expect(board.locator(".ct-status")).to_contain_text("2 configurations")
    expect(board).to_contain_text("The baseline has mode=slow.")

    stop_when(lab, "update.stage == 'confirming'")
    start(lab, "import os\nwhile not os.path.exists('go'): time.sleep(0.05)")
    button(board, "Run").click()
    expect(board.locator(".ct-busy")).to_be_visible()
    shot(board, "run-during-busy-cell-and-own-function-first")
    (lab.folder / "go").touch()
    expect(button(board, "Continue")).to_be_visible()
    expect(board.locator(".ct-busy")).to_have_count(0)

    (settings := lab.folder / "cputune.env").write_text("TOKEN=mine\n")
    expect(field(board, "Selected row").locator(":checked")).to_contain_text("mode=fast")
    button(board, "Save").click()
    expect(button(board, "Replace its settings")).to_be_visible()
    assert settings.read_text() == "TOKEN=mine\n"
    shot(board, "stopped-continue-and-save")
    button(board, "Replace its settings").click()
    expect(board.locator(".ct-done")).to_have_text("Saved cputune.env.")
    assert "TOKEN=mine" in settings.read_text()
    assert "mode=fast" in settings.read_text()

    button(board, "Continue").click()
    until(
        lambda: lab.python("print(not board._runner and board.result.best)") == "{'mode': 'fast'}"
    )
    expect(button(board, "Continue")).to_be_hidden()
    expect(board.locator(".ct-verdict.ct-improved")).to_be_visible()
    check = "result[0].fn(*result[0].args), result[1]['params']"
    assert shown_code(lab, board, check) == "[6, 2, 4] {'mode': ['fast', 'broken']}"

    board.locator('.ct-result [aria-label^="Row 2:"]').click()
    traceback = board.locator(".ct-details pre")
    expect(traceback).to_contain_text("return x[99]")
    expect(traceback).to_contain_text("Cell In[")
    shot(board, "traceback-and-code-of-function")
    (saved,) = (lab.folder / "cputune-runs").glob("*scaled*")
    assert "x[99]" not in saved.read_text()


def test_tabs_keep_their_ticks_and_commands_and_services_are_shown_as_typed(lab):
    board = dashboard(lab)
    field(board, "numpy").check()
    field(board, "other threads").fill("3")
    field(board, "objective").select_option("p99")

    button(board, "Service").click()
    expect(field(board, "objective").locator("option")).to_have_text(["throughput"])
    expect(board).to_contain_text("{workers} for the worker count")
    field(board, "command").fill("sleep {port} {workers}")
    field(board, "p99 limit").fill("150ms")
    field(board, "path").fill("/predict")
    field(board, "JSON").fill('[{"ok": true}]')
    field(board, "params").fill("workers=2,4")
    expect(board).to_contain_text("The baseline has workers=2.")
    expect(field(board, "workers today")).not_to_have_attribute("placeholder", "1")
    shot(board, "service-tab")
    field(board, "workers today").fill("3")
    expect(board).to_contain_text("The baseline has workers=3.")
    stop_when(lab, "True")
    button(board, "Run").click()
    expect(field(board, "Export")).to_be_visible()
    check = "result[0].argv, result[0].workers, result[0].endpoint.path, result[1]['params']"
    said = "['sleep', '{port}', '{workers}'] 3 /predict {'workers': [2, 4]}"
    assert shown_code(lab, board, check) == said
    assert json.loads(lab.python("print(result[0].endpoint.bodies[0].decode())")) == {"ok": True}
    shot(board, "code-of-service")

    button(board, "Command").click()
    expect(field(board, "metric")).to_be_visible()
    field(board, "command").fill("echo 'took 1' {n}")
    field(board, "metric").fill("took ([0-9]+)")
    field(board, "params").fill("n=1,2")
    expect(board).to_contain_text("The baseline has n=1.")
    expect(field(board, "objective").locator("option")).to_have_count(3)  # a metric is no CPU time
    stop_when(lab, "True")
    button(board, "Run").click()
    expect(board.locator(".ct-export pre")).to_contain_text("ct.command(")
    said = "['echo', 'took 1', '{n}'] took ([0-9]+)"
    assert shown_code(lab, board, "result[0].argv, result[0].metric") == said
    shot(board, "code-of-command")

    button(board, "Built-in layer").click()
    expect(field(board, "numpy")).to_be_checked()
    expect(field(board, "other threads")).to_have_value("3")
    expect(field(board, "objective")).to_have_value("p99")
    shot(board.locator(".ct-controls"), "ticks-kept")


def test_each_view_of_a_saved_result_is_drawn(lab):
    views = {
        "profiled": {
            "Where the time goes": ["Before tuning", "After tuning", "job.py:12 in fit → matmul"],
            "Cores": ["After tuning: 1.6 cores busy", "Native thread pools", "CPUs: 4"],
        },
        "trees": {"Engines": ["onnxruntime", "onedal", "rows in a call"]},
        "writing": {"Tokens": ["tokens per second", "ms to the first token", "threads=2"]},
        "limited": {"Call times": ["Times of single calls", "over limit"]},
        "long_labels": {"Ranking": ["Speedup over", "CHUNK=16", "CHUNK=64", "/v1/", "/v2/"]},
    }
    (lab.folder / "made").mkdir()
    for name in views:
        run = getattr(constructed, name)().run
        header = replace(run.header, workload=replace(run.header.workload, name=name))
        ct.Result(Run(header, run.entries)).save(lab.folder / f"made/{name}.jsonl")
    board = dashboard(lab, "'made/long_labels.jsonl', folder='made'")
    saved, chart = field(board, "saved"), board.locator(".ct-result .ct-canvas")
    for name, tabs in views.items():
        saved.select_option(saved.locator("option", has_text=name).inner_text())
        expect(board.locator(".ct-verdict")).to_contain_text(name)
        for tab, texts in tabs.items():
            button(board, tab).click()
            for text in texts:
                expect(chart.locator("text", has_text=text).first).to_be_visible()
            assert board.evaluate("board => board.scrollWidth <= board.clientWidth")
            expect(board.locator(".ct-details")).not_to_contain_text("[[")
            shot(board, f"view-{name}-{tab.split()[-1].lower()}")
    chart.locator("text", has_text="[5]").click()
    expect(field(board, "Selected row").locator(":checked")).to_contain_text("[5]")


def test_an_interrupt_of_the_kernel_alone_ends_the_sweep(lab):
    """VS Code signals the kernel's process, and not its group as Jupyter does."""
    kernel = int(lab.python("import os, time; print(os.getpid())"))
    lab.python("def hang(): open('hanging', 'w').close(); time.sleep(600)")
    board = dashboard(lab, "ct.function(hang)")
    for is_busy in (False, True):
        button(board, "Run").click()
        until((lab.folder / "hanging").exists)
        expect(button(board, "Run")).to_be_disabled()
        if is_busy:
            start(lab, "board.wait()")

        def is_heard():
            # A kernel drops a signal that comes while it is handling a widget's message.
            os.kill(kernel, signal.SIGINT)
            time.sleep(1)
            return not button(board, "Run").is_disabled()

        until(is_heard)
        expect(button(board, "Run")).to_be_enabled()
        (lab.folder / "hanging").unlink()


# A host without JupyterLab's page, whose parts are missing or throw, as VS Code's source has them.
OTHER_HOST = """async ({ scripts, state }) => {
  const refuse = () => { throw new Error("Method not implemented."); };
  const statusChanged = { connect: (hear) => (window.statusChanged = hear) };
  const kernel = { statusChanged, sendControlMessage: refuse, interrupt: refuse };
  window.sent = [];
  const model = {
    widget_manager: { kernel, context: { model: {} }, rendermime: { linkHandler: null } },
    get: (name) => state[name], on() {}, off() {}, send: (message) => window.sent.push(message),
  };
  for (const script of scripts) {
    const file = new Blob([script], { type: "text/javascript" });
    const module = await import(URL.createObjectURL(file));
    const el = document.querySelector(".ct-dashboard").appendChild(document.createElement("div"));
    module.default.render({ model, el });
  }
  await new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)));
}"""


def test_another_host_hides_the_saved_copy_and_follows_a_lessons_link(lab):
    made = ct.dashboard(constructed.writing())
    page, errors = lab.page.context.new_page(), []
    page.on("pageerror", lambda error: errors.append(error))
    page.set_content(
        f"<style>{made.panel.canvas._css}</style>"
        '<div class="ct-dashboard"><a class="ct-lesson" href="#lesson">Lesson</a></div>'
        f"<div>{made.page.kept['data']['text/html']}</div>"
    )
    state = {"kept": made.page.kept, "state": "running", "sweep": 7}
    page.evaluate(OTHER_HOST, {"scripts": [made.page._esm, made.stop_button._esm], "state": state})
    expect(page.locator(".ct-snapshot")).to_be_hidden()
    shot(page, "other-host-live")
    page.locator(".ct-dashboard a").click()
    page.wait_for_function("location.hash === '#lesson'")
    button(page, "Stop").click()
    assert page.evaluate("window.sent") == [{"stop": 7}]
    page.evaluate("statusChanged(null, 'restarting')")
    expect(page.locator(".ct-snapshot")).to_be_visible()
    expect(page.locator(".ct-dashboard")).to_be_hidden()
    shot(page, "other-host-restarted")
    page.close()
    assert errors == []


BRIGHTEST = """async (_, bytes) => {
  const image = await createImageBitmap(new Blob([new Uint8Array(bytes)]));
  const pen = new OffscreenCanvas(image.width, image.height).getContext("2d");
  pen.drawImage(image, 0, 0);
  const { data } = pen.getImageData(image.width - 16, 5, 12, image.height - 10);
  return Math.max(...data.filter((_, index) => index % 4 === 0));
}"""


def test_the_arrows_of_menus_show_in_the_dark_theme(lab):
    board = dashboard(lab)
    lab.theme("dark")
    menu = field(board, "objective")
    assert menu.evaluate(BRIGHTEST, list(menu.screenshot())) > 150
    shot(board, "dark-menus")
    lab.theme("light")
