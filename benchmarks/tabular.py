"""Exports of tabular models, beside each engine set by hand.

    python -m benchmarks.tabular [CASE...]

It needs the extra tabular, LightGBM and XGBoost, and for ONNX Runtime by hand skl2onnx and
onnxmltools. Each case is a default sweep of one row with an empty cache. Its export is then timed
on 1 and on 10,000 rows, and compared with the original on 100,000 fresh ones. An engine by hand
counts as exact if none of those differs. As the usual converters seldom are, each engine also runs
cputune's own conversion "bare": with no guard, and with the preprocessing written by hand.

It exits with 1 if a row differs, a sweep takes over 45 s, or the export misses a target.
"""

import functools
import importlib.util
import os
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier
from scipy.special import expit
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from xgboost import XGBClassifier

import cputune as ct
from cputune.runtime.cache import CACHE_VARIABLE
from cputune.runtime.host import load_onnxruntime, quietly
from cputune.runtime.sessions import open_session, session_options
from cputune.runtime.tabular.backends import OWN
from cputune.runtime.tabular.converting import Converter
from cputune.runtime.tabular.ensembles import ensemble_of
from cputune.units import counted

TRAINING_ROWS, BATCH_ROWS, FRESH_ROWS = 10_000, 10_000, 100_000
ROUNDS, SLICE_S, LONGEST_SWEEP_S = 9, 0.04, 45
# Probabilities that are further apart than this differ by more than rounding in float32.
ROUNDING = 1e-5
# By the number of rows, the export's time over that of the best exact engine.
WITHIN = {1: 1.2, BATCH_ROWS: 1.1}
NUMERIC = [*(f"x{number}" for number in range(8)), "price", "at"]
TEXT = ["city", "plan", "device"]


