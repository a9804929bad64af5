"""Wong and Chan's kernel covariate balancing, by a few quadratic programs.

With K = PDPᵀ, x = w/N, e = x − target and z = √N·Pᵀe, the method minimises the largest eigenvalue
of zzᵀ − Nλ₁D⁻¹, plus λ₂NΣx², over x ≥ target. That eigenvalue has the floor −Nλ₁/d₁. It attains
this, and its imbalance term z₁² is zero, if and only if

    z₁ = 0   and   eᵀMe ≤ λ₁,   where M has the eigenvalues d/(1 − d/d₁) on K's other vectors.

Tuning raises λ₁ until the imbalance term stops falling, so it ends on the floor. The optimum there
minimises eᵀMe + ridge·Σx² subject to z₁ = 0, at the ridge that makes eᵀMe = λ₁. With f the
gradient of that program's first term and constraint, the floor is optimal if ridge ≥ Σf²·λ₂/λ₁.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_factor
from scipy.linalg.blas import dtrmm
from scipy.linalg.lapack import dpotri
from scipy.optimize import brentq
from scipy.sparse.linalg import eigsh

import balancekit as bk
from balancekit.numerics import Floats
from balancekit.numerics.box_qp import BoxQP, solve_box_qp
from balancekit.numerics.gram import Dense, Features, Gram
from balancekit.numerics.kernels import Kernel, build_kernel
from balancekit.numerics.products import weighted_gram
from balancekit.numerics.rows import target_of
from balancekit_kom.arms import Cells, by_arm, spread

GRID = np.logspace(-8, 0, 161)
"""The values of λ₁."""
_VARIANCE_PENALTY = 0.01
"""λ₂/λ₁."""
_RIDGES = 1e-10, 1e4
_FIRST_RIDGE = 0.1


def balance_functions(problem: bk.Problem, gamma: float | None, rank: int | None) -> bk.Solution:
    kernel, arms, points = (
        build_kernel(problem, "rbf", gamma=gamma, rank=rank),
        Cells.of(problem),
        [],
    )
    with problem.progress("Balancing", len(arms) + 1) as bar:
        leading, rest = _split(kernel.gram, problem.sample_weight)
        for cells in arms:
            bar.update()
            points.append(_Path(problem, kernel, cells, leading, rest).tuned())
    return bk.Solution(
        spread(problem, zip(arms, (point.x for point in points), strict=True)),
        info={
            **kernel.info,
            "lambda1": by_arm(problem, arms, (point.lam for point in points)),
            "lambda2": by_arm(problem, arms, (point.lam * _VARIANCE_PENALTY for point in points)),
            "kkt_violation": max(point.violation for point in points),
        },
        notes=kernel.notes,
        concerns=[
            f"Arm {problem.arm_labels[cells.code]!r} overlaps the target too little for the "
            "method's own tuning, so its weights have a fixed, small penalty on their variance."
            for cells, point in zip(arms, points, strict=True)
            if not point.optimal
        ],
    )


def _split(gram: Gram, weights: Floats) -> tuple[Floats, Gram]:
    """The kernel's leading eigenfunction under the sampling weights, and M. Overwrites `gram`."""
    root, matrix = np.sqrt(weights), gram.matrix
    tied = 1 + 1e-8  # keeps M finite where the two largest eigenvalues are equal
    if isinstance(gram, Features):
        values, vectors = np.linalg.eigh(weighted_gram(matrix, weights))
        leading = matrix @ vectors[:, -1] / np.sqrt(values[-1])
        stretch = vectors / np.sqrt(1 - values / (tied * values[-1]))
        stretch[:, -1] = 0.0
        # A triangle with the same product gives the same kernel in half the time, and in place.
        triangle = np.linalg.qr(stretch.T, mode="r")
        return np.abs(leading), Features(dtrmm(1.0, triangle, matrix.T, overwrite_b=1).T)
    matrix *= root[:, None]
    matrix *= root
    [top], vector = eigsh(matrix, 1, which="LA", v0=root)
    matrix /= -tied * top
    matrix += (vector / tied) * vector.T
    matrix.flat[:: len(matrix) + 1] += 1.0
    matrix = _inverse(matrix)
    matrix.flat[:: len(matrix) + 1] -= 1.0
    matrix *= tied * top / root
    matrix /= root[:, None]
    return np.abs(vector[:, 0]) / root, Dense(matrix)


def _inverse(matrix: Floats) -> Floats:
    """Invert a positive definite matrix in place."""
    factor, _ = cho_factor(matrix.T, overwrite_a=True, check_finite=False)
    inverse: Floats = dpotri(factor, overwrite_c=True)[0].T
    for row in range(len(inverse)):  # LAPACK fills one triangle
        inverse[row, row + 1 :] = inverse[row + 1 :, row]
    return inverse


