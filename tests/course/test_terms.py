"""Outputs use no term before the text has explained it, however the timings come out."""

import ast
import json
import re
import shutil
from pathlib import Path
from typing import get_args

import pytest

from cputune import course
from cputune.course import pictures
from cputune.course.finding import BUSY, NOTHING, Aside, Finding
from cputune.records.verdict import Estimate, Outcome, Verdict
from tests.course.support import GLOSSARY, NOTEBOOKS, Glossary


def definitions():
    """The course's functions and methods, by their own names."""
    found = {}
    for path in Path(course.__file__).parent.glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.FunctionDef):
                found.setdefault(node.name, []).append((path.stem, node))
    return found


def nodes(tree):
    """Those that can reach an output, which docstrings and the messages of errors do not."""
    for node in ast.iter_child_nodes(tree):
        is_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
        if not is_docstring and not isinstance(node, ast.Raise):
            yield node
            yield from nodes(node)


def phrases(tree, known, seen):
    """Every string of several words in the course's functions that `tree` calls, at any depth."""
    for node in nodes(tree):
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and " " in node.value:
            yield node.value
        if not isinstance(node, ast.Call):
            continue
        owner, _, name = ast.unparse(node.func).rpartition(".")
        named = known.get(name, [])
        in_owner = [function for module, function in named if module == owner]
        # `race` returns a result, and only an aside shows why it is a recording.
        if owner not in ("ct", "np") and name not in ("race", "Aside"):
            for function in in_owner or [function for _, function in named]:
                if function not in seen:
                    seen.add(function)
                    yield from phrases(function, known, seen)


def test_no_sentence_that_a_cell_could_show_uses_a_term_early():
    known, early, checked = definitions(), [], ""
    for name, cell, unexplained in GLOSSARY.code_cells():
        if not (source := "".join(cell["source"])).startswith("%"):
            text = " | ".join([BUSY, NOTHING, *phrases(ast.parse(source), known, set())])
            early += [(name, term) for term in unexplained if GLOSSARY.first_use(term, text)]
            checked += text
    assert "Interleaving did not help" in checked
    assert "cannot tell that from noise" in checked
    assert early == []


def test_no_cell_shows_a_whole_sweep_whose_remarks_could_use_any_term():
    sources = ["".join(cell["source"]) for _, cell, _ in GLOSSARY.code_cells()]
    assert not [code for code in sources if re.search(r"^(ct\.sweep|race)\(", code, re.MULTILINE)]


@pytest.mark.parametrize("outcome", get_args(Outcome)[:4])
@pytest.mark.parametrize("estimate", [None, Estimate(1.1), Estimate(1.1, 1.03, 1.2, samples=4)])
def test_the_first_line_of_a_verdict_needs_only_the_first_lesson(outcome, estimate):
    finalists = {1: estimate} if estimate and estimate.samples else {}
    verdict = Verdict(outcome, "latency", 1, {"PLACEBO": "a"}, estimate, finalists)
    later = [term for term in GLOSSARY.checked if GLOSSARY.lessons[term] > 1]
    assert [term for term in later if GLOSSARY.first_use(term, verdict.headline)] == []


def early(folder, *outputs):
    """What the check says if the last code cell of lesson 1 has these outputs."""
    shutil.copy(NOTEBOOKS / "glossary.ipynb", folder)
    lesson = json.loads((NOTEBOOKS / "01-timings.ipynb").read_text(encoding="utf-8"))
    [cell for cell in lesson["cells"] if cell["cell_type"] == "code"][-1]["outputs"] = outputs
    (folder / "01-timings.ipynb").write_text(json.dumps(lesson))
    return re.findall(r'uses "(.+?)"', "\n".join(Glossary(folder).early_in_outputs()))


def boxed(*sentences):
    return {"data": {"text/html": Finding(sentences)._repr_html_()}}


def test_an_early_term_is_found_in_a_box_a_print_and_a_sketch(tmp_path):
    assert early(tmp_path, boxed("The leader used less CPU time.")) == ["CPU time"]
    assert early(tmp_path, {"name": "stdout", "text": ["2 threads\n"]}) == ["thread"]
    assert "thread" in early(tmp_path, {"data": pictures.pool()._repr_mimebundle_()})


def test_what_only_a_busy_machine_shows_cannot_fail_the_check(tmp_path):
    outputs = [
        boxed(Aside("Not measured: the load generator was late."), "The sweep ended."),
        {"name": "stdout", "text": ["\rcputune: [#---] taking a profile\r   \r# Note: 2 CPUs\n"]},
        {"name": "stderr", "text": ["waiting for the CPUs\n"]},
    ]
    assert early(tmp_path, *outputs) == []
