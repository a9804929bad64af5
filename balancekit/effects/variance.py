"""Choosing a variance method, and the covariance of a statistic under it."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral, Real

import numpy as np

from balancekit.arrays import Floats, Ints
from balancekit.diagnostics import effective_sizes
from balancekit.effects import bootstrap, linearized, stacked
from balancekit.effects.bootstrap import Measure
from balancekit.effects.statistic import Statistic, by_arm, sum_by, unit_shares
from balancekit.errors import BalanceError, unknown, warn
from balancekit.fitting import Fit
from balancekit.supplied import Unweighted

METHODS = ("auto", "stacked", "linearized", "robust", "neyman", "bootstrap")
REPLICATES = 500
FEW_CLUSTERS = 10
# In an arm with fewer, the stacked interval covers about 90% of the time, or less.
CLUSTERS_FOR_STACKED = 15
UNITS_PER_COLUMN = 5


@dataclass(frozen=True)
class Inference:
    """How the user asked for the uncertainty to be measured."""

    se: str = "auto"
    cluster: str | None = None
    level: float = 0.95
    replicates: int | None = None
    seed: int | None = None
    n_jobs: int | None = None

    def __post_init__(self) -> None:
        if self.se not in METHODS:
            raise unknown("standard error", self.se, METHODS)
        if not isinstance(self.level, Real) or not 0 < self.level < 1:
            raise BalanceError(f"level= lies between 0 and 1, such as 0.95, not {self.level!r}.")
        if not isinstance(self.cluster, str | None):
            raise BalanceError("cluster= takes the name of one column of the data.")
        if self.se == "neyman" and self.cluster is not None:
            raise BalanceError('se="neyman" assumes independent units. With cluster=, use "auto".')
        for name, least in (("replicates", 2), ("seed", 0), ("n_jobs", -np.inf)):
            if (value := getattr(self, name)) is None:
                continue
            if self.se != "bootstrap":
                raise BalanceError(f'{name}= applies only to se="bootstrap".')
            if not isinstance(value, Integral) or int(value) < least or (least and not value):
                wanted = f"of at least {least}" if least >= 0 else "other than 0"
                raise BalanceError(f"{name}= takes a whole number {wanted}, not {value!r}.")

    def method(self, fit: Fit, cluster: Ints | None, width: int = 0) -> str:
        """The method to use, if a regression on `width` columns adjusts the outcome."""
        obstacle = stacked.obstacle(fit)
        if self.se == "stacked" and obstacle:
            raise BalanceError(
                f'These weights have no stacked error: {obstacle}. Use se="linearized".'
            )
        if self.se != "auto":
            return self.se
        if isinstance(fit.procedure.balancer, Unweighted):  # these weights are indeed fixed
            return "linearized" if _wide(fit, width) else "robust"
        few = cluster is not None and _fewest(fit, cluster) < CLUSTERS_FOR_STACKED
        return "linearized" if obstacle or few or _wide(fit, width) else "stacked"

    def clusters(self, fit: Fit) -> Ints | None:
        if self.cluster is None:
            return None
        from balancekit.effects.reading import read_clusters

        codes = read_clusters(fit, self.cluster)
        if (fewest := _fewest(fit, codes)) < 2:
            raise BalanceError(
                f"An arm lies within one cluster of {self.cluster!r}, so its variance cannot be "
                "estimated. Cluster on a finer column."
            )
        if fewest < FEW_CLUSTERS:
            warn(f"An arm has only {fewest} clusters of {self.cluster!r}: the interval is rough.")
        return codes


@dataclass(frozen=True, eq=False)
class Estimates:
    """A statistic's values (K × m) and their covariance (K × m × K × m)."""

    values: Floats
    covariance: Floats
    method: str
    clusters: int | None = None
    replicates: int | None = None
    failed: int = 0

    @property
    def df(self) -> int | None:
        return self.clusters - 1 if self.clusters else None


def estimate(
    fit: Fit, measures: Sequence[Measure], inference: Inference, width: int = 0
) -> list[Estimates]:
    """Each measure under the fit's weights. All share one set of bootstrap replicates."""
    cluster = inference.clusters(fit)
    method = inference.method(fit, cluster, width)
    if method != "bootstrap":
        return [analytic(fit, measure(fit), method, cluster) for measure in measures]
    count = None if cluster is None else _count(cluster, fit.weights)
    values = [measure(fit).values for measure in measures]
    asked = inference.replicates or REPLICATES
    seed = fit.procedure.seed if inference.seed is None else inference.seed
    found = []
    drawn = bootstrap.replicate(fit, measures, cluster, asked, seed, inference.n_jobs)
    for own, draws in zip(values, drawn, strict=True):
        covariance = np.cov(draws.reshape(len(draws), -1).T).reshape(own.shape * 2)
        covariance *= count / (count - 1) if count else 1.0
        found.append(Estimates(own, covariance, method, count, asked, asked - len(draws)))
    return found


def analytic(
    fit: Fit,
    statistic: Statistic,
    method: str,
    cluster: Ints | None,
    model: linearized.Model | None = None,
) -> Estimates:
    count = None if cluster is None else _count(cluster, fit.weights)
    bias = np.zeros(statistic.values.shape)
    if method == "stacked":
        influence = stacked.influence(fit, statistic)
    elif method == "linearized":
        model = model or linearized.model(fit, statistic, cluster)
        influence, bias = linearized.influence(fit, statistic, model)
    else:
        influence = by_arm(fit.problem, unit_shares(fit)[:, None] * statistic.slopes)
        if statistic.through_target is not None:
            influence += statistic.through_target
    flat = influence.reshape(len(influence), -1, order="F")
    covariance = _sandwich(fit, flat, cluster).reshape(bias.shape * 2, order="F")
    covariance += np.multiply.outer(bias, bias)
    return Estimates(statistic.values, covariance, method, count)


def _sandwich(fit: Fit, influence: Floats, cluster: Ints | None) -> Floats:
    def within(codes: Ints) -> Floats:
        sums, count = sum_by(codes, influence), _count(codes, fit.weights)
        return sums.T @ sums * (count / max(count - 1, 1))

    if fit.pairs is None:
        return influence.T @ influence if cluster is None else within(cluster)
    alone = fit.pairs.max() + 1 + np.arange(len(influence))
    pairs = np.where(fit.pairs < 0, alone, fit.pairs)
    if cluster is None:
        return within(pairs)
    # Pairs may cross clusters: two-way clustering, unless that gives a negative variance.
    both = np.unique(pairs * (cluster.max() + 1) + cluster, return_inverse=True)[1]
    two_way = within(cluster) + within(pairs) - within(both)
    return two_way if np.linalg.eigvalsh(two_way)[0] >= 0 else within(cluster)


def _count(codes: Ints, weights: Floats) -> int:
    return int(np.count_nonzero(np.bincount(codes, weights)))


def _fewest(fit: Fit, cluster: Ints) -> int:
    """The least number of clusters in which an arm has weight."""
    return min(_count(cluster[rows], fit.weights[rows]) for rows in fit.problem.arm_rows)


def _wide(fit: Fit, width: int) -> bool:
    """Whether there are too many coefficients for a large-sample error to hold."""
    sizes = effective_sizes(fit.problem.arm_rows, fit.weights)
    equations = (part.solution.equations for part in fit.parts)
    columns = max(sum(each.design.shape[1] for each in equations if each), width)
    return any(
        size < UNITS_PER_COLUMN * columns
        for code, size in enumerate(sizes)
        if code != fit.problem.focal
    )