class _Point(NamedTuple):
    x: Floats
    lam: float
    offset: float
    violation: float
    optimal: bool = True


class _Path:
    """One arm's optima on the floor, by ridge."""

    def __init__(
        self, problem: bk.Problem, kernel: Kernel, cells: Cells, leading: Floats, rest: Gram
    ) -> None:
        self.problem, self.cells, self.rest = problem, cells, rest
        self.missed, self.floor = cells.unseen(problem, kernel)
        # In the variables leading·x, z₁ = 0 fixes their sum. Far outliers would divide by zero.
        self.leading = np.maximum(leading, 1e-4 * leading.mean())
        self.unit = self.leading[cells.rows] / (self.leading @ (target := target_of(problem)))
        self.gram = rest.take(cells.rows)
        matrix = self.gram.matrix
        matrix /= self.unit[:, None]
        # As that sum is 1, the kernel can be centred on the target.
        if isinstance(rest, Dense):
            pull = rest.dot(target)
            shift = pull[cells.rows] / self.unit - target @ pull / 2
            matrix /= self.unit
            matrix -= shift
            matrix -= shift[:, None]
        else:
            matrix -= target @ rest.matrix
        self.points: dict[float, _Point] = {}

    def at(self, log_ridge: float) -> _Point:
        if log_ridge not in self.points:
            self.points[log_ridge] = self._solve(log_ridge)
        return self.points[log_ridge]

    def _solve(self, log_ridge: float) -> _Point:
        cells, unit = self.cells, self.unit
        ridge = (np.exp(log_ridge) / cells.size + self.missed) / unit**2
        size, linear = cells.size * unit**2, self.missed * cells.target / unit
        qp = BoxQP(self.gram, 1.0, cells.target * unit, np.inf, linear, ridge, size)
        scaled, offset, violation = solve_box_qp(qp, self._start(log_ridge))
        x = scaled / unit
        lam = self.gram.norm(scaled) ** 2 + self.missed @ np.square(x - cells.target) + self.floor
        return _Point(x, float(lam), float(offset), float(violation))

    def _start(self, log_ridge: float) -> Floats | None:
        """The nearest optimum, or where another is close too, the line through both."""
        if not (near := sorted(self.points, key=lambda other: abs(other - log_ridge))):
            return None
        x = self.points[near[0]].x
        if len(near) > 1 and abs(along := (log_ridge - near[0]) / (near[1] - near[0])) <= 1:
            x = x + along * (self.points[near[1]].x - x)
        return x * self.unit

    def _least_ridge(self, point: _Point) -> float:
        """Below this ridge, the optimum is no longer on the floor."""
        target = target_of(self.problem)
        f = self.rest.dot(np.bincount(self.cells.rows, point.x, len(target)) - target)
        f += (point.offset - target @ f) * self.leading / (self.leading @ target)
        return max(float(_VARIANCE_PENALTY * self.problem.sample_weight @ np.square(f)), _RIDGES[0])

    def tuned(self) -> _Point:
        """The optimum at the first λ₁ of the grid whose eigenvalue is on the floor.

        Under very poor overlap there is none, as each ridge calls for a yet larger one. The
        weights are then those that hold the floor at the first ridge.
        """
        first = low = float(np.log(_FIRST_RIDGE))
        last, last_slack = np.inf, -np.inf
        for _ in range(50):
            point = self.at(low)
            index = min(int(np.searchsorted(GRID, point.lam)), len(GRID) - 1)
            # Stop at a valid point once λ₁ falls too slowly to reach the next value of the grid.
            settled = index == 0 or last - point.lam < point.lam - GRID[index - 1]
            slack = low - np.log(self._least_ridge(point))
            if abs(slack) < 0.01 or (slack > 0 and settled):
                break
            if slack < min(last_slack, 0) and low > np.log(_RIDGES[1]):
                return self.at(first)._replace(optimal=False)
            last, last_slack = point.lam, slack
            low -= min(slack, np.log(10))
        lam, high = GRID[index], low
        while self.at(high).lam < lam and high < np.log(_RIDGES[1]):
            low, high = high, min((r for r in self.points if r > high), default=high + np.log(10))
        if low == high or self.at(high).lam < lam:
            return self.at(high)
        root = brentq(lambda r: np.log(max(self.at(r).lam / lam, 1e-9)), low, high, xtol=1e-6)
        return self.at(root)._replace(lam=float(lam))
