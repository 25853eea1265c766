"""The sizes of an ONNX model's dynamic dimensions, which may be arithmetic on each other."""

import bisect
import re
from collections.abc import Collection, Mapping
from numbers import Integral

from cputune.errors import InputError
from cputune.runtime.formulas import Formula

MAX_FORMULA_CHARACTERS = 500
# Decoders name this sum without spelling it out.
KNOWN_FORMULAS = {"total_sequence_length": "past_sequence_length + sequence_length"}


def _solved(formula: Formula, name: str, size: int, sizes: Mapping[str, int]) -> dict[str, int]:
    """The least `name` that gives `size`, if the formula grows with it and there is one."""
    least = bisect.bisect_left(range(2**40), size, key=lambda n: formula.value({**sizes, name: n}))
    return {name: least} if formula.value({**sizes, name: least}) == size else {}


def _formula(dim: str, dims: Collection[str]) -> Formula | None:
    if dim in KNOWN_FORMULAS and (known := Formula(KNOWN_FORMULAS[dim])).names <= set(dims):
        return known
    if dim.isidentifier() or len(dim) > MAX_FORMULA_CHARACTERS:
        return None
    try:
        formula = Formula(dim)
    except ValueError:
        return None
    # "batch-size" and "-1" are names, unless other inputs show that this is arithmetic.
    is_a_name = re.fullmatch(r"[\w/-]+", dim) and not formula.names & set(dims)
    return None if is_a_name else formula


def sizes_of(
    dims: Collection[str], seen: Mapping[str, int], asked: Mapping[str, int]
) -> tuple[dict[str, int], list[str]]:
    """The size of each of `dims`, and the names that were taken to be 1.

    `seen` are sizes in the inputs that the user gave, and `asked` is their `dims=`.
    """
    formulas = {dim: formula for dim in dims if (formula := _formula(dim, dims))}
    names = {*(dim for dim in dims if dim not in formulas)}
    names.update(*(formula.names for formula in formulas.values()))
    for name, size in asked.items():
        if name not in names and name not in formulas:
            has = ", ".join(sorted(names)) or "none"
            raise InputError(f"the model has no dynamic dimension {name!r}; it has {has}.")
        if not isinstance(size, Integral) or size < 0:
            raise InputError(f"dimension {name}={size!r} is not valid; use 0 or more.")
    sizes = {name: int(size) for name, size in {**seen, **asked}.items()}
    for dim, formula in formulas.items():
        if dim in sizes and (unknown := sorted(formula.names - sizes.keys())):
            sizes |= _solved(formula, unknown[0], sizes[dim], sizes)
    assumed = sorted(names - sizes.keys())
    sizes |= dict.fromkeys(assumed, 1)
    for dim, formula in formulas.items():
        if sizes.setdefault(dim, formula.value(sizes)) < 0:
            used = ", ".join(f"{name}={sizes[name]}" for name in sorted(formula.names))
            raise InputError(f"dimension {dim!r} has no size with {used}; set others in dims=.")
    return sizes, assumed
