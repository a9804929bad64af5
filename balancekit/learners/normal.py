"""The normal model of a dose, and the ratio of densities that weights by it."""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from balancekit.data.equations import Equations
from balancekit.numerics.products import weighted_gram
from balancekit.support.arrays import Floats
from balancekit.support.errors import BalanceError

# Covariates determine the dose if they leave less than this share of its variance.
_DETERMINED = 1e-6
_LARGEST_LOG = 300.0  # so that a sum of squared weights stays finite


@dataclass(frozen=True, eq=False)
class NormalDose:
    """A linear regression of the dose, with maximum-likelihood variances.

    Examples:
        >>> from balancekit.learners import NormalDose
        >>> design, dose = np.column_stack([np.ones(4), [0, 0, 1, 1]]), np.array([0.0, 2, 2, 4])
        >>> model = NormalDose.fit(design, dose, np.ones(4))
        >>> model.coefficients.round(6).tolist(), round(model.residual_variance, 6)
        ([1.0, 2.0], 1.0)
    """

    coefficients: Floats
    """One for each column of the design."""
    residual_variance: float
    """That of the dose given the covariates."""
    mean: float
    """That of the dose itself."""
    variance: float
    """That of the dose itself."""

    @classmethod
    def fit(cls, design: Floats, dose: Floats, weights: Floats) -> Self:
        """Fit by weighted least squares.

        Args:
            design: Rows by well-conditioned columns, of which the first is the intercept.
            dose: One for each row.
            weights: One for each row.
        """
        shares = weights / weights.sum()
        gram, cross = weighted_gram(design, shares), (shares * dose) @ design
        coefficients, mean = np.linalg.lstsq(gram, cross)[0], float(cross[0])
        left, whole = (float(shares @ np.square(dose - x)) for x in (design @ coefficients, mean))
        if not left > _DETERMINED * whole:
            raise BalanceError(
                "The covariates determine the dose, so no weights can make it independent of them. "
                "Remove those that give it away, or use fewer columns."
            )
        return cls(coefficients, left, mean, whole)

    def ratios(self, dose: Floats, expected: Floats) -> Floats:
        """The density of each dose, over its density given the covariates.

        Args:
            dose: One for each row.
            expected: The design times `coefficients`.
        """
        return _ratios(dose, expected, *self._shared)

    def equations(self, design: Floats, dose: Floats, weights: Floats) -> Equations:
        """The estimating equations of the fit, whose weights are `weights` times `ratios`.

        Args:
            design: As in `fit`.
            dose: As in `fit`.
            weights: As in `fit`.
        """
        coefficients = np.zeros((design.shape[1], 4))
        coefficients[:, 0], coefficients[0, 1:] = self.coefficients, self._shared
        functions = partial(_residuals, dose, weights), partial(_weights, dose, weights)
        return Equations(design, coefficients, *functions, widths=(design.shape[1], 1, 1, 1))

    @property
    def _shared(self) -> list[float]:
        return [np.log(self.residual_variance), self.mean, np.log(self.variance)]


def _ratios(dose: Floats, expected: Floats, *shared: Floats | float) -> Floats:
    log_left, mean, log_whole = shared
    given = np.square(dose - expected) * np.exp(-log_left) + log_left
    alone = np.square(dose - mean) * np.exp(-log_whole) + log_whole
    return np.asarray(np.exp(np.minimum((given - alone) / 2, _LARGEST_LOG)))


def _weights(dose: Floats, weights: Floats, index: Floats) -> Floats:
    return weights * _ratios(dose, *index.T)


def _residuals(dose: Floats, weights: Floats, index: Floats) -> Floats:
    expected, log_left, mean, log_whole = index.T
    given, alone = dose - expected, dose - mean
    parts = [given, given**2 - np.exp(log_left), alone, alone**2 - np.exp(log_whole)]
    return np.asarray((np.array(parts) * weights).T)
