"""The error of any weights, from an outcome model: its noise, its effects and its imbalance."""

from collections.abc import Iterator

import numpy as np

from balancekit.arrays import Bools, Floats, Ints
from balancekit.effects.outcome_model import predict
from balancekit.effects.statistic import Statistic, population, unit_shares
from balancekit.fitting import Fit, Part


def influence(fit: Fit, statistic: Statistic, cluster: Ints | None) -> tuple[Floats, Floats]:
    """Each row's influence (n × K × m), and the bias (K × m) that the imbalance would explain."""
    shares, target, slopes = unit_shares(fit), population(fit), statistic.slopes
    if statistic.leverage is not None:
        slopes = slopes / np.sqrt(np.maximum(1 - statistic.leverage, 0.01))
    whole = np.zeros((len(shares), *statistic.values.shape), order="F")
    bias = np.zeros(statistic.values.shape)
    for code in range(len(fit.study.arms)):
        own = shares * (fit.study.arm == code)
        fitted, unshrunk, left_out = np.zeros((3, *slopes.shape))
        if code == fit.problem.focal and np.allclose(own, target, atol=0):
            fitted[:] = slopes  # the arm is the target, and needs no model
        else:
            for part, wanted, columns in _cells(fit, statistic, (own > 0) | (target > 0)):
                if len(within := wanted[own[part.rows[wanted]] > 0]):
                    rows = part.rows[within]
                    groups = None if cluster is None else cluster[rows]
                    cell = part.rows[wanted], columns
                    fitted[cell], unshrunk[cell], left_out[rows, columns] = predict(
                        part.problem, wanted, within, own[rows], slopes[rows, columns], groups
                    )
        bias[code] = (own - target) @ unshrunk
        whole[:, code] = own[:, None] * (slopes - fitted + left_out)
        whole[:, code] += target[:, None] * (fitted - target @ fitted)
    if statistic.through_target is not None:
        whole += statistic.through_target
    return whole, bias


def _cells(fit: Fit, statistic: Statistic, needed: Bools) -> Iterator[tuple[Part, Ints, slice]]:
    """Each stratum and subgroup has its own model: its rows in the stratum, and its columns."""
    for part in fit.parts:
        rows = np.flatnonzero(needed[part.rows])
        if statistic.groups is None:
            yield part, rows, slice(None)
        else:
            groups = statistic.groups[part.rows[rows]]
            for j in range(statistic.values.shape[1]):
                yield part, rows[groups == j], slice(j, j + 1)
