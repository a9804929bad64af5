"""Influence functions of estimating equations, and of statistics that depend on their solution."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from balancekit.data.equations import Equations
from balancekit.numerics.products import Square, assembled, plus_diagonal, solve, weighted_gram
from balancekit.support.arrays import Bools, Floats, row_blocks

__all__: list[str] = []

_STEP = 1e-5
_SINGULAR = 1e-10


class LinearisedEquations:
    """The derivatives of estimating equations at their solution, by central differences."""

    def __init__(self, equations: Equations) -> None:
        self._equations, self._index = equations, equations.design @ equations.coefficients

    def gradient(self, by_log_weight: Floats) -> Floats:
        """m × q × r: the gradient of r statistics in the coefficients, by the chain rule.

        `by_log_weight` is their gradient in the log weights of the study's own rows. The rows of a
        target have no weight.
        """
        design, growth = self._equations.design[: len(by_log_weight)], self._growth
        total = np.zeros((len(growth), design.shape[1], by_log_weight.shape[1]))
        for rows in row_blocks(design):
            for own, rate in zip(total, growth, strict=True):
                own += ((by_log_weight[rows].T * rate[: len(design)][rows]) @ design[rows]).T
        return total

    def influence(self, gradient: Floats) -> Floats:
        """Rows by r: each row's score, times the inverse Jacobian, times `gradient`."""
        return np.hstack([block.T for _, block in self.influence_blocks(gradient)]).T

    def influence_blocks(self, gradient: Floats) -> Iterator[tuple[slice, Floats]]:
        """`influence` for a few rows at a time, so that all of it need not be held."""
        return self.scores_times(adjoint(self.jacobian, gradient * self._used[:, :, None]))

    def scores_times(self, solved: Floats) -> Iterator[tuple[slice, Floats]]:
        """For a few rows at a time, their scores times the result of `adjoint`."""
        design, goals = self._equations.design, self._equations.goals
        for rows in row_blocks(design):
            block = np.zeros((solved.shape[2], len(own := design[rows])))
            for coefficients, residuals in zip(solved, self._residuals[rows].T, strict=True):
                block += (own @ coefficients).T * residuals
            if goals is not None:
                block -= solved[0, : goals.shape[1]].T @ goals[rows].T
            yield rows, block.T

    @cached_property
    def _residuals(self) -> Floats:
        return self._equations.residuals(self._index)

    @cached_property
    def _used(self) -> Bools:
        """m × q: which columns each index uses."""
        q, m = self._equations.coefficients.shape
        return np.arange(q) < np.array(self._equations.widths or [q] * m)[:, None]

    @cached_property
    def _growth(self) -> list[Floats]:
        """The derivative of the log weights in each index."""
        weights_at, found = self._equations.weights, []
        weights = weights_at(self._index)
        for step in _STEP * np.eye(self._index.shape[1]):
            change = (weights_at(self._index + step) - weights_at(self._index - step)) / (2 * _STEP)
            found.append(np.divide(change, weights, out=np.zeros(len(change)), where=weights > 0))
        return found

    @cached_property
    def jacobian(self) -> Square:
        """That of the equations' sums over these rows, in each index's coefficients in turn."""
        design, residuals_at = self._equations.design, self._equations.residuals
        (m, q), widths, columns = self._used.shape, self._used.sum(axis=1), []
        for j, step in enumerate(_STEP * np.eye(m)):
            change = residuals_at(self._index + step) - residuals_at(self._index - step)
            parts = []
            for k, slopes in enumerate(change.T / (2 * _STEP)):
                if (narrow := min(widths[k], widths[j])) == q:
                    parts.append(weighted_gram(design, slopes))
                    continue
                dense, part = np.asarray(design), np.zeros((q, q))
                block = (dense[:, :narrow].T * slopes) @ dense[:, : max(widths[[k, j]])]
                part[: widths[k], : widths[j]] = block if widths[k] == narrow else block.T
                parts.append(part)
            columns.append(parts)
        return assembled(list(zip(*columns, strict=True)))


def adjoint(jacobian: Square, gradient: Floats) -> Floats:
    """m × q × r: the inverse of the transposed Jacobian, times a `gradient`.

    A level that one arm lacks leaves a coefficient undetermined, so the Jacobian may be singular.
    """
    diagonal = jacobian.diagonal()
    norms = np.sqrt(np.abs(diagonal) + (diagonal == 0))[:, None]
    scaled, wanted = jacobian.T / norms / norms.T, gradient.reshape(len(norms), -1) / norms
    if isinstance(scaled, np.ndarray):
        solved = np.linalg.lstsq(scaled, wanted, rcond=_SINGULAR)[0]
    else:
        ridge = np.where(diagonal == 0, 1.0, _SINGULAR * np.sign(diagonal))
        solved = solve(plus_diagonal(scaled, ridge), wanted * (diagonal != 0)[:, None])
    return np.asarray(solved / norms).reshape(gradient.shape)
