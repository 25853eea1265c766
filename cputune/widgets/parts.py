"""Small arrangements of ipywidgets. dashboard.css styles the classes."""

from collections.abc import Callable, Iterable
from typing import Any

import ipywidgets as w
from markupsafe import Markup

from cputune.present import fragments


def classed(widget: Any, *names: str) -> Any:
    for name in names:
        widget.add_class(name)
    return widget


def line(*children: Any) -> Any:
    """Side by side, wrapping where the window is narrow."""
    return classed(w.HBox(children), "ct-line")


def html(content: Markup | None = None) -> Any:
    return w.HTML(str(content or ""))


def field(name: str, *children: Any) -> Any:
    """A name on the left, and its controls and remarks one above the other."""
    label = classed(html(Markup("{}").format(name)), "ct-name")
    return classed(w.HBox([label, classed(w.VBox(children), "ct-body")]), "ct-field")


def tabs(options: Iterable[Any]) -> Any:
    return classed(w.ToggleButtons(options=list(options)), "ct-tabs")


def say(widget: Any, text: str, *, error: bool = False) -> None:
    widget.value = str(fragments.note(text, "error" if error else "note"))


def reveal(widget: Any, shown: object) -> None:
    widget.layout.display = None if shown else "none"


def watch(widgets: Iterable[Any], changed: Callable[[], None]) -> None:
    for widget in widgets:
        widget.observe(lambda _: changed(), "value")
