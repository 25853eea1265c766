"""Names that were meant for a tuning variable, and that nothing reads."""

import re
from collections.abc import Collection, Iterator
from difflib import SequenceMatcher
from functools import lru_cache

from cputune.doctor.findings import Finding
from cputune.doctor.program import EXAMINED
from cputune.settings.variables import is_name

# Near enough for a slip of one letter, and too far for another library's NUM_THREADS.
SIMILARITY = 0.95
# After the right library's name, there is room for a wrong letter or a swapped pair.
SIMILARITY_OF_THE_REST = 0.9
# They look like slips, and are read.
_REAL = {"NUMEXPR_MAX_THREADS", "OPENBLAS64_NUM_THREADS", "ORT_INTER_OP_NUM_THREADS"}
_FILLERS = {"", "N", "NUM", "NUMBER", "OF", "MAX", "COUNT"}


def _words(name: str) -> set[str]:
    return {word.removesuffix("S") for word in name.split("_")} - _FILLERS


def _likeness(name: str, right: str) -> float:
    """0 unless `name` is a slip for `right`."""
    if _words(name) == _words(right) or name.replace("_", "") == right.replace("_", ""):
        return 1
    if abs(len(name) - len(right)) > 2:
        return 0
    (library, _, rest), (right_library, _, right_rest) = name.partition("_"), right.partition("_")
    if sorted(library) == sorted(right_library):
        ratio, least = SequenceMatcher(None, rest, right_rest).ratio(), SIMILARITY_OF_THE_REST
    else:
        ratio, least = SequenceMatcher(None, name, right).ratio(), SIMILARITY
    return ratio if ratio >= least else 0


@lru_cache(maxsize=2**16)  # services that share a block of variables repeat its names
def _meant_for(name: str) -> str | None:
    meant = re.sub(r"^OPEN_?MP_", "OMP_", name.upper())
    likeness, right = max((_likeness(meant, right), right) for right in EXAMINED)
    return right if likeness else None


def misspelt(names: Collection[str]) -> Iterator[Finding]:
    for name in names:
        if name in EXAMINED or name in _REAL or not is_name(name):
            continue
        if (right := _meant_for(name)) and right not in names:
            yield Finding("ignored", name, "is read by no runtime", f"rename it to {right}")
