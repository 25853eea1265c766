"""Is a service's reported rate right? python -m benchmarks.service [fixed] [minilm] [shipped]

fixed:  a server that sleeps for a fixed time, against a simulation of its queue (4 minutes).
minilm: MiniLM behind FastAPI and gunicorn, against a long load test (14 minutes).
shipped: a sweep of MiniLM, then one of its server with model=. The export runs from a read-only
        folder in a new environment, against each backend and layout by hand. It installs packages.

The simulation and the load test share no code with cputune. Exits with 1 if a bound is missed.
It needs gunicorn, uvicorn and fastapi, for minilm also torch and transformers, and for shipped
the torch and openvino extras.
"""

import asyncio
import itertools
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
import venv
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, chdir, closing, contextmanager
from http.client import HTTPConnection
from importlib.metadata import version
from pathlib import Path
from statistics import median

import aiohttp

import cputune as ct
from cputune.settings.telemetry import OPT_OUTS

SERVICE_S, FIXED_LIMIT_S, MINILM_LIMIT_S = 0.02, 0.1, 0.15
FIXED = f"""
import time
def app(environ, start_response):
    time.sleep({SERVICE_S})
    start_response("200 OK", [("Content-Length", "2")])
    return [b"ok"]
"""
NAME = "sentence-transformers/all-MiniLM-L6-v2"
APP = """
import os, fastapi, transformers
tokenizer = transformers.AutoTokenizer.from_pretrained({name!r}, local_files_only=True)
{model}
app = fastapi.FastAPI()

@app.post("/embed")
async def embed(request: dict):
    return {{"embedding": states(request["text"]).mean(1)[0].tolist()}}

@app.get("/pid")
async def pid():
    return os.getpid()
"""
TORCH = """
import torch
model = transformers.AutoModel.from_pretrained(tokenizer.name_or_path, local_files_only=True).eval()

def states(text):
    with torch.inference_mode():
        return model(**tokenizer(text, return_tensors="pt")).last_hidden_state
"""
TUNED = TORCH + "\nimport tuned\nmodel = tuned.tune(model)"
BY_HAND = {
    "torch": TORCH,
    "onnxruntime": """
import onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = int(os.environ["OMP_NUM_THREADS"])
session = onnxruntime.InferenceSession("model.onnx", options)

def states(text):
    return session.run(None, dict(tokenizer(text, return_tensors="np")))[0]
""",
    "openvino": """
import openvino
options = {"INFERENCE_NUM_THREADS": os.environ["OMP_NUM_THREADS"], "ENABLE_CPU_PINNING": False}
options["INFERENCE_PRECISION_HINT"] = "f32"
compiled = openvino.compile_model("model.onnx", "CPU", options)

def states(text):
    return compiled(dict(tokenizer(text, return_tensors="np")))[0]
""",
}
APP_PACKAGES = ("fastapi", "gunicorn", "uvicorn", "torch", "transformers")
SENTENCE = "The quick brown fox jumps over the lazy dog by the river. "
TEXTS = [{"text": SENTENCE * repeats} for repeats in (1, 2, 3, 2)]
GUNICORN = [sys.executable, "-m", "gunicorn", "app:app", "-b", "127.0.0.1:{port}"]
UVICORN_WORKERS = ["-k", "uvicorn.workers.UvicornWorker", "--timeout", "120"]
REQUESTS, RUNS, TURNS, STEP = 1500, 5, 10, 1.2
USERS, TURN_S, WITHIN = 8, 1.5, 0.9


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
        ratio = row.safe_rate / expected
        passed &= 0.8 <= ratio <= 1.1
        print(
            f"workers={row.workers}: safe rate {row.safe_rate:.1f}/s, simulated {expected:.1f}/s, "
            f"ratio {ratio:.2f} (bounds 0.80-1.10); for the sleep alone, {ideal:.1f}/s and "
            f"{row.safe_rate / ideal:.2f}"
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
def listening(arguments, variables=None, python=sys.executable):
    with socket.socket() as listener:  # handed to gunicorn, so that nothing else can answer
        listener.bind(("127.0.0.1", 0))
        listener.listen(2048)
        origin, handed = f"http://127.0.0.1:{listener.getsockname()[1]}", listener.fileno()
        server = subprocess.Popen(
            [python, *GUNICORN[1:-1], f"fd://{handed}", *arguments],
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
def running(workers, variables, arguments, python=sys.executable):
    with listening([*UVICORN_WORKERS, *arguments], variables, python) as (origin, server):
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
    """The layouts that miss less often than the pick, at a 5% higher rate.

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


async def served_rate(origin):
    """Answers a second within the limit, to users who each ask again at once."""
    loop = asyncio.get_running_loop()
    began, answers = loop.time(), 0
    # A connection that stayed open would tie its user to one worker.
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(force_close=True)) as client:

        async def user():
            nonlocal answers
            for body in itertools.cycle(TEXTS):
                if (sent := loop.time()) > began + TURN_S:
                    return
                async with client.post(f"{origin}/embed", json=body) as reply:
                    await reply.read()
                    answers += reply.status == 200 and loop.time() - sent <= MINILM_LIMIT_S

        await asyncio.gather(*(user() for _ in range(USERS)))
    return answers / (loop.time() - began)


def share_of_best(export, others):
    """The export's median rate over the best of the others. The servers take turns."""
    origins = {"the export": export, **others}
    seen = {name: [] for name in origins}
    for _ in range(TURNS):
        for name in random.sample(list(origins), len(origins)):
            seen[name].append(asyncio.run(served_rate(origins[name])))
    for name, rates in seen.items():
        print(f"  {name}: {median(rates):.0f}/s ({min(rates):.0f} to {max(rates):.0f})")
    return median(seen["the export"]) / max(median(seen[name]) for name in others)


def pretrained():
    import transformers

    parts = (transformers.AutoTokenizer, transformers.AutoModel)
    return [part.from_pretrained(NAME) for part in parts]


def runs_held(exported, rate):
    print("From the export, each run in a new server with new arrivals:")
    held = 0
    for seed in range(1, RUNS + 1):
        with running(*exported) as origin:
            held += holds(origin, rate, seed)
    print(f"held in {held} of {RUNS} runs (bound: {RUNS - 1})\n")
    return held


def too_fast_for(origin, rate):
    rate *= STEP
    while holds(origin, rate):
        rate *= STEP
    return rate


def minilm():
    pretrained()
    with application(APP.format(name=NAME, model=TORCH)), ExitStack() as servers:
        argv = [*GUNICORN, *UVICORN_WORKERS, "-w", "{workers}"]
        result = ct.sweep(ct.service(argv, path="/embed", json=TEXTS, p99=MINILM_LIMIT_S))
        print(result, end="\n\n")
        row = result.summary.winner or result.summary.rows[0]
        if not row.safe_rate:
            return False
        print("Its trials (rate: misses/requests):")
        print(", ".join(f"{t.rate:.0f}: {t.misses}/{t.requests}" for t in row.trials), end="\n\n")
        workers, reported = row.configuration["workers"], row.safe_rate
        exported = workers, {}, ["-c", str(result.export("gunicorn", "tuned.conf.py"))]
        held = runs_held(exported, reported)

        print("The pick at higher rates, and then every layout in turns, on equal arrivals:")
        rate = too_fast_for(pick := servers.enter_context(running(*exported)), reported)
        cpus, others = len(result.machine.cpus), {}
        layouts = {(w, t) for w in (1, cpus, 2 * cpus + 1) for t in (1, cpus)}
        for count, threads in sorted(layouts - {(workers, row.configuration.get("threads", cpus))}):
            server = running(count, {"OMP_NUM_THREADS": str(threads)}, ["-w", str(count)])
            others[f"workers={count}, threads={threads}"] = servers.enter_context(server)
        better = better_than(pick, rate, others)
        print(f"over 5% better than the pick: {'; '.join(better) or 'none'}")
    return held >= RUNS - 1 and not better


def new_environment(folder, requirements):
    """Its Python. It has the app's own packages and the export's, and nothing of cputune."""
    venv.create(folder, with_pip=True)
    own = [f"{name}=={version(name).partition('+')[0]}" for name in APP_PACKAGES]
    listed = ["-r", str(requirements)] if requirements.exists() else []
    python = str(folder.absolute() / "bin" / "python")
    subprocess.run([python, "-m", "pip", "install", "-q", *own, *listed], check=True)
    return python


def stamps(folder):
    return {path: path.stat().st_mtime_ns for path in (folder, *folder.rglob("*"))}


def write_by_hand(model, inputs):
    """A module for each backend, and the graph that two of them read."""
    import torch

    shapes = {name: {1: torch.export.Dim.DYNAMIC} for name in inputs}
    torch.onnx.export(model, (), "model.onnx", kwargs=inputs, dynamic_shapes=shapes, verbose=False)
    for backend, source in BY_HAND.items():
        Path(backend + "_app").mkdir()
        Path(backend + "_app", "app.py").write_text(APP.format(name=NAME, model=source))
        for file in Path().glob("model.onnx*"):
            os.link(file, Path(backend + "_app", file.name))


def shipped():
    tokenizer, model = pretrained()
    samples = [dict(tokenizer(each["text"], return_tensors="pt")) for each in TEXTS]
    source = APP.format(name=NAME, model=TUNED)
    with application(source), ExitStack() as servers:
        print(swept := ct.sweep(ct.torch_module(model.eval()).over(samples)), end="\n\n")
        argv = [*GUNICORN, *UVICORN_WORKERS, "-w", "{workers}"]
        app = ct.service(argv, path="/embed", json=TEXTS, p99=MINILM_LIMIT_S, model=swept)
        print(result := ct.sweep(app), end="\n\n")
        if not (row := result.summary.winner):
            return False
        (folder := Path("deployed").absolute()).mkdir()
        (folder / "app.py").write_text(source)
        configuration = result.export("gunicorn", folder / "gunicorn_cputune.py")
        python = new_environment(Path("environment"), folder / "tuned_files/requirements.txt")
        # Root ignores the permissions, so any change to the folder is also looked for afterwards.
        subprocess.run(["chmod", "-R", "a-w", folder], check=True)
        servers.callback(subprocess.run, ["chmod", "-R", "u+w", folder])
        before, workers = stamps(folder), row.configuration["workers"]
        bare = {"PYTHONPATH": "", "PYTHONDONTWRITEBYTECODE": "1", "CPUTUNE_CACHE": os.devnull}
        exported = workers, bare, ["--chdir", str(folder), "-c", str(configuration)], python
        held = runs_held(exported, row.safe_rate)

        print(f"The export, and each backend and layout by hand, in turns under {USERS} users:")
        write_by_hand(model, samples[0])
        pick = servers.enter_context(running(*exported))
        cores, others = result.machine.cores, {}
        for backend in BY_HAND:
            for count, threads in {(cores, 1), (1, cores)}:
                arguments = ["--chdir", f"{backend}_app", "-w", str(count)]
                variables = OPT_OUTS | {"OMP_NUM_THREADS": str(threads)}
                name = f"{backend}, workers={count}, threads={threads}"
                others[name] = servers.enter_context(running(count, variables, arguments))
        share = share_of_best(pick, others)
        print(f"the export serves {share:.0%} of the best rate by hand (bound: {WITHIN:.0%})")
        print(f"the read-only folder is {'un' * (is_same := stamps(folder) == before)}changed")
    return held >= RUNS - 1 and share >= WITHIN and is_same


if __name__ == "__main__":
    parts = {"fixed": fixed, "minilm": minilm, "shipped": shipped}
    if unknown := set(sys.argv[1:]) - parts.keys():
        sys.exit(f"there is no part {unknown.pop()}; use {' or '.join(parts)}.")
    passed = [parts[name]() for name in sys.argv[1:] or parts]
    sys.exit(0 if all(passed) else 1)
