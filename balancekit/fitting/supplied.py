"""Weights made elsewhere, behind the same contract as a method's."""

from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from balancekit.contract.balancer import CAPABILITIES, ESTIMANDS, Solution
from balancekit.contract.problem import Problem
from balancekit.data.sets import Memberships, matched_arm, weights_of_sets
from balancekit.data.study import Study
from balancekit.support.arrays import Floats, Ints
from balancekit.support.errors import BalanceError
from balancekit.support.messages import listing, unknown

_EVERYTHING = tuple(capability for capability in CAPABILITIES if capability != "outcome")
_NO_SET = (-1, "-1", "", " ", ".", "NA")  # what other programs write for an unmatched unit
_FROM_SETS = ("subset", "ATT", "ATC", "ATE")


@dataclass(frozen=True)
class Unweighted:
    """The data as it is, under its sampling weights alone."""

    name = "unweighted"
    estimands = ESTIMANDS
    supports = _EVERYTHING

    def solve(self, problem: Problem) -> Solution:
        return Solution(problem.sample_weight, rule=attrgetter("sample_weight"))


@dataclass(frozen=True, eq=False)
class SuppliedWeights:
    """Weights that the user supplied."""

    name = "supplied"
    estimands = ESTIMANDS
    supports = _EVERYTHING

    _weights: Floats | None
    """Without any, they follow from `_pairs`."""
    _pairs: Ints | None = None
    _memberships: Ints | None = None

    def solve(self, problem: Problem) -> Solution:
        pairs, notes = self._pairs, []
        matched = pairs is not None or self._memberships is not None
        if pairs is not None:
            pairs = np.pad(pairs, (0, len(problem.arm) - len(pairs)), constant_values=-1)
        if self._weights is None:
            assert pairs is not None
            focal = 1 if problem.target is None and len(problem.arm_rows) == 2 else problem.focal
            weights = weights_of_sets(pairs, problem.arm, problem.sample_weight, focal)
            problem.require_matched(weights, "Give each of them a set.")
        else:
            weights = np.pad(self._weights, (0, len(problem.arm) - len(self._weights)))
        for label, rows in zip(problem.arm_labels, problem.arm_rows, strict=True):
            if not weights[rows].any():
                raise BalanceError(f"Every weight of arm {label!r} is zero.")
        if problem.focal is not None:
            rows = problem.arm_rows[problem.focal]
            # Final weights would follow the sampling weights in the arm that is the target.
            if np.ptp(weights[rows]) == 0 and np.ptp(problem.sample_weight[rows]) > 0:
                weights = weights * problem.sample_weight
                notes.append(
                    "The weights lacked the sampling weights, and were multiplied by them."
                )
        reason = "the weights were made elsewhere, so they cannot be fitted again"
        return Solution(
            weights,
            notes=notes,
            pairs=pairs,
            memberships=self._memberships,
            focal=matched_arm(problem.arm_rows, weights / problem.sample_weight)
            if matched
            else None,
            no_bootstrap=reason,
        )


def read_supplied(
    study: Study, weights: str | ArrayLike | None, sets: str | ArrayLike | None
) -> SuppliedWeights:
    """The arguments of `from_weights`. Either may be absent."""
    values = None if weights is None else _read_weights(study, weights)
    if sets is None:
        return SuppliedWeights(values)
    labels = _by_row(study, sets, "sets")
    reused = labels.dtype == object and any(map(pd.api.types.is_list_like, labels))
    labels = (labels.explode() if reused else labels).dropna()
    labels = labels[~labels.isin(_NO_SET)]
    if values is not None:
        labels = labels[values[labels.index] > 0]
    if labels.empty:
        raise BalanceError("sets= is missing in every row that takes part.")
    members = Memberships(labels.index.to_numpy(), pd.factorize(labels, sort=True)[0])
    if values is None and (reused or study.population.estimand not in _FROM_SETS):
        raise BalanceError(
            "Weights follow from sets= only if no unit is in several sets, and for the estimands "
            f"{listing(_FROM_SETS)}. Pass weights= too."
        )
    matched = np.bincount(members.rows, minlength=len(study.rows)) if values is None else values
    if fault := members.fault(study.arms, matched.astype(np.float64)):
        raise BalanceError(
            f"sets= has {fault}. Each set must hold every arm, and only rows of weight 0 may be in "
            "none. For groups that are not matched sets, use effect(cluster=)."
        )
    if reused:
        return SuppliedWeights(values, None, np.unique(np.column_stack(members), axis=0))
    pairs = np.full(len(study.rows), -1, dtype=np.intp)
    pairs[members.rows] = members.sets
    return SuppliedWeights(values, pairs)


def _by_row(study: Study, given: Any, argument: str) -> "pd.Series[Any]":
    """A column's name, a Series on the data's index, or values in the data's order."""
    frame = study.frame
    if isinstance(given, str):
        if given not in frame.columns:
            raise unknown("column", given, frame.columns)
        given = frame[given]
    shape = (len(given),) if isinstance(given, list | tuple) else np.shape(given)
    if shape != (len(frame),):
        raise BalanceError(f"{argument}= has shape {shape}, but the data has {len(frame):,} rows.")
    if isinstance(given, pd.Series) and not given.index.equals(frame.index):
        raise BalanceError(
            f"The index of {argument}= differs from the data's. Reindex it, or pass "
            f"{argument}.to_numpy() if the two are in the same order."
        )
    values = pd.Series(given if isinstance(given, list | tuple) else np.asarray(given))
    return values.iloc[study.rows].reset_index(drop=True)


def _read_weights(study: Study, weights: str | ArrayLike) -> Floats:
    given = pd.to_numeric(_by_row(study, weights, "weights"), errors="coerce")
    values: Floats = given.to_numpy(np.float64, na_value=np.nan)
    if count := np.count_nonzero(~(np.isfinite(values) & (values >= 0))):
        raise BalanceError(
            f"{count:,} of weights= are negative, missing, infinite or not numbers. "
            "Give 0 to a row that is to be left out."
        )
    return values
