"""Small arrangements of ipywidgets. dashboard.css styles the classes."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import ipywidgets as w
from markupsafe import Markup

from cputune.errors import CputuneError, InputError
from cputune.present import fragments
from cputune.present.errors import error_text


class Incomplete(InputError):
    """Something is yet to be filled in, which is no mistake."""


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


def labelled(control: Any, label: str, *, shown: bool = True) -> Any:
    """A label that is not `shown` is still there for screen readers."""
    control.description = label
    return classed(control, "ct-labelled" if shown else "ct-unlabelled")


def entry(label: str, example: str = "", width: int = 260, *, shown: bool = True) -> Any:
    """A text field. Numbers are typed as text too, as a number field rewrites what it is given."""
    return labelled(w.Text(placeholder=example, layout={"width": f"{width}px"}), label, shown=shown)


def tabs(options: Iterable[Any]) -> Any:
    return classed(w.ToggleButtons(options=list(options)), "ct-tabs")


def say(widget: Any, text: str, *, error: bool = False) -> None:
    widget.value = str(fragments.note(text, "error" if error else "note"))


def reveal(widget: Any, shown: object) -> None:
    widget.layout.display = None if shown else "none"


def watch(widgets: Iterable[Any], changed: Callable[[], None]) -> None:
    for widget in widgets:
        widget.observe(lambda _: changed(), "value")


@contextmanager
def remarked(remark: Any, advice: str, problems: list[str]) -> Iterator[None]:
    """Say `advice` or else what the block refuses, which is added to `problems`."""
    try:
        yield
    except CputuneError as error:
        problems.append(error_text(error))
        say(remark, problems[-1], error=not isinstance(error, Incomplete))
    else:
        say(remark, advice)


class Fold:
    """Controls behind a title. An Accordion would do, if the keyboard could open it."""

    def __init__(self, title: str) -> None:
        self._title = title
        self.toggle = classed(w.ToggleButton(description=title), "ct-toggle")
        self.body = classed(w.VBox(), "ct-folded")
        watch([self.toggle], self._follow)
        self._follow()

    def _follow(self) -> None:
        self.toggle.icon = "caret-down" if self.toggle.value else "caret-right"
        reveal(self.body, self.toggle.value)

    def holds(self, names: Iterable[str], *, wrong: bool) -> None:
        """The title names what is set inside, and a mistake there opens it."""
        listed = ", ".join(names)
        self.toggle.description = f"{self._title}: {listed}" if listed else self._title
        self.toggle.value = self.toggle.value or wrong
