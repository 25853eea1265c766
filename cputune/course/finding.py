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
BUSY = "Other programs were running during this experiment. Close them for truer figures."
ASIDE_CLASS = "ct-aside"
# Inline, because JupyterLab drops style sheets from a notebook that it does not trust.
_BOX = Markup(
    '<div class="{}" style="margin:4px 0 10px;padding:7px 14px;font-size:14px;'
    'border-left:4px solid {};background-color:rgba(139,144,152,0.12)">{}</div>'
)
_LINE = Markup('<div class="{}" style="margin:3px 0">{}</div>')
_BLOCK = Markup(
    '<div class="ct-heading" style="margin-top:10px">{}</div><pre class="ct-code">{}</pre>'
)


class Aside(str):
    """A sentence that quotes cputune about one machine or one run, such as why a row failed.

    A lesson does not choose these words, so the check of its terms passes over them.
    """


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
        live = [result for result in self.results if not isinstance(result, Recorded)]
        busy = [BUSY for result in live if result.verdict.noted("busy-machine")]
        return [*(scope + label for label in dict.fromkeys(recorded)), *busy[:1]]

    def _said(self) -> list[str]:
        return [sentence for sentence in self.sentences if sentence] or [NOTHING]

    def __repr__(self) -> str:
        blocks = [f"{heading}\n{text}" for heading, text in self.blocks.items()]
        return "\n".join([*self._labels(), *self._said(), *blocks])

    def _repr_html_(self) -> str:
        def lines(parts: Iterable[str]) -> Markup:
            return fragments.joined(
                _LINE.format(ASIDE_CLASS if isinstance(part, Aside) else "", part) for part in parts
            )

        return fragments.styled(
            *(_BOX.format(ASIDE_CLASS, ORANGE, label) for label in self._labels()),
            _BOX.format("", BLUE, lines(self._said())),
            lines(map(image, self.charts)),
            *(_BLOCK.format(heading, text) for heading, text in self.blocks.items()),
        )
