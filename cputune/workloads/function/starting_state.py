"""What training changes, saved so that every call can start from the same point."""

import copy
import math
import random
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from cputune.runtime.holders import found_in
from cputune.workloads.data.values import is_a

SEED = 1_234_567
"""Unusual, so that a generator which has it was not seeded by the user."""


class _SetupSeeder:
    """Seeds PyTorch once it is there. As an import finder, it is asked often while that loads."""

    generator: Any = None

    def find_spec(self, *_: object) -> None:
        if self.generator is None and hasattr(sys.modules.get("torch"), "manual_seed"):
            self.generator = sys.modules["torch"].default_generator
            self.earlier_seed = self.generator.initial_seed()
            self.generator.manual_seed(SEED)


@contextmanager
def seeded_setup() -> Iterator[None]:
    """Gives every worker the same random weights, and leaves the calls as random as they were."""
    seeder = _SetupSeeder()
    seeder.find_spec()
    sys.meta_path.insert(0, seeder)
    try:
        yield
    finally:
        sys.meta_path.remove(seeder)
        if seeder.generator is not None and seeder.generator.initial_seed() == SEED:
            seeder.generator.manual_seed(seeder.earlier_seed)


def _keeps_state(value: Any) -> bool:
    return (
        is_a(value, "torch.optim", "Optimizer")
        or is_a(value, "torch.optim.lr_scheduler", "LRScheduler")
        or is_a(value, "torch.amp", "GradScaler")
    )


def _saved(tensors: Iterable[Any]) -> list[tuple[Any, Any]]:
    is_lazy = sys.modules["torch"].nn.parameter.is_lazy
    return [(tensor, tensor.detach().clone()) for tensor in tensors if not is_lazy(tensor)]


class StartingState:
    """Make it before the first call. Most modules only predict, so the weights are saved later."""

    def __init__(self, holder: Any, modules: list[Any]) -> None:
        self._torch = torch = sys.modules["torch"]
        found = found_in(holder, lambda v: _keeps_state(v) or isinstance(v, torch.Generator))
        keepers = list(filter(_keeps_state, found))
        self._keepers = {each: copy.deepcopy(each.state_dict()) for each in keepers}
        groups = (group for each in keepers for group in getattr(each, "param_groups", ()))
        weights = [weight for group in groups for weight in group["params"]]
        weights += [weight for module in modules for weight in module.parameters()]
        self._gradients = {weight: copy.deepcopy(weight.grad) for weight in weights}
        self._modes = [(part, part.training) for module in modules for part in module.modules()]
        self._tensors = _saved(buffer for module in modules for buffer in module.buffers())
        self._has_weights = False
        numpy = sys.modules.get("numpy")
        if keepers or any(module.training for module in modules):
            for seed in (torch.manual_seed, random.seed, *([numpy.random.seed] if numpy else [])):
                seed(SEED)
        generators = [torch.default_generator, *(each for each in found if each not in keepers)]
        generators += [numpy.random] if numpy else []
        self._randomness = [(each.set_state, each.get_state()) for each in generators]
        self._randomness.append((random.setstate, random.getstate()))

    def save_weights(self) -> None:
        """Call it before the optimiser's first step."""
        if not self._has_weights:
            self._tensors += _saved(self._gradients)
            self._has_weights = True

    def save_optimiser(self, optimiser: Any, *_: object) -> None:
        """Call it before a step, for an optimiser that the function reaches in some other way."""
        if optimiser not in self._keepers:
            self._keepers[optimiser] = copy.deepcopy(optimiser.state_dict())

    def gradient_norm(self) -> float:
        gradients = (weight.grad for weight in self._gradients if weight.grad is not None)
        return math.hypot(*(gradient.detach().norm().item() for gradient in gradients))

    def restore(self) -> None:
        with self._torch.no_grad():
            for tensor, saved in self._tensors:
                tensor.copy_(saved)
        for weight, gradient in self._gradients.items():
            weight.grad = copy.deepcopy(gradient)
        for part, is_training in self._modes:
            part.training = is_training
        for keeper, state in self._keepers.items():
            keeper.load_state_dict(copy.deepcopy(state))  # It would keep the tensors that it gets.
        for set_state, state in self._randomness:
            set_state(state)
