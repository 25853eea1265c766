"""What is known about a converted model. It is kept as conversion.json beside the model's files."""

import dataclasses
import functools
import itertools
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from .cache import is_intact
from .fallback import Fallback
from .formulas import Formula

Arrays = Sequence[Any]
Shapes = tuple[tuple[int, ...], ...]

DESCRIPTION = "conversion.json"
MODELS = "models"
"""The folder of conversions beside a snippet."""
INDEX = f"{MODELS}/index.json"
"""For each converted module, the names of its conversions: one for each way of calling it."""


class Input(NamedTuple):
    dtype: str
    shape: tuple[int, ...]
    """The shape that was measured."""
    scale: tuple[float, ...] = ()
    """The mean, standard deviation and largest magnitude that int8 was calibrated for."""


@dataclasses.dataclass(frozen=True)
class Conversion:
    backend: str
    precision: str
    source: str
    """A digest of the original model and of the way that it is called."""
    call: dict[str, Any]
    """How `load()` names the inputs and arranges the outputs; see arrays.py."""
    inputs: tuple[Input, ...]
    is_steady: bool
    """Whether every measured call had the same shapes."""
    condition: str
    """The sizes for which it is right. s0, s1, ... count the sizes of all inputs in a row."""
    graph: int
    """Which of its source's graphs it was made from."""
    probe: str = ""
    """The pattern of the generated inputs whose outputs are stored; empty if there are none."""
    probe_error: float = 0.0
    """Its error on those inputs, against the original."""
    tolerance: float = 0.0
    """The error that a real call may have, going by those measured on samples and probes."""

    @property
    def shapes(self) -> Shapes:
        return tuple(each.shape for each in self.inputs)

    def write(self, folder: Path) -> None:
        (folder / DESCRIPTION).write_text(json.dumps(dataclasses.asdict(self), indent=1) + "\n")

    @classmethod
    def read(cls, folder: Path) -> "Conversion":
        if not is_intact(folder):
            raise Fallback("the converted model's files are missing or damaged")
        found = json.loads((folder / DESCRIPTION).read_text())
        inputs = tuple(Input(d, tuple(shape), tuple(scale)) for d, shape, scale in found["inputs"])
        return cls(**found | {"inputs": inputs})


def shipped_folders(files: Path | None) -> list[Path]:
    """The conversions in the folder beside a snippet."""
    return sorted(files.glob(f"{MODELS}/*/")) if files else []


_parsed = functools.cache(Formula)


@functools.lru_cache(maxsize=4096)
def holds(condition: str, shapes: Shapes) -> bool:
    sizes = {f"s{index}": size for index, size in enumerate(itertools.chain(*shapes))}
    return _parsed(condition).value(sizes) > 0
