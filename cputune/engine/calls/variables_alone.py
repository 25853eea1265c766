"""What the env file delivers, when it can carry only a part of the winner."""

from contextlib import suppress
from dataclasses import replace

from cputune.analysis.stats import ALPHA, moderated_estimate, t_estimate
from cputune.engine.calls.experiment import CallExperiment, pair_gain
from cputune.engine.checks.state import observed_state
from cputune.engine.workers.contract import OutOfTime, Stopped, Worker, WorkerFailure
from cputune.errors import BaselineError
from cputune.records.header import BASELINE
from cputune.records.remarks import Remark
from cputune.records.verdict import FEWEST_PAIRS, MIN_PAIRS, Verdict
from cputune.settings.launch import Launch
from cputune.settings.variables import TUNING_VARIABLES

# A side figure is not worth more than this share of the budget, or than so many seconds if more.
MOST_SHARE, ALWAYS_WORTH_S = 0.05, 5.0


def _part(experiment: CallExperiment, winner: int) -> Launch | None:
    """The launch that the env file gives, if that needs measuring."""
    candidates = experiment.run.candidates
    candidate = candidates[winner]
    part = candidate.launches[0].variables_alone()
    if candidate.items != candidates[BASELINE].items:
        return None
    if candidate.launches == (part,) or len(candidate.launches) > 1 or not part.variables:
        return None
    shared = set(candidate.runtimes) & set(candidates[BASELINE].runtimes)
    if not shared and part.variables.keys() <= TUNING_VARIABLES - {"LD_PRELOAD"}:
        return None  # they are meant for a library that the baseline does not use
    return part


def _start(
    experiment: CallExperiment, winner: int, part: Launch, read_back: bool
) -> dict[int, Worker]:
    bench = experiment.bench
    orders = [
        bench.starter.order(BASELINE),
        bench.starter.order(winner, (part,))._replace(read_back=read_back),
    ]
    orders = bench.random.sample(orders, 2)
    workers = {}
    for index, started in bench.starter.launched(orders):
        if isinstance(started, WorkerFailure):
            if index == BASELINE:
                bench.fail(BASELINE, started)
            raise started
        # An env file carries no parameters, so a row that varies them gives another output here.
        if not experiment.run.candidates[index].varied:
            bench.vetting.answers.check_first(index, started)
        workers[index] = started
    return workers


def _is_whole(experiment: CallExperiment, winner: int, part: Launch, worker: Worker) -> bool:
    """Whether the variables alone bring about the winner's state."""
    alone = replace(experiment.run.candidates[winner], launches=(part,))
    state = observed_state(alone, worker.readbacks[0], experiment.run.header.baseline_variables)
    return state is not None and state == experiment.bench.vetting.state(winner)


def _measured(experiment: CallExperiment, verdict: Verdict, winner: int) -> Verdict:
    bench, budget = experiment.bench, experiment.budget
    if not (part := _part(experiment, winner)):
        return verdict
    gains, rounds = list[float](), experiment.rounds([BASELINE, winner], clear=True)
    pair_s, deviation = experiment.time_shares().pair_s, experiment.pair_deviation(winner)
    worth = int(max(MOST_SHARE * budget.seconds, ALWAYS_WORTH_S) / pair_s)
    pairs = MIN_PAIRS if worth >= MIN_PAIRS or not deviation else FEWEST_PAIRS
    # Nobody takes the env file of a converted model for the whole of it.
    if worth < pairs and experiment.run.candidates[winner].changes_model:
        return verdict
    for pair in range(pairs):
        if (pairs - pair) * pair_s > budget.left:
            return verdict
        experiment.report("confirming", f"Measuring the env file alone, pair {pair + 1}")
        try:
            workers, heat = _start(experiment, winner, part, read_back=not pair), bench.new_heat()
            if not pair and _is_whole(experiment, winner, part, workers[winner]):
                return replace(verdict, variables_alone=verdict.estimate)
            slices = [
                bench.take(index, workers[index], "variables", heat, number)
                for number in range(rounds)
                for index in bench.random.sample(list(workers), 2)
            ]
        except WorkerFailure as failure:
            fails = Remark("env-file-fails", {"reason": failure.reason})
            return replace(verdict.remarking(fails), env_file_failed=failure.reason)
        bench.launcher.end(workers.values())
        gains.append(pair_gain(slices, winner, verdict.objective))
    if deviation and pairs < MIN_PAIRS:
        return replace(verdict, variables_alone=moderated_estimate(gains, deviation, ALPHA))
    return replace(verdict, variables_alone=t_estimate(gains))


def with_variables_alone(experiment: CallExperiment, verdict: Verdict) -> Verdict:
    """A confirmed gain stands whatever interrupts this last measurement."""
    if verdict.outcome == "improved" and verdict.candidate and not verdict.baseline_breaks:
        with suppress(OutOfTime, Stopped, KeyboardInterrupt, BaselineError):
            return _measured(experiment, verdict, verdict.candidate)
    return verdict
