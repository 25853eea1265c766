"""The course's glossary, and which of its terms a reader has not met yet.

tests/course applies it to the lessons' text, and notebooks.py to their outputs.
"""

import base64
import json
import re
from collections.abc import Iterator
from html.parser import HTMLParser
from pathlib import Path
from typing import Any

from cputune.course.finding import ASIDE_CLASS

Cell = dict[str, Any]


def _cells(path: Path) -> list[Cell]:
    return json.loads(path.read_text(encoding="utf-8"))["cells"]


def answers(markdown: str) -> list[str]:
    """The blocks of Python in a cell's folded answers."""
    folded = "".join(re.findall(r"<details>.*?</details>", markdown, re.DOTALL))
    return re.findall(r"```python\n(.*?)```", folded, re.DOTALL)


class Glossary:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        (table,) = _cells(folder / "glossary.ipynb")
        found = re.findall(r"\| \*\*(.+?)\*\* \|.*\| \[(\d+)\]", "".join(table["source"]))
        self.lessons = {term: int(lesson) for term, lesson in found}
        # To load a file is everyday Python, and another thing than a server's load.
        self.checked = [term for term in self.lessons if term != "load"]

    def first_use(self, term: str, text: str) -> re.Match[str] | None:
        """Its group "bold" is set if that use is in bold. "CPU time" is no use of "CPU"."""
        text = " ".join(text.split())
        for other in self.checked:
            if other != term and term.lower() in other.lower():
                text = re.sub(rf"\b{re.escape(other)}\b", "", text, flags=re.IGNORECASE)
        use = rf"(?P<bold>\*\*)?\b{re.escape(term)}(s|es|ned|ning|ing)?\b"
        return re.search(use, text, re.IGNORECASE)

    def code_cells(self) -> Iterator[tuple[str, Cell, list[str]]]:
        """Each lesson's name and code cells, with the terms that are not explained by then.

        An answer's code counts as a cell with no outputs.
        """
        unexplained = self.checked
        for path in sorted(self._folder.glob("[0-9][0-9]-*.ipynb")):
            for cell in _cells(path) if int(path.name[:2]) else ():  # 00 is the tuner
                if cell["cell_type"] == "code":
                    yield path.name, cell, unexplained
                    continue
                bold = " | ".join(re.findall(r"\*\*(.+?)\*\*", "".join(cell["source"]), re.DOTALL))
                unexplained = [
                    term
                    for term in unexplained
                    if self.lessons[term] > int(path.name[:2]) or not self.first_use(term, bold)
                ]
                for code in answers("".join(cell["source"])):
                    yield path.name, {"source": code, "outputs": []}, unexplained

    def early_in_outputs(self) -> list[str]:
        """A line for each term that an executed cell shows before the text has explained it."""
        return [
            f'{name}: an output uses "{term}" before lesson {self.lessons[term]} explains it: '
            f"{use.string[max(use.start() - 40, 0) : use.end() + 40]}"
            for name, cell, unexplained in self.code_cells()
            for text in [shown(cell)]
            for term in unexplained
            if (use := self.first_use(term, text))
        ]


class _Page(HTMLParser):
    """The words of an output, without styles and asides."""

    def __init__(self, html: str, *, into_pictures: bool) -> None:
        super().__init__()
        self.words: list[str] = []
        self._into_pictures, self._skipped = into_pictures, ""
        self.feed(html)

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        given = {name: value or "" for name, value in attrs}
        if tag == "style" or given.get("class") == ASIDE_CLASS:  # both hold only text
            self._skipped = tag
        elif tag == "img" and self._into_pictures:
            svg = base64.b64decode(given["src"].partition(",")[2]).decode()
            self.words += _Page(svg, into_pictures=False).words
        elif tag == "img":
            self.words.append(given["alt"])

    def handle_endtag(self, tag: str) -> None:
        if tag == self._skipped:
            self._skipped = ""

    def handle_data(self, data: str) -> None:
        if not self._skipped:
            self.words.append(data)


def shown(cell: Cell) -> str:
    """What a cell shows, apart from the words that cputune picks according to the timings.

    Those are asides, warnings, progress lines, the comments of an export, and the labels inside
    a chart of measurements. What remains of a shaded box is the course's own sentences, and
    tests/course checks all of those, whether or not a run happens to show them.
    """
    words, printed = [], ""
    for output in cell["outputs"]:
        data = {kind: "".join(parts) for kind, parts in output.get("data", {}).items()}
        plain = data.get("text/plain", "")
        if output.get("name") == "stdout":
            printed += "".join(output["text"])
        elif "text/html" in data:
            words += _Page(data["text/html"], into_pictures=plain.startswith("<chart:")).words
        else:
            words.append(plain)
    words += [line for line in printed.splitlines() if not line.startswith(("cputune:", "#"))]
    return " | ".join(words)
