"""The error of any weights, from an outcome model: its noise, its effects and its imbalance."""

import numpy as np

from balancekit.arrays import Floats, Ints
from balancekit.effects.outcome_model import predict
from balancekit.effects.statistic import Statistic, population, unit_shares
from balancekit.fitting import Fit


def influence(fit: Fit, statistic: Statistic, cluster: Ints | None) -> tuple[Floats, Floats]:
    """Each row's influence (n × K × m), and the bias (K × m) that the imbalance would explain."""
    shares, target, slopes = unit_shares(fit), population(fit), statistic.slopes
    if statistic.leverage is not None:
        slopes = slopes / np.sqrt(np.maximum(1 - statistic.leverage, 0.01))
    whole = np.zeros((len(shares), *statistic.values.shape), order="F")
    bias = np.zeros(statistic.values.shape)
    for code in range(len(fit.study.arms)):
        fitted, residuals = np.zeros(slopes.shape), np.zeros(slopes.shape)
        for part in fit.parts:
            within = part.problem.arm_rows[code]
            within = within[shares[part.rows[within]] > 0]
            rows = part.rows[within]
            if code == fit.problem.focal and np.allclose(shares[rows], target[rows], atol=0):
                fitted[rows] = slopes[rows]  # the arm is the target, and needs no model
                continue
            groups = None if cluster is None else cluster[rows]
            model = predict(part.problem, within, shares[rows], slopes[rows], groups)
            fitted[part.rows], residuals[rows] = model
        own, average = shares * (fit.study.arm == code), target @ fitted
        bias[code] = own @ fitted - average
        whole[:, code] = own[:, None] * residuals + target[:, None] * (fitted - average)
    if statistic.through_target is not None:
        whole += statistic.through_target
    return whole, bias
