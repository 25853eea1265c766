"""Preview, copy, download and save an export."""

from contextlib import suppress
from pathlib import Path

import anywidget
import ipywidgets as w
import traitlets
from markupsafe import Markup

from cputune.api.result import Result
from cputune.errors import CputuneError
from cputune.export import formats
from cputune.present import fragments
from cputune.present.errors import error_text
from cputune.records.header import BASELINE
from cputune.records.summary import Summary
from cputune.widgets import parts


class Handover(anywidget.AnyWidget):
    """Copy and Download, which only the browser can do."""

    _esm = Path(__file__).with_name("handover.js").read_text(encoding="utf-8")

    text = traitlets.Unicode().tag(sync=True)
    file_name = traitlets.Unicode().tag(sync=True)


def _label(name: str) -> str:
    with suppress(CputuneError):  # its tab says why it fails to load
        return formats.find(name).label or name
    return name


class ExportPanel:
    def __init__(self) -> None:
        self._chosen: tuple[Summary, int | None] | None = None
        self.format = parts.tabs((_label(name), name) for name in formats.names())
        self.handover, self.preview, self.remark = Handover(), parts.html(), parts.html()
        self.path = w.Text(tooltip="where to save it", layout={"width": "170px"})
        self.save = w.Button(description="Save")
        self.save.on_click(lambda _: self._save())
        actions = parts.classed(parts.line(self.handover, self.path, self.save), "ct-right")
        children = [parts.line(self.format, actions), self.remark, self.preview]
        self.widget = parts.classed(w.VBox(children), "ct-section", "ct-export")
        parts.watch([self.format], self._fill)

    def show(self, result: Result, row: int) -> None:
        # With no winner the baseline is selected though nobody chose it.
        unchosen = row == BASELINE and not result.summary.winner
        self._chosen = result.stored_summary, None if unchosen else row
        self._fill()

    def _arguments(self) -> tuple[str, Summary, int | None]:
        assert self._chosen
        name, (summary, row) = self.format.value, self._chosen
        return name, summary, row if formats.find(name).of_row else None

    def _fill(self) -> None:
        text = self.preview.value = ""
        try:
            found = formats.find(self.format.value)
            if self.handover.file_name != found.file_name:
                self.handover.file_name = self.path.value = found.file_name
            text = formats.text(*self._arguments())
        except Exception as error:  # another package's format may raise anything
            parts.say(self.remark, error_text(error), error=True)
        else:
            parts.say(self.remark, found.help)
            if found.previewed:
                self.preview.value = str(Markup('<pre class="ct-code">{}</pre>').format(text))
        self.handover.text = text
        self.save.disabled = not text

    def _save(self) -> None:
        (name, summary, row), path = self._arguments(), self.path.value.strip()
        try:
            written = formats.write(name, summary, path, row)
        except Exception as error:
            problem = error_text(error).replace(", or pass overwrite=True", "")
            parts.say(self.remark, problem, error=True)
        else:
            done = fragments.note(f"Saved {path}.", "done")
            kept = fragments.note(f"Not saved: {formats.left_alone(path)}", "error")
            self.remark.value = str(done if written else kept)
