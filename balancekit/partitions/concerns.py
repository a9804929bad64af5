"""The warnings about a partitioned study's weights, in the words of those for a frame in memory."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from balancekit.contract.balancer import BlockSolution
from balancekit.data.arms import Arms
from balancekit.data.columns import Design
from balancekit.design.factors import two_valued
from balancekit.diagnostics.concerns import imbalance_concerns, size_concerns
from balancekit.diagnostics.outliers import SharedRows, outlier_concerns, suspect_columns
from balancekit.diagnostics.overlap import Levels, common_range, overlap_concerns
from balancekit.diagnostics.shapes import shape_concerns
from balancekit.partitions.balance import PartitionedFit, checked_weights
from balancekit.partitions.excerpts import Excerpt
from balancekit.partitions.rows import ROWS_IN_A_PARTITION, Coder, Piece
from balancekit.support.arrays import Floats, Ints
from balancekit.support.coded import extremes, wider


def concerns(fit: PartitionedFit) -> list[str]:
    """Shapes are compared on the excerpt, which also shows where overlap needs a closer look."""
    study, arms, totals = fit.study, fit.sample.arms, fit.totals
    scaling, units = study.scaling, study.units.tolist()
    means, goal = (
        (own[..., study.varying] - scaling.center) / scaling.scale
        for own in (totals.moments.means, study.goal)
    )
    found = imbalance_concerns(
        study.columns, means, goal if study.focal is None else None, lambda: study.smd_scale
    )
    sizes = size_concerns(arms, units, study.effective_sizes, totals.moments.effective_sizes)
    if arms.is_one_sample:
        return [*found, *sizes, *fit.solution.concerns]
    examine = partial(_examined, study.coder, fit.solution, fit.sample.study.design)
    shapes, suspects = study.excerpt.reduce(examine)
    return [
        *found,
        *shapes,
        *_outliers(fit),
        *sizes,
        *_overlap(fit, suspects),
        *fit.solution.concerns,
    ]


def _examined(
    coder: Coder, solution: BlockSolution, outline: Design, excerpt: Excerpt
) -> tuple[list[str], list[str]]:
    """Warnings of unequal shapes, and the variables on which the excerpt's arms do not overlap."""
    piece = coder(excerpt.partition)
    assert piece is not None
    design, arms = piece.design, replace(coder.arms, codes=piece.block.arm)
    weights = checked_weights(solution, piece) * excerpt.sampled
    suspects = []
    for own in design.covariates:
        if own.levels is None:
            low, high = common_range(own.values, arms.rows)
            suspects += [own.name] * (low >= high)
        elif any(len(np.unique(own.values[rows])) < len(own.levels) for rows in arms.rows):
            suspects.append(own.name)
    if not all(weights[rows].any() for rows in arms.rows):
        return [], suspects
    return shape_concerns(replace(design, columns=outline.columns), arms, weights), suspects


def _outliers(fit: PartitionedFit) -> list[str]:
    study, totals = fit.study, fit.totals.moments.totals
    ends, share = study.ends[:, study.varying], float((fit.totals.largest / totals).max())
    suspects = suspect_columns(study.columns, study.scaling, ends, int(study.units.sum()), share)
    starts = np.zeros(study.census.lengths[-1][0] + 1, dtype=np.intp)
    numbers, lengths = np.array(study.census.lengths).T
    starts[numbers] = lengths.cumsum() - lengths
    rows = fit.own.map(partial(_shared, fit.solution, totals, starts))
    return outlier_concerns(rows, suspects, study.scaling.center, study.columns, len(totals))


def _shared(solution: BlockSolution, totals: Floats, starts: Ints, piece: Piece) -> SharedRows:
    (number, within), arm = np.divmod(piece.keys, ROWS_IN_A_PARTITION), piece.block.arm
    shares = checked_weights(solution, piece) / totals[arm]
    return SharedRows(piece.block.values, arm, shares, starts[number] + within)


_Seen = tuple[Counter[tuple[int, str | float]] | None, Floats]
"""A variable's rows by arm and value, unless it is a number with over two; and each arm's range."""


def _overlap(fit: PartitionedFit, names: Sequence[str]) -> list[str]:
    if not names:
        return []
    study, arms = fit.study, fit.sample.arms
    levels = {own.name: own.levels for own in fit.sample.study.design.covariates}
    categories, apart = [], []
    seen = fit.own.reduce(partial(_seen, arms, names), _together)
    for name, (counts, ranges) in zip(names, seen, strict=True):
        values: Sequence[str | float] = levels[name] or sorted({value for _, value in counts or ()})
        if counts is not None and (levels[name] or len(values) == 2):
            table = np.array([[counts[arm, value] for value in values] for arm in range(len(arms))])
            present = table.any(axis=0) if study.focal is None else table[study.focal] > 0
            titles = [own if isinstance(own, str) else f"{own:.15g}" for own in values]
            categories.append(Levels(name, titles, table, present))
        elif ranges[:, 0].max() > ranges[:, 1].min():
            apart.append(name)
    return overlap_concerns(arms, study.units.tolist(), categories, apart)


def _seen(arms: Arms, names: Sequence[str], piece: Piece) -> list[_Seen]:
    covariates, found = {own.name: own for own in piece.design.covariates}, list[_Seen]()
    for own in map(covariates.__getitem__, names):
        by_arm = [own.values[piece.block.arm == arm] for arm in range(len(arms))]
        counts: Counter[tuple[int, str | float]] | None = None
        if own.levels is not None or two_valued(own.values.astype(np.float64)):
            counts = Counter(
                {
                    (arm, own.levels[value] if own.levels else value): count
                    for arm, values in enumerate(by_arm)
                    for value, count in zip(
                        *(x.tolist() for x in np.unique_counts(values)), strict=True
                    )
                }
            )
        found.append(
            (counts, np.array([extremes(values[:, None].astype(np.float64)) for values in by_arm]))
        )
    return found


def _together(first: list[_Seen], second: list[_Seen]) -> list[_Seen]:
    return [
        (None if mine is None or theirs is None else mine + theirs, wider(one, other))
        for (mine, one), (theirs, other) in zip(first, second, strict=True)
    ]
