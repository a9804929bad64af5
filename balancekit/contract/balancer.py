"""The plugin contract: what a balancer declares and what it returns."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, Protocol

import pluggy
from numpy.typing import ArrayLike

from balancekit.contract.problem import Problem
from balancekit.contract.wording import kernel_name
from balancekit.data.block import Block
from balancekit.data.columns import Column
from balancekit.data.equations import Equations
from balancekit.support.arrays import Floats, Ints
from balancekit.support.sentences import Sentence

hookspec = pluggy.HookspecMarker("balancekit")
hookimpl = pluggy.HookimplMarker("balancekit")
"""The decorator for a plugin's `balancekit_balancers()`, which lists its balancer classes."""

ESTIMANDS = ("ATE", "ATT", "ATC", "ATO", "subset")

CAPABILITIES = {
    "sample_weight": "sampling weights",
    "multi_arm": "more than two arms",
    "target": "an outside target",
    "margins": "Margins, or a target that is one row of published means",
    "one_sample": "one sample without a treatment",
    "outcome": "tuning on the outcome",
    "dose": "a dose, which is a treatment with more than 10 distinct numbers",
    "partitions": "a Dask frame",
}
"""What a balancer may list in `supports`. It is never given a problem that needs any other."""


@dataclass(frozen=True, eq=False)
class NewRows:
    """Rows for a fitted rule to weight, coded as the problem's own are.

    Examples:
        >>> rows = bk.NewRows(problem.X[:3], problem.arm[:3], problem.sample_weight[:3])
        >>> rows.X.shape
        (3, 10)
    """

    X: Floats
    """On the columns, centre and scale of `Problem.X`."""
    arm: Ints
    """Each row's arm code, as in `Problem.arm`."""
    sample_weight: Floats
    """On the scale of `Problem.sample_weight`."""
    dose: Floats | None = None
    """For a dose: on the centre and scale of `Problem.dose`."""


@dataclass(frozen=True, eq=False)
class Frontier:
    """A method's trade-off between balance and sample size, computed only when it is used.

    Examples:
        >>> def solve(share):
        ...     return bk.Solution(share + (1 - share) * w.weights.to_numpy())
        >>> frontier = bk.Frontier("share", [1.0, 0.5, 0.0], solve)
        >>> frontier.solve(0.5).weights.shape
        (500,)
    """

    parameter: str
    """The name under which `select()` takes a point."""
    points: Sequence[float] | Callable[[], Mapping[str, ArrayLike]]
    """The parameter's values, from the largest sample to the best balance.

    Or a function that returns the table's columns: the parameter's, and any that the method gets
    cheaply. The core solves each point for whichever of `ess` and `max_smd` is absent.
    """
    solve: Callable[[float], Solution] | None = None
    """Solves any point. By default the balancer runs again with its option `parameter` replaced."""
    _: KW_ONLY
    default: Callable[[], Solution] | None = None
    """If the balancer returns only the frontier: the default point, in place of the elbow."""
    continuous: bool = True
    """Whether the weights vary smoothly, so that `select()` may search between the points."""


@dataclass(frozen=True, eq=False)
class Solution:
    """What a balancer returns.

    Examples:
        >>> solution = bk.Solution(problem.sample_weight, notes=["No weighting was applied."])
        >>> solution.weights.shape
        (500,)
    """

    weights: Floats
    """One for each row, not negative, with sampling weights included. The scale is free."""
    _: KW_ONLY
    info: Mapping[str, Any] = field(default_factory=dict)
    """The solver's details. An `imbalance` here replaces the core's own in the frontier."""
    notes: Sequence[str] = ()
    """Short sentences for the summary."""
    concerns: Sequence[str] = ()
    """Warnings that the core cannot detect. They head the summary and join the `BalanceWarning`."""
    frontier: Frontier | None = None
    """The trade-off between balance and sample size, for `select()` and the figures."""
    equations: Equations | None = None
    """The estimating equations, for stacked standard errors."""
    columns: Mapping[str, Floats] = field(default_factory=dict)
    """Values by row for `to_frame()`, such as `propensity`."""
    pairs: Ints | None = None
    """Each row's matched set, from 0 up, or -1 where the weight is 0.

    A set holds every arm. It may be a pair, one unit with several matches, or a whole subclass.
    """
    memberships: Ints | None = None
    """In place of `pairs`, where units are reused: a line `(row, set)` for each member of a set."""
    focal: int | None = None
    """For a subset: the arm whose units were given matches. Those that got one are the population.

    If all of them did, results are labelled as the ATT, or the ATC.
    """
    no_bootstrap: str | None = None
    """Why the bootstrap is not valid for these weights, if it is not."""
    rule: Callable[[NewRows], Floats] | None = None
    """For `predict()`: any rows' weights. On the problem's own rows it gives `weights`."""
    coefficients: Mapping[str, Floats] = field(default_factory=dict)
    """By the title of each linear predictor: its intercept, and a slope for each column of `X`.

    With `equations`, these must be its linear predictors in order, up to a sign and a constant.
    """


