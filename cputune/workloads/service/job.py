"""One start of a server: wait until all of it is warm, then measure it as the sweep asks."""

import json
import os
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from statistics import median

import psutil

from cputune.errors import CputuneError
from cputune.records.load import MISS_SHARE
from cputune.records.problems import DROPPED, UNANSWERED, Problem, describe_problem
from cputune.records.remarks import Remark
from cputune.units import duration
from cputune.workloads.job import Inspection, Job
from cputune.workloads.service.endpoint import Endpoint
from cputune.workloads.service.model import Supplied
from cputune.workloads.service.replies import Probed, Tried
from cputune.workloads.service.server import POLL_S, SHOWN_BYTES, Server, is_alive
from cputune.workloads.service.traffic import (
    Answer,
    Generator,
    Traffic,
    poisson_arrivals,
)

CHECKED_BODIES = 32
# What a server, or a proxy in front of its workers, says while it is loading.
NOT_YET = (DROPPED, UNANSWERED, 502, 503)
# The other workers get this long, and this many times what the first one took.
LATE_WORKERS_S, LATE_WORKERS_FACTOR = 10.0, 3
# Warming up goes on, and users are added, while that raises the rate by this factor.
STILL_RISING = 1.15
BURST_S, MOST_BURSTS = 0.15, 12
TIMEOUT_S, TIMEOUT_LIMITS = 5.0, 10
FAILED_LIMITS = 2
# A request counts as sent late if it left more than this share of the limit after it was due.
LATE_LIMITS = 0.1
RESTART_S = 1.0
AFTER_FORK = (
    "; the likely cause is a thread pool that was used before the server forked its workers, as "
    "under --preload, so make the first call in each worker or remove that option"
)


def _parsed(body: bytes) -> object:
    """JSON, so that its numbers are compared with a tolerance; else text, or the bytes."""
    with suppress(ValueError, RecursionError):
        return json.loads(body)
    with suppress(UnicodeDecodeError):
        return body.decode()
    return body


