"""Sharing compiled loops among the cores."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from os import process_cpu_count


def in_threads[Item, Result](
    work: Callable[[Item], Result], items: Iterable[Item], *, worthwhile: bool
) -> Iterator[Result]:
    """`map`, in threads if the work is `worthwhile`: long enough to repay starting them.

    Args:
        work: A function that spends its time in NumPy or in compiled code.
        items: Its arguments. The results come in their order.
        worthwhile: Whether to use threads.

    Examples:
        >>> from balancekit.learners import in_threads
        >>> list(in_threads(abs, [-1, -2], worthwhile=True))
        [1, 2]
    """
    if not worthwhile:
        yield from map(work, items)
        return
    with ThreadPoolExecutor(process_cpu_count()) as pool:
        yield from pool.map(work, items)
