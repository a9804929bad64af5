"""Linearized standard errors: residual variance plus the variance of the fitted effect.

They apply to any weights.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from balancekit.data.sample import WeightedSample
from balancekit.data.study import Study
from balancekit.effects.statistic import Measure, Statistic
from balancekit.effects.variances.interface import UNITS_PER_COLUMN, InfluenceVariance, RowInfluence
from balancekit.effects.variances.outcome_model import predict
from balancekit.numerics.rows import dose_design
from balancekit.support.arrays import Floats, Ints
from balancekit.support.linalg import whitening

# The share of an arm's weight that may move before its outcome model is fitted again.
_DRIFT = 0.1


class Predictions(NamedTuple):
    """One arm's outcome model, for the study's rows and then those of an outside target."""

    fitted: Floats
    left_out: Floats
    """What to add to a residual to leave its unit out of the fit."""


class _Model(NamedTuple):
    measure: Measure
    shares: Floats
    """The weights that it was fitted under."""
    arms: dict[int, Predictions]
    """An arm that is the target needs no model."""


@dataclass(eq=False)
class Linearized(InfluenceVariance):
    name = "linearized"
    leaves_one_out = True

    _last: _Model | None = None
    """Along a frontier, it is reused for weights near those that it was fitted under."""

    def influence(
        self, sample: WeightedSample, measure: Measure, statistic: Statistic
    ) -> RowInfluence:
        if sample.arms.dose is not None:
            return _of_a_dose(sample, statistic)
        shares, members, slopes = sample.shares, sample.members, leveraged_slopes(statistic)
        if self._last is None or not _is_reusable(self._last, sample, measure):
            moving = sample.population.moving_arms(sample.arms)
            self._last = None  # free it first, as it is as large as the data
            self._last = _Model(
                measure, shares, fit_models(sample, statistic, self.cluster, moving)
            )
        n = len(shares)
        zeros = np.zeros((n, *statistic.values.shape), order="F")
        total = RowInfluence.direct(sample, statistic, zeros)
        of_members = slice(n, None) if sample.population.outside else slice(n)
        for code in range(len(sample.arms)):
            own, model = shares * (sample.arms.codes == code), self._last.arms.get(code)
            # By column, since a temporary for all of them would not stay in the cache.
            for j, column in enumerate(slopes.T):
                residuals = column if model is None else column - model.fitted[:n, j]
                residuals = residuals - own @ residuals
                if model is not None:
                    residuals += model.left_out[:n, j]
                    fitted = model.fitted[of_members, j]
                    total.of_members[:, code, j] += members * (fitted - members @ fitted)
                total.own[:, code, j] += own * residuals
        return total


def _of_a_dose(sample: WeightedSample, statistic: Statistic) -> RowInfluence:
    """The slopes' regression on what the weights hold: the means, and products with the dose."""
    shares, slopes, standardised = sample.shares, statistic.slopes, sample.study.standardised
    kept = standardised.X.shape[1] + 2
    if 1 / (shares @ shares) < UNITS_PER_COLUMN * 2 * (kept - 1):  # too few to fit: no credit
        return RowInfluence.direct(sample, statistic, (shares[:, None] * slopes)[:, None])
    design = dose_design(standardised.X, standardised.dose[0])
    axes = whitening(design * np.sqrt(shares)[:, None], 1e-10)
    basis = design @ axes
    coefficients = axes @ (basis.T @ (shares[:, None] * slopes))
    leverage = np.minimum(shares * np.einsum("ij,ij->i", basis, basis), 0.99)
    own = (slopes - design @ coefficients) * (shares / np.sqrt(1 - leverage))[:, None]
    own += sample.members[:, None] * (design[:, 1:kept] @ coefficients[1:kept])
    return RowInfluence.direct(sample, statistic, own[:, None])


def _is_reusable(model: _Model, sample: WeightedSample, measure: Measure) -> bool:
    if model.measure is not measure or measure.width:
        return False
    if list(model.arms) != sample.population.moving_arms(sample.arms):
        return False
    moved = np.bincount(sample.arms.codes, np.abs(sample.shares - model.shares)) / 2
    return bool(moved.max() <= _DRIFT)


def fit_models(
    sample: WeightedSample,
    statistic: Statistic,
    cluster: Ints | None,
    codes: Iterable[int],
    *,
    curves: bool = True,
) -> dict[int, Predictions]:
    """The regression of the slopes on the design, in each of the arms `codes`."""
    slopes, size = leveraged_slopes(statistic), sum(stratum.rows.size for stratum in sample.strata)
    arms = {}
    for code in codes:
        own = np.zeros(size)
        own[sample.arms.rows[code]] = sample.shares[sample.arms.rows[code]]
        arms[code] = model = Predictions(*np.zeros((2, slopes.shape[1], size)).swapaxes(1, 2))
        for study, positions, wanted, columns in _cells(sample, statistic):
            if len(within := wanted[own[positions[wanted]] > 0]):
                rows, cell = positions[within], positions[wanted]
                groups = None if cluster is None else cluster[rows]
                fitted, left_out = predict(
                    study,
                    wanted,
                    within,
                    own[rows],
                    slopes.T[columns].take(rows, 1).T,
                    groups,
                    curves,
                )
                for column, values in zip(model.fitted.T[columns], fitted.T, strict=True):
                    column[cell] = values
                if left_out.any():
                    model.left_out[rows, columns] = left_out
    return arms


def leveraged_slopes(statistic: Statistic) -> Floats:
    """The statistic's slopes, corrected for their leverage in the user's regression (HC2)."""
    if statistic.leverage is None:
        return statistic.slopes
    return statistic.slopes / np.sqrt(np.maximum(1 - statistic.leverage, 0.01))


def _cells(
    sample: WeightedSample, statistic: Statistic
) -> Iterator[tuple[Study, Ints, Ints, slice]]:
    """Each stratum and subgroup has its own model.

    For each: the stratum's study, its rows' positions among the predictions, those of them that
    are in the subgroup, and the subgroup's columns.
    """
    groups = statistic.groups
    for stratum in sample.strata:
        own, outside = stratum.rows
        positions = np.append(own, len(sample.weights) + outside)
        if groups is None:
            yield stratum.study, positions, np.arange(len(positions)), slice(None)
            continue
        codes = np.append(groups.codes[own], groups.outside[outside])
        for j in range(len(groups.levels)):
            yield (
                stratum.study,
                positions,
                np.flatnonzero(codes == j),
                slice(j, None, len(groups.levels)),
            )
