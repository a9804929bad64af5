"""The functions that a formula can call, under R's names and with R's arguments."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from itertools import pairwise
from typing import Any

import numpy as np

from balancekit.design import bases
from balancekit.design.categories import Category, Variable, is_missing, label, plain
from balancekit.design.columns import numbers_in
from balancekit.design.level_counts import LevelCounts
from balancekit.design.observed import Seen, sd
from balancekit.design.operators import is_na_constant, level_code, numbers, truth
from balancekit.design.state import TermState
from balancekit.support.arrays import Bools, Floats
from balancekit.support.errors import BalanceError
from balancekit.support.messages import listing
from balancekit.support.ranges import COUNT, Range

LONGEST_LIST = 1_000_000
_SHARE = Range("a share of the rows, such as 0.01", above=0, below=1)
_FEWEST_IN_A_LEVEL = 20  # by default, lump() merges levels with fewer rows


def factor(x: Any, levels: Any = None, labels: Any = None, ordered: bool = False) -> Category:
    category = x if isinstance(x, Category) else Category.of(np.asarray(x))
    if levels is not None:
        codes = {label(level): code for code, level in enumerate(levels)}
        if unlisted := [level for level in category.used().levels if level not in codes]:
            raise BalanceError(f"Its levels leave out {listing(unlisted)}.")
        category = category.recode((codes.get(level, -1) for level in category.levels), levels)
    if labels is not None:
        if len(labels) != len(category.values):
            raise BalanceError(f"It has {len(category.values)} levels and {len(labels)} labels.")
        distinct = list(dict.fromkeys(labels))
        category = category.recode(map(distinct.index, labels), distinct)
    return replace(category, declared=True, ordered=ordered or category.ordered)


def relevel(x: Any, ref: Any) -> Category:
    category = factor(x)
    first = level_code(category, ref)
    return category.keep(sorted(range(len(category.values)), key=lambda code: code != first))


def lump(
    state: TermState,
    x: Category,
    n: Any = None,
    *,
    min: Any = None,
    prop: Any = None,
    other: Any = "Other",
) -> Category:
    """Rare levels as one, which also takes any level that is new in another frame.

    A level stays if it is among the `n` commonest, ties included, has `min` rows, and has the
    share `prop` of them.
    """
    for name, value, allowed in (("n", n, COUNT), ("min", min, COUNT), ("prop", prop, _SHARE)):
        if value is not None:
            allowed.check(name, plain(value))
    least = min or (_FEWEST_IN_A_LEVEL if n is None and prop is None else 1)

    def common(seen: LevelCounts) -> list[Any]:
        counts = seen.counts
        nth = np.sort(counts)[-int(n) :][0] if n and len(counts) else 0
        kept = np.flatnonzero(counts >= max(least, nth, (prop or 0) * counts.sum()))
        return [seen.levels.values[k] for k in kept if seen.levels.levels[k] != label(other)]

    values = [*state.of_levels(x, common), other]
    codes = {label(value): code for code, value in enumerate(values)}
    lumped = x.recode((codes.get(level, len(values) - 1) for level in x.levels), values)
    return replace(lumped, declared=True, ordered=False)


def interaction(*variables: Any) -> Category:
    def cross(left: Category, right: Category) -> Category:
        width = len(right.values)
        cells = np.where(
            is_missing(left) | is_missing(right), np.nan, left.codes * width + right.codes
        )
        found = Category.of(cells)
        pairs = (divmod(int(cell), width) for cell in found.values)
        return Category(
            found.codes, tuple(f"{left.levels[a]}.{right.levels[b]}" for a, b in pairs), True
        )

    return reduce(cross, map(factor, variables))


def cut(
    state: TermState,
    x: Any,
    breaks: Any,
    labels: Any = None,
    include_lowest: bool = False,
    right: bool = True,
) -> Variable:
    x, edges = numbers(x), np.sort(numbers(breaks), axis=None)
    if len(edges) == 1:
        low, high = state.statistic(x, lambda seen: seen.ends)
        edges = np.linspace(low, high, _listable(edges[0]) + 1)
        edges[[0, -1]] += np.array([-1, 1]) * (high - low) / 1000
    if len(edges) < 2 or not (np.diff(edges) > 0).all():
        raise BalanceError(f"Its breaks must be distinct, but are {listing(edges.tolist())}.")
    codes = np.searchsorted(edges, x, side="left" if right else "right") - 1
    brackets = [list("(]" if right else "[)") for _ in edges[1:]]
    if include_lowest:
        end = 0 if right else -1
        codes[x == edges[end]] = 0 if right else len(edges) - 2
        brackets[end] = list("[]")
    codes[np.isnan(x)] = -1
    if outside := np.count_nonzero(((codes < 0) | (codes == len(brackets))) & ~np.isnan(x)):
        raise BalanceError(
            f"{outside:,} values lie outside its breaks. Widen them, or add include.lowest=TRUE."
        )
    ranges = zip(brackets, pairwise(edges), strict=True)
    names = tuple(f"{left}{low:.12g},{high:.12g}{end}" for (left, end), (low, high) in ranges)
    binned = Category(codes, names, True)
    return as_numeric(binned) if labels is False else factor(binned, labels=labels)


def ifelse(state: TermState, test: Any, yes: Any, no: Any) -> Variable:
    test = truth(test)
    state.set_to_na += [test == side for side, own in ((1, yes), (0, no)) if is_na_constant(own)]
    if not any(isinstance(branch, str | Category) for branch in (yes, no)):
        return np.where(test == 1, numbers(yes), np.where(test == 0, numbers(no), np.nan))
    yes, no = (b.objects() if isinstance(b, Category) else np.asarray(b, object) for b in (yes, no))
    return Category.of(np.where(test == 1, yes, np.where(test == 0, no, np.array(None))))


def as_numeric(x: Any) -> Floats:
    """A category's labels if they are numbers, or else its levels' positions from 1."""
    if not isinstance(x, Category):
        return numbers(x)
    if (spelt := numbers_in(x.levels)) is not None:
        return x.spread(spelt)
    if not x.declared:
        raise BalanceError(
            f"The labels {listing(x.levels, 4)} are not numbers. Give their order with "
            "as.numeric(factor(x, levels=c(...)))."
        )
    return x.spread(np.arange(1, len(x.values) + 1))


def rounded(x: Any, digits: int = 0) -> Floats:
    """R's `round`: the nearer of the two candidates in floating point, with ties to even."""
    x, unit = numbers(x), 10.0**digits
    steps = np.floor(x * unit)
    down, up = steps / unit, np.ceil(x * unit) / unit
    lower: Bools = (x - down < up - x) | ((x - down == up - x) & (steps % 2 == 0))
    return np.asarray(np.where(lower, down, up))


