"""What a subcommand gets, as its context's object, when a notebook's cell is the workload."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cputune.workloads.base import Workload


@dataclass
class Cell:
    source: str
    variables: dict[str, Any]
    outcome: object = None
    """The subcommand leaves its Result or Profile here, and does not print it."""

    def workload(
        self, words: list[str], extras: dict[str, Any], params: Collection[str]
    ) -> "Workload":
        """`words` has the magic's own placeholder, after anything else that is no option."""
        from cputune.errors import InputError
        from cputune.shell import arguments
        from cputune.workloads.function.cell import cell_workload

        if len(words) > 1:
            raise InputError(f'"{words[0]}" is not an option; put the code below %%cputune.')
        arguments.only("a cell", {name: value for name, value in extras.items() if value})
        return cell_workload(self.source, self.variables, params)
