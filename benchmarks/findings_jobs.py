"""Jobs for benchmarks.findings, written together with the rules. Some need the test-long extra."""

import sqlite3
import sys
import tempfile
import time
from functools import partial
from itertools import pairwise

import numpy as np

import cputune as ct
from benchmarks.findings import Job

CPUS = len(ct.machine().cpus)


def rng():
    return np.random.default_rng(0)


def label_orders(orders):
    margin = orders.apply(lambda row: row["price"] * row["units"] - row["cost"], axis=1)
    return margin.groupby(orders["shop"]).mean()


def orders(rows):
    import pandas as pd

    columns = dict(zip(("price", "units", "cost"), rng().random((3, rows)), strict=True))
    return pd.DataFrame({**columns, "shop": rng().integers(50, size=rows)})


def path_length(points):
    return sum(np.sqrt(((after - before) ** 2).sum()) for before, after in pairwise(points))


def search(x, y):
    from joblib import parallel_config
    from sklearn.linear_model import Ridge
    from sklearn.model_selection import GridSearchCV

    with parallel_config("loky", inner_max_num_threads=CPUS):
        grid = {"alpha": np.logspace(-2, 2, 2 * CPUS)}
        return GridSearchCV(Ridge(), grid, n_jobs=-1, cv=3).fit(x, y).best_params_


def nested_search():
    x = rng().normal(size=(3000, 400))
    return ct.function(search, x, x[:, 0])


def predict(forest, row):
    return forest.predict_proba(row)


def forest_one_row():
    from sklearn.ensemble import RandomForestClassifier

    x = rng().normal(size=(500, 10))
    forest = RandomForestClassifier(40, n_jobs=-1, random_state=0).fit(x, x[:, 0] > 0)
    return ct.function(predict, forest, x[:1])


def poll_for_results(features):
    """A client that polls a slow job, and then scores its answer."""
    for _ in range(4):
        time.sleep(0.02)
    return np.tanh(features).sum()


def write_one_by_one(rows):
    """A writer that retries while another connection holds the database's lock."""
    with tempfile.TemporaryDirectory() as folder:
        holder = sqlite3.connect(f"{folder}/db", isolation_level=None)
        writer = sqlite3.connect(f"{folder}/db", timeout=0.03)
        holder.execute("create table t (x)")
        holder.execute("begin exclusive")
        for row in range(rows):
            try:
                writer.execute("insert into t values (?)", (row,))
            except sqlite3.OperationalError:
                continue


def mlp(dtype, batch):
    import torch
    from torch import nn

    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(512, 1024), nn.GELU(), nn.Linear(1024, 512))
    kind = getattr(torch, dtype)
    return ct.torch_module(model.to(kind), torch.randn(batch, 512).to(kind))


def half_model():
    """The expected finding is wrong on the few CPUs that have instructions for float16."""
    return mlp("float16", 64)


def solve(a):
    return np.linalg.solve(a @ a.T + np.eye(len(a)), a[:, :8])


def summarise(table):
    return table.sort_values("price").groupby("shop")["cost"].agg(["mean", "std"])


def nearest(points):
    from scipy.spatial import KDTree

    return KDTree(points).query(points, k=3, workers=-1)


def planted(python_s, native_s, waiting_s, values):
    """Each part lasts for a known CPU time or sleep, whatever the machine's speed."""
    end = time.thread_time() + python_s
    while time.thread_time() < end:
        total = 0
        for number in range(3000):
            total += number * number
    end = time.thread_time() + native_s
    while time.thread_time() < end:
        np.sin(values, out=np.empty_like(values))
    time.sleep(waiting_s)


def planted_job(python, native, waiting, call_s=0.1):
    parts = [share * call_s for share in (python, native, waiting)]
    return Job(
        f"planted-{100 * python:.0f}-{100 * native:.0f}-{100 * waiting:.0f}",
        lambda: ct.function(planted, *parts, rng().random(15_000)),
        shares={"python": python, "native": native, "waiting": waiting},
    )


def planted_command():
    """It uses hashlib as its native part, so that next to no time goes into imports."""
    source = (
        "import hashlib, time\n"
        "block = bytes(2**20)\n"
        "while time.thread_time() < 2: sum(n * n for n in range(3000))\n"
        "while time.thread_time() < 3: hashlib.sha512(block)\n"
        "time.sleep(1)"
    )
    return ct.command([sys.executable, "-c", source])


def short_script():
    source = "import pandas, scipy.stats; print(scipy.stats.norm.cdf(pandas.Series([1.0])))"
    return ct.command([sys.executable, "-c", source])


JOBS = [
    Job("pandas-apply", lambda: ct.function(label_orders, orders(30_000)), "python"),
    Job("tiny-numpy-calls", lambda: ct.function(path_length, rng().random((20_000, 3))), "python"),
    Job("nested-search", nested_search, "oversubscribed"),
    Job("forest-one-row", forest_one_row, "pool-overhead"),
    Job("polling", lambda: ct.function(poll_for_results, rng().random(500_000)), "waiting"),
    Job("locked-database", lambda: ct.function(write_one_by_one, 5), "waiting"),
    Job("half-model", half_model, "slow-precision"),
    Job("short-script", short_script, "imports"),
    Job("large-temporaries", lambda: ct.function(summarise, orders(400_000)), "page-faults"),
    Job("linear-algebra", lambda: ct.function(solve, rng().random((1000, 1000)))),
    Job("nearest-neighbours", lambda: ct.function(nearest, rng().random((20_000, 6)))),
    Job("float32-model", partial(mlp, "float32", 512)),
    planted_job(0.7, 0.2, 0.1),
    planted_job(0.1, 0.6, 0.3),
    planted_job(0.3, 0.2, 0.5, call_s=1.0),
    Job(
        "planted-command", planted_command, shares={"python": 0.5, "native": 0.25, "waiting": 0.25}
    ),
]
