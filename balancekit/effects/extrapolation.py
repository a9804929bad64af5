"""The uncertainty that an outcome model adds by going from an arm's weights to the target."""

from typing import Self

import numpy as np

from balancekit.support.arrays import Floats, Ints
from balancekit.support.linalg import principal_axes, significant_axes

CURVE_ERROR = 0.25
"""The standard error of what a model's curves and interactions correct, as a share of it."""

_COLLINEAR = 1e-12


class Extrapolation:
    """For one arm, from the rows of it that have an outcome."""

    def __init__(
        self,
        rows: float,
        centre: Floats,
        axes: tuple[Floats, Floats],
        cross: Floats,
        variances: tuple[float, float],
    ) -> None:
        """`axes` are those of the centred columns, and `cross` their products with the predictions.

        `variances` are those of the predictions and of the residuals.
        """
        (values, self._axes), self._centre = axes, centre
        self._noise = variances[1] / rows
        # A model shrinks the slopes that its rows barely determine, as this ridge does.
        self._spread = (values + len(centre)) / rows
        along = cross @ self._axes
        slopes = along / (values + 1.0)
        self._slopes = self._axes @ slopes
        explained = float(slopes @ (2 * along - values * slopes)) / rows
        self._curvature = float(np.sqrt(max(variances[0] - explained, 0.0)))

    @classmethod
    def of_rows(cls, X: Floats, rows: Ints, y: Floats, predicted: Floats) -> Self:
        rows = rows[np.isfinite(y[rows])]
        X, own = X[rows], predicted[rows]
        X -= (centre := X.mean(axis=0))
        variances = float(own.var()), float(np.var(y[rows] - own))
        return cls(len(rows), centre, principal_axes(X, _COLLINEAR, _COLLINEAR), own @ X, variances)

    @classmethod
    def of_products(cls, gram: Floats) -> Self:
        """From the products of a column of ones, the columns, the predictions and the residuals."""
        rows, means = gram[0, 0], gram[0, 1:] / gram[0, 0]
        scatter = gram[1:, 1:] - rows * np.outer(means, means)
        axes = significant_axes(scatter[:-2, :-2], _COLLINEAR, _COLLINEAR)
        return cls(rows, means[:-2], axes, scatter[-2, :-2], tuple(scatter.diagonal()[-2:] / rows))

    def variance(self, weighted: Floats, target: Floats, bias: float) -> float:
        """From the columns' means under the weights and in the target, and the estimated bias.

        It has three parts: a regression's variance over the distance that the weights leave; the
        bias that no straight line explains; and what the model's curves could do over that
        distance, where the arm may have no rows to fit them on.
        """
        near, far, left = (
            np.square(gap @ self._axes) @ (1 / self._spread)
            for gap in (weighted - self._centre, target - self._centre, target - weighted)
        )
        curved = (bias - self._slopes @ (weighted - target)) ** 2 + left * self._curvature**2
        return float(self._noise * np.maximum(far - near, 0.0) + CURVE_ERROR**2 * curved)
