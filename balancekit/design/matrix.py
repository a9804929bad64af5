"""The design: each term's columns, counted and named before any is built."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import product
from typing import Final

import numpy as np

from balancekit.data.columns import Column, Covariate, Design
from balancekit.design.factors import Factors, two_valued
from balancekit.design.formula import Terms
from balancekit.design.operators import require_squarable
from balancekit.design.syntax import Expression
from balancekit.support.arrays import Bools, Floats, Ints
from balancekit.support.coded import Coded, Matrix
from balancekit.support.errors import BalanceError
from balancekit.support.memory import require_memory
from balancekit.support.messages import listing

MANY_LEVELS = 50
"""A term of categories alone that has more columns than this is kept sparse."""
_MOST_COLUMNS = 1_000_000
_FEWER = "Drop terms, or merge levels, as lump() does."

_Factor = tuple[str, Floats | Covariate]


def build_matrix(
    formula: Terms,
    filled: Mapping[Expression, Floats | Covariate],
    indicators: Mapping[str, tuple[str, Bools]],
    rows: int,
) -> tuple[Matrix, tuple[Column, ...], dict[str | None, Floats | Covariate]]:
    """The values, the columns, and by name each variable that is a term on its own.

    `indicators` holds the columns that mark missing values, each with its source term.
    """
    present = set(map(frozenset, formula.products))

    def coded(factor: Expression, term: tuple[Expression, ...]) -> _Factor:
        value = filled[factor]
        # As in R, x:I(z > 0) has a slope for either side unless x is a term as well.
        lacks_margin = len(term) > 1 and frozenset(term) - {factor} not in present
        if lacks_margin and factor.logical and isinstance(value, np.ndarray) and value.ndim == 1:
            value = Covariate(factor.text, value.astype(np.intp), ("FALSE", "TRUE"))
        return factor.text, value

    terms = [[coded(factor, term) for factor in term] for term in formula.products]
    sources = [":".join(name for name, _ in term) for term in terms]
    widths = [1 if _is_pair(term) else math.prod(_width(v) for _, v in term) for term in terms]
    sparse = [
        width > MANY_LEVELS and all(isinstance(value, Covariate) for _, value in term)
        for term, width in zip(terms, widths, strict=True)
    ]
    room = [*zip(sources, widths, sparse, strict=True), *((name, 1, False) for name in indicators)]
    values = allocate(rows, formula.text, room)
    columns: list[Column] = []
    alone: dict[str | None, Floats | Covariate] = {}
    cells: list[Ints] = []
    levels = 0
    for typed, term, (source, width, is_sparse) in zip(formula.products, terms, room, strict=False):
        out = values[:, len(columns) - levels :]
        if is_sparse:
            cell, named = _cells(term, source)
            cells.append(cell + levels)
            columns, levels = columns + named, levels + width
        else:
            columns += _write_term(term, source, out)
        if len(term) == 1:
            alone[typed[0].column] = term[0][1] if isinstance(term[0][1], Covariate) else out[:, 0]
    for name, (source, missing) in indicators.items():
        values[:, len(columns) - levels] = missing
        columns.append(Column(name, source, "binary"))
    if not cells:
        return values, uniquely_named(columns), alone
    is_level = np.repeat([own[2] for own in room], [own[1] for own in room])
    return Coded.of_codes(values, np.column_stack(cells), is_level), uniquely_named(columns), alone


def constant_terms(factors: Factors, design: Design) -> tuple[list[str], list[str]]:
    """Sentences on the terms that do not vary: those that were typed, and those from `.`."""
    columns = zip(design.columns, design.varying, strict=True)
    varying = {column.source for column, varies in columns if varies}
    typed, constant = set(factors.terms.mentioned), (list[str](), list[str]())
    for term in factors.terms.products:
        if (source := ":".join(factor.text for factor in term)) not in varying:
            constant[typed.isdisjoint(term)].append(source)
    named, swept = (
        [f"The same in every row, so nothing is adjusted for: the constant {listing(names)}."]
        if names
        else []
        for names in constant
    )
    return named, swept


def require_linear(design: Design) -> None:
    """Refuse nonlinear terms, whose means a target of published means does not determine."""
    columns = zip(design.columns, design.nonlinear(), strict=True)
    if sources := dict.fromkeys(column.source for column, nonlinear in columns if nonlinear):
        raise BalanceError(
            f"The target is one row of published means, which do not give the mean of "
            f"{listing(sources)}. For a square, give the SD in bk.Margins. Make any other term a "
            "column of the data, with its own mean in the target; or give the target's own rows."
        )


def allocate(rows: int, whole: str, terms: Sequence[tuple[str, int, bool]]) -> Floats:
    """An empty matrix for the terms that are not sparse, if memory allows for a solver's copies.

    Each term is its name, its width, and whether it is sparse.
    """
    total = sum(width for _, width, _ in terms)
    dense = sum(width for _, width, sparse in terms if not sparse)
    # A column's name and record cost about as much as 60 values, and a row's weights 50.
    costs = [60 * width + 6 * rows * (2 if sparse else width) for _, width, sparse in terms]
    cause = f"{whole!r} expands to {len(terms):,} terms"
    if terms and 10 * max(costs) >= sum(costs):
        source, widest, _ = terms[costs.index(max(costs))]
        cause = f"The term {source!r} makes {widest:,} of them"
    what = f"A design of {rows:,} rows and {total:,} columns"
    if total > _MOST_COLUMNS:
        raise BalanceError(f"{what} is past the limit of {_MOST_COLUMNS:,}. {cause}. {_FEWER}")
    require_memory(sum(costs) + 50 * rows, what, f"{cause}. {_FEWER}")
    return np.empty((rows, dense), order="F")


def write_product(
    out: Floats, name: str, source: str, parts: Sequence[Floats | Bools], own: int | None = None
) -> Column:
    """Write the product of `parts` to `out`.

    Its kind is judged on the first `own` rows, since a target's may hold a 0/1 column's mean.
    """
    out[:] = parts[0]
    with np.errstate(over="ignore", invalid="ignore"):
        for part in parts[1:]:
            out *= part
    if len(parts) > 1:
        require_squarable(out, f"The term {source!r}")
    return Column(name, source, "binary" if two_valued(out[:own]) else "continuous")


def uniquely_named(columns: Iterable[Column]) -> tuple[Column, ...]:
    """A column of the data can be called `race[black]` too. The later one is then numbered."""
    taken: set[str] = set()

    def unique(name: str) -> str:
        candidate, copy = name, 1
        while candidate in taken:
            copy += 1
            candidate = f"{name} ({copy})"
        taken.add(candidate)
        return candidate

    names = ((c, unique(c.name), c.complement and unique(c.complement)) for c in columns)
    return tuple(Column(name, c.source, c.kind, complement) for c, name, complement in names)


def _write_term(term: list[_Factor], source: str, out: Floats) -> Iterator[Column]:
    name, first = term[0]
    if len(term) == 1 and isinstance(first, Covariate):
        names, pair = [f"{name}[{level}]" for level in first.levels or ()], _is_pair(term)
        for code in range(pair, len(names)):
            out[:, code - pair] = first.values == code
            yield Column(names[code], source, "level", names[0] if pair else None)
        return
    # A product keeps every level, even of two, so that it does not depend on a reference level.
    for j, parts in enumerate(product(*(_parts(*factor) for factor in reversed(term)))):
        names, values = map(list, zip(*reversed(parts), strict=True))  # the first varies fastest
        yield write_product(out[:, j], ":".join(names), source, values)


def _cells(term: list[_Factor], source: str) -> tuple[Ints, list[Column]]:
    """For a term of categories: the column in which each row has its 1, and the columns."""
    cell, names = np.zeros(1, dtype=np.intp), [""]
    for name, value in reversed(term):  # the first varies fastest
        assert isinstance(value, Covariate)
        levels = value.levels or ()
        cell = cell * len(levels) + value.values.astype(np.intp, copy=False)
        names = [f":{name}[{level}]{later}" for later in names for level in levels]
    kind: Final = "level" if len(term) == 1 else "binary"
    return cell, [Column(name[1:], source, kind) for name in names]


def _parts(name: str, value: Floats | Covariate) -> list[tuple[str, Floats | Bools]]:
    if isinstance(value, Covariate):
        levels = enumerate(value.levels or ())
        return [(f"{name}[{level}]", value.values == code) for code, level in levels]
    if value.ndim == 2:
        return [(f"{name}[{j + 1}]", column) for j, column in enumerate(value.T)]
    return [(name, value)]


def _width(value: Floats | Covariate) -> int:
    return len(value.levels or ()) if isinstance(value, Covariate) else math.prod(value.shape[1:])


def _is_pair(term: list[_Factor]) -> bool:
    """Whether the term is a two-level category, which needs just one column."""
    value = term[0][1]
    return len(term) == 1 and isinstance(value, Covariate) and _width(value) == 2
