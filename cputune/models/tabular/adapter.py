"""Fitted estimators in a sweep. The holder is an estimator, or any object that has some."""

import itertools
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from cputune.errors import UnsupportedError
from cputune.models import backends, shipping
from cputune.models.adapter import Adapter, Run, Scratch, Seen, conversion_of, not_converted
from cputune.models.backends import BACKEND, FLOAT32
from cputune.models.tabular.facts import ENGINES_FACT, FLOAT32_LEAVES, TIMES_FACT
from cputune.runtime.backends import ModelBackend
from cputune.runtime.holders import found_in
from cputune.runtime.tabular import estimators
from cputune.runtime.tabular.backends import OWN
from cputune.runtime.tabular.estimators import CONTAINERS, ENSEMBLES, kind_of
from cputune.settings.axes import THREADS
from cputune.settings.axis import Configuration
from cputune.settings.launch import Options
from cputune.settings.space import Grid

AUTO, TREES_FORMAT = "auto", "trees"
ESTIMATORS, CONVERTIBLE = "fitted estimators", "estimators to convert"
TREES, BOOSTERS, UNKNOWN = "tree ensembles", "LightGBM or XGBoost", "the estimator "
MOSTLY, ON_JOBS = "little but estimators", "a forest on several jobs"
# Converting, checking and timing every engine of a forest of 100 trees takes about this long.
CONVERTING_S = 6.0

_TUNE = '''\
# Each tree ensemble's engines: the fewest rows that one takes, its name, and its threads (0: all).
{measured}


def tune(model):
    """A faster copy of `model`, which is a fitted estimator or any object that holds some."""
    return _runtime("tabular.tuning").tune(model, MODEL, FILES)
'''


def _convertible_in(holder: Any) -> list[Any]:
    """The steps and models, without the pipelines and searches around them."""
    parts = estimators.with_parts(found_in(holder, estimators.is_convertible))
    return [p for p in parts if kind_of(p) not in CONTAINERS and estimators.is_convertible(p)]


def leaf_precision(holder: Any) -> str:
    """FLOAT32_LEAVES if the holder has drop-ins for tree ensembles."""
    models = estimators.estimators_in(holder) and found_in(holder, estimators.is_convertible)
    methods = (vars(model).get(name) for model in models for name in estimators.METHODS)
    parts = (part for method in methods for part in getattr(method, "parts", ()))
    return FLOAT32_LEAVES if any(kind_of(part) in ENSEMBLES for part in parts) else ""


def _in_words(engines: Sequence[Sequence[Any]]) -> str:
    names = itertools.groupby(engines, key=lambda engine: engine[1])
    starts = [(name, next(group)[0]) for name, group in names]
    return ", ".join(name if rows == 1 else f"{name} from {rows:,} rows" for name, rows in starts)


