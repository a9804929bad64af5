"""What becomes of rows with a missing covariate, under each `missing=` policy."""

import math
from collections.abc import Iterable, Mapping
from functools import reduce

import numpy as np

from balancekit.data.arms import Arms
from balancekit.data.moments import Moments
from balancekit.design.categories import Category, Variable, is_missing, stack_variables
from balancekit.design.factors import Factors
from balancekit.design.syntax import Expression
from balancekit.support.arrays import Bools, Floats, Ints
from balancekit.support.errors import BalanceError
from balancekit.support.messages import tally, unknown

POLICIES = ("auto", "indicator", "drop", "raise")

# A bias of this many standard errors lowers a 95% interval's coverage to 93.7%.
_NEGLIGIBLE_BIAS = 1 / 3
# The SMD among the observed values is raised by this many standard errors, to be safe.
_MARGIN = 1.0


def check_policy(policy: object) -> None:
    if isinstance(policy, str) and policy == "impute":
        raise BalanceError(
            'missing="impute" is for balance() on one frame. Here, fill in the values first.'
        )
    if not isinstance(policy, str) or policy not in POLICIES:
        raise unknown("missing= policy", policy, (*POLICIES, "impute"))


def incomplete_rows(factors: Factors, policy: str) -> Bools:
    """The rows that `"drop"` leaves out. `"raise"` refuses them."""
    if policy == "raise" and factors.missing:
        raise not_allowed(missing_counts(factors))
    none = np.zeros(len(factors.scope.table.rows), dtype=bool)
    incomplete: Bools = reduce(np.logical_or, factors.missing.values(), none)
    return incomplete


def not_allowed(counts: str) -> BalanceError:
    return BalanceError(
        f"Covariates have missing values: {counts}. Fill them in, or pass "
        'missing="indicator" to keep those rows or missing="drop" to leave them out.'
    )


def require_some_complete(factors: Factors, incomplete: Bools) -> None:
    if incomplete.all():
        raise BalanceError(
            f'missing="drop" leaves no row of the {factors.scope.table.data.title}. Missing: '
            f'{missing_counts(factors)}. Leave such covariates out, or pass missing="indicator".'
        )


def missing_counts(factors: Factors, counts: Mapping[Expression, int] | None = None) -> str:
    return tally({factors.subject(f): count for f, count in (counts or factors.counts).items()})


def require_negligible(
    factors: Factors, arms: Arms, sample: Factors | None, by: str | None = None
) -> None:
    """Refuse to fill in missing values where that could leave a bias.

    Rows that are filled in stay confounded. The hidden imbalance is about their share times the
    covariate's SMD. That equals the bias, in residual SDs, if one SD of the covariate moves the
    outcome by one residual SD. An outside `sample` is one more group to compare.
    """
    if not factors.missing and by is None:
        return
    sides, arms = [factors] if sample is None else [factors, sample], arms.grouped(2)
    group = np.pad(
        arms.codes, (0, len(sample.scope.table.rows) if sample else 0), constant_values=len(arms)
    )
    variables = [(factors.subject(f), [side.values[f] for side in sides]) for f in factors.missing]
    variables += [(by, [side.scope.table.category(by) for side in sides])] if by else []
    sizes = np.bincount(group)
    seen = (
        (name, observed_in(reduce(stack_variables, parts), group, len(sizes)))
        for name, parts in variables
    )
    judge_filling(seen, sizes)


def judge_filling(variables: Iterable[tuple[str, Moments | Ints]], sizes: Ints) -> None:
    """`require_negligible`, from each variable's `observed_in` the groups of these sizes."""
    biases, counts = dict[str, float](), dict[str, int]()
    for name, seen in variables:
        observed = seen.totals if isinstance(seen, Moments) else seen.sum(axis=1)
        if count := int(sizes.sum() - observed.sum()):
            biases[name] = max(biases.get(name, 0.0), _possible_bias(seen, observed, sizes))
            counts[name] = count
    if math.hypot(*biases.values()) <= _NEGLIGIBLE_BIAS:
        return
    worst = {name: counts[name] for name in sorted(biases, key=lambda name: -biases[name])}
    raise BalanceError(
        f"Too many of the {sizes.sum():,} rows have missing values to fill them in safely: "
        f"{tally(worst)}. Those rows would stay confounded, however good the balance looked. "
        'Pass missing="impute" with outcome=, for multiple imputation; or missing="drop" to study '
        'the complete rows alone; or missing="indicator" to fill them in all the same, which is '
        "right if a value that was not recorded played no part in the choice of treatment."
    )


def observed_in(value: Variable, group: Ints, groups: int) -> Moments | Ints:
    """By group: a number's moments, or the counts of a category's levels. They add up over rows."""
    seen = ~is_missing(value)
    if isinstance(value, Category):
        width = len(value.values)
        cells = np.bincount(group[seen] * width + value.codes[seen], minlength=groups * width)
        return cells.reshape(groups, width)
    columns = value.reshape(len(value), -1)[seen]
    return Moments.of(columns, 1.0 * (group[seen] == np.arange(groups)[:, None]))


def _possible_bias(seen: Moments | Ints, observed: Floats | Ints, sizes: Ints) -> float:
    """The hidden imbalance in standard errors, for the worst pair of groups."""
    if not observed.all():
        return math.inf
    smd = _smds(seen)
    smd += _MARGIN * np.sqrt(np.add.outer(1 / observed, 1 / observed))
    share = 1 - observed / sizes
    biases = np.add.outer(share, share) / 2 * smd / np.sqrt(np.add.outer(1 / sizes, 1 / sizes))
    return float(np.triu(biases, 1).max())


def _smds(seen: Moments | Ints) -> Floats:
    """Groups × groups: the largest SMD over a number's columns, or over scores for the levels."""
    if not isinstance(seen, Moments):
        shares = seen / seen.sum(axis=1, keepdims=True)
        scaled = shares / np.sqrt(np.maximum(shares.mean(axis=0), 1e-300))
        return np.array([np.linalg.norm(scaled - own, axis=1) for own in scaled])
    sds = np.sqrt(seen.pooled().variances(np.zeros(seen.means.shape[1], dtype=bool)))
    means = seen.means / np.where(sds > 0, sds, np.inf)
    return np.asarray(np.abs(means[:, None] - means).max(axis=2))
