"""Weights for a dose from boosted trees for its mean, and kernel estimates of its density."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, Self

import numpy as np
import pandas as pd
lazy from scipy.ndimage import gaussian_filter1d
lazy from scipy.special import ndtri
lazy from sklearn.ensemble import HistGradientBoostingRegressor

import balancekit as bk
from balancekit.diagnostics import correlations, curved_dependence, kish_ess
from balancekit.learners import NormalDose
from balancekit.numerics import Floats
from balancekit.numerics.rows import canonical_columns, dose_design
from balancekit.numerics.tilting import ACCEPTED, Tilt, apply_link

_TREES, _DEPTH, _LEARNING_RATE = 50, 3, 0.2
_COUNTS = 7  # of trees, at which balance is scored
_SCORED_ROWS = 50_000
_GRID = 2_048
_QUANTILES = 500  # between which the dose's normal score is interpolated
# The closing tilt leaves a correlation of at most this, or of one standard error if that is less.
_CORRELATION = 0.05


@dataclass(frozen=True, eq=False)
class _Curve:
    """A function that is linear between its points, and constant beyond them."""

    x: Floats
    y: Floats

    @classmethod
    def density(cls, values: Floats, weights: Floats, bandwidth: float) -> Self:
        """A Gaussian kernel estimate, from a fine histogram."""
        x, step = np.linspace(values.min(), values.max(), _GRID, retstep=True)
        below, share = np.divmod((values - x[0]) / step, 1.0)
        at = below.astype(np.intp)
        mass = np.bincount(at, weights * (1 - share), _GRID + 1)
        mass += np.bincount(at + 1, weights * share, _GRID + 1)[: _GRID + 1]
        smooth = gaussian_filter1d(mass[:_GRID], bandwidth / step, mode="constant")
        return cls(x, smooth / (step * weights.sum()))

    @classmethod
    def normal_scores(cls, dose: Floats) -> Self:
        ranked = np.sort(dose)
        x = np.unique(ranked[np.linspace(0, len(dose) - 1, _QUANTILES).astype(np.intp)])
        ranks = np.searchsorted(ranked, x) + np.searchsorted(ranked, x, "right")
        return cls(x, ndtri(ranks / (2 * len(dose))))

    def __call__(self, x: Floats) -> Floats:
        return np.asarray(np.interp(x, self.x, self.y))


@dataclass(frozen=True, eq=False)
class _Mean:
    """The expected dose, on some scale: a line, and trees on what that leaves."""

    scale: _Curve
    line: Floats
    coding: Floats
    """From `X` to its columns in their canonical order, since trees break ties by position."""
    trees: Any

    def features(self, X: Floats) -> Floats:
        # Rounded, so that rounding error cannot separate equal rows.
        return np.column_stack([self.line[0] + X @ self.line[1:], X @ self.coding]).round(9)

    def stages(self, X: Floats) -> Iterator[Floats]:
        """With no trees, with one, and so on."""
        features = self.features(X)
        yield features[:, 0]
        yield from (features[:, 0] + stage for stage in self.trees.staged_predict(features))


@dataclass(frozen=True, eq=False)
class _Rule:
    mean: _Mean
    trees: int
    alone: _Curve
    given: _Curve
    ceiling: float
    tilt: Floats | None = None

    def ratios(self, dose: Floats, expected: Floats) -> Floats:
        alone = self.alone(scaled := self.mean.scale(dose))
        return alone / np.maximum(self.given(scaled - expected), alone / self.ceiling + 1e-300)

    def __call__(self, rows: bk.NewRows) -> Floats:
        assert rows.dose is not None
        expected = next(islice(self.mean.stages(rows.X), self.trees, None))
        weights = rows.sample_weight * self.ratios(rows.dose, expected)
        if self.tilt is None:
            return weights
        return weights * apply_link("exponential", dose_design(rows.X, rows.dose) @ self.tilt)


def boosted_solution(
    problem: bk.Problem, dose: Floats, trees: int | None, depth: int | None, rate: float | None
) -> bk.Solution:
    """The dose's scale, its own or its normal scores, and the number of trees balance best."""
    ends, trees = np.array([dose.min(), dose.max()]), trees or _TREES
    scales = {"dose": _Curve(ends, ends), "normal scores": _Curve.normal_scores(dose)}
    counts = np.unique((trees * np.linspace(0, 1, _COUNTS) ** 2).round().astype(int))
    X, base, scored = problem.X, problem.sample_weight, problem.order[:_SCORED_ROWS]
    records, rules = [], []
    with problem.progress("Dose model", 2 * len(counts)) as bar:
        for name, scale in scales.items():
            mean = _fit_mean(problem, scale, scale(dose), trees, depth, rate)
            for count, expected in enumerate(mean.stages(X)):
                if count in counts:
                    rules.append(_with_densities(mean, count, scale(dose), expected, base))
                    weights = (base * rules[-1].ratios(dose, expected))[scored]
                    score = _dependence(X[scored], dose[scored], weights)
                    records.append((name, 1, count, score, kish_ess(weights)))
                    bar.update()
        table = pd.DataFrame(records, columns=["scale", "round", "value", "score", "ess"])
        table["chosen"] = table.index == (best := int(table["score"].argmin()))
        rule = _tilted(problem, dose, rules[best], bar.update)
    name = table["scale"].iloc[best]
    return bk.Solution(
        rule(bk.NewRows(X, problem.arm, base, dose)),
        info={
            "scale": name,
            "trees": rule.trees,
            "calibrated": rule.tilt is not None,
            "parameter": "trees",
            "criterion": "dependence on the covariates",
            "trace": table[table["scale"] == name].drop(columns="scale").reset_index(drop=True),
        },
        rule=rule,
    )


