"""Time ct.linear on each backend beside NumPy, PyTorch eager and the bare library calls.

    python benchmarks/kernels.py --threads 1

Each form has a process of its own, suspended outside its turn so that no idle pool spins.
Turns come in shuffled rounds and are compared within a round. Every third round
picks the tuned choice, which as in a sweep may be to keep NumPy, and only the rest judge it.
The exit status is 1 if a target is missed.
"""

import argparse
import multiprocessing
import os
import random
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from multiprocessing.connection import Connection
from typing import Any

import psutil

import cputune as ct
from cputune.kernels.backends import BACKENDS
from cputune.settings.axes import PACKED
from cputune.settings.variables import THREAD_VARIABLES
from cputune.workloads.layers.dense import Layer

SLICE_S = 0.008
OVERHEAD_S, OVERHEAD_PAIRS = 0.3, 40
WRAPPER_LIMIT_S, WRAPPER_LIMIT_SHARE = 3e-6, 0.03
MOST_BEHIND, SMALL_BATCHES, SMALL_BATCH_GAIN = 1.03, range(2, 17), 2.0
PEERS = ("NumPy", "PyTorch")

Call = Callable[[], Any]


def pytorch_call(workload: Layer) -> Call:
    import torch
    from torch.nn import functional

    torch.set_grad_enabled(False)
    weight, bias = workload.weights()
    # As torch.nn.Linear holds them.
    operands = [workload.input(), weight.T.copy(), *([] if bias is None else [bias])]
    product = partial(functional.linear, *map(torch.from_numpy, operands))
    if workload.activation == "none":
        return product
    name = workload.activation
    activate = functional.gelu if name == "gelu" else getattr(torch, f"{name}_")
    return lambda: activate(product())


class Contender:
    """One form of one library, on the current workload. It lives in a child process."""

    def __init__(self, library: str, packed: bool, threads: int) -> None:
        self.library, self.packed, self.threads = library, packed, threads

    def load(self, workload: Layer) -> list[str]:
        import numpy as np

        self.calls: dict[str, Call] = {}
        self.layer: Any = None
        self.x, reference = workload.input(), workload.reference()
        if self.library == "PyTorch":
            self.calls["PyTorch"] = pytorch_call(workload)
        else:
            self._add_layer(workload)
        for call in self.calls.values():
            np.testing.assert_allclose(np.asarray(call()), reference, rtol=1e-4, atol=1e-4)
        return list(self.calls)

    def _add_layer(self, workload: Layer) -> None:
        backend = BACKENDS[self.library]
        if backend.through_variables:
            self.calls["NumPy"] = workload.prepare({}).call
        threads = None if backend.through_variables else self.threads
        settings = {"backend": self.library, PACKED.name: self.packed, "threads": threads}
        try:
            self.layer = ct.linear(*workload.weights(), workload.activation, **settings)
            self.layer.report(workload.batch)
        except ct.UnsupportedError:
            return
        self.calls[f"{self.library}{' packed' * self.packed}"] = workload.bind(self.layer)

    def time(self, name: str) -> float:
        call, calls = self.calls[name], 0
        call()  # refills the caches after the other turns
        start = time.perf_counter()
        while (elapsed := time.perf_counter() - start) < SLICE_S:
            call()
            calls += 1
        return elapsed / calls

    def overhead(self) -> tuple[float, float]:
        """The bare calls' seconds and what the layer adds, from calls that alternate."""
        layer = self.layer
        out = layer(self.x)
        steps = layer.kernel.calls(self.x, out)
        arms, clock = (steps, [partial(layer, self.x, out)]), time.perf_counter
        bare, added, end = [], [], clock() + OVERHEAD_S
        while clock() < end or len(added) < OVERHEAD_PAIRS:
            seconds = [0.0, 0.0]
            for arm in random.sample((0, 1), 2):
                start = clock()
                for step in arms[arm]:
                    step()
                seconds[arm] = clock() - start
            bare.append(seconds[0])
            added.append(seconds[1] - seconds[0])
        return statistics.median(bare), statistics.median(added)


def serve(pipe: Connection, *form: Any) -> None:
    contender = Contender(*form)
    while True:
        method, arguments = pipe.recv()
        pipe.send(getattr(contender, method)(*arguments))


class Child:
    def __init__(self, library: str, packed: bool, threads: int) -> None:
        self.library = library
        context = multiprocessing.get_context("spawn")
        self.pipe, theirs = context.Pipe()
        process = context.Process(target=serve, args=(theirs, library, packed, threads))
        process.start()
        theirs.close()
        self.process = psutil.Process(process.pid)

    def ask(self, method: str, *arguments: object) -> Any:
        self.process.resume()
        self.pipe.send((method, arguments))
        answer = self.pipe.recv()
        self.process.suspend()
        return answer


