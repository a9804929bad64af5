"""The search for a model's largest subset: relax, round, and branch where more is asked for."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass

from balancekit.numerics import Bools, Floats
from balancekit_cardinality.branching import branch
from balancekit_cardinality.model import Model
from balancekit_cardinality.relaxation import Relaxation
from balancekit_cardinality.rounding import round_shares

_NEAR = 2e-4  # sizes that differ by less are not worth another search by default
_TINY = 60  # units, up to which branching costs next to nothing
_BACKSTOP = 120.0  # seconds, for a gap= that comes without a time_limit=


@dataclass(frozen=True)
class Effort:
    """How hard to search. Without a gap or a time limit no clock is read, so results repeat."""

    tick: Callable[[], object]
    gap: float | None = None
    time_limit: float | None = None
    thorough: bool = True
    """Whether to try more sizes, and then branch a little, where rounding finds nothing."""

    @property
    def seconds(self) -> float:
        return self.time_limit or (math.inf if self.gap is None else _BACKSTOP)


@dataclass(frozen=True, eq=False)
class Found:
    kept: Bools | None
    bound: int
    """The proven limit on the size."""
    timed_out: bool
    prices: Floats
    """Of the balance rows, when the relaxation reached its bound."""


def largest_subset(model: Model, effort: Effort, seconds: float, best: Bools | None) -> Found:
    """Improve on `best`, if there is one. Rounding goes on past the time limit until there is."""
    deadline, relaxation = time.monotonic() + seconds, Relaxation(model, effort.tick)
    bound = max(relaxation.solve(model.most), model.size(best))
    prices = relaxation.certificate

    def go_on() -> bool:
        effort.tick()
        return best is None or time.monotonic() < deadline

    patience = 5 + int((prices.balance != 0).sum()) // 4  # more binding rows, harder to round

    def rounded(size: int, patience: int) -> Bools | None:
        size = relaxation.solve(size)
        larger = size > model.size(best)
        return round_shares(relaxation, size, patience, go_on) if larger else None

    def short_of_gap() -> bool:
        return model.size(best) < bound * (1 - (effort.gap or 0)) and go_on()

    # Step down from the bound ever faster, then halve the way back to the last failure.
    near = max(1, int(_NEAR * bound))
    failed, step = bound + 1, 0
    while failed - model.size(best) > (near if step and best is not None else 1) and go_on():
        size = max(failed - max(step, 1), (failed + model.size(best)) // 2)
        kept = rounded(size, patience)
        best, failed = (best, size) if kept is None else (kept, failed)
        step = 2 * step or near
    if best is None and effort.thorough:
        # Whether a size can be met depends on its divisors too, so try some that were skipped.
        sizes = dict.fromkeys(math.ceil(bound * part / 16) for part in range(16, 0, -1))
        tries = (rounded(size, 4 * patience) for size in sizes)
        best = next((kept for kept in tries if kept is not None), None)
    if asked := math.isfinite(seconds):
        while best is not None and short_of_gap():
            if (kept := rounded(model.size(best) + 1, 10 * patience)) is None:
                break
            best = kept
    if effort.thorough and short_of_gap() and (best is None or len(model.arm) <= _TINY):
        best, bound = branch(prices, best, bound, 40_000, mip_max_nodes=200)
    if asked and short_of_gap():
        left = max(deadline - time.monotonic(), 0.0)
        limits = {"mip_rel_gap": effort.gap or 0.0, "time_limit": left}
        best, bound = branch(prices, best, bound, 20_000_000, **limits)
    short = model.size(best) < bound * (1 - (effort.gap or 0))
    return Found(best, bound, short and time.monotonic() >= deadline, prices.balance)
