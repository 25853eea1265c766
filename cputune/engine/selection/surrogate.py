"""A Gaussian process over a finite set of points, each a row of numbers and choices."""

import math
from collections.abc import Hashable, Sequence

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

# How fast correlation may fall along one feature. The middle is the prior's centre.
ROUGHNESS = (0.1, 0.2, 0.4, 1.0, 3.0)
PRIOR_WEIGHT = 1.5
# The ends of a scale of numbers are this many times as far apart as two choices.
NUMBER_RANGE = 7.0
# The share of the variation that single features and pairs of them explain.
PAIRWISE_SHARE = 0.98
NOISE = 1e-4


class _Feature:
    """Any two choices are equally far apart. Numbers lie on a scale, half rank and half ratio."""

    def __init__(self, column: Sequence[Hashable]) -> None:
        codes = {value: code for code, value in enumerate(dict.fromkeys(column))}
        self._places = np.array([codes[value] for value in column])
        numbers = np.array([value for value in codes if type(value) in (int, float)], dtype=float)
        self._numeric = len(numbers) >= max(len(codes), 3)
        if self._numeric:
            scale = numbers.argsort().argsort() / (len(numbers) - 1)
            if numbers.min() > 0:
                logs = np.log(numbers / numbers.min())
                scale = (scale + logs / logs.max()) / 2
            self._places = NUMBER_RANGE * scale[self._places]

    def correlation(self, roughness: float, rows: list[int], columns: list[int] | slice) -> Floats:
        apart = np.abs(self._places[rows][:, None] - self._places[columns][None, :])
        if self._numeric:  # Matern 3/2
            return np.asarray((1 + roughness * apart) * np.exp(-roughness * apart))
        return np.where(apart, math.exp(-roughness), 1.0)


class Surrogate:
    def __init__(self, features: Sequence[Sequence[Hashable]]) -> None:
        """`features` holds one column of values per feature."""
        self.size = len(features[0])
        self._features = [_Feature(column) for column in features]
        self._levels = [len(ROUGHNESS) // 2] * len(features)

    def _kernel(self, levels: list[int], rows: list[int], columns: list[int] | slice) -> Floats:
        total, product = np.zeros(1), np.ones(1)
        for feature, level in zip(self._features, levels, strict=True):
            alike = feature.correlation(ROUGHNESS[level], rows, columns)
            total, product = total + alike, product * alike
        return PAIRWISE_SHARE * (total / len(levels)) ** 2 + (1 - PAIRWISE_SHARE) * product

    def fit(self, rows: list[int], y: Floats) -> float:
        """Learn how much each feature matters; returns the variance of the signal."""

        def misfit(levels: list[int]) -> tuple[float, float]:
            covariance = self._kernel(levels, rows, rows) + NOISE * np.eye(len(rows))
            variance = max(float(y @ np.linalg.solve(covariance, y)) / len(y), 1e-12)
            prior = PRIOR_WEIGHT * sum((level - len(ROUGHNESS) // 2) ** 2 for level in levels)
            return len(y) * math.log(variance) + np.linalg.slogdet(covariance)[1] + prior, variance

        best = misfit(self._levels)
        for feature in list(range(len(self._levels))) * 2:
            for step in (-1, 1):
                trial = list(self._levels)
                trial[feature] += step
                if 0 <= trial[feature] < len(ROUGHNESS) and (score := misfit(trial)) < best:
                    best, self._levels = score, trial
                    break
        return best[1]

    def reset(self, most_rows: int) -> None:
        """Forget all observations."""
        self.mean, self.variance = np.zeros(self.size), np.ones(self.size)
        self._factors, self._seen = np.empty((most_rows, self.size)), 0

    def observe(self, row: int, value: float) -> None:
        earlier = self._factors[: self._seen]
        # einsum stays out of BLAS, whose threads would spin on into the next slice.
        shared = self._kernel(self._levels, [row], slice(None))[0]
        shared = shared - np.einsum("i,ij->j", earlier[:, row], earlier)
        norm = math.sqrt(max(shared[row], 0.0) + NOISE)
        factor = self._factors[self._seen] = shared / norm
        self.mean = self.mean + factor * (value - self.mean[row]) / norm
        self.variance = np.maximum(self.variance - factor**2, 1e-12)
        self._seen += 1
