"""From a model's scores, with a column for each output, to what its methods return."""

from typing import Any

import numpy as np
from scipy.special import expit

from .tables import Step


def flat(scores: Any) -> Any:
    return scores.ravel() if scores.ndim == 2 and scores.shape[1] == 1 else scores


def softmax(scores: Any) -> Any:
    powers = np.exp(scores - np.maximum.reduce(scores, axis=1, keepdims=True))
    return powers / np.add.reduce(powers, axis=1, keepdims=True)


def both_classes(scale: float = 1.0) -> Step:
    """The probabilities of two classes, from one column of log odds."""
    signs = np.array([[-scale, scale]])
    return lambda scores: expit(scores.dot(signs))  # On one row, broadcasting takes longer.


def link(name: str, scale: float = 1.0) -> Step:
    """The inverse link of that name, applied to the scores times `scale`."""
    inverses: dict[str, Step] = {
        "identity": flat,
        "log": lambda scores: np.exp(flat(scores)),
        "logit": lambda scores: expit(flat(scores)),
        "softmax": softmax,
    }
    inverse = inverses[name]
    return inverse if scale == 1 else lambda scores: inverse(scores * scale)


def link_of_loss(loss: Any) -> Step:
    """For a regression loss of scikit-learn."""
    return link({"IdentityLink": "identity", "LogLink": "log"}[type(loss.link).__name__])


def choices(scores: Any, middle: float, doubt: float) -> tuple[Any, Any]:
    """Each row's class, and a mask of the rows in which an error of `doubt` could change it.

    With one column, the second class is chosen above `middle`.
    """
    if scores.shape[1] == 1:
        lead = scores.ravel() - middle
        return (lead > 0).view(np.int8), abs(lead) <= doubt
    ordered = np.sort(scores, axis=1)
    return scores.argmax(axis=1), ordered[:, -1] - ordered[:, -2] <= 2 * doubt
