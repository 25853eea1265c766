"""What a lesson's cell shows: sentences computed from a run, and their picture."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import altair as alt
from markupsafe import Markup

from cputune.api.result import Result
from cputune.charts.render import image
from cputune.charts.style import BLUE, ORANGE
from cputune.course.recorded import Recorded
from cputune.present import fragments

NOTHING = "Too little was measured to say anything; a larger budget= may help."
# Inline, because JupyterLab drops style sheets from a notebook that it does not trust.
_BOX = Markup(
    '<div style="margin:4px 0 10px;padding:7px 14px;font-size:14px;'
    'border-left:4px solid {};background-color:rgba(139,144,152,0.12)">{}</div>'
)
_BLOCK = Markup(
    '<div class="ct-heading" style="margin-top:10px">{}</div><pre class="ct-code">{}</pre>'
)


@dataclass(frozen=True, repr=False)
class Finding:
    sentences: Sequence[str]
    charts: Sequence[alt.LayerChart] = ()
    results: Sequence[Result] = ()
    """Those that it rests on, so that a recording is never shown without its label."""
    blocks: Mapping[str, str] = field(default_factory=dict)
    """Preformatted text, by heading."""

    def _labels(self) -> list[str]:
        recorded = [result.label for result in self.results if isinstance(result, Recorded)]
        scope = "Where marked: " if len(recorded) < len(self.results) else ""
        busy = [
            f"Close other programs for truer figures: this was {note}."
            for result in self.results
            for note in result.verdict.noted("busy-machine")
            if not isinstance(result, Recorded)
        ]
        return [*(scope + label for label in dict.fromkeys(recorded)), *busy[:1]]

    def _said(self) -> list[str]:
        return [sentence for sentence in self.sentences if sentence] or [NOTHING]

    def __repr__(self) -> str:
        blocks = [f"{heading}\n{text}" for heading, text in self.blocks.items()]
        return "\n".join([*self._labels(), *self._said(), *blocks])

    def _repr_html_(self) -> str:
        def lines(parts: Iterable[str]) -> Markup:
            return fragments.joined(map(Markup('<div style="margin:3px 0">{}</div>').format, parts))

        return fragments.styled(
            *(_BOX.format(ORANGE, label) for label in self._labels()),
            _BOX.format(BLUE, lines(self._said())),
            lines(map(image, self.charts)),
            *(_BLOCK.format(heading, text) for heading, text in self.blocks.items()),
        )
