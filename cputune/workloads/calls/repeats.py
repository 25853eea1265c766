"""Tells a call whose work happens only once from one that merely starts slowly.

Imports, compilation and lazy loading make a first call slow too, so time alone says little.
A call that has become much quicker is refused only if it also does next to nothing, hands back
what the first call made, or has settled on another answer, as a reader at a stream's end does.
"""

import gc
import resource
import sys
import time
from collections.abc import Callable
from operator import sub
from types import FunctionType, GeneratorType, ModuleType
from typing import Any

from cputune.errors import InputError
from cputune.records.remarks import Remark
from cputune.units import duration
from cputune.workloads.data.values import checksum, sample

# A first call that is quicker than this has done nothing that later ones could miss.
SHORTEST_FIRST_S = 0.0005
# On a busy machine even an empty call can be held up for this long.
HELD_UP_S = 0.02
# Cold caches alone make a first call a few times slower.
QUICKER = 10
# A cache saves at least this much, and this many times what it costs.
SAVED_S, SAVED_TIMES = 0.002, 100
# A cache with a little work after it cannot be told from lazy loading, so this much is mentioned.
DOUBTFUL_TIMES = 1000
# A look-up takes less than this, and work that a setting could speed up takes more.
NOTHING_S = 1e-6
LOOK_UP_S = 2e-5
# Calls that must agree. A coin's tosses do so once in a million times.
PROBES = 20
KNOWN_OBJECTS = 5000


def _is_long(value: Any) -> bool:
    return type(value) in (list, tuple, dict, set) and len(value) > KNOWN_OBJECTS


def _clocks() -> tuple[float, float, int]:
    """The time, this thread's CPU time, and how often the process has waited of its own accord."""
    waits = resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw
    return time.perf_counter(), time.thread_time(), waits


def _reachable(root: object) -> dict[int, object]:
    """The objects nearest to `root`. They are held, so that no new one can get their id."""
    found, queue = {id(root): root}, [root]
    for value in queue:
        if len(found) > KNOWN_OBJECTS:
            break
        if isinstance(value, FunctionType):
            code = value.__code__
            parts = [value.__globals__.get(name) for name in code.co_names]
            parts += [*code.co_consts, value.__closure__, value.__defaults__]
        elif isinstance(value, type | ModuleType) or _is_long(value):
            continue
        else:
            parts = gc.get_referents(value)
        queue += [found.setdefault(id(part), part) for part in parts if id(part) not in found]
    return found


def _outline(output: object) -> list[object]:
    """What is left of an output when rounding is left out: a compiler may change that."""
    outline: list[object] = []
    for leaf in sample(output):
        if "float" in leaf.kind or "complex" in leaf.kind:
            nonzero = any(leaf.data) if isinstance(leaf.data, list) else bool(leaf.data.any())
            outline.append(leaf._replace(data=nonzero))
        else:
            outline.append(checksum(leaf))
    return outline


def _is_computed(output: object) -> bool:
    """Whether it is data that a call makes anew each time that it does its work."""
    if output is None or isinstance(output, str | type):  # a literal is always the same object
        return False
    if isinstance(output, int):
        return abs(output) > 256  # and so is a small integer
    return all(leaf.kind != "opaque" for leaf in sample(output))


class Repeats:
    """Make one just before the first call. It costs no extra call unless calls become quick."""

    def __init__(self, call: Callable[[], object]) -> None:
        self._known = _reachable(call)
        generators = (each for each in self._known.values() if isinstance(each, GeneratorType))
        self._streams = [generator for generator in generators if generator.gi_frame]
        self._modules = len(sys.modules)
        self._started = _clocks()

    def saw_first(self, output: object) -> bool:
        """Whether the second call is worth watching."""
        wall_s, cpu_s, waits = map(sub, _clocks(), self._started)
        self._first_s: float = wall_s if waits and wall_s > HELD_UP_S else min(wall_s, cpu_s)
        self._imported = len(sys.modules) > self._modules
        self._first, self._is_new = output, id(output) not in self._known
        self._known.clear()
        return bool(self._first_s >= SHORTEST_FIRST_S)

    def is_suspect(self, second_s: float) -> bool:
        return second_s * QUICKER < self._first_s

    def _cause(self, call: Callable[[], object], later_s: float) -> str:
        if not all(generator.gi_frame for generator in self._streams):
            return "it used up a generator"
        settled = _outline(call())
        if settled != _outline(self._first) and all(
            _outline(call()) == settled for _ in range(PROBES)
        ):
            return "later calls all give another answer, as if it had used up a stream"
        if self._first_s > max(SAVED_S, SAVED_TIMES * later_s):
            same = self._is_new and call() is self._first
            if same and _is_computed(self._first):
                return "later calls return the very object that it made, as a cache does"
            if later_s < (LOOK_UP_S if same else NOTHING_S) and not self._imported:
                return "later calls do next to nothing, as if a cache held the answer"
        return ""

    def check(self, call: Callable[[], object]) -> Remark | None:
        """Raises InputError if only the first call did the work. A remark says that it may have."""
        times: list[float] = []
        while len(times) < PROBES and sum(times) < LOOK_UP_S * PROBES:
            started = time.perf_counter()
            call()
            times.append(time.perf_counter() - started)
        if cause := self._cause(call, min(times)):
            raise InputError(
                f"only the first call does the work ({duration(self._first_s)}): {cause}. "
                "Open the stream or clear the cache inside the function, or time the function "
                "under the cache. If the first call only warms up, make it in setup=."
            )
        if self._imported or self._first_s < max(SAVED_S, DOUBTFUL_TIMES * min(times)):
            return None
        return Remark("slow-first-call", {"first_s": self._first_s, "later_s": min(times)})
