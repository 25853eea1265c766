"""Calls that train a PyTorch module. Each starts from the same state, and its loss is checked."""

import os
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

from cputune.records.remarks import Remark
from cputune.workloads.data.values import MEAN_LOSS, sample
from cputune.workloads.function.starting_state import StartingState
from cputune.workloads.function.workload import FunctionJob
from cputune.workloads.job import SCRATCH_VARIABLE, Inspection

TRAINING = "training"
"""The finding of a job whose first call ran a backward pass."""
# Training amplifies rounding. With channels last, the losses of a ResNet-18 differed by up to 4e-7
# in the first step, 1e-4 in the second, 1e-2 in the third, and 20% within ten.
COMPARABLE_STEPS = 2


def _marker() -> Path | None:
    scratch = os.environ.get(SCRATCH_VARIABLE)
    return Path(scratch, TRAINING) if scratch else None


def is_known_to_train() -> bool:
    """Whether an earlier worker of this sweep, such as the baseline's, saw a backward pass."""
    return (marker := _marker()) is not None and marker.exists()


class TrainingJob(FunctionJob):
    """It acts as a plain job unless it has a `start` and its first call runs a backward pass."""

    start: Callable[[], StartingState] | None = None
    _state: StartingState | None = None

    def rehearse(self) -> None:
        self._state, self.start = self.start() if self.start else None, None
        super().rehearse()

    def _noting_losses(self, call: Callable[[], object]) -> object:
        """Only calls whose output is checked go through this, so the timed ones stay bare."""
        if not (state := self._state):
            return call()
        torch = sys.modules["torch"]
        backward, self._losses = torch.autograd.backward, list[float]()
        self._gradient: float | None = None

        def noted(tensors: Any, *args: Any, **keywords: Any) -> None:
            state.save_weights()
            each = [tensors] if isinstance(tensors, torch.Tensor) else tensors
            self._losses += [t.detach().float().mean().item() for t in each if torch.is_tensor(t)]
            backward(tensors, *args, **keywords)
            if self._gradient is None:
                self._gradient = state.gradient_norm()

        vars(torch.autograd)["backward"] = noted
        try:
            return call()
        finally:
            vars(torch.autograd)["backward"] = backward

    def first(self) -> object:
        if not self._state:
            return super().first()
        from torch.optim.optimizer import register_optimizer_step_pre_hook

        with register_optimizer_step_pre_hook(self._state.save_optimiser):
            output = self._noting_losses(self.call)
        if not self._losses:
            self._state = None
        return output

    def settle(self, output: object) -> object:
        if not self._state:
            return super().settle(output)
        self.before = self._start_again  # With this set, the second call is not watched.
        output = super().settle(output)
        self.before = self._start_again
        self.notes.append(Remark("trains", {"is_long": len(self._losses) > COMPARABLE_STEPS}))
        if marker := _marker():
            marker.touch()
        return self._with_losses(output)

    def _start_again(self) -> None:
        assert self._state
        if self.changes_arguments:
            self._refill()
        self._state.restore()

    def again(self) -> object:
        output = self._noting_losses(super().again)
        return self._with_losses(output) if self._state else output

    def _with_losses(self, output: object) -> object:
        """The first steps show the same arithmetic, and the mean that it stays close."""
        self._output, losses = output, self._losses
        early: dict[str, object] = {
            "losses": losses[1:COMPARABLE_STEPS],
            "gradient": self._gradient,
        }
        if len(losses) <= COMPARABLE_STEPS:
            early["result"] = output
        return [
            len(losses),
            *sample({"first loss": losses[:1]}, "float32"),
            *sample(early, "float16"),
            *sample({"mean loss": fmean(losses or [0.0])}, MEAN_LOSS),
        ]

    def graded(self, output: Any) -> list[object]:
        """A floor judges what the call returns or, if that has no fractions, its mean loss."""
        if not self._state:
            return super().graded(output)
        returned = super().graded(self._output)
        has_floats = any("float" in leaf.kind for leaf in sample(returned))
        return returned if has_floats or not self._losses else [fmean(self._losses)]

    def inspect(self) -> Inspection:
        found = super().inspect()
        return replace(found, findings=found.findings | {TRAINING}) if self._state else found
