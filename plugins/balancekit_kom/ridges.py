"""The default ridge of a kernel that has none of its own, and what a solution records."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

_FIRST = 0.5  # relative to the kernel's variance


def searched_ridge(variance: float, reference_mse: Callable[[float], tuple[float, float]]) -> float:
    """A first ridge, divided by 3 up to three times while a mean squared error falls.

    A fall of 10% gives the whole step, and one of 3% none of it. Between them the step is
    partial, so that the weights never jump with a small change in the data.

    `reference_mse` gives a ridge's squared bias and variance if the outcome were linear, as strong
    as its noise, and wholly along the imbalance. So stronger confounding gets a lower ridge.
    """
    first = _FIRST * variance
    (bias, noise), steps, earned = reference_mse(first), 0.0, 1.0
    for step in (1, 2, 3):
        mse = bias + noise
        if earned == 0 or bias < 0.03 * mse:  # a lower ridge can only add to the variance
            break
        bias, noise = reference_mse(first / 3**step)
        earned *= float(np.interp(1 - (bias + noise) / mse, (0.03, 0.1), (0, 1)))
        steps += earned
    return float(first / 3**steps)


def facts(
    labels: Sequence[object], mmds: Sequence[float], violations: Sequence[float]
) -> dict[str, Any]:
    """For `Solution.info`, from the figures of each arm that is reweighted."""
    bias = float(np.linalg.norm(mmds))
    return {
        "mmd": dict(zip(labels, mmds, strict=True)),
        "imbalance": bias,
        "worst_case_bias": bias,
        "kkt_violation": max(violations),
    }
