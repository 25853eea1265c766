"""The kinds of model that a function's data may hold, each with its adapter."""

from collections.abc import Collection
from typing import Any

from cputune.models.adapter import Adapter
from cputune.models.generation.adapter import GenerationAdapter
from cputune.models.pytorch.adapter import TorchAdapter
from cputune.models.tabular.adapter import TabularAdapter


def function_adapters(*, may_be_narrow: bool = True) -> list[Adapter]:
    """A sweep converts the first of these kinds that the function has."""
    kinds = (GenerationAdapter, TorchAdapter)
    return [
        *(kind(evaluates=False, may_be_narrow=may_be_narrow) for kind in kinds),
        TabularAdapter(),
    ]


def findings_in(holder: Any) -> set[str]:
    return {name for adapter in function_adapters() for name in adapter.findings(holder)}


def adapter_for(findings: Collection[str], *, may_be_narrow: bool = True) -> Adapter:
    """PyTorch's adapter stands in where no model was found."""
    adapters = function_adapters(may_be_narrow=may_be_narrow)
    wanted = [adapter.knowing(findings) for adapter in adapters if adapter.finding in findings]
    return (wanted or [adapter for adapter in adapters if type(adapter) is TorchAdapter])[0]