def _fit_mean(
    problem: bk.Problem,
    scale: _Curve,
    dose: Floats,
    trees: int,
    depth: int | None,
    rate: float | None,
) -> _Mean:
    model = HistGradientBoostingRegressor(
        max_iter=trees,
        max_depth=depth or _DEPTH,
        learning_rate=rate or _LEARNING_RATE,
        early_stopping=False,
        random_state=problem.seed % 2**32,
    )
    weights, order = problem.sample_weight, problem.order
    line = problem.regressor_basis @ NormalDose.fit(problem.regressors, dose, weights).coefficients
    columns, signs = canonical_columns(problem.X, order)
    mean = _Mean(scale, line, np.diag(signs)[:, columns], model)
    features = mean.features(problem.X[order])
    model.fit(features, dose[order] - features[:, 0], weights[order] if np.ptp(weights) else None)
    return mean


def _with_densities(
    mean: _Mean, trees: int, dose: Floats, expected: Floats, weights: Floats
) -> _Rule:
    """Both densities have Silverman's bandwidth for the residuals. Ratios are capped at √n."""
    residuals, size = dose - expected, kish_ess(weights)
    quartiles = float(np.ptp(np.quantile(residuals, [0.25, 0.75])))
    bandwidth = 0.9 * min(residuals.std(), quartiles / 1.34 or np.inf) * size**-0.2
    densities = (_Curve.density(values, weights, bandwidth) for values in (dose, residuals))
    return _Rule(mean, trees, next(densities), next(densities), size**0.5)


def _dependence(X: Floats, dose: Floats, weights: Floats) -> float:
    """The root mean square of the balance table's correlations, curves and shifts."""
    parts = correlations(X, dose, weights), curved_dependence(X, dose, weights)
    return float(np.sqrt(np.mean(np.square([*parts, weights @ X / weights.sum()]))))


def _tilted(problem: bk.Problem, dose: Floats, rule: _Rule, tick: Callable[[], object]) -> _Rule:
    """With the least tilt that closes the correlations and the shifts, if there is one."""
    base = rule(bk.NewRows(problem.X, problem.arm, problem.sample_weight, dose))
    design = dose_design(problem.X, dose)
    goal = np.eye(1, design.shape[1])[0]
    tolerance = min(_CORRELATION, len(dose) ** -0.5) * (1 - goal)
    found = Tilt("exponential", goal, tolerance).solve(design, base / base.sum(), tick)
    return replace(rule, tilt=found.point.coefficients) if found.violation <= ACCEPTED else rule
