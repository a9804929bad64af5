"""The dose-response curve as a weighted regression on a spline, adjusted for the covariates.

The covariates enter centred, alone and times the dose, and the curve is the mean of the model's
predictions over the whole sample. It is right if the weights make the dose independent of the
covariates, or if the model of the outcome is right.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
lazy from scipy.interpolate import BSpline

from balancekit.data.columns import Outcome, Rows
from balancekit.data.sample import WeightedSample
from balancekit.diagnostics import kish_ess
from balancekit.effects.coefficients import Coefficients, estimate
from balancekit.effects.doubly_robust import cross_fitted
from balancekit.effects.extrapolation import CURVE_ERROR
from balancekit.effects.inference import Inference
from balancekit.effects.models import Combinations, Model
from balancekit.support.arrays import Bools, Floats, Ints, row_blocks
from balancekit.support.errors import BalanceError
from balancekit.support.linalg import whitening

_DEGREE = 3
_UNITS_PER_COLUMN = 5  # with fewer, the covariates enter only through the outcome's prediction


@dataclass(frozen=True, eq=False)
class Spline:
    """A cubic B-spline basis in the standardised dose."""

    knots: Floats

    @classmethod
    def of(cls, dose: Floats, size: float, count: int | None) -> Self:
        """By default, the fifth root of the effective `size` less 2 is the number of knots."""
        count = max(round(size**0.2) - 2, 0) if count is None else count
        distinct = np.unique(dose)
        if len(distinct) <= _DEGREE + 1:
            raise BalanceError("The rows with weight have too few distinct doses for a curve.")
        count = min(count, len(distinct) // 2 - _DEGREE)
        inner = np.quantile(dose, np.linspace(0, 1, max(count, 0) + 2)[1:-1], method="lower")
        inner = np.unique(inner[(distinct[1] < inner) & (inner < distinct[-2])])
        ends = np.repeat(distinct[[0, -1]], _DEGREE + 1).reshape(2, -1)
        return cls(np.concatenate([ends[0], inner, ends[1]]))

    def __call__(self, dose: Floats) -> Floats:
        """Beyond the ends, the curve is continued along its tangent."""
        basis = BSpline(self.knots, np.eye(len(self.knots) - _DEGREE - 1), _DEGREE)
        inside = dose.clip(self.knots[0], self.knots[-1])
        values: Floats = basis(inside)
        beyond = np.flatnonzero(inside != dose)
        values[beyond] += (dose - inside)[beyond, None] * basis(inside[beyond], 1)
        return values

    @property
    def line(self) -> Floats:
        """The coefficients that give the dose itself. Ones give the constant 1."""
        return np.convolve(self.knots[1:-1], np.ones(_DEGREE) / _DEGREE, "valid")


@dataclass(frozen=True, eq=False, kw_only=True)
class Curve(Model):
    """Its combinations are the curve's coefficients on the spline."""

    spline: Spline
    covariates: Floats
    """For every unit, whether or not it is among the regression's rows. So are the next two."""
    dose: Floats
    sampled: Floats
    as_slope: bool = False
    """Whether to give only the slope of the curve's least-squares line, over the sample's doses."""
    linear: Floats | None = None
    """The combinations without the outcome's prediction among the covariates, if it is."""

    def take(self, rows: Rows) -> Self:
        own = rows.own
        return replace(
            self, covariates=self.covariates[own], dose=self.dose[own], sampled=self.sampled[own]
        )

    def combinations(self, coefficients: Floats) -> Combinations:
        shares, line = self.sampled / self.sampled.sum(), self.spline.line
        means, ones = shares @ self.covariates, np.ones(len(line))
        functional = np.hstack([np.eye(len(line)), np.outer(ones, means), np.outer(line, means)])
        levels = coefficients[len(line) :].reshape(2, -1)
        moved = (self.covariates @ levels.T - means @ levels.T) @ np.array([ones, line])
        if not self.as_slope:
            return Combinations(functional, shares[:, None] * moved)
        basis, centred = self.spline(self.dose), self.dose - shares @ self.dose
        leverage = centred / (shares @ centred**2)
        to_slope, curve = (shares * leverage) @ basis, functional @ coefficients
        off_the_line = basis @ curve - shares @ basis @ curve - to_slope @ curve * centred
        influence = shares * (moved @ to_slope + leverage * off_the_line)
        return Combinations((to_slope @ functional)[None], influence[:, None])


def estimate_curve(
    sample: WeightedSample, curve: Curve, inference: Inference, asked: Floats | None = None
) -> Coefficients:
    """A default variance also allows for error in what the outcome's prediction corrects."""
    found = estimate(sample, curve, inference, asked)
    if curve.linear is None or not inference.small_sample:
        return found
    error = CURVE_ERROR * (found.values - curve.linear)
    return replace(found, covariance=found.covariance + np.outer(error, error))


def curve_of(
    sample: WeightedSample,
    outcome: Outcome,
    within: Bools,
    knots: int | None,
    adjust: Any,
    cluster: Ints | None,
    *,
    as_slope: bool = False,
) -> Curve:
    """A spline over the rows `within` a range of doses. `adjust` may be the user's estimator.

    A slope is for everyone, so it also fits the other rows, by the spline's straight ends.
    """
    study, known = sample.study, np.isfinite(outcome.values)
    dose, X = study.standardised.dose[0], study.standardised.X
    fitted = known & (within | as_slope)
    rows, weighted = np.flatnonzero(fitted), within & (sample.weights > 0)
    size = kish_ess(sample.weights[weighted])
    spline = Spline.of(dose[weighted], size, knots)
    basis = spline(dose[rows])

    def on(covariates: Floats) -> Curve:
        design = np.empty((len(rows), basis.shape[1] + 2 * covariates.shape[1]))
        for block in row_blocks(design):
            own = covariates[rows[block]]
            design[block] = np.hstack([basis[block], own, dose[rows[block], None] * own])
        return Curve(
            design,
            outcome.values[rows],
            np.zeros(len(rows)),
            study.rows[rows],
            np.empty((0, 0)),
            incomplete={outcome.name: study.rows[~known]},
            spline=spline,
            covariates=covariates,
            dose=dose,
            sampled=study.sample_weight,
        )

    def independent(columns: Floats) -> Floats:
        own = columns[weighted]
        return np.asarray(columns @ whitening(own, 1e-9, 1e-9, own.mean(axis=0)) * len(own) ** 0.5)

    if adjust is False:
        return replace(on(X[:, :0]), as_slope=as_slope)
    linear = X if size > _UNITS_PER_COLUMN * 2 * X.shape[1] else X[:, :0]
    first = on(independent(linear))
    coefficients = first.fit(sample)[0].coefficients
    curve = first.combinations(coefficients).functional @ coefficients
    left = np.where(fitted, outcome.values - spline(dose) @ curve, np.nan)
    [score] = cross_fitted(sample, left, [0], cluster, [], None if adjust is True else adjust)
    score = (score - score.mean()) / (score.std() or 1.0)
    before = replace(first, as_slope=as_slope).combinations(coefficients).functional @ coefficients
    return replace(
        on(independent(np.column_stack([linear, score]))), as_slope=as_slope, linear=before
    )
