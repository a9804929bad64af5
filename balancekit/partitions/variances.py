"""The arms' means with their covariance, by the variances of `effects`, as sums over partitions."""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from balancekit.effects.estimates import Estimates
from balancekit.effects.extrapolation import Extrapolation
from balancekit.effects.variances.linearized import Linearized
from balancekit.effects.variances.robust import CrossFitted, Robust
from balancekit.effects.variances.stacked import Stacked
from balancekit.numerics.m_estimation import LinearisedEquations, adjoint
from balancekit.numerics.products import Square
from balancekit.numerics.rows import target_of
from balancekit.partitions.graphs import Partitions
from balancekit.partitions.influence import Parts, Units
from balancekit.partitions.models import Centring, Model, Setting
from balancekit.partitions.outcomes import Observed
from balancekit.support.arrays import Floats, split_by_arm


def under_fixed_weights(
    observed: Partitions[Observed], centring: Centring, units: Units, fitted: int, *, stacked: bool
) -> Estimates:
    """The robust variance; or with `stacked`, less each row's influence through the weights."""
    solved, arms = None, len(centring.means)
    if stacked:
        solved = adjoint(*observed.reduce(partial(_derivatives, centring)))
    parts = observed.reduce(partial(_influence, centring, solved))
    maps, name = np.tile(np.eye(arms), (arms + 1, 1, 1)), (Stacked if stacked else Robust).name
    return units.estimates(centring.means, parts, maps, centring.unit, name, fitted)


def _direct(centring: Centring, rows: Observed) -> Floats:
    """Rows by arms."""
    own = np.where(rows.shares > 0, rows.shares * centring(rows), 0.0)
    return split_by_arm(rows.block.arm, own, len(centring.means)).T


def _linearised(rows: Observed) -> LinearisedEquations:
    assert rows.solution.equations is not None
    return LinearisedEquations(rows.solution.equations)


def _derivatives(centring: Centring, rows: Observed) -> tuple[Square, Floats]:
    equations = _linearised(rows)
    return equations.jacobian, equations.gradient(_direct(centring, rows))


def _influence(centring: Centring, solved: Floats | None, rows: Observed) -> Parts:
    influence = _direct(centring, rows)
    if solved is not None:
        for span, indirect in _linearised(rows).scores_times(solved):
            influence[span] -= indirect
    return Parts.of(rows, influence, len(centring.means))


class _Sums(NamedTuple):
    """Of one pass with an outcome model. All but `parts` are by arm."""

    parts: Parts
    residual: Floats
    """The weighted mean of the residuals."""
    goal: Floats
    """The target's mean of the predictions."""
    products: Floats | None
    """For `Extrapolation.of_products`."""


@dataclass(frozen=True, eq=False)
class _Pass:
    model: Model
    centring: Centring
    extrapolates: bool

    def __call__(self, item: tuple[Observed, Floats]) -> _Sums:
        (rows, X), arms = item, len(self.centring.means)
        (fitted, left_out), arm, members = (
            self.model(rows, X),
            rows.block.arm,
            target_of(rows.block),
        )
        residuals = self.centring(rows) - fitted[arm, np.arange(len(arm))]
        weighted = np.where(rows.shares > 0, rows.shares * residuals, 0.0)
        terms = np.array(
            [weighted + rows.shares * left_out, rows.shares, *(members * fitted), members]
        )
        products = None
        if self.extrapolates:
            known = [np.flatnonzero((arm == k) & np.isfinite(residuals)) for k in range(arms)]
            each = (
                np.column_stack([np.ones(len(at)), X[at], own[at], residuals[at]])
                for at, own in zip(known, fitted, strict=True)
            )
            products = np.array([own.T @ own for own in each])
        means = np.bincount(arm % arms, weighted, arms) + 0.0
        return _Sums(Parts.of(rows, terms.T, arms), means, fitted @ members, products)


def _maps(sums: _Sums, *, through_target: bool) -> Floats:
    """Each residual less its arm's mean, and each member's prediction less the target's mean."""
    arms = len(sums.goal)
    maps, own = np.zeros((arms + 1, arms + 3, arms)), np.arange(arms)
    maps[own, 0, own], maps[own, 1, own] = 1.0, -sums.residual
    if through_target:
        maps[:, 2:] = np.vstack([np.eye(arms), -sums.goal])
    return maps


def linearized(setting: Setting, model: Model, units: Units) -> Estimates:
    sums, (means, unit) = (
        setting.rows.reduce(_Pass(model, setting.centring, False)),
        setting.centring,
    )
    return units.estimates(
        means, sums.parts, _maps(sums, through_target=True), unit, Linearized.name, 0
    )


def doubly_robust(
    setting: Setting, model: Model, units: Units, ends: Floats, *, conditional: bool, binary: bool
) -> Estimates:
    """`ends` holds the ordinary columns' standardised means in each arm, and last in the target."""
    sums, (means, unit) = (
        setting.rows.reduce(_Pass(model, setting.centring, True)),
        setting.centring,
    )
    assert sums.products is not None
    bias, uncertainty = np.zeros(len(means)), np.zeros(len(means))
    for arm in units.sample.population.moving_arms(units.sample.arms):
        bias[arm] = -(sums.residual[arm] + sums.goal[arm])
        extrapolation = Extrapolation.of_products(sums.products[arm])
        uncertainty[arm] = unit**2 * extrapolation.variance(ends[arm], ends[-1], bias[arm])
    values = (means - unit * bias).clip(0, 1) if binary else means - unit * bias
    maps = _maps(sums, through_target=not conditional)
    found = units.estimates(values, sums.parts, maps, unit, CrossFitted.name, 0)
    return replace(found, covariance=found.covariance + np.diag(uncertainty)[:, None, :, None])
