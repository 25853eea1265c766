"""Jobs written by a model that had not seen the rules, and not changed to suit the result."""

import cputune as ct
from benchmarks.findings import Job


def sessions():
    """pure Python: sessionise clicks with iterrows"""
    import numpy as np
    import pandas as pd

    rng = np.random.default_rng(0)
    clicks = pd.DataFrame(
        {"user": rng.integers(0, 300, 12000), "t": rng.uniform(0, 86400, 12000)}
    ).sort_values(["user", "t"])

    def run():
        ids, last, n = [], None, 0
        for _, row in clicks.iterrows():
            if last is None or row["user"] != last["user"] or row["t"] - last["t"] > 1800:
                n += 1
            ids.append(n)
            last = row
        return clicks.assign(session=ids).groupby("session").size().mean()

    return run


def churn_cv():
    """oversubscription: CV over all cores, LightGBM with n_jobs=4 copied from a laptop"""
    import lightgbm as lgb
    from sklearn.datasets import make_classification
    from sklearn.model_selection import cross_val_score

    X, y = make_classification(4000, 20, random_state=0)
    model = lgb.LGBMClassifier(n_estimators=20, num_leaves=15, n_jobs=4, verbose=-1, random_state=0)
    return lambda: cross_val_score(model, X, y, cv=4, n_jobs=-1)


def distances():
    """pool costs more than work: one submit per delivery"""
    import math
    from concurrent.futures import ProcessPoolExecutor

    import numpy as np

    stops = np.random.default_rng(0).uniform(-20, 20, (2000, 2)).tolist()

    def run():
        with ProcessPoolExecutor() as pool:
            futures = [pool.submit(math.hypot, x, y) for x, y in stops]
            return sum(f.result() for f in futures)

    return run


def report_queries():
    """waiting: polls a background export every quarter second"""
    import time
    from concurrent.futures import ThreadPoolExecutor

    import numpy as np
    import pandas as pd

    rng = np.random.default_rng(0)
    sales = pd.DataFrame({"region": rng.integers(0, 3, 6000), "amount": rng.gamma(2, 30, 6000)})

    def run():
        sizes = []
        with ThreadPoolExecutor(1) as uploader:
            for _, part in sales.groupby("region"):
                export = uploader.submit(part.to_csv)
                while not export.done():
                    time.sleep(0.25)
                sizes.append(len(export.result()))
        return sizes

    return run


def factors():
    """healthy: principal components of returns"""
    import numpy as np

    returns = np.random.default_rng(0).normal(size=(12000, 600))

    def run():
        centred = returns - returns.mean(axis=0)
        _values, vectors = np.linalg.eigh(centred.T @ centred / len(centred))
        return centred @ vectors[:, -20:]

    return run


JOBS = [
    Job("unseen-sessions", lambda: ct.function(sessions()), "python"),
    Job("unseen-churn-cv", lambda: ct.function(churn_cv()), "oversubscribed"),
    Job("unseen-distances", lambda: ct.function(distances()), "pool-overhead"),
    Job("unseen-polling", lambda: ct.function(report_queries()), "waiting"),
    Job("unseen-factors", lambda: ct.function(factors())),
]
