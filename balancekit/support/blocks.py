"""Blocks of rows, which are in this process or on a cluster, and sums over them."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


def added(first: Any, second: Any) -> Any:
    """The sum of two results. Tuples and lists are added item by item, and `None` adds nothing."""
    if first is None or second is None:
        return second if first is None else first
    if not isinstance(first, tuple | list):
        return first + second
    items = map(added, first, second, strict=True)
    return first._make(items) if hasattr(first, "_make") else type(first)(items)


class Blocks[Item](ABC):
    """One item for each block of rows. A frame in memory is one block, and so is a partition.

    A function that is given to either method must not change its item, and is sent to the workers.

    Examples:
        >>> problem.blocks.map(lambda block: block.arm).reduce(np.bincount).tolist()
        [218, 282]
    """

    remote: bool
    """Whether each `reduce` reads the data again, so that it pays to do much in each one."""

    @abstractmethod
    def map[Result](self, function: Callable[[Item], Result]) -> Blocks[Result]:
        """Another item for each block. On a cluster it is computed again in each `reduce`.

        Args:
            function: From an item to the new one.
        """

    @abstractmethod
    def reduce[Result](
        self, function: Callable[[Item], Result], merge: Callable[[Result, Result], Result] = added
    ) -> Result:
        """One pass over the rows.

        Args:
            function: From an item to a small result.
            merge: From two results to that of both. By default their sum, item by item.
        """


@dataclass(frozen=True, eq=False)
class OneBlock[Item](Blocks[Item]):
    """All of the rows, in this process."""

    item: Item
    remote = False

    def map[Result](self, function: Callable[[Item], Result]) -> Blocks[Result]:
        return OneBlock(function(self.item))

    def reduce[Result](
        self, function: Callable[[Item], Result], merge: Callable[[Result, Result], Result] = added
    ) -> Result:
        return function(self.item)
