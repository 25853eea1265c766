"""The race: short slices in shuffled rounds find the configurations worth confirming."""

import math
from statistics import fmean

from cputune.analysis import stats
from cputune.engine.bench import Bench
from cputune.engine.contract import Worker
from cputune.engine.search import Search
from cputune.records.entries import Failure, HeatEnded, Slice
from cputune.records.header import BASELINE, Objective
from cputune.records.run import Run
from cputune.records.verdict import Estimate

MIN_ROUNDS = 4
MAX_ROUNDS = 30
# Even when time is short, contenders run for this share of what it cost to start them.
ROUNDS_SHARE = 0.15
# One process differs from the next by about this much, so a smaller lead proves nothing.
CLOSE = 0.04
# More rounds cannot help once timing noise is well below that.
PRECISE = 0.012
# Close contenders may race this long, or longer if workers are slow; confirmation does the rest.
REFINING_S = 4.0
MAX_HEAT = 32
CARRIED = 3
"""How many leaders stay on to meet the next heat."""
SEARCH_TRIES = 40
SEARCH_SHARE = 0.02
"""Of a very large grid, this share is tried if it is more than SEARCH_TRIES."""
FIRST_SEARCH_HEAT, SEARCH_HEAT = 8, 2
# Time is kept for this many pairs in confirmation; a large gain needs fewer.
RESERVED_PAIRS, RESERVED_PAIRS_IF_LARGE = 9, 6
LARGE_GAIN = 1.2
# A slice this long averages over bursts, so two of them can show a loss this heavy.
LONG_SLICE_S, ROUT = 0.5, 0.25


def race_standings(run: Run) -> dict[int, Estimate]:
    """Each challenger's figures, from all heats together."""
    slices = (piece for heat in run.heats("race").values() for piece in heat)
    return stats.standings(slices, run.header.objective)


