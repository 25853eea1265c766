"""Run every Python block of README.md and docs/*.md, and fail on any error.

    python .ci/examples.py [PAGE ...]        such as: README sweeps

A page runs as a notebook would: its blocks in order, in one namespace, in a process and an empty
folder of its own. .ci/examples/PAGE.py, if there is one, runs first and supplies what the page
leaves to its reader, such as a model. No block can be left out.
"""

import contextlib
import functools
import multiprocessing
import sys
import tempfile
import time
from pathlib import Path
from types import ModuleType

from markdown_it import MarkdownIt

import cputune as ct

ROOT = Path(__file__).resolve().parents[1]
PREAMBLES = ROOT / ".ci" / "examples"
PAGES = {path.stem: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
# For a sweep that names no budget. A preamble may set a BUDGET_S of its own.
BUDGET_S = 20
PAGE_TIMEOUT_S = 600


def blocks(page):
    """Each block's source, padded so that a traceback has the page's own line numbers."""
    return [
        "\n" * (token.map[0] + 1) + token.content
        for token in MarkdownIt().parse(page.read_text(encoding="utf-8"))
        if token.type == "fence" and token.info.strip().lower().startswith(("py", "ipython"))
    ]


def run_page(name, folder):
    notebook = sys.modules["__main__"] = ModuleType("__main__")
    sys.path[0] = folder
    with contextlib.chdir(folder):
        if (preamble := PREAMBLES / f"{name}.py").exists():
            exec(compile(preamble.read_bytes(), preamble, "exec"), vars(notebook))
        ct.sweep = functools.partial(ct.sweep, budget=getattr(notebook, "BUDGET_S", BUDGET_S))
        try:
            for source in blocks(PAGES[name]):
                exec(compile(source, PAGES[name], "exec"), vars(notebook))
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
    asked = [Path(argument).stem for argument in sys.argv[1:]] or list(PAGES)
    if unknown := {*asked, *(path.stem for path in PREAMBLES.glob("*.py"))} - PAGES.keys():
        sys.exit(f"There is no page {', '.join(sorted(unknown))}; use {', '.join(PAGES)}.")
    if failed := [name for name in asked if blocks(PAGES[name]) and not passes(name)]:
        sys.exit(f"Examples failed in: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
