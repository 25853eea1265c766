"""Preview, copy, download and save an export."""

import inspect
from contextlib import suppress
from pathlib import Path
from typing import Any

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
from cputune.settings.typed import literal
from cputune.widgets import parts, typed


class Handover(anywidget.AnyWidget):
    """Copy and Download, which only the browser can do."""

    _esm = Path(__file__).with_name("handover.js").read_text(encoding="utf-8")

    text = traitlets.Unicode().tag(sync=True)
    file_name = traitlets.Unicode().tag(sync=True)


def _label(name: str) -> str:
    with suppress(CputuneError):  # choosing it says why it fails to load
        return formats.find(name).label or name
    return name


class ExportPanel:
    def __init__(self) -> None:
        self._chosen: tuple[Summary, int | None] | None = None
        self._paths: dict[str, str] = {}
        """The file name typed for each format."""
        labels = [(_label(name), name) for name in formats.names()]
        self.format = parts.classed(parts.labelled(w.Dropdown(options=labels), "Export"), "ct-lead")
        self.handover, self.preview, self.remark = Handover(), parts.html(), parts.html()
        self.options = parts.entry("options", width=270)
        self.path = parts.entry("file", width=220)
        self.save = w.Button(description="Save")
        self.save.on_click(lambda _: self._save())
        self.path.on_msg(
            lambda _, sent, __: self._save() if sent.get("event") == "submit" else None
        )
        actions = parts.classed(parts.line(self.path, self.save, self.handover), "ct-right")
        children = [
            parts.line(self.format, actions),
            parts.line(self.options, self.remark),
            self.preview,
        ]
        self.widget = parts.classed(w.VBox(children), "ct-section", "ct-export")
        parts.watch([self.format], self._switched)
        parts.watch([self.options], self._fill)
        parts.watch([self.path], self._renamed)

    def _switched(self) -> None:
        self.options.value = ""
        self._fill()

    def _renamed(self) -> None:
        self._paths[self.format.value] = self.path.value
        self.handover.file_name = Path(self.path.value.strip()).name or self.path.placeholder

    def _options(self) -> dict[str, Any]:
        given = typed.assignments(self.options.value, "name=value")
        return {name: literal(value) for name, value in given.items()}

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
            self.path.placeholder = found.file_name
            self.path.value = self._paths.get(self.format.value, found.file_name)
            self._renamed()
            own = list(inspect.signature(found.text).parameters)[1:]
            self.options.placeholder = " ".join(f"{name}=" for name in own)
            parts.reveal(self.options, own)
            text = formats.text(*self._arguments(), **self._options())
        except Exception as error:  # another package's format may raise anything
            parts.say(self.remark, error_text(error), error=True)
        else:
            parts.say(self.remark, found.help)
            if found.previewed:
                self.preview.value = str(Markup('<pre class="ct-code">{}</pre>').format(text))
        self.handover.text = text
        self.save.disabled = not text

    def _save(self) -> None:
        path = self.path.value.strip() or self.path.placeholder
        try:
            name, summary, row = self._arguments()
            written = formats.write(name, summary, path, row, False, **self._options())
        except Exception as error:
            problem = error_text(error).replace(", or pass overwrite=True", "")
            parts.say(self.remark, problem, error=True)
        else:
            done = fragments.note(f"Saved {path}.", "done")
            kept = fragments.note(f"Not saved: {formats.left_alone(path)}", "error")
            self.remark.value = str(done if written else kept)