@dataclass(frozen=True, eq=False)
class BlockSolution:
    """What `solve_blocks` returns: a model that gives any block of rows its `Solution`.

    Examples:
        >>> unchanged = bk.BlockSolution(lambda block: bk.Solution(block.sample_weight))
        >>> unchanged.on(problem.block).weights.shape
        (500,)
    """

    weigh: Callable[[Block], Solution]
    """It is sent to the workers. Its weights are on one scale in all blocks."""
    _: KW_ONLY
    info: Mapping[str, Any] = field(default_factory=dict)
    """As in `Solution`."""
    notes: Sequence[str] = ()
    """As in `Solution`."""
    concerns: Sequence[str] = ()
    """As in `Solution`."""
    parameters: int = 0
    """The width of the design in each block's `equations`, if it has any."""

    def on(self, block: Block) -> Solution:
        """The solution for these rows, with `info`, `notes` and `concerns`.

        Args:
            block: Such as `problem.block`.
        """
        return replace(self.weigh(block), info=self.info, notes=self.notes, concerns=self.concerns)


@dataclass(frozen=True, eq=False, kw_only=True)
class Fitted:
    """What a balancer's `describe` is told of one solution, and of the problem behind it.

    Examples:
        >>> fitted = bk.Fitted(estimand="ATT", moving="the control arm", target="the treated arm")
        >>> f"We weighted {fitted.moving} to resemble {fitted.target}."
        'We weighted the control arm to resemble the treated arm.'
    """

    estimand: str
    """As in `Problem.estimand`."""
    moving: str
    """The arms that were weighted, as a singular phrase: "each arm", "the control arm"."""
    target: str
    """Their target, as a singular phrase: "the whole sample", "the treated arm"."""
    arms: int = 2
    """The number of arms, which is 1 for a dose and for one sample."""
    is_dose: bool = False
    """Whether the treatment was a dose."""
    target_is_means: bool = False
    """Whether the outside target was published figures."""
    has_outcome: bool = False
    """Whether the method was given an outcome."""
    has_sample_weight: bool = False
    """Whether the user gave sampling weights."""
    selected: bool = False
    """Whether the user selected a point of the frontier, which overrides that option's value."""
    columns: Sequence[Column] = ()
    """As in `Problem.all_columns`."""
    info: Mapping[str, Any] = field(default_factory=dict)
    """The solution's. From a saved file, it is what the method recorded at the time."""
    notes: Sequence[str] = ()
    """The solution's."""

    @property
    def is_one_sample(self) -> bool:
        """Whether a sample without a treatment was weighted to a target."""
        return self.arms == 1 and not self.is_dose

    @property
    def has_focal(self) -> bool:
        """Whether one arm was itself the target, as under the ATT and the ATC."""
        return self.estimand in ("ATT", "ATC")

    def kernel_name(self, kernel: object) -> str:
        """A phrase such as "a polynomial kernel of degree 2". `info` must hold the kernel's own.

        Args:
            kernel: What `numerics.kernels.build_kernel` was given.
        """
        return kernel_name(kernel, self.info, self.target_is_means)

    def approximation(self) -> list[Sentence]:
        """A sentence on the kernel's low-rank approximation, if `info` has a `rank`."""
        if "rank" not in self.info:
            return []
        rank = self.info["rank"]
        return [Sentence(f"The kernel matrix was replaced by an approximation of rank {rank:,}.")]


class Balancer(Protocol):
    """A frozen dataclass whose fields are its options.

    It may also declare `supports`, a tuple of `CAPABILITIES`, and `citation`, a reference for
    the report's methods paragraph. One that forms its pairs only after it has balanced each
    column's mean declares `balances_means = True`, so that their standard error credits that.

    In a sequence it balances each treatment within the arms of the one before. One whose formula
    is a model of the treatment declares `models_propensity = True`, and gets all rows at once.

    One that supports `"partitions"` has `solve_blocks`, from a `BlockProblem` to a `BlockSolution`.
    If only some of its options allow that, its `on_partitions` says whether these do.

    With `describe(fitted)`, from a `Fitted` to a list of `Sentence`, it says in the report what it
    did under its options. That replaces `citation` and the first line of its docstring there.
    """

    @property
    def name(self) -> str: ...

    @property
    def estimands(self) -> Sequence[str]:
        """The estimands that it can target; the first is its default."""

    def solve(self, problem: Problem) -> Solution | Frontier:
        """The weights, or only a frontier, from which the user selects: by default its elbow."""


@hookspec
def balancekit_balancers() -> list[type]:
    """List the balancer classes of a plugin."""
    raise NotImplementedError
