"""Run every Python block of README.md and the pages in docs/, and fail on any error.

    python .ci/examples.py [PAGE ...]        such as: README sweeps guides/cell

A page runs as a notebook would: its blocks in order, in one namespace, in a process and an empty
folder of its own. .ci/examples/PAGE.py, if there is one, runs first and supplies what the page
leaves to its reader, such as a model. A block marked `ipython` may have magics and `!` commands.
No block can be left out.
"""

import contextlib
import functools
import multiprocessing
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from types import ModuleType

from IPython.core.interactiveshell import InteractiveShell
from markdown_it import MarkdownIt
from traitlets.config import Config

import cputune as ct

ROOT = Path(__file__).resolve().parents[1]


def files_by_name(folder, suffix):
    paths = sorted(folder.rglob(f"*{suffix}"))
    return {path.relative_to(folder).as_posix().removesuffix(suffix): path for path in paths}


PAGES = {"README": ROOT / "README.md", **files_by_name(ROOT / "docs", ".md")}
PREAMBLES = files_by_name(ROOT / ".ci" / "examples", ".py")
# Each of these pages goes on in another page's notebook.
CONTINUES = {"guides/server": "guides/tabular"}
# The most that a sweep or a comparison gets. A preamble may set a BUDGET_S of its own.
BUDGET_S = 20
PAGE_TIMEOUT_S = 600


def blocks(page):
    return [
        token
        for token in MarkdownIt().parse(page.read_text(encoding="utf-8"))
        if token.type == "fence" and token.info.strip().lower().startswith(("py", "ipython"))
    ]


@functools.cache
def shell_of(notebook):
    """IPython, in which a `!` command that fails raises an error."""
    config = Config({"HistoryManager": {"enabled": False}})
    shell = InteractiveShell.instance(user_module=notebook, config=config)
    shell.system = functools.partial(subprocess.run, shell=True, check=True)
    return shell


def run_block(block, page, notebook):
    source = block.content
    if block.info.strip() == "ipython":
        source = shell_of(notebook).transform_cell(source)
    padding = "\n" * (block.map[0] + 1)  # A traceback then has the page's own line numbers.
    exec(compile(padding + source, page, "exec"), vars(notebook))


def run_page(name, folder):
    notebook = sys.modules["__main__"] = ModuleType("__main__")
    sys.path[0] = folder

    def shortened(measure, *args, budget=None, **options):
        most_s = getattr(notebook, "BUDGET_S", BUDGET_S)
        options.setdefault("timeout", getattr(notebook, "TIMEOUT_S", None))
        return measure(*args, budget=min(budget or most_s, most_s), **options)

    ct.sweep = functools.partial(shortened, ct.sweep)
    ct.versus = functools.partial(shortened, ct.versus)
    with contextlib.chdir(folder):
        try:
            for each in filter(None, (CONTINUES.get(name), name)):
                if preamble := PREAMBLES.get(each):
                    exec(compile(preamble.read_bytes(), preamble, "exec"), vars(notebook))
                for block in blocks(PAGES[each]):
                    run_block(block, PAGES[each], notebook)
        except SystemExit as error:
            raise RuntimeError("a block exits, so those after it would not run") from error


def passes(name):
    started = time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        process = multiprocessing.get_context("spawn").Process(target=run_page, args=(name, folder))
        process.start()
        process.join(PAGE_TIMEOUT_S)
        process.kill()
        process.join()
    outcome = "ok" if process.exitcode == 0 else f"FAILED with status {process.exitcode}"
    count, seconds = len(blocks(PAGES[name])), time.monotonic() - started
    print(f"-- {name:<14} blocks: {count:<3}{seconds:6.1f} s  {outcome}", flush=True)
    return process.exitcode == 0


def main():
    asked = [word.removeprefix("docs/").removesuffix(".md") for word in sys.argv[1:]] or [*PAGES]
    if unknown := {*asked, *PREAMBLES} - PAGES.keys():
        sys.exit(f"There is no page {', '.join(sorted(unknown))}; use {', '.join(PAGES)}.")
    run_by_another = {CONTINUES.get(name) for name in asked}
    names = [name for name in asked if name not in run_by_another and blocks(PAGES[name])]
    if failed := [name for name in names if not passes(name)]:
        sys.exit(f"Examples failed in: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
