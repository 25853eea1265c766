"""The load generator. It speaks to one loopback port, with no proxy and no redirects."""

import asyncio
import math
import multiprocessing
import operator
import random
import resource
import time
from bisect import bisect_right
from collections.abc import Callable, Coroutine
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from itertools import accumulate, count
from multiprocessing.connection import Connection
from statistics import fmean
from typing import NamedTuple

import aiohttp

from cputune.errors import CputuneError
from cputune.records.problems import DROPPED, NOT_HTTP, UNANSWERED, Problem
from cputune.workloads.service.endpoint import Endpoint
from cputune.workloads.service.server import HOST

# Each process opens no more than this, within its limit on open files less some for other uses.
# A wait for a connection counts as latency.
MAX_CONNECTIONS, OTHER_FILES = 4096, 64
# Forking a helper takes about this long, and all start together after that.
FORK_S = 0.02
# Servers drop idle connections after 2 s or more, and a request could meet one being closed.
KEEP_ALIVE_S = 1.0
# Connecting costs the generator more than a request does, so a closed loop does it this often at
# most. A server that answers fewer requests a second gets a new connection for each.
RECONNECTIONS_PER_S = 200
# A generator that uses more of a CPU than this measures itself as much as the server.
BUSY_GENERATOR = 0.8
CHECK_EVERY_S = 0.1
# A trial ends early once this share of its requests has missed, and at least so many.
HOPELESS_SHARE, HOPELESS_MISSES = 0.1, 20
# A busy host can slow all requests by this much for a while, which is no stall.
SLOW_SPELL = 2


class Answer(NamedTuple):
    problem: Problem
    body: bytes = b""


@dataclass(slots=True)
class Traffic:
    """What came of a batch of requests."""

    due_s: list[float] = field(default_factory=list)
    """Like the other lists, in the order of the answers."""
    latencies_s: list[float] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    lags_s: list[float] = field(default_factory=list)
    """How long after it was due the generator got round to each."""
    elapsed_s: float = 0.0
    generator_cpu_s: float = 0.0
    error_body: bytes = b""

    def include(self, other: "Traffic") -> None:
        """Add what another process sent meanwhile. The busier one stands for the generator."""
        self.due_s += other.due_s
        self.latencies_s += other.latencies_s
        self.problems += other.problems
        self.lags_s += other.lags_s
        self.elapsed_s = max(self.elapsed_s, other.elapsed_s)
        self.generator_cpu_s = max(self.generator_cpu_s, other.generator_cpu_s)
        self.error_body = self.error_body or other.error_body

    @property
    def errors(self) -> list[Problem]:
        return list(filter(None, self.problems))

    @property
    def rate(self) -> float:
        """Of the answers that were not errors."""
        return (len(self.problems) - len(self.errors)) / self.elapsed_s

    @property
    def generator_was_busy(self) -> bool:
        return self.generator_cpu_s > BUSY_GENERATOR * self.elapsed_s

    def unqueued_misses(self, limit_s: float, service_s: float) -> int:
        """About how many misses no lower rate would cure.

        Those are the stalls that the requests ahead do not account for. A busy server may turn
        requests away on purpose, so errors count by their share of those that found it idle.
        """
        answered = sorted(map(operator.add, self.due_s, self.latencies_s))
        requests = sorted(zip(self.due_s, self.latencies_s, self.problems, strict=True))
        stalls, failed_alone = 0, []
        for number, (due_s, took_s, problem) in enumerate(requests):
            ahead = number - bisect_right(answered, due_s)
            stalls += not problem and took_s - ahead * SLOW_SPELL * service_s > limit_s
            if ahead <= 0:
                failed_alone.append(bool(problem))
        return stalls + round(fmean(failed_alone) * len(requests))


def poisson_arrivals(rate: float, requests: int, seed: int | str) -> list[float]:
    """With one seed, every rate has the same pattern of arrivals, played faster or slower."""
    draw = random.Random(seed)
    return list(accumulate(draw.expovariate(1.0) / rate for _ in range(requests)))


