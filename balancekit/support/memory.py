"""The memory that this process may use, and the refusal of jobs that need more."""

from collections.abc import Iterator
from pathlib import Path

import psutil

from balancekit.support.errors import BalanceError

_OWN_GROUPS, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
_LIMIT_FILES = {"": "memory.max", "memory": "memory.limit_in_bytes"}  # cgroup v2, and v1

_ALWAYS_FITS = 10**7  # bytes: below this, looking up the limit costs more than the job


def _container_limits() -> Iterator[int]:
    """The memory limits of this process's cgroup and its parents, as Docker and Slurm set them."""
    for line in _OWN_GROUPS.read_text().splitlines() if _OWN_GROUPS.exists() else ():
        _, controllers, name = line.split(":", 2)
        if controllers in _LIMIT_FILES:
            group = Path(name.lstrip("/"))
            for folder in (group, *group.parents):
                file = _GROUPS / controllers / folder / _LIMIT_FILES[controllers]
                if file.exists() and (text := file.read_text().strip()).isdecimal():
                    yield int(text)


def memory_limit() -> int:
    """The bytes that this process may use: the machine's, its container's or its own cap."""
    limit: int = min([psutil.virtual_memory().total, *_container_limits()])
    if psutil.LINUX:
        process = psutil.Process()
        if (cap := process.rlimit(psutil.RLIMIT_AS)[0]) > 0:
            # Libraries reserve addresses that they never fill, and those count toward the cap.
            held = process.memory_info()
            limit = min(limit, max(cap - (held.vms - held.rss), 0))
    return limit


def require_memory(floats: float, what: str, advice: str) -> None:
    """Raise a `BalanceError`, before anything is allocated, if a job cannot fit in memory.

    Args:
        floats: The job's peak, as a number of float64 values.
        what: The job, as the subject of the message.
        advice: A sentence that says what to do instead.

    Examples:
        >>> from balancekit.numerics import require_memory
        >>> try:
        ...     require_memory(1e15, "This kernel", "Lower rank=.")
        ... except bk.BalanceError as error:
        ...     print(error)
        This kernel needs about 8,000,000.0 GB of memory, and ... Lower rank=.
    """
    needed = 8 * floats
    if needed > _ALWAYS_FITS and needed > 0.8 * (limit := memory_limit()):
        raise BalanceError(
            f"{what} needs about {needed / 1e9:,.1f} GB of memory, and this process may use "
            f"{limit / 1e9:,.1f} GB. {advice}"
        )


def require_square(columns: int, copies: float = 5.0) -> None:
    """Raise a `BalanceError` if a solver's matrices of columns × columns cannot fit in memory.

    Args:
        columns: The side of each matrix.
        copies: How many the solver holds at its peak.

    Examples:
        >>> from balancekit.numerics import require_square
        >>> require_square(problem.X.shape[1], copies=3)
    """
    advice = 'Drop terms, merge levels, or use method="svm", which needs no such matrix.'
    require_memory(copies * columns**2, f"Solving for {columns:,} columns together", advice)