class Race:
    def __init__(self, bench: Bench, baseline: Worker) -> None:
        self._bench = bench
        self._workers = {BASELINE: baseline}
        self._challengers = [
            index
            for index, candidate in enumerate(bench.candidates)
            if index != BASELINE and candidate.launches and candidate.same_as is None
        ]
        self._standings = race_standings(bench.run)
        heats = bench.run.heats("race")
        ended = [heats.get(entry.heat, []) for entry in bench.run.all(HeatEnded)]
        again = {failure.candidate for failure in bench.run.all(Failure)}
        self._tried = {piece.candidate for heat in ended for piece in heat} - again | bench.failed
        self._tried.discard(BASELINE)
        self._search: Search | None = None
        alone_s = bench.pace.call_s[BASELINE] * bench.pace.warms_up  # first calls take turns
        self._starts = [alone_s + max(bench.pace.start_s - alone_s, 0) / bench.crew.width]
        """Seconds per worker started."""
        rounds = bench.pace.confirm_rounds(bench.candidates[BASELINE])
        self._pair_s = 2 * (self._starts[0] + rounds * bench.round_s([BASELINE], "confirm"))
        self._available_s = bench.budget.left
        self._large_gain = False

    def run(self) -> None:
        while entrants := self._next_heat():
            self._start(entrants)
            self._heat()
        if not self._bench.run.heats("race"):  # with nobody to race, the baseline is still timed
            self._bench.round(self._workers, "race", self._bench.new_heat(), 0)
        self._bench.dismiss(self._workers, self._workers)

    @property
    def _left_s(self) -> float:
        """The time that the race still has."""
        pairs = RESERVED_PAIRS_IF_LARGE if self._large_gain else RESERVED_PAIRS
        share = min(max(pairs * self._pair_s / self._available_s, 0.3), 0.5)
        return self._bench.budget.left - share * self._available_s

    def _each_s(self) -> float:
        """About what one more configuration costs."""
        rounds_s = self._sure_rounds() * self._bench.round_s([BASELINE], "race")
        return fmean(self._starts) + rounds_s

    def _sure_rounds(self) -> int:
        slice_s = self._bench.round_s([BASELINE], "race")
        fewest = MIN_ROUNDS if slice_s < LONG_SLICE_S else 2 if slice_s < 4 * LONG_SLICE_S else 1
        return max(fewest, round(ROUNDS_SHARE * fmean(self._starts) / slice_s))

    def _next_heat(self) -> list[int]:
        untried = [index for index in self._challengers if index not in self._tried]
        affordable = int(self._left_s / self._each_s()) - len(self._workers) // 2
        if len(untried) <= affordable:
            return untried[:MAX_HEAT]
        tries = max(SEARCH_TRIES, int(SEARCH_SHARE * len(self._challengers)))
        count = SEARCH_HEAT if self._tried else FIRST_SEARCH_HEAT
        count = min(count, tries - len(self._tried), affordable if self._standings else count)
        if not self._standings:  # with no challenger yet there would be nothing to confirm
            count = min(count, max(affordable, 1))
        if count < 1 or not untried:
            return []
        if self._search is None:
            bench = self._bench
            candidates = {index: bench.candidates[index] for index in self._challengers}
            self._search = Search(candidates, bench.run.header.machine, bench.random)
        known = {i: e for i, e in self._standings.items() if i not in self._bench.failed}
        gains = {i: math.log(known[i].speedup) if i in known else None for i in sorted(self._tried)}
        return self._search.pick(gains, count, min(tries - len(self._tried), affordable))

    def _start(self, entrants: list[int]) -> None:
        """Start as many of `entrants` as memory and time allow, and at least one."""
        bench, fresh = self._bench, 0
        while entrants:
            batch: list[int] = []
            room = bench.crew.room()
            for index in entrants[: bench.crew.width]:
                room -= len(bench.candidates[index].launches)
                if room < 0:
                    break
                batch.append(index)
            if not batch and not fresh and len(self._workers) > 1:
                bench.dismiss(self._workers, self._leaders()[-1:])
                continue
            rounds_s = self._sure_rounds() * bench.round_s(self._workers, "race")
            if fresh and (not batch or self._left_s < rounds_s):
                return
            if not batch and (instances := len(bench.candidates[entrants[0]].launches)) > 1:
                reason = f"{instances} instances do not fit in half of the free memory"
                bench.give_up(entrants[0], "not-run", f"{reason}, or in the limit on open files")
                self._tried.add(entrants.pop(0))
                continue
            batch = batch or entrants[:1]
            self._report("starting", "Starting workers")
            began = bench.budget.now()
            started = bench.start(batch, read_back=True)
            if len(started) == len(batch):  # a hang says nothing about the usual cost
                self._starts += [(bench.budget.now() - began) / len(batch)] * len(batch)
            self._workers |= started
            self._tried.update(batch)
            entrants, fresh = entrants[len(batch) :], fresh + len(started)

    def _leaders(self) -> list[int]:
        live = self._workers.keys() & self._standings.keys()
        return sorted(live, key=lambda index: -self._standings[index].speedup)

    def _heat(self) -> None:
        bench, workers = self._bench, self._workers
        heat, objective = bench.new_heat(), bench.run.header.objective
        # Later heats need their share of the time too.
        waiting = len(self._challengers) - len(self._tried)
        if self._search:
            waiting = min(waiting, max(SEARCH_TRIES - len(self._tried), 0))
        spare_s = max(self._left_s - waiting * self._each_s(), 0) / (1 + waiting / len(workers))
        worth_s = max(REFINING_S, 3 * self._pair_s, 2 * MIN_ROUNDS * bench.round_s(workers, "race"))
        relaxed = bench.budget.now() + min(spare_s, worth_s)
        slices: list[Slice] = []
        sure = self._sure_rounds()
        for number in range(MAX_ROUNDS):
            late = bench.budget.now() > relaxed if number >= sure else self._left_s < 0
            if len(workers) == 1 or (late and number):
                break
            slices += bench.round(workers, "race", heat, number)
            self._report("racing", f"Round {number + 1} with {len(workers)} workers")
            if number + 1 >= MIN_ROUNDS:
                losers, settled = _judge(stats.log_costs(slices, objective), set(workers))
                bench.dismiss(workers, losers)
                if settled:
                    break
            elif number:
                bench.dismiss(workers, _routed(slices, objective) & workers.keys())
        # Fitting all heats again after each would grow with the square of a long race.
        latest = race_standings(bench.run) if self._search else stats.standings(slices, objective)
        self._standings |= latest
        self._large_gain = any(self._standings[i].speedup > LARGE_GAIN for i in self._leaders())
        bench.run.add(HeatEnded(heat))
        bench.dismiss(workers, workers.keys() - {BASELINE, *self._leaders()[:CARRIED]})

    def _report(self, stage: str, message: str) -> None:
        total = min(len(self._challengers), SEARCH_TRIES if self._search else math.inf)
        tried = f"{len(self._tried)} of {len(self._challengers)} configurations started"
        self._bench.report(stage, f"{message}; {tried}", 0.55 * min(len(self._tried) / total, 1))


def _routed(slices: list[Slice], objective: Objective) -> set[int]:
    """Challengers with long slices that lost heavily to the baseline in every round."""
    costs = stats.log_costs(slices, objective)
    slow = {piece.candidate for piece in slices if piece.timing.wall_s >= LONG_SLICE_S}
    return {i for i in slow if max(stats.gains_over(costs[BASELINE], costs[i])) < -ROUT}


def _judge(costs: stats.Rounds, live: set[int]) -> tuple[list[int], bool]:
    """The clear losers, and whether more rounds could still change the order of the rest."""
    challengers = sorted(live - {BASELINE})
    if not challengers:
        return [], True
    level = stats.levels(costs)
    leader = min(challengers, key=level.__getitem__)
    losers, settled = [], True
    for index in challengers:
        behind, error, freedom = stats.trimmed(stats.gains_over(costs[index], costs[leader]))
        if behind - (2 + 3 / freedom) * error > CLOSE:
            losers.append(index)
        elif error > PRECISE and behind < 3 * error:
            settled = False
    return losers, settled
