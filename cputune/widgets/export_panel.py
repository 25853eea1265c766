"""Preview, copy, download and save an export."""

import inspect
import io
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import ipywidgets as w
from markupsafe import Markup

from cputune import disk
from cputune.api.result import Result
from cputune.errors import CputuneError, OverwriteError
from cputune.export import folder, formats
from cputune.export.deploy.deployment import SNIPPET
from cputune.present import fragments
from cputune.present.errors import error_text
from cputune.records.header import BASELINE
from cputune.records.summary import Summary
from cputune.settings.typed import literal
from cputune.widgets import parts, typed
from cputune.widgets.handover import Handover

_OPTIONS = {
    "instance": "instance=0 gives the first process's own file",
    "service": "service=web names it as your Compose file does",
    "deployment": "deployment=web names your Deployment",
    "container": "container=api names its container",
}


def _label(name: str) -> str:
    with suppress(CputuneError):  # choosing it says why it fails to load
        return formats.find(name).label or name
    return name


class ExportPanel:
    def __init__(self) -> None:
        self._chosen: tuple[Summary, int | None] | None = None
        self._is_suggested = False
        """Whether the row on show is neither a winner nor the user's choice."""
        self.typed_code = ""
        """The workload as it was typed for the sweep on show. It is only for "Show as code"."""
        self._paths: dict[str, str] = {}
        """The file name typed for each format."""
        labels = [(_label(name), name) for name in formats.names()]
        self.format = parts.classed(parts.labelled(w.Dropdown(options=labels), "Export"), "ct-lead")
        self.handover = Handover(self._download)
        self.preview, self.remark = parts.html(), parts.html()
        self.options = parts.entry("options", width=270)
        self.path = parts.entry("file", width=220)
        self.save = w.Button(description="Save")
        self.save.on_click(lambda _: self.handover.when_current(self._save))
        self.replace = w.Button(description="Replace its settings")
        self.replace.on_click(lambda _: self.handover.when_current(self._replace))
        self.path.on_msg(self._entered)
        actions = parts.classed(parts.line(self.path, self.save, self.handover), "ct-right")
        children = [
            parts.line(self.format, actions),
            parts.line(self.options, self.remark, self.replace),
            self.preview,
        ]
        self.widget = parts.classed(w.VBox(children), "ct-section", "ct-export")
        parts.watch([self.format], self._switched)
        parts.watch([self.options], self._fill)
        parts.watch([self.path], self._renamed)

    def _entered(self, _: object, message: dict[str, Any], __: object) -> None:
        if message.get("event") == "submit":
            self.save.click()

    def _switched(self) -> None:
        self.options.value = ""
        self._fill()

    def _renamed(self) -> None:
        self._paths[self.format.value] = self.path.value
        parts.reveal(self.replace, False)

    def _options(self) -> dict[str, Any]:
        given = typed.assignments(self.options.value, "name=value")
        return {name: literal(value) for name, value in given.items()}

    def show(self, result: Result, row: int, *, picked: bool) -> None:
        # With no winner the baseline is selected though nobody chose it.
        unchosen = row == BASELINE and not result.summary.winner
        self._is_suggested = not (picked or result.summary.winner)
        self._chosen = result.stored_summary, None if unchosen else row
        self._fill()

    def _arguments(self) -> tuple[str, Summary, int | None]:
        assert self._chosen
        name, (summary, row) = self.format.value, self._chosen
        if name == "code" and self.typed_code:
            workload = replace(summary.header.workload, code=self.typed_code)
            summary = replace(summary, header=replace(summary.header, workload=workload))
        return name, summary, row if formats.find(name).of_row else None

    def _offer_options(self, own: list[str]) -> str:
        """Show the field if any of a format's options applies, and say what they do."""
        _, summary, row = self._arguments()
        if len(summary.rows[row or BASELINE].launches) < 2:
            own = [name for name in own if name != "instance"]
        self.options.placeholder = "optional: name=value"
        parts.reveal(self.options, own or self.options.value)
        return f" Options: {'; '.join(_OPTIONS.get(n, f'{n}=') for n in own)}." if own else ""

    def _fill(self) -> None:
        text = self.preview.value = ""
        parts.reveal(self.replace, False)
        try:
            found = formats.find(self.format.value)
            self.path.placeholder = found.file_name
            self.path.value = self._paths.get(self.format.value, found.file_name)
            advice = self._offer_options(list(inspect.signature(found.text).parameters)[1:])
            text = formats.text(*self._arguments(), **self._options())
        except Exception as error:  # another package's format may raise anything
            parts.say(self.remark, error_text(error), error=True)
        else:
            parts.say(self.remark, found.help + advice)
            if found.previewed:
                self.preview.value = str(Markup('<pre class="ct-code">{}</pre>').format(text))
        self.handover.text = text
        self.save.disabled = self.handover.disabled = not text

    def _download(self) -> tuple[str, IO[bytes]] | None:
        """The text on show or, if the export has a folder, a zip of both."""
        file_name = Path(self.path.value.strip()).name or self.path.placeholder
        try:
            content = formats.text(*self._arguments(), **self._options()).encode(errors="replace")
            if formats.ships_snippet(*self._arguments()):
                _, summary, row = self._arguments()
                snippet = formats.text("python", summary, row).encode(errors="replace")
                files = formats.files("python", summary, row)
                archive = folder.zipped(SNIPPET, snippet, files, {file_name: content})
                return f"{Path(file_name).stem}.zip", archive
            if files := formats.files(*self._arguments(), **self._options()):
                return f"{Path(file_name).stem}.zip", folder.zipped(file_name, content, files)
        except Exception as error:
            parts.say(self.remark, error_text(error), error=True)
            return None
        return file_name, io.BytesIO(content)

    def _replace(self) -> None:
        """The offer is withdrawn if the row, the format or the file has changed since."""
        if self.replace.layout.display != "none":
            self._save(replacing=True)

    def _save(self, *, replacing: bool = False) -> None:
        parts.reveal(self.replace, False)
        path = self.path.value.strip() or self.path.placeholder
        try:
            name, summary, row = self._arguments()
            is_unasked = self._is_suggested and row is not None and not replacing
            if is_unasked and disk.has_content(disk.writable(path)):
                question = f"Not saved yet: {path} exists, and row {row} is not a confirmed winner."
                parts.say(self.remark, question, error=True)
                parts.reveal(self.replace, True)
                return
            written = formats.write(name, summary, path, row, False, **self._options())
        except OverwriteError as error:
            parts.say(self.remark, f"{error.cause or error}; choose another name.", error=True)
        except Exception as error:
            parts.say(self.remark, error_text(error), error=True)
        else:
            done = fragments.note(f"Saved {written}.", "done")
            kept = fragments.note(f"Not saved: {formats.left_alone(path)}", "error")
            self.remark.value = str(done if written else kept)
