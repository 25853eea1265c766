"""Generating models in a sweep. Rows that stay in PyTorch are left to its adapter."""

from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from cputune.models import backends, shipping
from cputune.models.adapter import Run, Scratch, Seen, conversion_of, not_converted
from cputune.models.backends import BACKEND, BFLOAT16, FLOAT32, PRECISION
from cputune.models.pytorch.adapter import TorchAdapter, torch_threads
from cputune.runtime.generation.engine import MODEL_FORMAT
from cputune.runtime.generation.finding import generating_models
from cputune.settings.axes import FUSED
from cputune.settings.axis import Configuration
from cputune.settings.launch import Options
from cputune.settings.space import Grid

GENERATES = "generate"
"""Found once a model's `generate` has been called. "generate NAME" adds an engine that suits."""
CAN_GENERATE, READS_MOSTLY = "models with generate", "long prompts"
MODELS_FACT = "generating models"
"""A Python literal, which the exported snippet takes up."""
# It reads a long prompt faster than onnxruntime-genai does, at each precision.
FASTEST_READER = "ctranslate2"

_FUNCTIONS = '''\
{models}


def tune(model):
    """A copy of a model, or of a pipeline, whose `generate` runs on the measured engine."""
    return _runtime("generation.dropin").tune(model, options(), MODELS, FILES)


def load():
    """The converted model alone, decoding greedily on NumPy arrays. It never falls back."""
    return _runtime("generation.converted").load(FILES, options())
'''


def uses_engine(options: Mapping[str, Any]) -> bool:
    return BACKEND.name in options and any(
        each.name == options[BACKEND.name] for each in backends.usable_backends([MODEL_FORMAT])
    )


class GenerationAdapter(TorchAdapter):
    finding = GENERATES
    graph_formats = (MODEL_FORMAT, *TorchAdapter.graph_formats)
    """A graph backend may still be named, for an encoder. A default sweep tries only engines."""

    def findings(self, holder: Any) -> set[str]:
        return {CAN_GENERATE} if generating_models(holder) else set()

    def options(self, configuration: Configuration, cpus: tuple[int, ...]) -> Options:
        """An engine's float32 is spelt out, so that it does not race first as the simplest row."""
        options = super().options(configuration, cpus)
        if uses_engine(options) and PRECISION.name in configuration:
            return {**options, PRECISION.name: configuration[PRECISION.name]}
        return options

    def _engine_rows(self, is_graded: bool, *, slow: bool = False) -> list[tuple[str, str]]:
        usual = super().usual_conversions(is_graded, slow=slow)
        return [row for row in usual if uses_engine({BACKEND.name: row[0]})]

    def usual_conversions(self, is_graded: bool, *, slow: bool = False) -> list[tuple[str, str]]:
        """Under a floor, a second engine in float32 is converted only if its turn comes."""
        rows = self._engine_rows(is_graded, slow=slow)
        later = [row for row in rows if FLOAT32 in row][1:] if is_graded else []
        return [row for row in rows if row not in later]

    def missing(self, is_graded: bool) -> list[str]:
        engines = backends.usable_backends([MODEL_FORMAT])
        found = [f"Not tried: {why}" for each in engines if (why := self.lacking(each, FLOAT32))]
        if not is_graded:
            found.append(
                "int8 and int4 were not tried. They are often faster and change some tokens: "
                "give quality=ct.same_token(0.9) (--quality same_token:0.9)."
            )
        return found

    def first_rows(self, found: Collection[str], is_graded: bool) -> list[Grid]:
        """Engines, the likeliest winner first, and then PyTorch's own precision and packing."""
        engines = [row for row in self._engine_rows(is_graded) if f"{GENERATES} {row[0]}" in found]
        if READS_MOSTLY in found:
            engines.sort(key=lambda row: row[0] != FASTEST_READER)
        rows: list[Grid] = [
            {BACKEND.name: [name]} | ({PRECISION.name: [precision]} if is_graded else {})
            for name, precision in engines
        ]
        own = [row for row in super().first_rows(found, is_graded) if BACKEND.name not in row]
        if engines and is_graded:  # PyTorch in float32 would hardly win, and would race first.
            return rows + [row for row in own if row.get(PRECISION.name) == [BFLOAT16]]
        return rows + [{a: v for a, v in row.items() if a != FUSED.name} for row in own]

    def snippet(self, parameters: Mapping[str, Any], options: Options) -> str:
        if not uses_engine(options):
            return super().snippet(parameters, options)
        names = shipping.literal_fact(parameters, MODELS_FACT)
        return _FUNCTIONS.format(models=shipping.assignment("MODELS", names))

    def snippet_files(
        self, parameters: Mapping[str, Any], options: Options
    ) -> dict[str, Path | bytes]:
        if not uses_engine(options):
            return super().snippet_files(parameters, options)
        backend, precision = conversion_of(options, self.own_backend)
        own = ["generation", "pytorch"]
        return shipping.folder_files(parameters["facts"], backend, precision, (), own)

    def _plan(self, holder: Any, options: Options, scratch: Scratch) -> dict[str, Any]:
        """The models that were converted, their entries in the cache, and why others were not."""

        def make() -> dict[str, Any]:
            from cputune.runtime.generation.dropin import tuned

            # The baseline's worker notes which models it called, unless setup had other parameters.
            names = scratch.find(MODELS_FACT) or list(generating_models(holder))
            _, made, problems = tuned(holder, options, names, [])
            entries = [str(each.models[0].folder) for each in made.values()]
            return {"names": list(made), "entries": entries, "problems": problems}

        return scratch.once(conversion_of(options, self.own_backend), make)  # type: ignore[no-any-return]

    def convert(self, holder: Any, run: Run, rows: Sequence[Options], scratch: Scratch) -> None:
        if not uses_engine(rows[0]):
            return super().convert(holder, run, rows, scratch)
        for row in rows:  # A row that could not be converted says so when it starts.
            self._plan(holder, row, scratch)

    def stand_in(
        self, holder: Any, run: Run, options: Options, scratch: Scratch
    ) -> tuple[Any, Callable[[], Seen]]:
        if not uses_engine(options):
            return super().stand_in(holder, run, options, scratch)
        if not (plan := self._plan(holder, options, scratch))["names"]:
            raise not_converted(plan["problems"] or ["no model of transformers generates here"])
        from cputune.runtime.generation.dropin import tuned

        twin, made, problems = tuned(
            holder, options, plan["names"], list(map(Path, plan["entries"]))
        )
        if not made:
            raise not_converted(problems)

        def read_back() -> Seen:
            seen = shipping.read_back(list(made.values()), options, (), scratch)
            seen.facts[MODELS_FACT] = repr(list(made))
            causes = (each.first_fallback for each in made.values())
            if left := [*plan["problems"], *problems, *filter(None, causes)]:
                seen.facts["left to PyTorch"] = "; ".join(left)
            seen.threads |= torch_threads()
            return seen

        return twin, read_back
