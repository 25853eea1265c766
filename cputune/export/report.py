"""A sweep as one page that needs nothing else: no script, no network, no other file."""

from collections.abc import Callable
from importlib.resources import files

from markupsafe import Markup

from cputune.errors import InputError
from cputune.export.choice import Choice
from cputune.export.code import sweep_call
from cputune.export.env import env_text
from cputune.export.format import Format
from cputune.export.snippet import python_module
from cputune.present import fragments
from cputune.present.fragments import joined
from cputune.present.table import leading_rows, left_out
from cputune.records.terms import PLAIN
from cputune.settings.axes import label

MAX_TABLE_ROWS = 500

_PAGE = Markup("""\
<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>cputune: {title}</title>
<style>{css}</style>
</head>
<body>
<main class="cputune">
<h1>{heading}</h1>
{body}</main>
</body>
</html>
""")
FIGURE = Markup("<figure>{}</figure>\n")
_SWEEP = Markup("""\
{verdict}
{charts}
<h2>{chosen}</h2>
{details}
<h2>Exports</h2>
{texts}
<h2>Configurations</h2>
{table}
{left_out}
<h2>How it was measured</h2>
{provenance}
""")


def whole_page(title: str, heading: str, body: Markup) -> str:
    own_css = files("cputune.export").joinpath("report.css").read_text(encoding="utf-8")
    css = Markup(fragments.CSS + own_css)
    return str(_PAGE.format(title=title, heading=heading, css=css, body=body))


def _or_refusal(export: Callable[[Choice], str], choice: Choice) -> str:
    try:
        return export(choice)
    except InputError as error:
        return f"There is none, as {error}"


def page(choice: Choice) -> str:
    from cputune.charts.render import svg  # Altair takes seconds to import
    from cputune.charts.views import VIEWS, informative

    summary, header, chosen = choice.summary, choice.summary.header, choice.row
    texts = {"The call that repeats this sweep": sweep_call(header)}
    if choice.is_winner or not chosen.baseline:
        texts = {
            "Env file": _or_refusal(env_text, choice),
            "Python snippet": _or_refusal(python_module, choice),
            **texts,
        }
    title = "The baseline" if chosen.baseline else f"Row {chosen.index}"
    rows = leading_rows(summary, MAX_TABLE_ROWS)
    folded = Markup('<details><summary>{}</summary><pre class="ct-code">{}</pre></details>\n')
    body = _SWEEP.format(
        verdict=fragments.verdict(summary, PLAIN, linked=False),
        charts=joined(FIGURE.format(svg(VIEWS[v].draw(summary))) for v in informative(summary)),
        chosen="The winner" if choice.is_winner else title,
        details=fragments.details(summary, chosen),
        texts=joined(folded.format(*item) for item in texts.items()),
        table=fragments.table(summary, rows),
        left_out=joined(map(fragments.note, left_out(summary, rows, "the frame has them all"))),
        provenance=fragments.facts(
            {
                "Date": header.created,
                "Machine": str(header.machine),
                "Objective": header.objective,
                "Baseline": f"{header.workload.program}, with {header.baseline_source}",
                "Its variables": label(header.baseline_variables),
                "Versions": ", ".join(f"{name} {v}" for name, v in sorted(header.versions.items())),
            }
        ),
    )
    return whole_page(header.workload.name, header.workload.name, body)


FORMAT = Format(
    page,
    "cputune-report.html",
    "The verdict, every view and the winner's exports as one page that needs nothing else.",
    label="Report",
    comment=("<!--", "-->"),
    of_row=False,
    previewed=False,
)
