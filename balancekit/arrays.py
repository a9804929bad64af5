"""Array types, and the helpers that keep arrays safe to share."""

from typing import Any, TypeVar

import numpy as np
import psutil
from numpy.typing import NDArray

from balancekit.errors import BalanceError

Floats = NDArray[np.float64]
Ints = NDArray[np.intp]
Bools = NDArray[np.bool_]

_Array = TypeVar("_Array", bound=NDArray[Any])


def read_only(array: _Array) -> _Array:
    """A view of `array` that cannot be written to."""
    view = array.view()
    view.flags.writeable = False
    return view


def row_blocks(design: Floats) -> list[slice]:
    """Runs of rows that stay in the cache between one product and the next."""
    size = max(2**16 // max(design.shape[1], 1), 1024)
    return [slice(first, first + size) for first in range(0, len(design), size)]


def memory_limit() -> int:
    """The bytes that this process may use: the machine's, or its own cap where that is lower."""
    limit: int = psutil.virtual_memory().total
    if psutil.LINUX:
        process = psutil.Process()
        if (cap := process.rlimit(psutil.RLIMIT_AS)[0]) > 0:
            # Libraries reserve addresses that they never fill, and those count toward the cap.
            held = process.memory_info()
            limit = min(limit, max(cap - (held.vms - held.rss), 0))
    return limit


def require_memory(floats: float, what: str, advice: str) -> None:
    """Refuse, before anything is built, a job whose peak of `floats` float64 values cannot fit."""
    needed, limit = 8 * floats, memory_limit()
    if needed > 0.8 * limit:
        raise BalanceError(
            f"{what} needs about {needed / 1e9:,.1f} GB of memory, and this process may use "
            f"{limit / 1e9:,.1f} GB. {advice}"
        )