async def _send_once(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """aiohttp silently resends a GET after either of these errors, which would hide the drop."""
    try:
        return await send(request)
    except (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError) as error:
        raise aiohttp.ClientConnectionError from error


def _connections() -> int:
    """Raise this process's limit on open files as far as is needed and allowed."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = MAX_CONNECTIONS + OTHER_FILES
    if 0 <= soft < wanted:
        with suppress(OSError, ValueError):
            resource.setrlimit(
                resource.RLIMIT_NOFILE, (hard if 0 <= hard < wanted else wanted, hard)
            )
        wanted = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return max(wanted - OTHER_FILES, 1)


def _in_processes(share: Callable[[int], Traffic], processes: int) -> Traffic:
    """Send share 0 from this process, and each of the others from a fork of it."""

    def send(number: int, pipe: Connection) -> None:
        try:
            pipe.send(share(number))
        except CputuneError as error:
            pipe.send(error)

    context, pipes = multiprocessing.get_context("fork"), []
    with ExitStack() as helpers:
        for number in range(1, processes):
            reading, writing = context.Pipe(duplex=False)
            with writing:
                (helper := context.Process(target=send, args=(number, writing))).start()
            helpers.callback(helper.join)
            helpers.callback(helper.kill)
            pipes.append(helpers.enter_context(reading))
        traffic = share(0)
        for pipe in pipes:
            if isinstance(other := pipe.recv(), CputuneError):
                raise other
            traffic.include(other)
    return traffic


class Generator:
    def __init__(
        self, endpoint: Endpoint, port: int, check: Callable[[], None], processes: int = 1
    ) -> None:
        """`check` raises once the port is no longer the server's."""
        self._endpoint, self._origin, self._check = endpoint, f"http://{HOST}:{port}", check
        self._checked_at, self._processes, self._connections = 0.0, processes, _connections()
        self.most_users = processes * self._connections

    def _client(self, timeout_s: float) -> aiohttp.ClientSession:
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=self._connections, keepalive_timeout=KEEP_ALIVE_S),
            headers=self._endpoint.headers,
            timeout=aiohttp.ClientTimeout(total=timeout_s),
            cookie_jar=aiohttp.DummyCookieJar(),
            middlewares=(_send_once,),
            trust_env=False,
        )

    async def _send(self, client: aiohttp.ClientSession, number: int | None) -> Answer:
        """The request with this number, or with None the one for readiness."""
        endpoint = self._endpoint
        method, path, body = "GET", endpoint.ready or "/", None
        if number is not None:
            method, path = endpoint.method, endpoint.path
            body = endpoint.bodies[number % len(endpoint.bodies)]
        if (now := time.monotonic()) > self._checked_at + CHECK_EVERY_S:
            self._check()
            self._checked_at = now
        try:
            url = self._origin + path
            async with client.request(method, url, data=body, allow_redirects=False) as reply:
                problem: Problem = "" if 200 <= reply.status < 300 else reply.status
                return Answer(problem, await reply.read())
        except TimeoutError:
            return Answer(UNANSWERED)
        except aiohttp.ClientResponseError:
            return Answer(NOT_HTTP)
        except (aiohttp.ClientError, OSError):
            self._checked_at = 0.0
            return Answer(DROPPED)

    def one(self, number: int | None, timeout_s: float) -> Answer:
        async def send() -> Answer:
            async with self._client(timeout_s) as client:
                return await self._send(client, number)

        return asyncio.run(send())

    async def _timed(
        self, client: aiohttp.ClientSession, number: int, due: float, traffic: Traffic
    ) -> None:
        lag_s = time.perf_counter() - due
        answer = await self._send(client, number)
        traffic.latencies_s.append(time.perf_counter() - due)
        traffic.due_s.append(due)
        traffic.lags_s.append(lag_s)
        traffic.problems.append(answer.problem)
        if answer.problem:
            traffic.error_body = answer.body

    def _run(
        self, load: Callable[[Traffic, int, float], Coroutine[None, None, None]], processes: int
    ) -> Traffic:
        """`load` is given the number of its process, and the time at which all of them begin."""
        began = time.perf_counter() + FORK_S * (processes - 1)

        def share(process: int) -> Traffic:
            time.sleep(max(began - time.perf_counter(), 0))
            traffic, cpu_began = Traffic(), time.process_time()
            try:
                asyncio.run(load(traffic, process, began))
            except ExceptionGroup as group:
                raise group.exceptions[0] from None
            traffic.elapsed_s = time.perf_counter() - began
            traffic.generator_cpu_s = time.process_time() - cpu_began
            traffic.due_s = [due - began for due in traffic.due_s]
            return traffic

        return _in_processes(share, processes)

    def closed_loop(self, users: int, seconds: float, fewest: int, timeout_s: float) -> Traffic:
        """Each user sends a request as soon as the last is answered.

        One worker could keep all the connections of several users, so they reconnect now and then.
        """
        processes = min(self._processes, users)
        lifetime_s = users / processes / RECONNECTIONS_PER_S if users > 1 else math.inf

        async def load(traffic: Traffic, process: int, began: float) -> None:
            numbers, deadline = count(process, processes), began + seconds

            async def use_one_connection() -> bool:
                """Returns whether the user has more to send."""
                async with self._client(timeout_s) as client:
                    expires = time.perf_counter() + lifetime_s
                    while (number := next(numbers)) < fewest or time.perf_counter() < deadline:
                        await self._timed(client, number, time.perf_counter(), traffic)
                        if traffic.problems[-1] == UNANSWERED:
                            break
                        if time.perf_counter() > expires:
                            return True
                return False

            async def user() -> None:
                while await use_one_connection():
                    pass

            async with asyncio.TaskGroup() as group:
                for _ in range(process, users, processes):
                    group.create_task(user())

        return self._run(load, processes)

    def open_loop(self, arrivals_s: list[float], limit_s: float, timeout_s: float) -> Traffic:
        """Each request goes out when it is due, whether or not the earlier ones were answered."""
        processes = self._processes
        hopeless = max(HOPELESS_SHARE * len(arrivals_s), HOPELESS_MISSES) / processes

        async def load(traffic: Traffic, process: int, began: float) -> None:
            misses = seen = 0
            async with self._client(timeout_s) as client, asyncio.TaskGroup() as group:
                for sent, number in enumerate(range(process, len(arrivals_s), processes)):
                    due = began + arrivals_s[number]
                    await asyncio.sleep(due - time.perf_counter())
                    group.create_task(self._timed(client, number, due, traffic))
                    new = zip(traffic.latencies_s[seen:], traffic.problems[seen:], strict=True)
                    misses += sum(bool(problem) or took_s > limit_s for took_s, problem in new)
                    seen = len(traffic.problems)
                    if misses > hopeless or sent - seen > 2 * self._connections:
                        break

        return self._run(load, processes)
