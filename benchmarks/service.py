"""Is a service's reported rate right? python -m benchmarks.service [fixed] [minilm]

fixed:  a server that sleeps for a fixed time, against a simulation of its queue (4 minutes).
minilm: MiniLM behind FastAPI and gunicorn, against a long load test (14 minutes).

The simulation and the load test share no code with cputune. Exits with 1 if a bound is missed.
It needs gunicorn, uvicorn and fastapi, and for minilm torch and transformers.
"""

import asyncio
import math
import operator
import os
import random
import signal
import socket
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, chdir, closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path

import aiohttp

import cputune as ct

SERVICE_S, FIXED_LIMIT_S, MINILM_LIMIT_S = 0.02, 0.1, 0.15
FIXED = f"""
import time
def app(environ, start_response):
    time.sleep({SERVICE_S})
    start_response("200 OK", [("Content-Length", "2")])
    return [b"ok"]
"""
MINILM = """
import os, fastapi, torch, transformers
NAME = "sentence-transformers/all-MiniLM-L6-v2"
tokenizer = transformers.AutoTokenizer.from_pretrained(NAME, local_files_only=True)
model = transformers.AutoModel.from_pretrained(NAME, local_files_only=True).eval()
app = fastapi.FastAPI()

@app.post("/embed")
async def embed(request: dict):
    with torch.inference_mode():
        states = model(**tokenizer(request["text"], return_tensors="pt")).last_hidden_state
    return {"embedding": states.mean(1)[0].tolist()}

@app.get("/pid")
async def pid():
    return os.getpid()
"""
SENTENCE = "The quick brown fox jumps over the lazy dog by the river. "
TEXTS = [{"text": SENTENCE * repeats} for repeats in (1, 2, 3, 2)]
GUNICORN = [sys.executable, "-m", "gunicorn", "app:app", "-b", "127.0.0.1:{port}"]
UVICORN_WORKERS = ["-k", "uvicorn.workers.UvicornWorker", "--timeout", "120"]
REQUESTS, RUNS, TURNS, STEP = 1500, 5, 10, 1.2


@contextmanager
def application(source):
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        Path("app.py").write_text(source)
        yield


def bisect(holds, low, high, steps):
    """The highest rate between the two that was seen to hold, or else `low`."""
    for _ in range(steps):
        middle = math.sqrt(low * high)
        low, high = (middle, high) if holds(middle) else (low, middle)
    return low


def simulated_rate(workers, service_s):
    def holds(rate, requests=300_000):
        draw, free, now, late = random.Random(0), [0.0] * workers, 0.0, 0
        for number in range(requests):  # equal service times make the workers take turns
            now += draw.expovariate(rate)
            done = free[number % workers] = max(now, free[number % workers]) + service_s
            late += done - now > FIXED_LIMIT_S
        return late <= requests / 100

    return bisect(holds, 1, workers / service_s, 12)


def real_service_s(requests=400):
    """The sleep and gunicorn's own work on a request, from one worker that is never idle."""
    with listening(["-w", "1"]) as (origin, _), ThreadPoolExecutor(4) as pool:

        def request(_):
            with closing(HTTPConnection(origin.removeprefix("http://"))) as connection:
                connection.request("GET", "/")
                connection.getresponse().read()
            return time.monotonic()

        answered = sorted(pool.map(request, range(requests)))
    return (answered[-1] - answered[0]) / (requests - 1)


def fixed():
    with application(FIXED):
        app = ct.service([*GUNICORN, "-w", "{workers}"], p99=FIXED_LIMIT_S)
        result = ct.sweep(app, params={"workers": [1, 2]}, budget=220)
        service_s = real_service_s()
    print(f"{result}\n\nA request takes a worker {1e3 * service_s:.1f} ms.")
    passed = True
    for row in result.frame.drop_duplicates("workers").itertuples():
        expected, ideal = (simulated_rate(row.workers, s) for s in (service_s, SERVICE_S))
        ratio = row.throughput / expected
        passed &= 0.8 <= ratio <= 1.1
        print(
            f"workers={row.workers}: reported {row.throughput:.1f}/s, simulated {expected:.1f}/s, "
            f"ratio {ratio:.2f} (bounds 0.80-1.10); for the sleep alone, {ideal:.1f}/s and "
            f"{row.throughput / ideal:.2f}"
        )
    return passed


async def warm(origin, workers, server):
    """Until every worker has answered, and then a little longer."""
    pids, deadline = set(), time.monotonic() + 180
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(force_close=True)) as client:

        async def user():
            async with client.post(f"{origin}/embed", json=TEXTS[0]) as reply:
                await reply.read()
            async with client.get(f"{origin}/pid") as reply:
                pids.add(await reply.json())

        rounds = 0
        while rounds < 10:
            if server.poll() is not None or time.monotonic() > deadline:
                sys.exit("the server did not start")
            await asyncio.gather(*(user() for _ in range(2 * workers)), return_exceptions=True)
            if len(pids) >= workers:
                rounds += 1
            else:
                await asyncio.sleep(0.5)


