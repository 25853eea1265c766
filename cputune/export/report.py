"""A sweep as one page that needs nothing else: no script, no network, no other file."""

import hashlib
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path

from markupsafe import Markup

from cputune.charts.render import svg
from cputune.charts.views import VIEWS, informative
from cputune.present import fragments
from cputune.present.fragments import joined
from cputune.records.header import BASELINE
from cputune.records.summary import Summary
from cputune.settings.axes import label

MAX_TABLE_ROWS = 500
_SEAL = b"<!-- Checksum, by which cputune knows that this file was not edited: "

_PAGE = Markup("""\
<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>cputune: {name}</title>
<style>{css}</style>
</head>
<body>
<main class="cputune">
<h1>{name}</h1>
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
</main>
</body>
</html>
""")


def page(summary: Summary, texts: Mapping[str, str]) -> str:
    """`texts` are the exports, by heading."""
    header, ranked = summary.header, summary.ranked()
    chosen = summary.winner or summary.rows[BASELINE]
    rows = [row for rank, row in enumerate(ranked) if rank < MAX_TABLE_ROWS or row.baseline]
    hidden = len(ranked) - len(rows)
    figure = Markup("<figure>{}</figure>\n")
    folded = Markup('<details><summary>{}</summary><pre class="ct-code">{}</pre></details>\n')
    own_css = files("cputune.export").joinpath("report.css").read_text(encoding="utf-8")
    text = _PAGE.format(
        name=header.workload.name,
        css=Markup(fragments.CSS + own_css),
        verdict=fragments.verdict(summary, linked=False),
        charts=joined(figure.format(svg(VIEWS[v].draw(summary))) for v in informative(summary)),
        chosen="The baseline" if chosen.baseline else "The winner",
        details=fragments.details(summary, chosen),
        texts=joined(folded.format(*item) for item in texts.items()),
        table=fragments.table(rows),
        left_out=fragments.note(f"{hidden:,} more are in the result's frame." * bool(hidden)),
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
    body = str(text).encode(errors="replace")  # a file name may hold bytes that are not text
    return (body + _seal(body)).decode()


def _seal(body: bytes) -> bytes:
    return b"%s%s -->\n" % (_SEAL, hashlib.sha256(body).hexdigest()[:16].encode())


def untouched(path: Path) -> bool:
    body, seal, checksum = path.read_bytes().rpartition(_SEAL)
    return seal + checksum == _seal(body)