def matrix(rows, seed):
    """30 features with two decimals, among them a price with gaps, and a timestamp."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(rows, 30)).round(2)
    x[:, 8] = random.gamma(2, 20, rows).round(2)
    x[:, 9] = 1_700_000_000 + random.integers(0, 3 * 10**7, rows)
    signal = x[:, 0] + x[:, 1] * x[:, 2] + np.sin(x[:, 8] / 10) + np.sin(x[:, 9] / 1e6)
    x[random.random(rows) < 0.05, 8] = np.nan
    return x, (signal + random.normal(size=rows) > 0).astype(int)


def frame(rows, seed):
    """Ten of those features, and text. Fresh rows have categories that training lacked."""
    (x, y), random = matrix(rows, seed), np.random.default_rng(seed + 1000)
    table = pd.DataFrame(x[:, :10], columns=NUMERIC).astype({"at": "int64"})
    for name, count in zip(TEXT, (12, 4, 3), strict=True):
        table[name] = [f"{name} {code}" for code in random.integers(0, count + bool(seed), rows)]
    return table, y ^ (table.plan == "plan 0").to_numpy()


def with_preprocessing(model):
    numeric = make_pipeline(SimpleImputer(strategy="median"), StandardScaler())
    text = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    return make_pipeline(make_column_transformer((numeric, NUMERIC), (text, TEXT)), model)


forest = functools.partial(RandomForestClassifier, 100, random_state=0)
lightgbm = functools.partial(LGBMClassifier, n_estimators=300, verbose=-1)
xgboost = functools.partial(XGBClassifier, n_estimators=300)
# Each case with its least speedup on one row.
CASES = {
    "forest": (forest, 150),
    "histogram": (lambda: HistGradientBoostingClassifier(max_iter=200, early_stopping=False), 1),
    "lightgbm": (lightgbm, 1),
    "xgboost": (xgboost, 1),
    "forest-pipeline": (lambda: with_preprocessing(forest()), 20),
    "lightgbm-pipeline": (lambda: with_preprocessing(lightgbm()), 20),
    "logistic-pipeline": (lambda: with_preprocessing(LogisticRegression()), 20),
    "mlp-pipeline": (lambda: with_preprocessing(MLPClassifier(max_iter=10, random_state=0)), 20),
}


def preprocessing_by_hand(columns):
    (imputer, scaler), encoder = (part for _, part, _ in columns.transformers_[:2])
    values = (value for categories in encoder.categories_ for value in categories)
    places = {value: len(NUMERIC) + place for place, value in enumerate(values)}
    width = len(NUMERIC) + len(places)

    def transform(table):
        cells, out = table.to_numpy(), np.zeros((len(table), width + 1))
        x = cells[:, : len(NUMERIC)].astype(float)
        x = np.where(np.isnan(x), imputer.statistics_, x)
        out[:, : len(NUMERIC)] = (x - scaler.mean_) / scaler.scale_
        for column in cells[:, len(NUMERIC) :].T:
            out[np.arange(len(table)), [places.get(value, width) for value in column]] = 1
        return out[:, :width]

    def transform_many(table):
        out = np.zeros((len(table), width + 1))
        x = table[NUMERIC].to_numpy(float)
        x = np.where(np.isnan(x), imputer.statistics_, x)
        out[:, : len(NUMERIC)] = (x - scaler.mean_) / scaler.scale_
        for name in TEXT:
            out[np.arange(len(table)), [places.get(v, width) for v in table[name].tolist()]] = 1
        return out[:, :width]

    return lambda table: transform(table) if len(table) < 100 else transform_many(table)


def onnxruntime_by_hand(model):
    import onnxmltools
    import skl2onnx
    from onnxmltools.convert.common.data_types import FloatTensorType

    types = [("x", FloatTensorType([None, model.n_features_in_]))]
    if isinstance(model, LGBMClassifier):
        graph = onnxmltools.convert_lightgbm(model, initial_types=types, zipmap=False)
    elif isinstance(model, XGBClassifier):
        graph = onnxmltools.convert_xgboost(model, initial_types=types)
    else:
        example = np.zeros((1, model.n_features_in_), np.float32)
        graph = skl2onnx.to_onnx(model, example, options={"zipmap": False})
    session = load_onnxruntime().InferenceSession(graph.SerializeToString())
    outputs, name = [session.get_outputs()[1].name], session.get_inputs()[0].name
    return lambda x: session.run(outputs, {name: x.astype(np.float32)})[0]


def onedal_by_hand(model):
    import treelite

    from cputune.runtime.tabular.backends.onedal import daal

    is_sklearn = type(model).__module__.startswith("sklearn")
    made = daal().mb.convert_model(treelite.sklearn.import_model(model) if is_sklearn else model)
    return made.predict if made.is_regressor_ else made.predict_proba


def bare(model, backend, threads):
    ensemble = ensemble_of(model)
    folder = Converter(ensemble).engine(backend, threads).folder
    dtype = np.float32 if isinstance(model, RandomForestClassifier | XGBClassifier) else np.float64
    finish = ensemble.finishers["predict_proba"]
    if backend == "onnxruntime":
        session = open_session(folder / "model.onnx", session_options({"threads": threads}))
        outputs = [session.get_outputs()[0].name]
        return lambda x: finish(
            session.run(outputs, {"rows": np.asarray(x.astype(dtype, copy=False), float)})[0]
        )
    run = OWN[backend](folder, {"threads": threads, "ensemble": ensemble}, None)
    return lambda x: finish(run([x.astype(dtype, copy=False)])[0])


def numpy_by_hand(model):
    if isinstance(model, LogisticRegression):
        return lambda x: expit(x @ model.coef_[0] + model.intercept_)
    (first, last), biases = model.coefs_, model.intercepts_
    return lambda x: expit(np.maximum(x @ first + biases[0], 0) @ last[:, 0] + biases[1])


def engines_by_hand(model):
    """Functions from a table to the probabilities of both classes, or to that of the second."""
    front = preprocessing_by_hand(model[0]) if isinstance(model, Pipeline) else None
    head, cpus = model[-1] if front else model, len(os.sched_getaffinity(0))
    makers = {"onnxruntime by hand": lambda: onnxruntime_by_hand(head)}
    if isinstance(head, LogisticRegression | MLPClassifier):
        makers["NumPy by hand"] = lambda: numpy_by_hand(head)
    else:
        makers["onedal by hand"] = lambda: onedal_by_hand(head)
        for backend in OWN:
            for threads in {cpus} if backend == "onedal" else {1, cpus}:
                name = f"{backend} bare, threads={threads}"
                makers[name] = functools.partial(bare, head, backend, threads)
    for name, make in makers.items():
        try:
            with quietly():
                call = make()
        except Exception as error:
            print(f"  {name} cannot be set up ({type(error).__name__})")
        else:
            yield name, (lambda x, call=call: call(front(x))) if front else call


def seconds_per_call(calls, batches):
    """The median of several rounds, in which the calls take turns and the rows change."""
    found = {name: [] for name in calls}
    for _ in range(ROUNDS):
        for name, call in calls.items():
            time.sleep(SLICE_S)  # The last engine's threads stop spinning.
            call(batches[0])
            count, started = 0, time.perf_counter()
            while (elapsed := time.perf_counter() - started) < SLICE_S or not count:
                call(batches[count % len(batches)])
                count += 1
            found[name].append(elapsed / count)
    return {name: median(times) for name, times in found.items()}


def exported(result, model, folder):
    result.to_python(path := folder / "tuned.py")
    spec = importlib.util.spec_from_file_location("tuned", path)
    spec.loader.exec_module(tuned := importlib.util.module_from_spec(spec))
    return tuned.tune(model)


def misses(case, folder):
    make, least = CASES[case]
    model = make()
    data = frame if isinstance(model, Pipeline) else matrix
    with quietly():
        model.fit(*data(TRAINING_ROWS, 0))
    fresh, started = data(FRESH_ROWS, 1)[0], time.monotonic()
    result = ct.sweep(ct.function(model.predict_proba, fresh[:1]), progress=False)
    sweep_s = time.monotonic() - started
    print(f"\n{case}: swept in {sweep_s:.0f} s. {str(result.verdict).splitlines()[0]}")
    if not (winner := result.summary.winner):
        return ["no winner"]
    print(f"  engines: {winner.readback.facts.get('implementation')}")
    fast, by_hand = exported(result, model, folder), dict(engines_by_hand(model))
    expected = model.predict_proba(fresh)

    def differing(got):
        second = got[:, 1] if got.ndim == 2 else got
        return int((~(abs(second - expected[:, 1]) <= ROUNDING)).sum())

    wrong = {"original": 0, "export": differing(fast.predict_proba(fresh))}
    wrong["export"] += int((fast.predict(fresh) != model.predict(fresh)).sum())
    wrong |= {name: differing(call(fresh)) for name, call in by_hand.items()}
    calls = {"original": model.predict_proba, "export": fast.predict_proba, **by_hand}
    times = {
        size: seconds_per_call(calls, [fresh[n * size : (n + 1) * size] for n in range(count)])
        for size, count in ((1, 200), (BATCH_ROWS, 4))
    }
    print(f"  {'':30}{'1 row':>21}{'10,000 rows':>21}  rows that differ")
    for name in calls:
        one, many = times[1], times[BATCH_ROWS]
        print(
            f"  {name:30}{one[name] * 1e6:10.1f} µs{one['original'] / one[name]:7.1f}x"
            f"{many[name] * 1e3:10.2f} ms{many['original'] / many[name]:7.2f}x  {wrong[name]}"
        )
    found = ["rows differ"] if wrong["export"] else []
    if sweep_s > LONGEST_SWEEP_S:
        found.append(f"the sweep took {sweep_s:.0f} s")
    if times[1]["original"] / times[1]["export"] < least:
        found.append(f"under {least}x on one row")
    for size, each in times.items():
        best = min((name for name in calls if name != "export" and not wrong[name]), key=each.get)
        ratio = each["export"] / each[best]
        print(f"  On {counted(size, 'row')}, the export takes {ratio:.2f} times as long as {best}.")
        if ratio > WITHIN[size]:
            found.append(f"{ratio:.2f} times the best exact time on {counted(size, 'row')}")
    return found


def main():
    if unknown := set(sys.argv[1:]) - CASES.keys():
        sys.exit(f"There is no case {', '.join(sorted(unknown))}; use {', '.join(CASES)}.")
    missed = []
    for case in sys.argv[1:] or CASES:
        with tempfile.TemporaryDirectory() as folder:
            os.environ[CACHE_VARIABLE] = folder
            missed += [f"{case}: {miss}" for miss in misses(case, Path(folder))]
    if missed:
        sys.exit("\n".join(["", "Missed:", *missed]))


if __name__ == "__main__":
    main()