@contextmanager
def listening(arguments, variables=None):
    with socket.socket() as listener:  # handed to gunicorn, so that nothing else can answer
        listener.bind(("127.0.0.1", 0))
        listener.listen(2048)
        origin, handed = f"http://127.0.0.1:{listener.getsockname()[1]}", listener.fileno()
        server = subprocess.Popen(
            [*GUNICORN[:-1], f"fd://{handed}", *arguments],
            # The runtime directory keeps it off the control socket of any other gunicorn.
            env=os.environ | {"XDG_RUNTIME_DIR": os.getcwd()} | (variables or {}),
            pass_fds=[handed],
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        try:
            yield origin, server
        finally:
            os.killpg(server.pid, signal.SIGKILL)
            server.wait()


@contextmanager
def running(workers, variables, arguments):
    with listening([*UVICORN_WORKERS, *arguments], variables) as (origin, server):
        asyncio.run(warm(origin, workers, server))
        yield origin


async def count_misses(origin, rate, seed, requests, most):
    """How many missed the limit, of how many were sent. It stops after `most` misses."""
    draw, loop, misses, tasks = random.Random(seed), asyncio.get_running_loop(), 0, []
    connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=1)
    async with aiohttp.ClientSession(connector=connector) as client:

        async def request(body, due):
            nonlocal misses
            try:
                async with client.post(f"{origin}/embed", json=body) as reply:
                    await reply.read()
                    misses += reply.status != 200 or loop.time() - due > MINILM_LIMIT_S
            except aiohttp.ClientError:
                misses += 1

        due = loop.time()
        while len(tasks) < requests and misses <= most:
            due += draw.expovariate(rate)
            await asyncio.sleep(due - loop.time())
            tasks.append(asyncio.create_task(request(TEXTS[len(tasks) % len(TEXTS)], due)))
        await asyncio.gather(*tasks)
    return misses, len(tasks)


def holds(origin, rate, seed=0):
    misses, sent = asyncio.run(count_misses(origin, rate, seed, REQUESTS, REQUESTS / 100))
    print(f"  at {rate:.1f}/s: {misses} of {sent} missed", flush=True)
    return misses <= REQUESTS / 100


def better_than(pick, rate, others):
    """The layouts that miss less often than the pick, though they get 5% more requests a second.

    They take turns, since the machine's speed drifts. The rate is one that the pick cannot hold.
    """
    rates = {"the pick": rate} | dict.fromkeys(others, 1.05 * rate)
    origins, seen = {"the pick": pick, **others}, {name: [0, 0] for name in rates}
    for seed in range(TURNS):
        for name in random.sample(list(rates), len(rates)):
            turn = count_misses(origins[name], rates[name], seed, REQUESTS / TURNS, 2 * TURNS)
            seen[name] = [*map(operator.add, seen[name], asyncio.run(turn))]
    for name, (misses, sent) in seen.items():
        print(f"  {name} at {rates[name]:.1f}/s: {misses} of {sent} missed")
    shares = {name: misses / sent for name, (misses, sent) in seen.items()}
    return [name for name in others if shares[name] <= shares["the pick"]]


def minilm():
    import transformers

    for part in (transformers.AutoTokenizer, transformers.AutoModel):
        part.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    with application(MINILM), ExitStack() as servers:
        argv = [*GUNICORN, *UVICORN_WORKERS, "-w", "{workers}"]
        result = ct.sweep(ct.service(argv, path="/embed", json=TEXTS, p99=MINILM_LIMIT_S))
        print(result, end="\n\n")
        row = result.summary.winner or result.summary.rows[0]
        if not row.throughput:
            return False
        print("Its trials (rate: misses/requests):")
        print(", ".join(f"{t.rate:.0f}: {t.misses}/{t.requests}" for t in row.trials), end="\n\n")
        workers, reported = row.configuration["workers"], row.throughput
        exported = workers, {}, ["-c", str(result.export("gunicorn", "tuned.conf.py"))]

        print("From the export, each run in a new server with new arrivals:")
        held = 0
        for seed in range(1, RUNS + 1):
            with running(*exported) as origin:
                held += holds(origin, reported, seed)
        print(f"held in {held} of {RUNS} runs (bound: {RUNS - 1})\n")

        print("The pick at higher rates, and then every layout in turns, on equal arrivals:")
        pick, rate = servers.enter_context(running(*exported)), STEP * reported
        while holds(pick, rate):
            rate *= STEP
        cpus, others = len(result.machine.cpus), {}
        layouts = {(w, t) for w in (1, cpus, 2 * cpus + 1) for t in (1, cpus)}
        for count, threads in sorted(layouts - {(workers, row.configuration.get("threads", cpus))}):
            server = running(count, {"OMP_NUM_THREADS": str(threads)}, ["-w", str(count)])
            others[f"workers={count}, threads={threads}"] = servers.enter_context(server)
        better = better_than(pick, rate, others)
        print(f"over 5% better than the pick: {'; '.join(better) or 'none'}")
    return held >= RUNS - 1 and not better


if __name__ == "__main__":
    parts = {"fixed": fixed, "minilm": minilm}
    if unknown := set(sys.argv[1:]) - parts.keys():
        sys.exit(f"there is no part {unknown.pop()}; use {' or '.join(parts)}.")
    passed = [parts[name]() for name in sys.argv[1:] or parts]
    sys.exit(0 if all(passed) else 1)
