"""JupyterLab as `cputune lab` starts it, in a browser that can reach nothing else."""

import json
import os
import re
import secrets
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import psutil
from playwright.sync_api import sync_playwright

TIMEOUT_MS = 90_000
THEMES = {"light": "JupyterLab Light", "dark": "JupyterLab Dark"}


def chromium():
    names = ("chromium", "chromium-browser", "google-chrome")
    return next(filter(None, map(shutil.which, names)), None)


def until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"still false after {seconds} s"
        time.sleep(0.02)
    return found


def button(board, name):
    return board.get_by_role("button", name=re.compile(rf"\b{name}$"))


def field(board, name):
    return board.get_by_label(name, exact=True)


def start(lab, code):
    """Run a cell that keeps the kernel busy, and return its output area."""
    output = lab.add_cell(f"open('busy', 'w').close(); {code}", wait=False)
    until((lab.folder / "busy").exists)
    (lab.folder / "busy").unlink()
    return output


def shot(part, name):
    """Save a picture to look at, if CPUTUNE_SHOTS names a folder for them."""
    if folder := os.environ.get("CPUTUNE_SHOTS"):
        part.screenshot(path=Path(folder, f"{name}.png"))


class Lab:
    def __init__(self, page, folder, server, url):
        self.page, self.folder, self.server, self.url = page, folder, server, url
        self.outside = []
        """Requests that were blocked."""
        self.errors = []
        page.on("dialog", lambda dialog: dialog.accept())
        page.on("pageerror", lambda error: self.errors.append(str(error)))

    def command(self, name, **arguments):
        script = "([name, a]) => window.jupyterapp.commands.execute(name, a).then(() => null)"
        self.page.evaluate(script, [name, arguments])

    def await_kernel(self):
        self.page.wait_for_function(
            """() => {
              const panel = window.jupyterapp?.shell.currentWidget;
              const kernel = panel?.sessionContext?.session?.kernel;
              return kernel?.status === "idle" && kernel.connectionStatus === "connected"
                && !document.querySelector("#jupyterlab-splash");
            }"""
        )

    def python(self, code):
        """Run code in the notebook's kernel, outside any cell, and return what it printed."""
        return self.page.evaluate(
            """async (code) => {
              const { kernel } = window.jupyterapp.shell.currentWidget.sessionContext.session;
              const future = kernel.requestExecute({ code });
              let printed = "";
              future.onIOPub = ({ content }) => { printed += content.text ?? ""; };
              const { content } = await future.done;
              if (content.status !== "ok") throw new Error(`${content.ename}: ${content.evalue}`);
              return printed.trim();
            }""",
            code,
        )

    def add_cell(self, source, wait=True):
        """Append a cell, run it, and return its output area."""
        self.page.evaluate(
            """(source) => {
              const { content } = window.jupyterapp.shell.currentWidget;
              content.model.sharedModel.addCell({ cell_type: "code", source, metadata: {} });
              content.activeCellIndex = content.widgets.length - 1;
            }""",
            source,
        )
        self.command("notebook:run-cell") if wait else self.run_cell(-1)
        return self.page.locator(".jp-CodeCell .jp-OutputArea").last

    def run_cell(self, index):
        """Start the cell, and return at once."""
        self.page.evaluate(
            """(index) => {
              const { content } = window.jupyterapp.shell.currentWidget;
              content.activeCellIndex = index < 0 ? content.widgets.length + index : index;
              window.jupyterapp.commands.execute("notebook:run-cell");
            }""",
            index,
        )

    def reload(self):
        self.command("docmanager:save")
        self.page.reload()
        self.await_kernel()

    def theme(self, name):
        self.command("apputils:change-theme", theme=THEMES[name])
        self.page.wait_for_selector(f'body[data-jp-theme-name="{THEMES[name]}"]', state="attached")
        self.page.wait_for_selector("#jupyterlab-splash", state="detached")

    def sweep_processes(self):
        """Workers, the watchdog and the interrupt listener: all that a kernel has started."""
        kernels = psutil.Process(self.server.pid).children()
        return [child for kernel in kernels for child in kernel.children(recursive=True)]


def _environment(home):
    """Fresh settings, so that neither the user's Jupyter nor this one affects the other."""
    server = {"ip": "127.0.0.1", "open_browser": False, "port": 0}
    config = {
        "ServerApp": server,
        "IdentityProvider": {"token": secrets.token_hex(16)},
        "LabApp": {"expose_app_in_browser": True, "open_browser": False, "news_url": None},
    }
    config["LabApp"]["check_for_updates_class"] = "jupyterlab.NeverCheckForUpdate"
    config["LabApp"]["extension_manager"] = "readonly"
    settings = {
        "apputils-extension/notification": {"fetchNews": "false"},
        "notebook-extension/tracker": {"windowingMode": "none"},
    }
    files = {"config/jupyter_lab_config.json": config}
    files |= {f"settings/@jupyterlab/{k}.jupyterlab-settings": v for k, v in settings.items()}
    for name, content in files.items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(json.dumps(content))
    folders = {
        "JUPYTER_CONFIG_DIR": "config",
        "JUPYTER_DATA_DIR": "data",
        "JUPYTER_RUNTIME_DIR": "runtime",
        "JUPYTERLAB_SETTINGS_DIR": "settings",
        "JUPYTERLAB_WORKSPACES_DIR": "workspaces",
        "IPYTHONDIR": "ipython",
    }
    return os.environ | {variable: str(home / name) for variable, name in folders.items()}


def _address(home):
    for path in (home / "runtime").glob("jpserver-*.json"):
        if (text := path.read_text()).rstrip().endswith("}"):
            return json.loads(text)
    return None


@contextmanager
def open_lab(home: Path, height=800):
    """The tuner notebook, open at 1280x800 with an idle kernel."""
    folder = home / "notebooks"
    command = [sys.executable, "-m", "cputune.shell.cli", "lab", str(folder)]
    with (home / "server.log").open("w") as log:
        server = subprocess.Popen(command, env=_environment(home), stdout=log, stderr=log)
    try:
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=chromium())
            context = browser.new_context(
                viewport={"width": 1280, "height": height},
                permissions=["clipboard-read", "clipboard-write"],
            )
            context.set_default_timeout(TIMEOUT_MS)
            address = until(lambda: _address(home))
            lab = Lab(context.new_page(), folder, server, address["url"])
            context.route(
                re.compile(f"^(?!{re.escape(lab.url)}|blob:|data:)"),
                lambda route: (lab.outside.append(route.request.url), route.abort()),
            )
            lab.page.goto(f"{lab.url}?token={address['token']}")
            lab.await_kernel()
            yield lab
            browser.close()
    finally:
        server.terminate()
        try:
            server.wait(15)
        except subprocess.TimeoutExpired:
            server.kill()
            server.wait()
