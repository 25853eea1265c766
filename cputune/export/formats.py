"""Every format by name, and the one way in which an export reaches a file."""

import inspect
from contextlib import nullcontext
from pathlib import Path

from cputune import disk, plugins
from cputune.disk import AnyPath
from cputune.errors import CputuneError, InputError
from cputune.export import code, env, folder, report, seal, snippet
from cputune.export.choice import Choice
from cputune.export.deploy import compose, dockerfile, gunicorn, kubernetes, slurm, systemd
from cputune.export.deploy.deployment import SNIPPET
from cputune.export.format import Format
from cputune.records.summary import Summary

_BUILT_IN = {
    "env": Format(
        env.env_text,
        "cputune.env",  # Chromium renames a download called .env
        "The row's variables. Saving into an existing file keeps its other lines.",
        label="Env file",
        merge=env.write_env,
        check=env.check_target,
    ),
    "python": Format(
        snippet.python_module,
        "tuned.py",
        "All of the row's settings, as a module with apply(). A model goes in a folder beside it.",
        label="Python snippet",
        files=snippet.python_files,
    ),
    "code": code.FORMAT,
    "html": report.FORMAT,
    "dockerfile": dockerfile.FORMAT,
    "compose": compose.FORMAT,
    "kubernetes": kubernetes.FORMAT,
    "systemd": systemd.FORMAT,
    "slurm": slurm.FORMAT,
    "gunicorn": gunicorn.FORMAT,
}


def names() -> list[str]:
    """cputune's own formats, then those that other packages register."""
    return list(dict.fromkeys([*_BUILT_IN, *plugins.names("exports")]))


def find(name: str) -> Format:
    if isinstance(name, str) and name in _BUILT_IN:
        return _BUILT_IN[name]
    if name not in names():
        raise InputError(f"there is no format {name!r}; use one of {', '.join(names())}.")
    if not isinstance(found := plugins.load("exports", name), Format):
        raise CputuneError(f"the entry point {name} is no ct.Format; make it one.")
    return found


def _check_options(name: str, options: dict[str, object]) -> None:
    signature = inspect.signature(find(name).text)
    try:
        signature.bind(None, **options)
    except TypeError as error:
        known = ", ".join(list(signature.parameters)[1:]) or "no options"
        raise InputError(f"the {name} format {error}; it takes {known}.") from None


def text(name: str, summary: Summary, row: int | None = None, /, **options: object) -> str:
    """`row`; else the winner; else the baseline."""
    _check_options(name, options)
    found = find(name)
    body = found.text(Choice.of(summary, row), **options)
    if found.merge or found.comment is None:
        return body
    return seal.sealed(body if body.endswith("\n") else f"{body}\n", found.comment)


def files(
    name: str, summary: Summary, row: int | None = None, /, **options: object
) -> folder.Files:
    """What goes in the folder beside the text. Most exports have none."""
    found = find(name)
    return found.files(Choice.of(summary, row), **options) if found.files else {}


def ships_snippet(name: str, summary: Summary, row: int | None = None) -> bool:
    """Whether the Python snippet, with any folder, goes beside this export."""
    return find(name).ships_snippet and Choice.of(summary, row).serves_model


def check_target(name: str, path: AnyPath, overwrite: bool, with_folder: bool = True) -> Path:
    """The file that `path` leads to, if this format may be written there.

    Before a sweep it is not known whether the export will have a folder, so that is assumed.
    """
    found = find(name)

    def untouched(target: Path) -> bool:
        return found.comment is not None and seal.untouched(target, found.comment)

    target = disk.replaceable(path, untouched, overwrite or found.merge is not None)
    if found.files and with_folder and not overwrite:
        folder.check_replaceable(folder.beside(target))
    if found.check:
        with disk.reaching(path, "read") as given:
            found.check(given)
    return target


def write(
    name: str,
    summary: Summary,
    path: AnyPath,
    row: int | None = None,
    overwrite: bool = False,
    /,
    **options: object,
) -> str | None:
    """Names what it wrote. With no winner and no `row`, an earlier file stays, giving None."""
    found, content = find(name), text(name, summary, row, **options)
    nothing_new = found.of_row and row is None and not summary.winner
    if nothing_new and disk.has_content(disk.writable(path)):
        return None
    beside = files(name, summary, row, **options)
    target = check_target(name, path, overwrite, bool(beside))
    if found.merge:
        with disk.reaching(path, "write") as given:
            found.merge(Choice.of(summary, row), given, **options)
        return str(path)
    if ships_snippet(name, summary, row):
        if target.name == SNIPPET:
            raise InputError(f"{SNIPPET} is for the model's snippet; choose another name.")
        if not (shipped := write("python", summary, Path(path).with_name(SNIPPET), row, overwrite)):
            return None
        disk.write_atomically(target, content.encode(errors="replace"))
        return f"{path}, {shipped}"
    place = folder.beside(target)
    # An earlier export's folder goes even if this one has none. The user's own then stays.
    changes_folder = beside or (found.files and folder.is_untouched(place))
    with folder.replacing(place, beside) if changes_folder else nullcontext():
        disk.write_atomically(target, content.encode(errors="replace"))
    return f"{path} and {place.name}/" if beside else str(path)


def left_alone(path: AnyPath) -> str:
    """What to say when `write` did not."""
    return f"the sweep has no winner, so {path} is unchanged."
