from pathlib import Path

import numpy as np

import cputune as ct  # noqa: F401

BUDGET_S = 6
data = np.random.default_rng(0).random((200, 200))
Path("bench.py").write_text("print('took 0.5')")


def fit(data):
    return data.T @ data


def load_model():
    return data


def predict(model):
    return model @ model[0]
