from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from cputune.engine.checks.outputs import differences, unchecked
from cputune.workloads.data.values import leaves, sample

X = np.random.default_rng(0).standard_normal((20, 5)).astype(np.float32)


@dataclass
class Fit:
    weights: object


def compare(expected, got, tolerance):
    return next(differences(expected, got, tolerance), None)


def differs(expected, got, tolerance=None):
    found = compare(list(leaves(expected)), list(leaves(got)), tolerance)
    return found.detail if found else ""


def tensor(array):
    return pytest.importorskip("torch").tensor(array)


WRAPPERS = [
    np.asarray,
    np.asfortranarray,
    np.ndarray.tolist,
    pd.DataFrame,
    sparse.csr_array,
    pytest.param(tensor, marks=pytest.mark.slow),
    np.ma.masked_array,
    Fit,
    lambda x: pd.Series(x[0]),
    lambda x: {"a": [(1, "b", x)], "c": None},
]


@pytest.mark.parametrize("wrap", WRAPPERS)
def test_rounding_passes_and_one_wrong_element_does_not(wrap):
    wrong = X.copy()
    wrong[0, 3] += 0.01
    assert differs(wrap(X), wrap(X * np.float32(1 + 1e-6))) == ""
    assert "differs by" in differs(wrap(X), wrap(wrong))
    assert differs(wrap(X), wrap(wrong), tolerance=0.1) == ""


@pytest.mark.parametrize(
    ("expected", "got", "message"),
    [
        (X.astype(float), X.astype(float) * (1 + 1e-6), "tolerance 1e-08"),
        (np.array([1e12, 1, 1, 1]), np.array([1e12, 1, 1, 2]), "differs by"),
        (X * 1e-20, X * 2e-20, "differs by"),
        (X, X.T, "has shape (5, 20), not (20, 5)"),
        (X, np.where(X > 1, np.nan, X), "NaN"),
        (np.zeros(2), np.ones(2), "not all zeros"),
        (np.array([10**9]), np.array([10**9 + 1]), "differs"),
        ({"a": 1}, {"b": 1}, "another structure"),
        ({"a": "x"}, {"a": 1.0}, "output['a'] has another type"),
        (pd.DataFrame({"a": ["x"]}), pd.DataFrame({"a": ["y"]}), "output['a'] differs"),
    ],
)
def test_a_difference_is_described(expected, got, message):
    assert message in differs(expected, got)


@pytest.mark.parametrize("dtype", [float, int, "U1", object, [("a", float)]])
def test_a_mask_counts_and_what_it_hides_does_not(dtype):
    def masked(values, mask):
        return np.ma.masked_array(np.array(values).astype(dtype), mask)

    assert differs(masked([1, 2], [0, 1]), masked([1, 2], [0, 0])).endswith(".mask differs")
    assert differs(masked([1, 2], [0, 1]), masked([1, 3], [0, 1])) == ""
    assert "differs" in differs(masked([1, 2], [0, 1]), masked([3, 2], [0, 1]))


@pytest.mark.parametrize(
    "wrap",
    [
        lambda x: {"hunter2": x},
        lambda x: pd.DataFrame({"hunter2": [x]}),
        lambda x: {f"hunter2{x}": 1},
        lambda x: np.array([x], [("hunter2", float)]),
    ],
)
def test_keys_and_column_names_are_shown_but_not_stored(wrap):
    found = compare(sample(wrap(1.0)), sample(wrap(2.0)), None)
    assert "hunter2" in found.detail
    assert "hunter2" not in found.reason
    assert "hunter2" not in repr(unchecked(sample({"a": 1, "hunter2": object()})))


def test_nan_matches_nan():
    assert differs([float("nan"), float("inf"), 1.0], [float("nan"), float("inf"), 1.0]) == ""


def test_what_cannot_be_compared_is_said():
    assert unchecked(list(leaves(X))) is None
    assert "returns none" in str(unchecked(list(leaves(None))))
    assert "in part 2 of 2, as a object" in str(unchecked(list(leaves([X, object()]))))


def test_an_output_with_a_cycle_is_opaque():
    loop = Fit(None)
    loop.weights = [loop]
    assert str(unchecked(sample(loop))) == "output not checked, as a Fit cannot be compared"


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_sparse_and_quantized_tensors_are_compared_without_being_expanded():
    torch = pytest.importorskip("torch")
    huge = [torch.sparse_coo_tensor([[0], [1]], [v], (10**6, 10**6)) for v in (1.0, 2.0)]
    small = [torch.quantize_per_tensor(torch.tensor([v]), 0.1, 0, torch.qint8) for v in (1.0, 2.0)]
    assert "differs by" in differs(*huge)
    assert "differs by" in differs(*small)


@pytest.mark.parametrize("width", [2, 3, 5, 6, 105])
def test_a_sample_of_a_large_array_meets_every_column(width):
    columns = np.tile(np.arange(width), (700, 1))
    for parts in range(1, 7):
        (leaf,) = leaves(columns, limit=columns.size // parts - 1)
        assert set(leaf.data) == set(range(width))
