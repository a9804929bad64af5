"""`read_partitions`: `read_study` for a Dask frame."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple, Self

import numpy as np
lazy from dask.dataframe.dispatch import make_meta

from balancekit.data.columns import Design
from balancekit.data.margins import Margins
from balancekit.data.moments import Moments
from balancekit.data.population import Population
from balancekit.data.study import Borrowed, Study
from balancekit.design.callers import Caller
from balancekit.design.categories import Category
from balancekit.design.evaluation import Learned, Scope
from balancekit.design.factors import filling_median, two_valued
from balancekit.design.missing import check_policy, judge_filling, observed_in
from balancekit.design.reading import left_out_warning
from balancekit.design.recipe import Recipe
from balancekit.design.request import Request, constant_notes
from balancekit.design.syntax import Expression
from balancekit.design.table import Table
from balancekit.partitions.excerpts import Census, Excerpt, Excerpter
from balancekit.partitions.graphs import Partition, Partitions
from balancekit.partitions.learning import Frame, afresh, learn_coding, learn_terms
from balancekit.partitions.outline import Outline, outline
from balancekit.partitions.rows import Coder, Piece, Rows, Selector
from balancekit.partitions.study import PartitionedStudy
from balancekit.support.arrays import Bools, Floats, Ints, split_by_arm
from balancekit.support.coded import dense_part, extremes, level_columns, wider
from balancekit.support.errors import BalanceError, warn
from balancekit.support.sketch import Sketch


class Described(NamedTuple):
    """A study before any of its design has been summed."""

    study: Study
    frame: Frame
    columns: set[str]
    coder: Coder
    census: Census
    excerpt: Partitions[Excerpt]
    outline: Outline


def describe_partitions(
    formula: str,
    data: Any,
    *,
    treated: object,
    outcome: str | Sequence[str] | None,
    sample_weight: str | None,
    margins: Margins | None,
    missing: str,
    estimand: str,
    caller: Caller,
    seed: int,
) -> Described:
    check_policy(missing)
    scope = Scope.learning(Table.of(make_meta(data)), caller)
    frame = Frame(data, scope.table.data)
    request = Request.read(
        formula, scope, outcome=outcome, sample_weight=sample_weight, margins=margins
    )
    for expression in request.terms.mentioned:
        scope.check_names(expression)
    while True:
        borrowed = scope.borrowed([*filter(None, [request.left]), *request.terms.factors])
        learned = Learned(scope.learned.coding, caller.lending(borrowed), scope.learned.constants)
        excerpter, columns = _learn(frame, request, learned, sample_weight, margins, missing, seed)
        kept = frame.read(columns).kept(excerpter, excerpter.merge)
        census = _with_rows(kept.reduce(itemgetter(0)), request)
        found = kept.reduce(partial(outline, request, excerpter, treated, margins, missing))
        if not found.further:
            break
        request = request.completed(found.further)
    left_out, rows = dict(+census.left_out), sum(length for _, length in census.lengths)
    if message := " ".join([*left_out_warning(left_out, rows), *found.warnings]):
        warn(message)
    study = Study(
        formula=request.formula,
        frame=frame.source.frame,
        rows=found.arms.codes,
        design=found.design,
        arms=found.arms,
        population=Population.of(estimand, found.arms, found.outside),
        sample_weight=np.empty(0),
        sample_weight_name=sample_weight,
        outcome=request.outcome,
        follow_up=request.follow_up,
        missing=missing,
        dot=request.dot if request.terms.has_dot else (),
        borrowed=Borrowed(scope.learned.constants, borrowed.functions),
        left_out=left_out,
        notes=(*found.warnings, *found.notes, *constant_notes(scope.learned.constants)),
    )
    coder = Coder(excerpter.selector, found.recipe, found.arms, census.weight / found.units.sum())
    return Described(study, frame, columns, coder, census, kept.map(itemgetter(1)), found)


def _learn(
    frame: Frame,
    request: Request,
    learned: Learned,
    sample_weight: str | None,
    margins: Margins | None,
    missing: str,
    seed: int,
) -> tuple[Excerpter, set[str]]:
    """Learn the terms. Also returns the columns that a pass over the design reads."""
    left, terms = request.left, request.terms.without_removed()
    published = [
        (name, isinstance(margins.values.get(name), dict))
        for name in (margins.variables if margins else ())
        if margins and name in frame.source.names
    ]
    figures = [Expression.of_column(name) for name, has_levels in published if not has_levels]
    # A column of text is read as arms by rules of its own.
    computed = [left] if left and (left.column is None or _is_number(frame, left.column)) else []
    learn_coding(frame, learned, [*computed, *terms.factors, *figures])
    selector = Selector(left, sample_weight, learned)
    learn_terms(frame, learned, computed, selector.whole)
    needed = frame.variables([left]) | ({sample_weight} if sample_weight else set())
    learn_terms(frame, learned, terms.factors, selector.table, needed)
    columns = needed | frame.variables(terms.factors)
    if missing == "drop":  # the terms are then learned again, from the complete rows
        selector, learned = replace(selector, complete=terms), afresh(learned)
        learn_terms(frame, learned, terms.factors, selector.table, columns)
    return Excerpter(selector, terms, learned, published, seed), columns | set(dict(published))


def _is_number(frame: Frame, name: str) -> bool:
    return frame.source.series(name).dtype.kind in "iuf"


def _with_rows(census: Census | None, request: Request) -> Census:
    if census is None:
        raise BalanceError("data= has no rows.")
    if not census.treatment.counts.any():
        reasons = " or ".join(+census.left_out)
        raise BalanceError(f"No row is left for {request.formula!r}: each has {reasons}.")
    return census


def summed(described: Described) -> PartitionedStudy:
    """With the medians that fill in missing values, and the design's moments."""
    study, frame, columns, coder, census, excerpt, found = described
    partitions = frame.read(columns)
    if found.subjects:
        coder = replace(coder, recipe=_filled(partitions, coder, found, study.missing))
    design = study.design
    doubtful = np.array([column.kind == "binary" for column in design.columns], dtype=bool)
    doubtful &= ~level_columns(design.matrix)
    totals = partitions.map(coder).reduce(partial(_Totals.of, len(study.arms), doubtful))
    study = replace(study, design=_with_kinds(design, np.flatnonzero(doubtful), totals.values))
    return PartitionedStudy.of(
        study, frame, columns, coder, census, excerpt, found.units, totals.moments, totals.ends
    )