class TabularAdapter(Adapter):
    finding = ESTIMATORS
    own_backend, own_precisions = "original", (FLOAT32,)
    graph_formats, times_engines = (TREES_FORMAT,), True

    def __init__(self, found: Collection[str] = ()) -> None:
        self._found = set(found)

    def knowing(self, found: Collection[str]) -> "TabularAdapter":
        return TabularAdapter(found)

    def findings(self, holder: Any) -> set[str]:
        if not (fitted := estimators.estimators_in(holder)):
            return set()
        models = _convertible_in(holder)
        if not (kinds := set(map(kind_of, models))):
            return {ESTIMATORS, *(UNKNOWN + type(model).__name__ for model in fitted)}
        has = {TREES: kinds & {*ENSEMBLES}, BOOSTERS: kinds & {"lightgbm", "xgboost"}}
        has[ON_JOBS] = {m.n_jobs for m in models if kind_of(m) == "forest"} - {None, 1}
        return {ESTIMATORS, CONVERTIBLE, *filter(has.get, has)}

    def _engines(self) -> dict[str, type[ModelBackend]]:
        return OWN | {each.name: each for each in backends.usable_backends(self.graph_formats)}

    def backend_names(self) -> list[str]:
        return [self.own_backend, AUTO, *OWN, *backends.backend_names(self.graph_formats)]

    def lacking(self, backend: type[ModelBackend], precision: str) -> str:
        if why := backend.lacking():
            return f"backend={backend.name} needs {why}"
        if BOOSTERS in self._found and not backends.is_installed("treelite"):
            return f"backend={backend.name} needs more packages: pip install treelite"
        return super().lacking(backend, precision)

    def missing(self, is_graded: bool) -> list[str]:
        if names := sorted(each.removeprefix(UNKNOWN) for each in self._found if UNKNOWN in each):
            return [f"Not tried: no backend converts {' or '.join(names)}."]
        lacks = (self.lacking(each, FLOAT32) for each in self._engines().values())
        return [f"Not tried: {why}" for why in lacks if why and TREES in self._found]

    def usual_conversions(self, is_graded: bool, *, slow: bool = False) -> list[tuple[str, str]]:
        """One row has every engine, as a single engine would lose at other numbers of rows."""
        return [] if slow else [(AUTO, FLOAT32)]

    def converting_s(self, backend: str) -> float:
        return CONVERTING_S

    def completed(self, configuration: Configuration) -> Configuration:
        return configuration

    def backend_in(self, configuration: Configuration) -> None:
        """Its engines take their threads from OMP_NUM_THREADS, so no row has a pool of its own."""
        name, precision = conversion_of(configuration, self.own_backend)
        if precision != FLOAT32:
            raise UnsupportedError("an estimator's answers are kept, so it has no lower precision.")
        if name in (self.own_backend, AUTO):
            return
        if not (engine := self._engines().get(name)):
            raise UnsupportedError(f"{name} cannot read this kind of model.")
        if why := self.lacking(engine, FLOAT32):
            raise UnsupportedError(why)

    def options(self, configuration: Configuration, cpus: tuple[int, ...]) -> Options:
        self.backend_in(configuration)
        if others := [a for a in ("packed", "fused", "channels_last") if configuration.get(a)]:
            raise UnsupportedError(f"{others[0]} has no effect on an estimator.")
        name = configuration.get(BACKEND.name, self.own_backend)
        return {} if name == self.own_backend else {BACKEND.name: name}

    def converts(self, options: Options) -> bool:
        return BACKEND.name in options

    def first_rows(self, found: Collection[str], is_graded: bool) -> list[Grid]:
        rows: list[Grid] = [{BACKEND.name: [AUTO]}]
        if ON_JOBS in found:  # joblib starts its threads in each call.
            rows.append({BACKEND.name: [self.own_backend], THREADS.name: [1]})
        return rows if CONVERTIBLE in found else []

    def snippet(self, parameters: Mapping[str, Any], options: Options) -> str:
        measured = shipping.literal_fact(parameters, ENGINES_FACT)
        return _TUNE.format(measured=shipping.assignment("MODEL", measured))

    def snippet_files(
        self, parameters: Mapping[str, Any], options: Options
    ) -> dict[str, Path | bytes]:
        facts, files = parameters["facts"], shipping.runtime_files(["tabular"])
        required = shipping.measured_packages(facts)
        measured = shipping.literal_fact(parameters, ENGINES_FACT)
        used = {name for each in measured for _, name, _ in each["engines"]} - {self.own_backend}
        for name in sorted(used - OWN.keys()):
            shipping.add_backend(name, files, required)
        if used:
            files |= shipping.conversions(facts)
        return files | shipping.requirements(required)

    def _plan(self, holder: Any, run: Run, options: Options, scratch: Scratch) -> dict[str, Any]:
        from cputune.models.tabular.planning import plan

        if not _convertible_in(holder):
            names = sorted({type(model).__name__ for model in estimators.estimators_in(holder)})
            raise not_converted([f"no backend converts {' or '.join(names)}"])
        name = options[BACKEND.name]

        def make() -> dict[str, Any]:
            usable = [k for k, each in self._engines().items() if not self.lacking(each, FLOAT32)]
            return plan(holder, run, usable if name == AUTO else [name], chooses=name == AUTO)

        return dict(scratch.once((TREES_FORMAT, name), make))

    def convert(self, holder: Any, run: Run, rows: Sequence[Options], scratch: Scratch) -> None:
        for row in rows:
            self._plan(holder, run, row, scratch)

    def stand_in(
        self, holder: Any, run: Run, options: Options, scratch: Scratch
    ) -> tuple[Any, Callable[[], Seen]]:
        from cputune.runtime.tabular.backends import engine_named
        from cputune.runtime.tabular.converting import distribution_of
        from cputune.runtime.tabular.steps import Steps
        from cputune.runtime.tabular.tuning import drop_ins_for, measured_routes

        plan, problems = self._plan(holder, run, options, scratch), list[str]()
        steps = Steps(measured_routes(plan["measured"], (), problems))
        twin, drop_ins = drop_ins_for(holder, steps)
        if problems and options[BACKEND.name] != AUTO:
            raise not_converted(problems)
        engines = [each for _, route in steps.routes.values() for _, each in route if each]
        packages = {distribution_of(part) for each in drop_ins for part in each.parts}
        packages.update(*(engine_named(engine.name).packages for engine in engines))
        routes = [_in_words(each["engines"]) for each in plan["measured"] if each["engines"]]
        facts = {
            "implementation": "; ".join(dict.fromkeys(routes)) or "NumPy",
            "converted": ", ".join(plan["answered"]),
            "left to the original": "; ".join(plan["left"]),
            "engines left out": "; ".join([*plan["left out"], *problems]),
            ENGINES_FACT: repr(plan["measured"]),
            TIMES_FACT: repr(plan["times"]) if plan["times"] else "",
            shipping.ENTRIES_FACT: " ".join(dict.fromkeys(each.folder.name for each in engines)),
            shipping.PACKAGES_FACT: shipping.pinned(["numpy", "scipy", *sorted(packages)]),
        }
        return twin, lambda: Seen(facts={name: text for name, text in facts.items() if text})
