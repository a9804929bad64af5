"""Kernel optimal matching, kernel covariate balancing and energy balancing."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

import balancekit as bk
from balancekit.support import NOT_NEGATIVE
from balancekit_kom import description
lazy from balancekit.numerics.kernels import check_kernel
lazy from balancekit_kom.doses import independence_weights
lazy from balancekit_kom.features import KERNELS, FeatureMatching
lazy from balancekit_kom.functional import balance_functions
lazy from balancekit_kom.matching import Matching
lazy from balancekit_kom.prognosis import match_predictions
lazy from balancekit_kom.tuning import tune

_ESTIMANDS = ("ATE", "ATT", "ATC")
_SUPPORTS = ("sample_weight", "multi_arm", "target", "one_sample")


@dataclass(frozen=True, kw_only=True)
class KernelOptimalMatching:
    """Kernel optimal matching: the least worst-case mean squared error over a kernel's functions.

    Args:
        kernel: `"additive"`, `"linear"`, `"poly"`, `"rbf"`, `"distance"`, or a function from two
            matrices of rows to their kernel matrix. By default `"additive+rbf"`; or, if an outcome
            is given, the additive kernel with the outcome's cross-fitted predictions.
        ridge: The penalty on uneven weights. By default the kernel's own, or tuned: on the outcome,
            if there is one and a kernel is named.
        gamma: For `"rbf"`, which it selects. By default 1 over the median squared distance.
        degree: For `"poly"`. By default 2.
        rank: The rank of the kernel's approximation. From the number of rows up, it is exact.

    Examples:
        >>> fit = bk.balance("treat ~ . - y", data, "kom", ridge=0.1)
        >>> fit.info["kernel"], fit.info["ridge"]
        ('additive+rbf', 0.1)
    """

    kernel: str | Callable[..., Any] | None = None
    ridge: Annotated[float | None, NOT_NEGATIVE] = None
    gamma: float | None = None
    degree: int | None = None
    rank: int | None = None

    name = "kom"
    estimands = _ESTIMANDS
    supports = (*_SUPPORTS, "margins", "outcome", "partitions")
    citation = description.KALLUS

    def __post_init__(self) -> None:
        _check_kernel(self.kernel, self.gamma, self.degree, self.rank)

    def solve(self, problem: bk.Problem) -> bk.Solution:
        default = "additive" if problem.target_is_means else "additive+rbf"
        default = default if self.gamma is None else "rbf"
        matching = Matching(problem, self.kernel or default, self.gamma, self.degree, self.rank)
        if self.ridge is not None or problem.outcome is None:
            return matching.solve(self.ridge)
        if self.kernel is None and self.gamma is None:
            return match_predictions(matching)
        return tune(matching)

    @property
    def on_partitions(self) -> bool:
        """Whether it runs on a Dask frame: with the linear or additive kernel, and a ridge."""
        return self.kernel in KERNELS and self.ridge != 0

    def solve_blocks(self, problem: bk.BlockProblem) -> bk.BlockSolution:
        if problem.has_outcome and self.ridge is None:
            raise bk.BalanceError(
                "With outcome=, kom tunes its ridge on the rows themselves, which a Dask frame "
                "does not allow. Give ridge=, or leave out outcome= and name it in effect()."
            )
        return FeatureMatching(problem, str(self.kernel)).solve(self.ridge)

    def describe(self, fitted: bk.Fitted) -> list[bk.Sentence]:
        return description.of_kom(fitted)


@dataclass(frozen=True, kw_only=True)
class KernelCovariateBalancing:
    """Kernel covariate balancing: the least worst-case imbalance over smooth functions.

    Args:
        gamma: That of the RBF kernel. By default 1 over the median squared distance between rows.
        rank: The rank of the kernel's approximation. From the number of rows up, it is exact.

    Examples:
        >>> fit = bk.balance("treat ~ . - y", data, "kcb")
        >>> list(fit.info["lambda1"])  # tuned for each arm
        [0, 1]
    """

    gamma: float | None = None
    rank: int | None = None

    name = "kcb"
    estimands = _ESTIMANDS
    supports = _SUPPORTS
    citation = description.WONG_CHAN

    def __post_init__(self) -> None:
        _check_kernel("rbf", self.gamma, None, self.rank)

    def solve(self, problem: bk.Problem) -> bk.Solution:
        return balance_functions(problem, self.gamma, self.rank)

    def describe(self, fitted: bk.Fitted) -> list[bk.Sentence]:
        return description.of_kcb(fitted)


@dataclass(frozen=True, kw_only=True)
class EnergyBalancing:
    """Energy balancing: the least energy distance from each arm to the target.

    For a dose, the weights minimise its distance covariance with the covariates.

    Args:
        ridge: The penalty on uneven weights.
        rank: The rank of the kernel's approximation. From the number of rows up, it is exact.

    Examples:
        >>> fit = bk.balance("treat ~ . - y", data, "energy", estimand="ATT")
        >>> fit.info["kernel"]
        'distance'
    """

    ridge: Annotated[float, NOT_NEGATIVE] = 0.0
    rank: int | None = None

    name = "energy"
    estimands = _ESTIMANDS
    supports = (*_SUPPORTS, "dose")
    citation = description.HULING_MAK

    def __post_init__(self) -> None:
        _check_kernel("distance", None, None, self.rank)

    def solve(self, problem: bk.Problem) -> bk.Solution:
        if problem.dose is not None:
            return independence_weights(problem, problem.dose, self.ridge, self.rank)
        return Matching(problem, "distance", rank=self.rank).solve(self.ridge)

    def describe(self, fitted: bk.Fitted) -> list[bk.Sentence]:
        return description.of_energy(fitted)


def _check_kernel(
    kernel: object, gamma: float | None, degree: int | None, rank: int | None
) -> None:
    check_kernel("rbf" if kernel is None else kernel, gamma, degree, rank)


@bk.hookimpl
def balancekit_balancers() -> list[type]:
    return [KernelOptimalMatching, KernelCovariateBalancing, EnergyBalancing]
