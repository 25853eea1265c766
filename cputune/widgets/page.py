"""The dashboard's ties to the notebook around it, above all the copy that a saved one keeps."""

from pathlib import Path
from typing import Any

import anywidget
import traitlets
from IPython.display import display
from markupsafe import Markup

from cputune.api.result import Result
from cputune.present import fragments

HERE = Path(__file__).parent
_STYLE = Markup((HERE / "snapshot.css").read_text(encoding="utf-8"))
_GO_ON = "Run this cell to get the dashboard's controls. Earlier sweeps are in its saved list."


class Page(anywidget.AnyWidget):
    """The copy is an output of its own after the dashboard's. Only one of the two is visible."""

    _esm = (HERE / "page.js").read_text(encoding="utf-8")

    kept = traitlets.Dict().tag(sync=True)
    """The copy, as the `data` and the `metadata` of a notebook output."""

    def __init__(self) -> None:
        super().__init__()
        self._displays: list[Any] = []
        self.keep(None)
        # The page asks after each click, to learn whether the kernel is free to act on it.
        self.on_msg(lambda _, asked, __: self.send(asked))

    def keep(self, result: Result | None) -> None:
        if not result:
            self._keep(_GO_ON)
            return
        stored = Result(result.run.stored())
        self._keep(f"The last result. {_GO_ON}", Markup(stored._repr_html_()), repr(stored))

    def keep_unfinished(self, name: str, path: Path | None) -> None:
        """What the notebook is left with if the kernel ends during this sweep."""
        file = path and f"{path.parent.name}/{path.name}"
        saved = f" If it measured anything, that is in {file}." if file else ""
        self._keep(f"The sweep of {name} had not finished.{saved} {_GO_ON}")

    def _keep(self, line: str, shown: str = "", text: str = "") -> None:
        html = Markup('<style>{}</style><div class="ct-snapshot ct-copy-{} {}"><p>{}</p>{}</div>')
        html = html.format(_STYLE, self.model_id, fragments.CLASSES, line, shown)
        data = {"text/html": str(html), "text/plain": text or line}
        self.kept = {"data": data, "metadata": {"cputune": self.model_id}}
        for handle in self._displays:
            handle.update(self.kept["data"], metadata=self.kept["metadata"], raw=True)

    def display_kept(self) -> None:
        show: Any = display
        data, metadata = self.kept["data"], self.kept["metadata"]
        if handle := show(data, metadata=metadata, raw=True, display_id=True):
            self._displays.append(handle)
