"""Execute every notebook that the installed cputune ships, and every answer in them.

    /path/to/venv/bin/python .ci/notebooks.py [FOLDER]

It fails on an error, or on an output that uses a term of the glossary before the text has
explained it. Neither depends on how a timing came out.

With FOLDER, which must be new or empty, the executed copies are kept there.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from terms import Glossary, answers

# Only a cell that hangs should reach this, however busy the machine is.
CELL_TIMEOUT_S = 900


def paste_answers(notebook: nbformat.NotebookNode) -> None:
    """Put each block of Python in a folded answer into a cell of its own, as a student would."""
    cells = []
    for cell in notebook.cells:
        cells.append(cell)
        cells += map(nbformat.v4.new_code_cell, answers(cell.source))
    notebook.cells = cells


def execute(path: Path) -> str:
    """What went wrong, if anything. A picture that fails to draw is an error output only."""
    notebook = nbformat.read(path, 4)  # type: ignore[no-untyped-call]
    paste_answers(notebook)
    client = NotebookClient(notebook, timeout=CELL_TIMEOUT_S, kernel_name="python3")
    try:
        client.execute(cwd=str(path.parent))
    except Exception as error:  # a dead kernel or a timeout must not hide the other notebooks
        return f"{type(error).__name__}: {error}"
    finally:
        nbformat.write(notebook, path)  # type: ignore[no-untyped-call]
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    return "\n".join("\n".join(o.traceback) or o.ename for o in outputs if o.output_type == "error")


def run_all(folder: Path) -> int:
    if folder.is_dir() and any(folder.iterdir()):
        sys.exit(f"{folder} is not empty; name a new folder.")
    command = [str(Path(sys.executable).with_name("cputune")), "lab", str(folder), "--copy-only"]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    if not (paths := sorted(folder.glob("*.ipynb"))):
        sys.exit("cputune lab copied no notebooks.")
    failed = 0
    for path in paths:
        started = time.monotonic()
        problem = execute(path)
        seconds = time.monotonic() - started
        print(f"{path.name:<28}{seconds:6.1f} s  {'FAILED' if problem else 'ok'}", flush=True)
        if problem:
            failed += 1
            print(problem, file=sys.stderr)
    early = Glossary(folder).early_in_outputs()
    for line in early:
        print(line, file=sys.stderr)
    return 1 if failed or early else 0


def main() -> int:
    with tempfile.TemporaryDirectory() as scratch:
        # A kernel that the user has registered may belong to another environment.
        os.environ |= {"JUPYTER_DATA_DIR": f"{scratch}/data", "IPYTHONDIR": f"{scratch}/ipython"}
        return run_all(Path(sys.argv[1] if sys.argv[1:] else f"{scratch}/notebooks").absolute())


if __name__ == "__main__":
    raise SystemExit(main())