def _filled(partitions: Partitions[Partition], coder: Coder, found: Outline, policy: str) -> Recipe:
    factors, recipe = list(found.subjects), coder.recipe
    rows = partitions.map(coder.selector.rows)
    observed, sketches = rows.reduce(partial(_observed, coder, factors))
    if policy == "auto":
        judge_filling(zip(found.subjects.values(), observed, strict=True), found.units)
    medians = {
        factor: np.reshape(list(map(filling_median, own)), recipe.medians[factor].shape)
        for factor, own in zip(factors, sketches, strict=True)
        if own
    }
    return replace(recipe, medians=recipe.medians | medians)


def _observed(
    coder: Coder, wanted: Sequence[Expression], rows: Rows
) -> tuple[list[Moments | Ints], list[list[Sketch]]]:
    """For each factor: its values by arm, and for a number, a sketch of each of its columns."""
    factors, arm = coder.factors(rows), coder.arm(rows)
    values = [factors.values[factor] for factor in wanted]
    columns = (
        np.empty((0, 0)) if isinstance(own, Category) else own.reshape(len(own), -1).T
        for own in values
    )
    sketches = [[Sketch.of(x[np.isfinite(x)]).thinned() for x in own] for own in columns]
    return [observed_in(own, arm, len(coder.arms)) for own in values], sketches


@dataclass(frozen=True, eq=False)
class _Totals:
    moments: Moments
    """By arm, under the sampling weights."""
    ends: Floats
    values: list[frozenset[float] | None]
    """Of each column that has two values in the excerpt: all that it has, or None if more."""

    @classmethod
    def of(cls, arms: int, doubtful: Bools, piece: Piece) -> Self:
        matrix, block = piece.design.matrix, piece.block
        ends = extremes(matrix)
        dense, at = dense_part(matrix).T, np.cumsum(~level_columns(matrix)) - 1
        values = [
            frozenset(ends[:, j]) if two_valued(dense[at[j]]) else None
            for j in np.flatnonzero(doubtful)
        ]
        by_arm = split_by_arm(block.arm, block.sample_weight, arms)
        return cls(Moments.of(matrix, by_arm), ends, values)

    def __add__(self, other: _Totals) -> _Totals:
        pairs = zip(self.values, other.values, strict=True)
        values = [a | b if a and b and len(a | b) <= 2 else None for a, b in pairs]
        return _Totals(self.moments + other.moments, wider(self.ends, other.ends), values)


def _with_kinds(
    design: Design, doubtful: Ints, values: Sequence[frozenset[float] | None]
) -> Design:
    columns = list(design.columns)
    for j, own in zip(doubtful.tolist(), values, strict=True):
        columns[j] = columns[j] if own else replace(columns[j], kind="continuous")
    return replace(design, columns=tuple(columns))
