"""How a verdict names the things that a reader can do, which differ by where it is shown."""

import math

EXPORT_FILES = {
    "python": "tuned.py",
    "env": "cputune.env",
    "gunicorn": "gunicorn_cputune.py",
    "dockerfile": "cputune.dockerfile",
}


class Terms:
    """For a reader who has no result at hand, as in a report. Each method returns a command."""

    def export(self, name: str, row: int | None) -> str:
        """`name` is a format, and `row` is None for the winner."""
        return "export the winner" if row is None else f"export row {row}"

    def go_on(self, more_s: float | None, total_s: float | None) -> str:
        """The seconds that would probably do: on top of those spent, or from the start."""
        budget = f"budget={total_s:.0f}" if total_s else "a larger budget="
        return f"sweep again with {budget}"


class LoadedTerms(Terms):
    """For a result from a file or another machine, which has no workload to go on with."""

    def export(self, name: str, row: int | None) -> str:
        chosen = "" if row is None else f", row={row}"
        call = f"to_{name}(" if name in ("python", "env") else f'export("{name}", '
        return f'export it with result.{call}"{EXPORT_FILES[name]}"{chosen})'


class PythonTerms(LoadedTerms):
    def go_on(self, more_s: float | None, total_s: float | None) -> str:
        budget = f"budget={math.ceil(more_s)}" if more_s else ""
        return f"go on with result = result.resume({budget})"


class DashboardTerms(Terms):
    """The dashboard has already selected the winner, or the leader, for export."""

    def export(self, name: str, row: int | None) -> str:
        return f"save an export of {'the winner' if row is None else f'row {row}'} below"

    def go_on(self, more_s: float | None, total_s: float | None) -> str:
        budget = f"a budget of {total_s:.0f} s" if total_s else "a larger budget"
        return f"press Continue, or run the sweep again with {budget}"


PLAIN, LOADED, PYTHON, DASHBOARD = Terms(), LoadedTerms(), PythonTerms(), DashboardTerms()
