"""A weighted linear, logistic or Poisson regression, and each row's influence on it."""

from typing import Literal

import numpy as np

from balancekit.effects.statistic import sum_by
from balancekit.numerics.newton import minimise
from balancekit.numerics.products import weighted_gram
from balancekit.support.arrays import Bools, Floats, Ints
from balancekit.support.errors import BalanceError

Family = Literal["gaussian", "binomial", "poisson"]

# A direction with less than this share of the largest information is one of separation.
_SEPARATED = 1e-7
MOST_LEVERAGE = 0.9


class _Point:
    """The weighted mean of the negative log likelihood, at some coefficients."""

    def __init__(self, glm: Glm, coefficients: Floats) -> None:
        self.coefficients, self._glm = coefficients, glm
        index = glm.basis @ coefficients + glm.offset
        if glm.family == "gaussian":
            mean, self.variance, cumulant = index, np.ones(len(index)), index * index / 2
        elif glm.family == "binomial":
            odds = np.exp(
                -np.abs(index)
            )  # of the less likely outcome, so that they cannot overflow
            mean = np.where(index > 0, 1.0, odds) / (1 + odds)
            cumulant = np.maximum(index, 0.0) + np.log1p(odds)
            self.variance = mean * (1 - mean)
        else:
            mean = self.variance = cumulant = np.exp(np.minimum(index, 200.0))
        self.residuals: Floats = glm.y - mean
        self.value = float(glm.shares @ (cumulant - glm.y * index)) / glm.scale
        self.gradient = -(glm.shares * self.residuals) @ glm.basis / glm.scale

    def hessian(self) -> Floats:
        glm = self._glm
        return np.asarray(weighted_gram(glm.basis, glm.shares * self.variance) / glm.scale)

    def proves_unbounded(self, penalty: float) -> bool:
        return False


class Glm:
    """The fit, on a basis that is orthonormal under the weights, which must be positive."""

    def __init__(
        self, design: Floats, y: Floats, offset: Floats, weights: Floats, family: Family
    ) -> None:
        self.y, self.offset, self.family = y, offset, family
        self.shares = weights / weights.sum()
        values, vectors = np.linalg.eigh(weighted_gram(design, self.shares))
        if values[0] <= 1e-13 * values[-1] or len(y) <= len(values):
            raise BalanceError(
                f"The {len(y):,} rows with weight do not determine the regression's "
                f"{len(values):,} coefficients. Use fewer terms."
            )
        self._axes = vectors / np.sqrt(values)
        self.basis = (self._axes.T @ design.T).T  # column-major, as its columns are scaled by rows
        mean = float(self.shares @ y)
        # The likelihood is divided by this, so that the tolerance suits rare events too.
        self.scale = {"gaussian": 1.0, "binomial": mean * (1 - mean), "poisson": mean}[family]
        if not self.scale > 0 or not (np.ptp(y) or np.ptp(offset)):
            raise BalanceError(f"The outcome is {mean:g} in every row with weight: nothing varies.")
        self._point = self._maximum(mean)
        information = np.eye(len(values)) if family == "gaussian" else self._point.hessian()
        values, vectors = np.linalg.eigh(information * self.scale)
        flat = values < _SEPARATED * max(values[-1], self.scale)
        self._flat = vectors[:, flat]
        self._inverse = (vectors[:, ~flat] / values[~flat]) @ vectors[:, ~flat].T
        self.coefficients: Floats = self._axes @ self._point.coefficients

    def _maximum(self, mean: float) -> _Point:
        def at(coefficients: Floats) -> _Point:
            return _Point(self, coefficients)

        if self.family == "gaussian":
            return at((self.shares * (self.y - self.offset)) @ self.basis)
        start = np.log(mean) - (np.log1p(-mean) if self.family == "binomial" else 0.0)
        first = at((self.shares * (start - self.offset)) @ self.basis)
        found = minimise(at, first, np.zeros(len(self._axes)), lambda: None, precision=1e-11)
        if found.violation > 1e-8:
            raise BalanceError("The regression did not converge. Look for extreme values in it.")
        return found.point

    def infinite(self, functional: Floats) -> Bools:
        """Which of these combinations of the coefficients separation leaves without a value."""
        own = functional @ self._axes
        return np.asarray(
            np.linalg.norm(own @ self._flat, axis=1) > 1e-4 * np.linalg.norm(own, axis=1)
        )

    def influence(self, functional: Floats) -> Floats:
        """Rows by combinations: the derivative in the log of each row's weight."""
        influence: Floats = functional @ self._axes @ self._inverse @ self.basis.T
        influence *= self.shares * self._point.residuals
        return influence.T

    def under(self, weights: Floats, functional: Floats) -> tuple[Floats, Floats]:
        """By one Newton step, the combinations under other weights, which may be negative.

        Also rows by combinations: the derivative in each of those weights.
        """
        variance, residuals = self._point.variance, self._point.residuals
        inverse = np.linalg.pinv(weighted_gram(self.basis, weights * variance), _SEPARATED, True)
        step = inverse @ ((weights * residuals) @ self.basis)
        left, own = residuals - variance * (self.basis @ step), functional @ self._axes
        return own @ (self._point.coefficients + step), (own @ inverse @ self.basis.T * left).T

    def variances(self, functional: Floats) -> Floats:
        """Each combination's variance if the model's own variance held, with a scale of 1."""
        own = functional @ self._axes @ self._inverse
        middle = weighted_gram(self.basis, self.shares**2 * self._point.variance)
        return np.asarray(np.einsum("ij,jk,ik->i", own, middle, own))

    def small_sample(self, functional: Floats, group: Ints | None) -> tuple[Floats, Floats]:
        """Each combination's degrees of freedom, and what HC3 multiplies its variance by.

        The degrees of freedom are Satterthwaite's, from how unevenly the rows or groups would share
        the variance under the model.
        """
        spread, found = self.shares * np.sqrt(self._point.variance), []
        scores, left_out = self.shares * self._point.residuals, self._left_out(group)

        def totals(values: Floats) -> Floats:
            return values if group is None else np.bincount(group, values).astype(np.float64)

        # Each is scaled to length 1, so that no fourth power overflows.
        for row in functional / np.linalg.norm(functional, axis=1, keepdims=True):
            reach = self.basis @ (self._inverse @ self._axes.T @ row)
            parts, plain = totals(np.square(reach * spread)), totals(reach * scores)
            inflated = plain * left_out
            df = parts.sum() ** 2 / (parts @ parts or 1.0) - 1
            found.append((max(df, 1.0), max(inflated @ inflated / (plain @ plain or 1.0), 1.0)))
        df, inflation = np.array(found).T
        return df, inflation

    def _left_out(self, group: Ints | None) -> Floats:
        """What leaves each row, or each group, out of the fit behind its own residuals (HC3).

        A group's leverage is taken in the direction in which it moves the coefficients.
        """
        curvature, moves = self.shares * self._point.variance, (self._inverse @ self.basis.T).T
        if group is None:
            leverage = curvature * np.einsum("ij,ij->i", moves, self.basis)
        else:
            scores = self.shares * self._point.residuals
            moves *= scores[:, None]
            along = np.einsum("ij,ij->i", sum_by(group, moves)[group], self.basis)
            own, whole = (np.bincount(group, x * along) for x in (curvature * along, scores))
            leverage = np.divide(own, whole, out=np.zeros(len(own)), where=whole > 0)
        return np.asarray(1 / (1 - leverage.clip(0, MOST_LEVERAGE)))