def concatenate(*items: Any) -> list[Any]:
    return [one for item in items for one in (item if np.ndim(item) else [item])]


def seq(start: float, to: float, by: float | None = None) -> list[float]:
    step = by or (1 if to >= start else -1)
    count = _listable((to - start) / step + 1 + 1e-10)
    return [start + step * k for k in range(count)]


def _listable(count: float) -> int:
    if count > LONGEST_LIST:
        raise BalanceError(
            f"It lists {count:,.0f} values, and the limit is {LONGEST_LIST:,}. For a range of "
            "numbers, compare with its ends, as in x >= 1 & x <= 10."
        )
    return int(count)


def _elementwise(function: Callable[[Floats], Any]) -> Callable[[Any], Any]:
    return lambda x: function(numbers(x))


def _summary(function: Callable[[Seen], Any]) -> Callable[..., float]:
    return lambda state, x, *, na_rm=True: float(state.statistic(x, function))


_SAME_IN_NUMPY = "sqrt exp expm1 log2 log10 log1p abs sign floor trunc sin cos tan tanh asinh"

FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: _elementwise(getattr(np, name)) for name in _SAME_IN_NUMPY.split()},
    "I": lambda x: x,
    "log": lambda x, base=math.e: np.log(numbers(x)) / np.log(numbers(base)),
    "exp10": _elementwise(lambda x: 10**x),
    "ceiling": _elementwise(np.ceil),
    "plogis": _elementwise(lambda x: 1 / (1 + np.exp(-x))),
    "qlogis": _elementwise(lambda p: np.log(p / (1 - p))),
    "round": rounded,
    "pmin": lambda *xs: reduce(np.minimum, map(numbers, xs)),
    "pmax": lambda *xs: reduce(np.maximum, map(numbers, xs)),
    "is.na": lambda x: is_missing(x).astype(np.float64),
    "as.numeric": as_numeric,
    "as.integer": lambda x: np.trunc(as_numeric(x)),
    "as.logical": truth,
    "as.Date": numbers,
    "c": concatenate,
    "seq": seq,
    "relevel": relevel,
    "interaction": interaction,
}

CATEGORY_MAKERS: dict[str, Callable[..., Category]] = {
    **dict.fromkeys(("factor", "as.factor", "as.character"), factor),
    "C": lambda x, levels=None: factor(x, levels),
    "ordered": partial(factor, ordered=True),
    "lump": lump,
}
"""These take a column's values as labels, even if they look like numbers."""

STATEFUL_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "poly": bases.poly,
    "bs": bases.bs,
    "ns": bases.ns,
    "scale": bases.scale,
    "center": lambda state, x: bases.scale(state, x, scale=False),
    "cut": cut,
    "ifelse": ifelse,
    "lump": lump,
    "mean": _summary(lambda seen: seen.mean),
    "median": _summary(lambda seen: seen.sketch.quantile(0.5)),
    "sd": _summary(sd),
    "min": _summary(lambda seen: seen.ends[0]),
    "max": _summary(lambda seen: seen.ends[1]),
    "quantile": lambda state, x, probs=(0, 0.25, 0.5, 0.75, 1), *, na_rm=True: state.statistic(
        x, lambda seen: seen.sketch.quantile(numbers(probs))
    ).tolist(),
}
"""These take the term's `TermState` as their first argument."""
