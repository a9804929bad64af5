"""`BlockProblem`: what a balancer is told of rows that it may only sum over."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import NoReturn

import numpy as np
import pandas as pd
lazy from tqdm import tqdm

from balancekit.data.basis import Basis, Scaling
from balancekit.data.block import Block
from balancekit.data.columns import Column
from balancekit.data.study import Study
from balancekit.support.arrays import Floats
from balancekit.support.blocks import Blocks
from balancekit.support.progress import Show, progress_bar

LEAST_VARIANCE = 1e-11
"""A direction with under this share of the largest variance is collinearity, up to rounding."""
WELL_CONDITIONED = 1e-3
"""If a subsample has no direction below this share, its axes serve for all rows."""


class BlockProblem(ABC):
    """A problem whose rows may be on a cluster. A `Problem` is one, with a single block.

    Examples:
        >>> problem.rows, problem.arm_sizes.tolist()
        (500, [218.0, 282.0])
    """

    _study: Study
    _show_progress: Show

    @property
    def estimand(self) -> str:
        """`"ATE"`, `"ATT"`, `"ATC"`, `"ATO"`, `"subset"`, or `"target"` for an outside one."""
        return self._study.population.estimand

    @property
    @abstractmethod
    def columns(self) -> tuple[Column, ...]:
        """The name, source term and kind of each column that varies."""

    @property
    def all_columns(self) -> tuple[Column, ...]:
        """`columns`, and also those that are constant here, as some are within one stratum."""
        return self._study.design.columns

    @property
    def variables(self) -> tuple[str, ...]:
        """The names of the variables behind the design."""
        return tuple(covariate.name for covariate in self._study.design.covariates)

    @property
    @abstractmethod
    def scaling(self) -> Scaling:
        """The columns' means and SDs, from which a `Basis` is made."""

    @property
    @abstractmethod
    def smd_scale(self) -> Floats:
        """For each standardised column, the SD by which the balance table divides differences."""

    @property
    def arm_labels(self) -> tuple[object, ...]:
        """The treatment's own values, by arm code, for messages."""
        return self._study.arms.labels

    @property
    def focal(self) -> int | None:
        """The arm that is itself the target, under the ATT or ATC."""
        return self._study.population.focal

    @property
    def moving_arms(self) -> list[int]:
        """The arms to be reweighted: all but the focal one."""
        return self._study.population.moving_arms(self._study.arms)

    @property
    def target_is_means(self) -> bool:
        """Whether the outside target is published figures. Its rows then give only `target @ X`."""
        return self._study.population.is_means

    @property
    def has_outcome(self) -> bool:
        """Whether the user named one."""
        return self._study.outcome is not None

    @property
    @abstractmethod
    def rows(self) -> int:
        """The number of rows, with those of an outside target."""

    @property
    @abstractmethod
    def arm_sizes(self) -> Floats:
        """Each arm's total sampling weight."""

    @property
    @abstractmethod
    def effective_sizes(self) -> Floats:
        """Each arm's effective sample size under the sampling weights."""

    @property
    def target_size(self) -> float:
        """The total sampling weight of the target population."""
        if (outside := self._study.population.outside) is not None:
            return float(outside.sample_weight.sum())
        return float(self.arm_sizes.sum() if self.focal is None else self.arm_sizes[self.focal])

    @property
    @abstractmethod
    def blocks(self) -> Blocks[Block]:
        """The rows."""

    @property
    @abstractmethod
    def pilot(self) -> Blocks[Block] | None:
        """Of many rows, a subsample that stands for them all, on which a solver finds its start."""

    @abstractmethod
    def arm_means(self, basis: Basis) -> Floats:
        """Arms by a basis's columns: their means under the sampling weights.

        Args:
            basis: Such as `regression`.
        """

    @abstractmethod
    def target_means(self, basis: Basis) -> Floats:
        """The means of a basis's columns in the target, for an estimand that has one.

        Args:
            basis: Such as `regression`.
        """

    @cached_property
    def regression(self) -> Basis:
        """Well-conditioned columns that span the design."""
        scaling = self.scaling
        at = np.flatnonzero(scaling.is_level)
        factors = np.ones(len(at))
        if len(at):  # each sparse term's commonest level is its reference
            terms = [self.columns[j].source for j in at]
            factors[pd.Series(scaling.center[at]).groupby(terms).idxmax()] = 0.0
        return scaling.basis(self._decorrelation(), factors)

    @abstractmethod
    def _decorrelation(self) -> Floats:
        """The matrix that whitens the standardised columns, other than the sparse ones."""

    def progress(self, label: str, total: float | None = None) -> "tqdm[NoReturn]":
        """A progress bar: `with problem.progress("Solving", 50) as bar: bar.update()`.

        Args:
            label: The text beside the bar.
            total: The number of steps, if it is known.
        """
        return progress_bar(self._show_progress, label, total)
