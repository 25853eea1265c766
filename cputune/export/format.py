"""A format: one way to hand a result over."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from pathlib import Path

from cputune.export.folder import Files
from cputune.export.seal import Comment


@dataclass(frozen=True)
class Format:
    """Such as `Format(lambda choice: choice.row.label, "settings.txt")`."""

    text: Callable[..., str]
    """Takes a Choice, and the format's own options as keywords with defaults."""
    file_name: str
    """The name that the dashboard proposes."""
    help: str = ""
    _: KW_ONLY
    label: str = ""
    """Its tab in the dashboard. By default, its name."""
    comment: Comment | None = ("#", "")
    """What opens and what closes a comment; None if the format has none.

    cputune ends the text with a checksum in such a comment, and later replaces the file only
    while that matches. Without one, replacing a file takes overwrite=True.
    """
    files: Callable[..., Files] | None = None
    """Takes what `text` does, and gives the files of a folder that is written beside the text."""
    merge: Callable[..., object] | None = None
    """For a format that edits a file and keeps the rest: takes a Choice, a path and the options."""
    check: Callable[[Path], object] | None = None
    """Raises if `merge` would refuse this path. It runs before a sweep, too."""
    ships_snippet: bool = False
    """Whether, for a server with a model, the snippet and its folder are written beside it."""
    of_row: bool = True
    """False if it describes the whole sweep, and so is worth writing when no row won."""
    previewed: bool = True
    """Whether the dashboard shows the text."""
