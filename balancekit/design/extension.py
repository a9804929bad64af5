"""A study's design with further columns, for the balance table."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np

from balancekit.data.added_columns import added_columns
from balancekit.data.columns import Column, Design
from balancekit.data.study import Study
from balancekit.design.callers import Caller
from balancekit.design.lookups import design_of, on_margins, variables_of
from balancekit.design.matrix import allocate, uniquely_named, write_product
from balancekit.support.arrays import Floats
from balancekit.support.errors import BalanceError

_Product = tuple[str, str, tuple[Floats, Floats]]


def extend_design(
    study: Study,
    squares: bool,
    interactions: bool,
    extra: str | Sequence[str],
    caller: Caller,
) -> Design:
    """Add `extra` terms, in which `.` is every other column; then squares and products of all."""
    for option, value in (("squares", squares), ("interactions", interactions)):
        if not isinstance(value, bool | np.bool_):
            raise BalanceError(f"{option}= takes True or False, not {value!r}.")
    if not isinstance(extra, Iterable):
        raise BalanceError(f"extra= takes columns or terms, as text, not {extra!r}.")
    design = study.design
    for text in [extra] if isinstance(extra, str) else extra:
        design = _joined(design, design_of(study, text, _other_columns(study), caller))
    if squares or interactions:
        own = len(design.matrix)
        whole = replace(design, outside=None) if study.population.margins else design.stacked()
        design = _with_products(whole, squares, interactions, own).unstacked(own)
    return design if design is study.design else on_margins(study, design)


def extender(
    squares: bool, interactions: bool, extra: str | Sequence[str], caller: Caller
) -> Callable[[Study], Design]:
    """`extend_design` for any study, such as each step's of a sequence."""
    return lambda study: extend_design(study, squares, interactions, extra, caller)


def _other_columns(study: Study) -> tuple[str, ...]:
    roles = filter(None, (study.arms.name, *study.outcomes, study.sample_weight_name))
    taken = frozenset[str]().union(*(variables_of(study, role) for role in roles))
    taken |= set(added_columns(study.frame))
    return tuple(name for name in map(str, study.frame.columns) if name not in taken)


def _joined(design: Design, other: Design) -> Design:
    names = {column.name for column in design.columns}
    new = [j for j, column in enumerate(other.columns) if column.name not in names]
    known = {covariate.name for covariate in design.covariates}
    return Design(
        np.vstack([design.values.T, other.values.T[new]]).T,
        uniquely_named([*design.columns, *(other.columns[j] for j in new)]),
        (*design.covariates, *(found for found in other.covariates if found.name not in known)),
        design.variables | other.variables,
        design.outside and other.outside and _joined(design.outside, other.outside),
    )


def _with_products(design: Design, squares: bool, interactions: bool, own: int) -> Design:
    rows, width = design.matrix.shape
    sides = width + sum(column.complement is not None for column in design.columns)
    room = [
        ("squares=True", squares * width, False),
        ("interactions=True", interactions * sides * (sides - 1) // 2, False),
    ]
    values = allocate(rows, "", [("the formula", width, False), *room])
    values[:, :width] = design.values
    columns = list(design.columns)
    present = {_key(column.name) for column in columns}
    products = [*(_squares(design) if squares else ()), *(_pairs(design) if interactions else ())]
    for name, source, parts in products:
        if _key(name) not in present:
            out = values[:, len(columns)]
            column = write_product(out, name, source, parts, own)
            columns += [column] if np.ptp(out) else []
    return replace(design, matrix=values[:, : len(columns)], columns=uniquely_named(columns))


def _key(name: str) -> tuple[str, ...]:
    """Equal for `a:b` and `b:a`, and for `I(a^2)` and `I(a ** 2)`."""
    return tuple(sorted(name.replace(" ", "").replace("**", "^").split(":")))


def _columns(design: Design) -> Iterator[tuple[Column, Floats]]:
    return zip(design.columns, design.values.T, strict=True)


def _squares(design: Design) -> Iterator[_Product]:
    for column, values in _columns(design):
        if column.kind == "continuous":
            name = f"I(({column.name})^2)" if ":" in column.name else f"I({column.name}^2)"
            yield name, name, (values, values)


def _pairs(design: Design) -> Iterator[_Product]:
    sides = []
    for column, values in _columns(design):
        if column.complement is not None:
            sides.append((column.complement, column.source, 1 - values))
        sides.append((column.name, column.source, values))
    for (name, source, values), (other, its_source, its_values) in combinations(sides, 2):
        if source != its_source:
            yield f"{name}:{other}", f"{source}:{its_source}", (values, its_values)
