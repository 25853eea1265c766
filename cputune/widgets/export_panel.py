"""Preview, copy, download and save an export."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import anywidget
import ipywidgets as w
import traitlets
from markupsafe import Markup

from cputune.api.result import Result
from cputune.errors import CputuneError, OverwriteError
from cputune.present import fragments
from cputune.widgets import parts


class Handover(anywidget.AnyWidget):
    """Copy and Download, which only the browser can do."""

    _esm = Path(__file__).with_name("handover.js").read_text(encoding="utf-8")

    text = traitlets.Unicode().tag(sync=True)
    file_name = traitlets.Unicode().tag(sync=True)


@dataclass(frozen=True, slots=True)
class Format:
    file_name: str
    help: str
    text: Callable[[Result, int], str]
    save: Callable[[Result, int, str], Path] | None = None
    previewed: bool = True


FORMATS = {
    "Env file": Format(
        "cputune.env",  # Chromium renames a download called .env
        "The selected row's variables. Saving into an existing file keeps its other lines.",
        lambda result, row: result.to_env(row=row),
        lambda result, row, path: result.to_env(path, row=row),
    ),
    "Python snippet": Format(
        "tuned.py",
        "All of the selected row's settings, as a module with apply().",
        lambda result, row: result.to_python(row=row),
        lambda result, row, path: result.to_python(path, row=row),
    ),
    "Show as code": Format(
        "sweep.py",
        "The call that repeats this sweep.",
        lambda result, _: f"import cputune as ct\n\nresult = {result.to_code()}\n",
    ),
    "Report": Format(
        "cputune-report.html",
        "The verdict, every view and the winner's exports as one page that needs nothing else.",
        lambda result, _: result.to_html(),
        lambda result, _, path: result.to_html(path),
        previewed=False,
    ),
}


class ExportPanel:
    def __init__(self) -> None:
        self._chosen: tuple[Result, int] | None = None
        self.format = parts.tabs(FORMATS)
        self.handover, self.preview, self.remark = Handover(), parts.html(), parts.html()
        self.path = w.Text(tooltip="where to save it", layout={"width": "170px"})
        self.save = w.Button(description="Save")
        self.save.on_click(lambda _: self._save())
        actions = parts.classed(parts.line(self.handover, self.path, self.save), "ct-right")
        children = [parts.line(self.format, actions), self.remark, self.preview]
        self.widget = parts.classed(w.VBox(children), "ct-section", "ct-export")
        parts.watch([self.format], self._fill)

    def show(self, result: Result, row: int) -> None:
        self._chosen = result, row
        self._fill()

    def _fill(self) -> None:
        assert self._chosen
        chosen = FORMATS[self.format.value]
        if self.handover.file_name != chosen.file_name:
            self.handover.file_name = self.path.value = chosen.file_name
        try:
            text = chosen.text(*self._chosen)
            parts.say(self.remark, chosen.help)
        except CputuneError as error:
            text = ""
            parts.say(self.remark, str(error), error=True)
        self.handover.text = text
        shown = Markup('<pre class="ct-code">{}</pre>').format(text)
        self.preview.value = str(shown) if text and chosen.previewed else ""
        self.save.disabled = not text
        for control in (self.path, self.save):
            parts.reveal(control, chosen.save)

    def _save(self) -> None:
        save, path = FORMATS[self.format.value].save, self.path.value.strip()
        assert save
        assert self._chosen
        try:
            self.remark.value = str(fragments.note(f"Saved {save(*self._chosen, path)}.", "done"))
        except OverwriteError:
            problem = (
                f"{path} was not written by cputune, or was edited since; choose another name."
            )
            parts.say(self.remark, problem, error=True)
        except (CputuneError, OSError) as error:
            parts.say(self.remark, str(error), error=True)
