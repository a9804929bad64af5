"""Doubly robust means: a cross-fitted outcome model, and the weights on its residuals."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
lazy from scipy.sparse import coo_array
lazy from scipy.sparse.csgraph import connected_components

from balancekit.contract.problem import Problem
from balancekit.data.columns import Rows
from balancekit.data.sample import WeightedSample
from balancekit.data.study import Study
from balancekit.effects.extrapolation import Extrapolation
from balancekit.effects.means import Means
from balancekit.effects.statistic import Statistic
from balancekit.learners import predict_outcome
from balancekit.learners.level_effects import LevelEffects, LevelSums
from balancekit.support.arrays import Floats, Ints
from balancekit.support.coded import Coded
from balancekit.support.errors import BalanceError


@dataclass(frozen=True, eq=False)
class DoublyRobust(Means):
    """`terms` are further predictors for the outcome model."""

    estimator: Any = None
    cluster: Ints | None = None
    conditional: bool = False
    """Whether the variance is that for the focal arm's own units, and not for their population."""
    _predictions: dict[tuple[Study, int], Floats] = field(default_factory=dict, init=False)
    """The model does not depend on the weights, so the points of a frontier share it."""

    @classmethod
    def of(cls, means: Means, **settings: Any) -> Self:
        return cls(
            means.outcome, means.terms, means.subgroup, means.warnings, means.per, **settings
        )

    @property
    def width(self) -> int:
        return 0

    def take(self, rows: Rows) -> Self:
        cluster = None if self.cluster is None else self.cluster[rows.own]
        return replace(super().take(rows), cluster=cluster)

    def means(self, sample: WeightedSample) -> Statistic:
        plain = self.unadjusted()(sample)
        population, groups, n = sample.population, self.subgroup, len(sample.weights)
        arms = population.moving_arms(sample.arms)
        # The focal arm's model changes no estimate, but some variances need its residuals.
        if self.conditional or (sample.matched_sets is not None and sample.paired is None):
            arms = list(range(len(sample.arms)))
        if any((sample.study, code) not in self._predictions for code in arms):
            keys = [(sample.study, code) for code in arms]
            self._predictions.update(zip(keys, self._predict(sample, arms), strict=True))
        values, slopes = plain.values.copy(), plain.slopes
        model_variance = np.zeros(values.shape)
        through_target = np.zeros((len(sample.members), *values.shape), order="F")
        of_members = slice(n, None) if population.outside else slice(n)
        X = sample.study.without_levels.standardised.X
        for code in arms:
            rows, predicted = sample.arms.rows[code], self._predictions[sample.study, code]
            y, moves = self.outcome.values, code != population.focal
            extrapolation = Extrapolation.of_rows(X, rows, y, predicted) if moves else None
            for j in range(values.shape[1]):
                members = sample.members * (groups.of_members(population) == j if groups else 1)
                if not members.any():
                    raise BalanceError(
                        "A subgroup has no unit of the target population; leave it out."
                    )
                members /= members.sum()
                own = rows[
                    (sample.weights[rows] > 0) & (groups.codes[rows] == j if groups else True)
                ]
                shares = sample.shares[own] / (total := sample.shares[own].sum())
                goal, reached = members @ predicted[of_members], shares @ predicted[own]
                slopes[own, j] -= (predicted[own] - reached) / total
                if not self.conditional:
                    through_target[:, code, j] = members * (predicted[of_members] - goal)
                if extrapolation is not None:
                    values[code, j] -= (bias := float(reached - goal)) * (np.ptp(predicted) > 0)
                    ends = np.bincount(own, shares, n) @ X[:n], members @ X[of_members]
                    model_variance[code, j] = extrapolation.variance(*ends, bias)
        values = values.clip(0, 1) if self.outcome.event else values
        return Statistic(values, slopes, through_target, None, groups, model_variance)

    def _predict(self, sample: WeightedSample, arms: list[int]) -> Floats:
        further = []
        if self.terms is not None:
            further += list(np.asarray(self.terms.stacked_matrix()).T)
        if (groups := self.subgroup) is not None:
            further += _indicators(np.append(groups.codes, groups.outside))
        y = self.outcome.values
        return cross_fitted(sample, y, arms, self.cluster, further, self.estimator)


def cross_fitted(
    sample: WeightedSample,
    y: Floats,
    arms: list[int],
    cluster: Ints | None,
    further: list[Floats],
    estimator: Any = None,
) -> Floats:
    """Arms by rows, the study's and then a target's. The strata are predictors too."""
    problem, n = Problem(sample.study.without_levels, sample.provenance.seed), len(y)
    size = len(problem.arm)
    if len(sample.strata) > 1:
        further = further + _indicators(sample.stratum_codes())
    varying = [
        (own - own.mean()) / own.std() for own in further if len(own) == size and np.ptp(own)
    ]
    groups = _fold_groups(sample, cluster)
    y = np.append(y, np.full(size - n, np.nan))
    if groups is not None:
        groups = np.append(groups, groups.max() + 1 + np.arange(size - n))
    columns = np.column_stack(varying) if varying else None
    if varying or problem.columns:
        found = predict_outcome(
            problem, y, arms, groups=groups, columns=columns, estimator=estimator
        )
    else:
        found = np.array([np.full(size, np.nanmean(y[problem.arm == code])) for code in arms])
    if isinstance(values := sample.study.standardised.values, Coded):
        for code, predicted in zip(arms, found, strict=True):
            rows = np.flatnonzero((problem.arm == code) & np.isfinite(y))
            own = values.levels[rows], np.ones(len(rows)), (y - predicted)[rows, None]
            effects = LevelEffects.of(LevelSums.of(*own))
            predicted += effects(values.levels)[:, 0]
            predicted[rows] -= effects.left_out(*own)[:, 0]
    return found


def _indicators(codes: Ints) -> list[Floats]:
    levels = np.unique(codes)
    return [(codes == level).astype(np.float64) for level in levels[int(len(levels) == 2) :]]


def _fold_groups(sample: WeightedSample, cluster: Ints | None) -> Ints | None:
    """Rows that share a fold: a cluster; or else a matched pair, and a row's bootstrap copies."""
    source, sets = sample.study.rows, sample.paired
    if cluster is not None:
        return cluster
    if sets is None:
        return source if np.bincount(source).max() > 1 else None
    size, matched = source.max() + sets.max() + 2, sets >= 0
    links = np.ones(matched.sum()), (source[matched], source.max() + 1 + sets[matched])
    joined = connected_components(coo_array(links, shape=(size, size)), directed=False)[1][source]
    # Copies can chain most sets together, which would leave the other folds nothing to learn from.
    return np.asarray(source if np.bincount(joined).max() > len(source) / 2 else joined, np.intp)
