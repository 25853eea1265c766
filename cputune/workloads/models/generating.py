"""The job of a function whose data has models that can generate."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

from cputune.errors import UnsupportedError
from cputune.models.adapter import Scratch
from cputune.models.backends import BACKEND, FLOAT32, PRECISION
from cputune.models.generation import report
from cputune.models.generation.adapter import MODELS_FACT
from cputune.models.generation.agreement import Agreement
from cputune.models.generation.replay import Replay
from cputune.models.pytorch.adapter import MODEL_AXES
from cputune.records.header import SAME_TOKEN
from cputune.records.replies import NextTokens
from cputune.settings.launch import Options
from cputune.settings.params import PARAMS
from cputune.workloads.function.training import TrainingJob
from cputune.workloads.job import Inspection


class Watch:
    """Watches the models of one worker. It must be made before their job binds any method."""

    def __init__(
        self, models: Mapping[str, Any], options: Options, scratch: Scratch, measure: str | None
    ) -> None:
        """`measure` is the name of the floor on quality, as in Graded."""
        self.measure, self.precision = measure, options.get(PRECISION.name, FLOAT32)
        self.changes = {a.name: options[a.name] for a in MODEL_AXES if a.name in options}
        self.is_lossy = self.precision != FLOAT32
        params = dict(options.get(PARAMS, {}))
        self.replay = Replay(models, scratch, is_lossy=self.is_lossy, params=params)

    @cached_property
    def agreement(self) -> Agreement:
        return Agreement(self.replay, is_graded=self.measure == SAME_TOKEN, row=self.changes)


class GeneratingJob(TrainingJob):
    """A model that can generate may just as well be trained, or only be called."""

    watch: Watch
    _graded: list[object] | None = None

    def settle(self, output: object) -> object:
        output, replay = super().settle(output), self.watch.replay
        replay.end_first_call()
        if names := list(dict.fromkeys(call.stand_in.name for call in replay.calls)):
            replay.scratch.once(MODELS_FACT, lambda: names)
        return output

    def graded(self, output: Any) -> list[object]:
        watch, replay = self.watch, self.watch.replay
        if watch.measure == SAME_TOKEN and replay.calls:
            if watch.is_lossy and not all(call.key for call in replay.calls):
                raise UnsupportedError(
                    "generate is given or returns more than tokens here, so same_token cannot "
                    "judge it; give your own function as quality=."
                )
            if watch.changes:
                return [NextTokens(watch.agreement.rows_tokens())]
            return [NextTokens(best[0] for best in watch.agreement.baselines_tokens())]
        if replay.is_same:
            return super().graded(output)
        if self._graded is None:  # Another floor judges what the function makes of the row's text.
            replay.is_idle = True
            if self.before:
                self.before()
            self._graded = super().graded(self.again())
            replay.is_idle = False
        return self._graded

    def inspect(self) -> Inspection:
        found, watch = super().inspect(), self.watch
        if not watch.replay.calls:
            return found
        positions = len(watch.agreement.baselines_tokens())
        if not (watch.is_lossy and watch.measure is not None):
            if watch.precision not in (FLOAT32, watch.agreement.precision):
                raise UnsupportedError(
                    f"{watch.precision} changes some tokens; give quality=ct.same_token(0.9)."
                )
            watch.agreement.require_same()
        elif watch.measure == SAME_TOKEN:
            found.facts["positions compared"] = str(positions)
        found.writing = report.writing(watch.replay)
        if BACKEND.name not in watch.changes:
            names, remarks = report.findings(watch.replay)
            found.findings |= names
            found.notes += remarks
        return found
