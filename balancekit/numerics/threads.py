"""Threads of our own, and keeping NumPy's BLAS from competing with them or with SciPy's."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack
from functools import cache
from threading import Lock

from threadpoolctl import ThreadpoolController

__all__: list[str] = []


def one_pool() -> AbstractContextManager[object]:
    """A context that limits NumPy's BLAS to one thread, so that it does not compete with SciPy's.

    Examples:
        >>> from balancekit.numerics.gram import Features, one_pool
        >>> with one_pool():
        ...     product = Features(problem.X).dot(problem.target)
    """
    return _ONE_POOL


class _OnePool:
    """The limit is the whole process's, so it holds until the last of several threads leaves."""

    def __init__(self) -> None:
        self._lock, self._users, self._limit = Lock(), 0, ExitStack()
        self._before = 1

    def threads(self) -> int:
        """The number that NumPy has, apart from this limit."""
        with self._lock:
            return self._before if self._users else _numpys_threads()

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._before = _numpys_threads()
                self._limit.enter_context(_numpys().limit(limits=1))
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._limit.close()


_ONE_POOL = _OnePool()


def in_threads[Item, Result](
    work: Callable[[Item], Result], items: Iterable[Item], *, worthwhile: bool
) -> Iterator[Result]:
    """`map`, on as many threads as NumPy has, if the work is long enough to repay starting them.

    Args:
        work: A function that spends its time in NumPy or in compiled code.
        items: Its arguments. The results come in their order.
        worthwhile: Whether to use threads.

    Examples:
        >>> from balancekit.learners import in_threads
        >>> list(in_threads(abs, [-1, -2], worthwhile=True))
        [1, 2]
    """
    threads = _ONE_POOL.threads() if worthwhile else 1
    if threads < 2:
        yield from map(work, items)
        return
    with one_pool(), ThreadPoolExecutor(threads) as pool:
        yield from pool.map(work, items)


def _numpys_threads() -> int:
    return max((pool.num_threads for pool in _numpys().lib_controllers), default=1)


@cache
def _numpys() -> ThreadpoolController:
    pools = ThreadpoolController()
    return pools.select(filepath=[p["filepath"] for p in pools.info() if "numpy" in p["filepath"]])
