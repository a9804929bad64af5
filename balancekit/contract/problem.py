"""`Problem`: everything that a balancer is given."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from balancekit.contract.block_problem import (
    LEAST_VARIANCE,
    WELL_CONDITIONED,
    BlockProblem,
)
from balancekit.data.basis import Basis, Scaling
from balancekit.data.block import Block
from balancekit.data.columns import Column, Covariate
from balancekit.data.study import Study
from balancekit.design import read_category, read_covariate
from balancekit.diagnostics.moments import effective_sizes
from balancekit.support.arrays import Floats, Ints, arm_shares, pilot_stride, read_only
from balancekit.support.blocks import Blocks, OneBlock
from balancekit.support.errors import BalanceError, UnmatchedError
from balancekit.support.linalg import whitening
from balancekit.support.messages import counted, listing
from balancekit.support.progress import Show

_ROWS_TO_WHITEN = 20_000


@dataclass(frozen=True, eq=False)
class Problem(BlockProblem):
    """A balancing problem. It is read-only, and each view is computed on first use.

    balancekit constructs it and passes it to a balancer's `solve`.

    Examples:
        >>> problem.estimand, problem.X.shape, problem.moving_arms
        ('ATT', (500, 10), [0])
        >>> problem.columns[1].name, problem.category("x1").name
        ('x2', 'x1')
    """

    _study: Study
    seed: int = 0
    """The `seed` of `balance()`."""
    outcome: Floats | None = None
    """Only for a method that supports `"outcome"`, and only if the user named one. May hold NaN."""
    _show_progress: Show = False

    @property
    def X(self) -> Floats:
        """The design without its constant columns, each at mean 0 and SD 1 over the sample."""
        return self._study.standardised.X

    @property
    def center(self) -> Floats:
        """The columns' means: `X * scale + center` is the design in the data's own units."""
        return self._study.standardised.center

    @property
    def scale(self) -> Floats:
        """The columns' SDs. Like the means, they include sampling weights."""
        return self._study.standardised.scale

    @property
    def columns(self) -> tuple[Column, ...]:
        """The name, source term and kind of each column of `X`."""
        return self._study.standardised.columns

    @property
    def scaling(self) -> Scaling:
        """`center` and `scale`, from which a `Basis` is made."""
        return self._study.standardised.scaling

    @cached_property
    def full_rank(self) -> Floats:
        """Uncorrelated columns of SD 1 that span `X`: for methods that need a unique solution."""
        return read_only(self.X @ _decorrelation(self.X, LEAST_VARIANCE))

    @cached_property
    def regressors(self) -> Floats:
        """A column of ones, and then well-conditioned columns that span `X`."""
        return read_only(np.asarray(self.regression.on(self.block.values)))

    @cached_property
    def regressor_basis(self) -> Floats:
        """This times coefficients of `regressors` gives an intercept and the slopes of `X`."""
        return read_only(self.regression.on_columns(np.eye(self.regression.width)))

    def _decorrelation(self) -> Floats:
        # A subsample of the rows gives good enough conditioning, if it has full rank.
        part, dense = self._study.standardised.part, ~self.scaling.is_level
        axes = _decorrelation(
            part(slice(None, None, 1 + self.rows // _ROWS_TO_WHITEN), dense), WELL_CONDITIONED
        )
        if axes.shape[1] < len(axes):
            axes = _decorrelation(part(slice(None), dense), LEAST_VARIANCE)
        return axes

    @cached_property
    def block(self) -> Block:
        """All of the rows."""
        return Block(self._study.standardised.values, self.arm, self.sample_weight, self.target)

    @property
    def blocks(self) -> Blocks[Block]:
        """`block`, to sum over."""
        return OneBlock(self.block)

    @cached_property
    def pilot(self) -> Blocks[Block] | None:
        """Of many rows, a subsample that stands for them all, on which a solver finds its start."""
        groups = [*self.arm_rows, np.arange(len(self._study.rows), self.rows)]
        rows = np.concatenate([own[:: pilot_stride(len(own), len(self.columns))] for own in groups])
        if 3 * len(rows) > self.rows:
            return None
        outside = self._study.population.outside
        totals = np.append(self.arm_sizes, [self.target_size] if outside else [])
        return OneBlock(self.block.standing_for(rows, totals))

    @property
    def rows(self) -> int:
        """The number of rows, with those of an outside target."""
        return len(self.arm)

    @cached_property
    def arm_sizes(self) -> Floats:
        """Each arm's total sampling weight."""
        return read_only(np.bincount(self._study.arms.codes, self._study.sample_weight) + 0.0)

    @property
    def effective_sizes(self) -> Floats:
        """Each arm's effective sample size under the sampling weights."""
        return effective_sizes(self.arm_rows, self.sample_weight)

    def arm_means(self, basis: Basis) -> Floats:
        """Arms by a basis's columns: their means under the sampling weights.

        Args:
            basis: Such as `regression`.
        """
        return arm_shares(self.arm_rows, self.sample_weight) @ basis.on(self.block.values)

    def target_means(self, basis: Basis) -> Floats:
        """The means of a basis's columns in the target, for an estimand that has one.

        Args:
            basis: Such as `regression`.
        """
        assert self.target is not None
        return self.target @ basis.on(self.block.values)

    @property
    def smd_scale(self) -> Floats:
        """For each column of `X`, the SD by which the balance table divides its differences."""
        return self._study.smd_scale

    @cached_property
    def covariates(self) -> tuple[Covariate, ...]:
        """The variables behind the design, on which heterogeneity is measured."""
        self._require_rows("the variables themselves")
        return self._study.design.stacked().covariates

    @property
    def arm(self) -> Ints:
        """Each row's arm: with two arms, 1 is treated. Rows of an outside target have -1."""
        return self._study.standardised.arm

    @property
    def dose(self) -> Floats | None:
        """Only for a method that supports `"dose"`: each row's, at mean 0 and SD 1.

        All rows are then in arm 0. The weights are to make the dose independent of `X`, and to keep
        the distribution of each.
        """
        study = self._study
        return None if study.arms.dose is None else study.standardised.dose[0]

    @property
    def arm_rows(self) -> tuple[Ints, ...]:
        """The positions of each arm's rows."""
        return self._study.arms.rows

    @property
    def sample_weight(self) -> Floats:
        """Positive, and about 1 on average. All ones unless the user gave sampling weights."""
        return self._study.standardised.sample_weight

    @cached_property
    def target(self) -> Floats | None:
        """The target population's weights over the rows, summing to 1, if the estimand has one."""
        study = self._study
        if study.target is None or study.population.outside is None:
            return study.target
        return read_only(np.append(np.zeros(len(study.rows)), study.target))

    @cached_property
    def rng(self) -> np.random.Generator:
        """The only source of randomness that a method should use."""
        return np.random.default_rng(self.seed)

    @cached_property
    def order(self) -> Ints:
        """A seeded shuffle of the rows that depends on their values and not their positions.

        Break ties, split and subsample in this order, so that sorting the data changes nothing.
        """
        return self._study.standardised.order(self.seed)

    def shuffled(self, rows: Ints, further: Floats) -> Ints:
        """Some of the rows, shuffled as `order` shuffles them all.

        Args:
            rows: Their positions.
            further: A number for each of them, by which rows of the same design are told apart.
        """
        return self._study.standardised.order(self.seed, rows, further)

    @property
    def duplicates(self) -> Ints:
        """Codes 0, 1, 2, … that are equal for the rows of one arm that have the same design."""
        return self._study.standardised.duplicates

    def category(self, name: str) -> Covariate:
        """A column of the user's data, in or outside the formula, read as a category.

        Args:
            name: The column's name.
        """
        self._require_rows(repr(name))
        return read_category(self._study, name, with_target=True)

    def numbers(self, name: str) -> Floats:
        """A numeric column of the user's data, in or outside the formula. It has no missing value.

        Args:
            name: The column's name, or an expression.
        """
        self._require_rows(repr(name))
        found = read_covariate(self._study, name, keep_missing=True, with_target=True)
        if found.levels is not None:
            raise BalanceError(f"{name!r} is a category, and a number is needed here.")
        if count := np.count_nonzero(~np.isfinite(found.values)):
            raise BalanceError(
                f"{name!r} is missing or infinite in {counted(count, 'row')}. Fill in the values, "
                "or leave those rows out."
            )
        return read_only(np.asarray(found.values, dtype=np.float64))

    def require_matched(self, weights: Floats, advice: str) -> None:
        """Raise an `UnmatchedError` that names the units of a fixed population without weight.

        Args:
            weights: One for each row.
            advice: A sentence on how the method could match more.
        """
        study = self._study
        if study.target is None or study.population.outside is not None:
            return
        if len(rows := np.flatnonzero((study.target > 0) & (weights == 0))):
            index = study.frame.index
            by_arm = (
                f"in arm {label!r}, at the index {listing(index[study.rows[own]].tolist())}"
                for code, label in enumerate(self.arm_labels)
                if len(own := rows[self.arm[rows] == code])
            )
            raise UnmatchedError(
                f"The {self.estimand} needs a match for each of its "
                f"{np.count_nonzero(study.target):,} units, and {len(rows):,} cannot be matched: "
                f'{"; ".join(by_arm)}. {advice} Or pass estimand="subset", for the effect among '
                "the treated that have a match."
            )

    def _require_rows(self, what: str) -> None:
        if self._study.population.margins is not None:
            raise BalanceError(
                f"This method, with these options, needs {what} in the target's own rows, and the "
                'target is published means. Give its rows, or use method="entropy".'
            )


def _decorrelation(X: Floats, cutoff: float) -> Floats:
    """The whitening matrix, without directions of under `cutoff` times the largest variance."""
    centre = np.full(len(X), 1 / len(X)) @ X
    return whitening(X, cutoff, cutoff * 1e-3 * len(X), centre) * float(np.sqrt(len(X)))