@dataclass(frozen=True)
class Ratio:
    """How many times faster, with a 95% interval over rounds."""

    value: float
    low: float
    high: float

    @staticmethod
    def of(slow: list[float], fast: list[float]) -> "Ratio":
        import numpy as np
        from scipy import stats

        if slow is fast:
            return Ratio(1, 1, 1)
        logs = np.log(slow) - np.log(fast)
        interval = stats.t.interval(0.95, len(logs) - 1, logs.mean(), stats.sem(logs))
        return Ratio(*np.exp([logs.mean(), *interval]))


@dataclass(frozen=True)
class Row:
    workload: Layer
    seconds: dict[str, float]
    tuned: str
    over_numpy: Ratio
    over_peer: Ratio
    overheads: dict[str, tuple[float, float]]


def measure(workload: Layer, children: list[Child], rounds: int) -> Row:
    owners = {name: child for child in children for name in child.ask("load", workload)}
    times: dict[str, list[float]] = {name: [] for name in owners}
    for _ in range(rounds):
        for name in random.sample(list(owners), len(owners)):
            times[name].append(owners[name].ask("time", name))
    choosing = {name: statistics.geometric_mean(values[::3]) for name, values in times.items()}
    judging = {name: values[1::3] + values[2::3] for name, values in times.items()}
    seconds = {name: statistics.geometric_mean(values) for name, values in judging.items()}
    tuned = min(choosing.keys() - {"PyTorch"}, key=choosing.__getitem__)
    peer = min(PEERS, key=seconds.__getitem__)
    # The packed forms come later and so stand for their backends.
    layers = {child.library: child for name, child in owners.items() if name not in PEERS}
    overheads = {library: child.ask("overhead") for library, child in layers.items()}
    ratios = (Ratio.of(judging[name], judging[tuned]) for name in ("NumPy", peer))
    return Row(workload, seconds, tuned, *ratios, overheads)


def print_tables(rows: list[Row], backends: list[str]) -> None:
    def line(*cells: object) -> None:
        print(f"| {' | '.join(map(str, cells))} |")

    def header(*cells: str) -> None:
        line(*cells)
        print("|---" * len(cells) + "|")

    print("\nMicroseconds per call, unpacked / packed\n")
    header("Workload", *PEERS, *backends, "Tuned", "Over NumPy", "Over the faster peer")
    for row in rows:
        times = [
            " / ".join(f"{s * 1e6:,.0f}" for n, s in row.seconds.items() if n.split()[0] == library)
            for library in (*PEERS, *backends)
        ]
        peer = f"{row.over_peer.value:.2f} ({row.over_peer.low:.2f}-{row.over_peer.high:.2f})"
        line(row.workload.name, *times, row.tuned, f"{row.over_numpy.value:.2f}", peer)
    print("\nMicroseconds of the bare calls, and what ct.linear adds\n")
    header("Workload", *backends)
    for row in rows:
        pairs = (row.overheads[name] for name in backends)
        line(row.workload.name, *(f"{bare * 1e6:,.0f} {more * 1e6:+.1f}" for bare, more in pairs))


def judge(rows: list[Row]) -> bool:
    heavy = [
        f"{name} on {row.workload.name}"
        for row in rows
        for name, (bare, added) in row.overheads.items()
        if added > max(WRAPPER_LIMIT_S, WRAPPER_LIMIT_SHARE * bare)
    ]
    behind = [row.workload.name for row in rows if row.over_peer.high < 1 / MOST_BEHIND]
    cases = sum(len(row.overheads) for row in rows)
    print(f"\nWrapper above 3 µs and 3% in {len(heavy)} of {cases} cases", *heavy, sep="\n  ")
    print(f"Tuned choice over 3% behind NumPy or PyTorch: {', '.join(behind) or 'nowhere'}")
    small = [row.over_numpy.value for row in rows if row.workload.batch in SMALL_BATCHES]
    gain = statistics.geometric_mean(small)
    print(f"Gain over NumPy on {len(small)} shapes of batch 2 to 16: {gain:.2f}x (target 2x)")
    return not heavy and not behind and gain >= SMALL_BATCH_GAIN


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=45)
    parser.add_argument("--source", help="one source of data/shapes.csv")
    arguments = parser.parse_args()
    if arguments.threads < 1 or arguments.rounds < 6:
        parser.error("use at least 1 thread and 6 rounds.")
    if not find_spec("torch"):
        parser.error("PyTorch is one of the peers; add it with: pip install torch")
    os.environ.update(dict.fromkeys(THREAD_VARIABLES, str(arguments.threads)))
    workloads = ct.shapes(arguments.source)
    backends = [name for name, backend in BACKENDS.items() if backend.installed()]
    print(f"{ct.machine()}; {arguments.threads} thread(s)", *workloads[0].missing(()), sep="\n")
    forms = [(name, False) for name in ("PyTorch", *backends)]
    forms += [(name, True) for name in backends if BACKENDS[name].packs]
    try:
        children = [Child(library, packed, arguments.threads) for library, packed in forms]
        rows = [measure(workload, children, arguments.rounds) for workload in workloads]
    finally:
        for process in multiprocessing.active_children():
            process.kill()
    print_tables(rows, backends)
    return 0 if judge(rows) else 1


if __name__ == "__main__":
    raise SystemExit(main())
