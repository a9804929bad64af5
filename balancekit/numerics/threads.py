"""Keeping NumPy's BLAS from competing with other threads."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cache

from threadpoolctl import ThreadpoolController

__all__: list[str] = []


def one_pool() -> AbstractContextManager[object]:
    """A context that limits NumPy's BLAS to one thread, so that it does not compete with SciPy's.

    Examples:
        >>> from balancekit.numerics.gram import Features, one_pool
        >>> with one_pool():
        ...     product = Features(problem.X).dot(problem.target)
    """
    limited: AbstractContextManager[object] = _numpys().limit(limits=1)
    return limited


def on_numpys_threads[Task, Result](
    work: Callable[[Task], Result], tasks: Sequence[Task]
) -> Iterator[Result]:
    """`map`, with NumPy's threads each on a task of its own, so that they share more than BLAS."""
    threads = min(max((pool["num_threads"] for pool in _numpys().info()), default=1), len(tasks))
    if threads < 2:
        yield from map(work, tasks)
        return
    with one_pool(), ThreadPoolExecutor(threads) as pool:
        yield from pool.map(work, tasks)


@cache
def _numpys() -> ThreadpoolController:
    pools = ThreadpoolController()
    return pools.select(filepath=[p["filepath"] for p in pools.info() if "numpy" in p["filepath"]])
