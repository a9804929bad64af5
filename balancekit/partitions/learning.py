"""Learning how columns are coded, and the means, knots and levels of terms, from all partitions.

Each pass reads only the columns that it needs, and serves every term that still lacks a figure.
"""

import ast
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from balancekit.design.categories import Category
from balancekit.design.columns import interpret, read_column, read_levels
from balancekit.design.evaluation import Learned, Scope, cannot_compute
from balancekit.design.functions import CATEGORY_MAKERS
from balancekit.design.level_counts import LevelCounts
from balancekit.design.observed import unusable
from balancekit.design.state import PartitionState, Unlearned
from balancekit.design.syntax import Expression, called_name
from balancekit.design.table import Source, Table
from balancekit.partitions.graphs import Partition, Partitions
from balancekit.support.blocks import added
from balancekit.support.errors import BalanceError

_MOST_LEVELS = 200_000  # in one partition
_MOST_SPELT_NUMBERS = 10_000  # a partition with more is left out of a text column's census


class Frame(NamedTuple):
    """The user's Dask frame."""

    data: Any
    source: Source
    """Its names and types, without rows."""

    def read(self, names: Iterable[str]) -> Partitions[Partition]:
        return Partitions.of(self.data, self.keys(names))

    def keys(self, names: Iterable[str]) -> list[Any]:
        wanted = set(names)
        return [key for name, key in self.source.names.items() if name in wanted]

    def variables(self, expressions: Iterable[Expression | None]) -> set[str]:
        return {name for own in expressions if own for name in own.variables(self.source.names)}


def learn_coding(frame: Frame, learned: Learned, expressions: Iterable[Expression]) -> None:
    """Decide which of the expressions' columns are categories, and what their levels are."""
    coding, counted = learned.coding, []
    for key in dict.fromkeys(key for own in expressions for key in _readings(own, frame.source)):
        name, as_category = key
        if not as_category and frame.source.series(name).dtype.kind in "biufmM":
            coding.levels[key] = None
        elif key not in coding.levels:
            counted.append(key)
    if not counted:
        return
    census = frame.read(name for name, _ in counted).reduce(partial(_census, counted))
    for (name, as_category), counts in zip(counted, census or [None] * len(counted), strict=True):
        if counts is None:
            coding.levels[name, as_category] = None
        else:
            own = counts.stand_in()
            coding.learn(name, as_category, own if as_category else interpret(own, name))


def _readings(expression: Expression, source: Source) -> list[tuple[str, bool]]:
    """Each column that it reads, and whether it takes the column's values as labels."""
    nodes = list(ast.walk(expression.tree))
    calls = [node for node in nodes if isinstance(node, ast.Call)]
    labels = {
        own for call in calls if called_name(call) in CATEGORY_MAKERS for own in call.args[:1]
    }
    functions = {call.func for call in calls}
    names = (node for node in nodes if isinstance(node, ast.Name) and node not in functions)
    return [(node.id, node in labels) for node in names if node.id in source.names]


def _census(keys: Sequence[tuple[str, bool]], partition: Partition) -> list[LevelCounts | None]:
    source, found = Source(partition.frame, "data"), list[LevelCounts | None]()
    for name, as_category in keys:
        labels = read_levels(series := source.series(name), name)
        many = not as_category and len(labels.values) > _MOST_SPELT_NUMBERS
        if many and not isinstance(read_column(series, name), Category):
            found.append(None)
        elif len(labels.values) > _MOST_LEVELS:
            raise BalanceError(
                f"{name!r} has {len(labels.values):,} distinct labels in one partition, like an ID "
                "or free text. Leave it out."
            )
        else:
            found.append(LevelCounts.of(labels))
    return found


class _Progress(NamedTuple):
    """How far a term got in some partitions."""

    facts: list[Any]
    summary: Any = None
    of: Callable[[Any], Any] | None = None
    """From the summary of all rows to the next fact. None if the term is complete."""


def learn_terms(
    frame: Frame,
    learned: Learned,
    expressions: Iterable[Expression],
    rows: Callable[[Partition], Table | None],
    needed: Iterable[str] = (),
) -> None:
    """Fill in `learned.states`. `rows` chooses the fitted rows, for which it reads `needed`."""
    pending = [own for own in expressions if own.column is None and own not in learned.states]
    learned.states.update({own: [] for own in pending})
    pending = [own for own in pending if own.functions]
    while pending:
        tables = frame.read({*needed, *frame.variables(pending)}).map(rows)
        found = tables.reduce(partial(_advance, learned, pending), _further) or []
        steps, pending = list(zip(pending, found, strict=False)), []
        for expression, (facts, summary, of) in steps:
            learned.states[expression] = facts
            if of is not None:
                pending.append(expression)
                try:
                    if summary is None:
                        raise unusable()
                    facts.append(of(summary))
                except Exception as error:
                    raise cannot_compute(expression, error) from error


def _advance(learned: Learned, expressions: Sequence[Expression], table: Table) -> list[_Progress]:
    scope, found = Scope(table, learned), []
    for expression in expressions:
        state = PartitionState(learned.states[expression])
        try:
            scope.evaluate(expression, state)
            found.append(_Progress(state.learned))
        except Unlearned as stop:
            found.append(_Progress(state.learned, stop.summary, stop.of))
    return found


def _further(first: list[_Progress], second: list[_Progress]) -> list[_Progress]:
    pairs = zip(first, second, strict=True)
    return [one._replace(summary=added(one.summary, other.summary)) for one, other in pairs]


def afresh(learned: Learned) -> Learned:
    """With the same coding of columns, and nothing yet learned of any term."""
    return replace(learned, states={})
