"""Keeping NumPy's BLAS from competing with other threads."""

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

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._limit.enter_context(_numpys().limit(limits=1))
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._limit.close()


_ONE_POOL = _OnePool()


@cache
def _numpys() -> ThreadpoolController:
    pools = ThreadpoolController()
    return pools.select(filepath=[p["filepath"] for p in pools.info() if "numpy" in p["filepath"]])
