"""`Blocks` whose items are a Dask frame's partitions. Dask schedules and retries every task."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import batched
from typing import Any, NamedTuple, Self
from uuid import uuid4

import pandas as pd
lazy from dask.delayed import delayed

from balancekit.support.blocks import Blocks, added


class Partition(NamedTuple):
    number: int
    frame: pd.DataFrame


@dataclass(frozen=True, eq=False)
class _Work:
    """Functions to apply in turn. One task runs them all, so that no block is ever stored."""

    functions: tuple[Callable[[Any], Any], ...]
    merge: Callable[[Any, Any], Any] = added


@dataclass(frozen=True, eq=False)
class Partitions[Item](Blocks[Item]):
    """An item that is `None`, as an empty partition's is, takes no further part."""

    _parts: tuple[Any, ...]
    """Each is a `Delayed`."""
    _functions: tuple[Callable[[Any], Any], ...] = ()
    remote = True

    @staticmethod
    def of(frame: Any, columns: list[Any]) -> Partitions[Partition]:
        """Only these columns are read."""
        return Partitions(tuple(frame[columns].to_delayed()), (_numbered,))

    def map[Result](self, function: Callable[[Item], Result | None]) -> Partitions[Result]:
        return Partitions(self._parts, (*self._functions, function))

    def beside(self, item: object) -> Self:
        """With one more item, which the functions so far leave as it is."""
        return replace(self, _parts=(*self._parts, _shipped(_Ready(item, len(self._functions)))))

    def reduce[Result](
        self, function: Callable[[Item], Result], merge: Callable[[Result, Result], Result] = added
    ) -> Result:
        result: Result = self._tree(function, merge).compute()
        return result

    def kept[Result](
        self, function: Callable[[Item], Result], merge: Callable[[Result, Result], Result] = added
    ) -> Partitions[Result]:
        """`reduce`, but the result stays on a worker, as the only item."""
        return Partitions((self._tree(function, merge).persist(),), (_unnumbered,))

    def _tree(self, function: Callable[[Item], Any], merge: Callable[[Any, Any], Any]) -> Any:
        """Merged in pairs and in order, so that a result depends on no worker's speed."""
        work = _shipped(_Work((*self._functions, function), merge))
        results = [delayed(_run)(work, number, part) for number, part in enumerate(self._parts)]
        while len(results) > 1:
            results = [delayed(_merged)(work, *pair) for pair in batched(results, 2, strict=False)]
        return results[0]


@dataclass(frozen=True, eq=False)
class _Ready:
    item: object
    skipped: int


def _shipped(value: object) -> Any:
    """Once in the graph, however many tasks use it."""
    return delayed(value, name=f"balancekit-{uuid4().hex}", traverse=False)


def _numbered(part: tuple[int, pd.DataFrame]) -> Partition | None:
    return Partition(*part) if len(part[1]) else None


def _unnumbered(part: tuple[int, Any]) -> Any:
    return part[1]


def _run(work: _Work, number: int, part: Any) -> Any:
    item, start = (part.item, part.skipped) if isinstance(part, _Ready) else ((number, part), 0)
    for function in work.functions[start:]:
        if (item := function(item)) is None:
            break
    return item


def _merged(work: _Work, first: Any, second: Any = None) -> Any:
    if first is None or second is None:
        return second if first is None else first
    return work.merge(first, second)
