"""What the search minimises: the imbalance between the arms, or between an arm and the target."""

from collections.abc import Callable
from functools import partial
from itertools import combinations

import numpy as np

import balancekit as bk
from balancekit.diagnostics import Distributions
from balancekit.numerics import Floats, Ints
lazy from balancekit_ipw.cells import Cells

CRITERIA: dict[str, Callable[..., Floats]] = {
    "heterogeneity": np.sum,
    "max_smd": np.max,
    "mean_smd": np.mean,
    "max_ks": np.max,
    "mean_ks": np.mean,
}
_MOST_EXACT_ROWS = 100_000


class Criterion:
    """Scores weights on some rows. Arms that drift from the target together score badly."""

    def __init__(self, name: str, problem: bk.Problem, rows: Ints | slice) -> None:
        self._reduce, self._rows = CRITERIA[name], rows
        self._members = problem.arm[rows] == np.arange(len(problem.arm_labels))[:, None]
        self._target_is_an_arm = problem.focal is not None
        self._gaps: Callable[[Floats, Floats | None], Floats]
        if name.endswith("smd"):
            self._gaps = partial(self._by_row, partial(_smds, problem.X[rows], problem.smd_scale))
            return
        sources = problem.covariates if name == "heterogeneity" else ()
        covariates = [bk.Covariate(c.name, c.values[rows], c.levels) for c in sources]
        # A term such as `a:b` asks for balance that no single variable's distribution shows.
        known = {covariate.name for covariate in sources}
        covariates += [
            bk.Covariate(column.name, problem.X[rows, j])
            for j, column in enumerate(problem.columns)
            if not {column.source, column.name} & known
        ]
        if self._members.shape[1] > _MOST_EXACT_ROWS:
            self._gaps = Cells(covariates, problem.arm[rows], len(self._members)).pairwise
        else:
            self._gaps = partial(self._by_row, Distributions(covariates).pairwise)

    def __call__(self, weights: Floats, target: Floats) -> float:
        """The score over all pairs of groups. Each group counts equally, whatever its size."""
        own, goal = weights[self._rows], None if self._target_is_an_arm else target[self._rows]
        if not (self._members & (own > 0)).any(axis=1).all() or not (goal is None or goal.any()):
            return np.inf
        # With many arms take the mean, so that one badly balanced arm does not hide other gains.
        each = self._reduce(self._gaps(own, goal), axis=1)
        # Rounded, so that the order of a sum never decides between two models.
        return round(float(each.max() if len(self._members) == 2 else each.mean()), 10)

    def _by_row(
        self, pairwise: Callable[[Floats], Floats], weights: Floats, target: Floats | None
    ) -> Floats:
        groups = self._members * weights
        if target is not None:
            groups = np.vstack([groups, target])
        return pairwise(groups / groups.sum(axis=1, keepdims=True))


def _smds(X: Floats, scale: Floats, groups: Floats) -> Floats:
    return np.abs([one - other for one, other in combinations(groups @ X / scale, 2)])