class ServiceJob(Job):
    def __init__(
        self,
        server: Server,
        endpoint: Endpoint,
        limit_s: float,
        spare_cpus: Sequence[int],
        spare_cores: int,
        supplied: Supplied | None,
    ) -> None:
        super().__init__(lambda: self._ask(0))
        self._endpoint, self._limit_s, self._spare_cpus = endpoint, limit_s, spare_cpus
        self._timeout_s = max(TIMEOUT_S, TIMEOUT_LIMITS * limit_s)
        self._began, self._server = time.monotonic(), server
        self._generator = Generator(endpoint, server.port, server.check, max(spare_cores, 1))
        self._workers: set[psutil.Process] = set()
        self._service_s, self._has_answered, self._is_up = 0.0, False, False
        self._supplied = supplied
        self.precision = (
            "float32" if supplied else ""
        )  # JSON does not say how exact its numbers are.
        self._users = 0
        """How many keep the server busy; 0 until it is warm."""

    def _likely_cause(self, problem: Problem) -> str:
        """A fork has its parent's pool without the threads, and waits for them for ever."""
        if self._has_answered or problem not in (UNANSWERED, DROPPED):
            return ""
        is_forked = "--preload" in self._server.argv or self._server.forks_after_loading()
        return AFTER_FORK if is_forked else ""

    def _refusal(self, problem: Problem, body: bytes, extent: str = "") -> CputuneError:
        reason = f"the endpoint gave {describe_problem(problem)}{extent}"
        if problem in range(300, 400):
            reason += ", and redirects are not followed; give the final path"
        if not all(map(is_alive, self._workers)) and problem == DROPPED:
            reason = f"a worker of the server died, and {reason}"
        reason += self._likely_cause(problem)
        text = body[:SHOWN_BYTES].decode(errors="replace").strip()
        return self._server.failure(reason, text and f"The response began: {text}")

    def _ask(self, number: int) -> object:
        if not self._users:
            raise CputuneError("a service is measured under load, which only ct.sweep does")
        answer = self._generator.one(number, self._timeout_s)
        if answer.problem:
            self._server.check()
            raise self._refusal(answer.problem, answer.body)
        return _parsed(answer.body)

    def first(self) -> object:
        return [self._ask(number) for number in range(len(self._endpoint.bodies[:CHECKED_BODIES]))]

    def graded(self, output: object) -> list[object]:
        assert isinstance(output, list)
        return output

    def inspect(self) -> Inspection:
        return Inspection(unseen_processes=not psutil.LINUX)

    def _first_answer(self, patience_s: float) -> None:
        server, answer = self._server, Answer("")
        asked = None if self._endpoint.ready else 0
        while (left_s := self._began + patience_s - time.monotonic()) > 0:
            server.check()
            if server.listeners():
                answer = self._generator.one(asked, left_s)
                if not answer.problem:
                    return
                if asked is not None and answer.problem not in NOT_YET:
                    raise self._refusal(answer.problem, answer.body)
            time.sleep(2 * POLL_S)
        waited = f"within {duration(patience_s)} (see timeout=)"
        if answer.problem:
            path = "endpoint" if asked is not None else "readiness path"
            gave = describe_problem(answer.problem)
            cause = self._likely_cause(answer.problem)
            raise server.failure(
                f"the server never answered {waited}: its {path} gave {gave}{cause}"
            )
        others = ", ".join(server.other_addresses())
        elsewhere = f"; it listens on {others}" if others else ""
        raise server.failure(
            f"the server never answered {waited}: none of its processes listens on 127.0.0.1 "
            f"at the port that it was given{elsewhere}"
        )

    def _burst(self, users: int, seconds: float, timeout_s: float | None = None) -> Traffic:
        """Raises if so many requests fail that no rate could hold."""
        traffic = self._generator.closed_loop(
            users, seconds, max(2 * users, 3), timeout_s or self._timeout_s
        )
        errors, sent = traffic.errors, len(traffic.problems)
        self._has_answered |= len(errors) < sent
        # Several users at once may be turned away by a healthy server that sheds load.
        tolerated = sent - 1 if users > 1 else max(1, 3 * MISS_SHARE * sent)
        if len(errors) > tolerated or len(errors) == sent:
            self._server.check()
            ((problem, _),) = Counter(errors).most_common(1)
            extent = f" for {len(errors)} of {sent} requests"
            raise self._refusal(problem, traffic.error_body, extent)
        return traffic

    def await_workers(self, workers: int, patience_s: float) -> bool:
        """Wait until every worker has loaded. Returns whether the server then came to rest.

        The first answer comes from the first worker, while the others may still be loading.
        """
        server, is_idle = self._server, False
        self._first_answer(patience_s)
        now = time.monotonic()
        deadline = now + max(LATE_WORKERS_S, LATE_WORKERS_FACTOR * (now - self._began))
        while True:
            server.check()
            self._workers = set(filter(is_alive, self._workers | server.acceptors(3 * workers)))
            if len(self._workers) >= min(workers, len(server.listeners())):
                is_idle = server.wait_until_idle(min(deadline - time.monotonic(), LATE_WORKERS_S))
                if len(self._workers) >= min(workers, len(server.listeners())):
                    break
            if time.monotonic() > deadline:
                break
            time.sleep(POLL_S)
        self._is_up = True
        return is_idle

    def warm_up(self, workers: int, patience_s: float) -> int:
        """Returns how many processes take connections."""
        server = self._server
        if not self._is_up:
            self.await_workers(workers, patience_s)
        self._users, before = (
            min(2 * max(workers, len(self._workers)), self._generator.most_users),
            0.0,
        )
        for _ in range(MOST_BURSTS):  # a worker may load its model on its first request
            rate = self._burst(self._users, BURST_S, max(patience_s, self._timeout_s)).rate
            if rate < STILL_RISING * before:
                break
            before = rate
        if self._supplied and not self._supplied.sign.exists():
            raise server.failure(
                "the server never called tuned.tune; add import tuned and "
                "model = tuned.tune(model) to its code, and keep the PYTHONPATH that it is given"
            )
        # What has ended by now was forked for one connection.
        self._workers = set(filter(is_alive, self._workers | server.acceptors(3 * workers)))
        self._listening = len(server.listeners())
        return len(self._workers)

    @contextmanager
    def _measuring(self) -> Iterator[list[Remark]]:
        """Keeps the generator on its own CPUs. The list gets remarks on what befell the server."""
        remarks: list[Remark] = []
        own = os.sched_getaffinity(0) if self._spare_cpus else None
        if own:
            os.sched_setaffinity(0, self._spare_cpus)
        yield remarks
        if own:
            os.sched_setaffinity(0, own)
        self._server.check()
        if not all(map(is_alive, self._workers)):
            time.sleep(RESTART_S)
            if len(self._server.listeners()) < self._listening:
                raise self._server.failure("a worker of the server died, and was not replaced")
            remarks.append(Remark("worker-replaced"))
            self._workers = set(filter(is_alive, self._workers))

    def _saturated(self, seconds: float) -> Traffic:
        """A server that batches, or mostly waits, needs more users to keep it busy."""
        traffic = self._burst(self._users, seconds / 2)
        while 2 * self._users <= self._generator.most_users:
            more = self._burst(2 * self._users, seconds / 2)
            if more.rate < STILL_RISING * traffic.rate:
                return max(traffic, more, key=lambda each: each.rate)
            traffic, self._users = more, 2 * self._users
        return traffic

    def probe(self, alone_s: float, saturated_s: float) -> Probed:
        """The cheap measure. The arguments are about how long its two parts take."""
        with self._measuring() as remarks:
            before = self._server.cpu_s()
            alone = self._burst(1, alone_s)
            used_s = [now - before.get(pid, 0.0) for pid, now in self._server.cpu_s().items()]
            hopeless = median(alone.latencies_s) >= self._limit_s
            saturated = alone if hopeless else self._saturated(saturated_s)
        if saturated.generator_was_busy:
            remarks.append(Remark("generator-ceiling"))
        if self._supplied and (warning := self._server.fallback()):
            remarks.append(Remark("model-fell-back", {"warning": warning}))
        self._service_s = 1 / max(saturated.rate, alone.rate)
        return Probed(
            self._latencies(alone),
            sum(used_s) / len(alone.latencies_s),
            max(used_s, default=0.0) / alone.elapsed_s,
            1 / self._service_s,
            self._server.memory_bytes(),
            remarks,
        )

    def _latencies(self, traffic: Traffic) -> list[float]:
        pairs = zip(traffic.latencies_s, traffic.problems, strict=True)
        return [max(s, FAILED_LIMITS * self._limit_s) if problem else s for s, problem in pairs]

    def trial(self, rate: float, requests: int, seed: str) -> Tried:
        """The real measure."""
        arrivals_s = poisson_arrivals(rate, requests, seed)
        with self._measuring() as remarks:
            traffic = self._generator.open_loop(arrivals_s, self._limit_s, self._timeout_s)
            if UNANSWERED in traffic.problems:  # the server may still be working through them
                self._server.wait_until_idle(self._timeout_s)
        remarks += [Remark("failed-requests", {"problem": p}) for p in Counter(traffic.errors)]
        late = sum(lag_s > LATE_LIMITS * self._limit_s for lag_s in traffic.lags_s)
        on_time = late <= max(2, 5 * MISS_SHARE * len(traffic.lags_s))
        kept_up = on_time and not traffic.generator_was_busy
        unqueued = traffic.unqueued_misses(self._limit_s, self._service_s)
        return Tried(sorted(traffic.due_s), self._latencies(traffic), remarks, kept_up, unqueued)
