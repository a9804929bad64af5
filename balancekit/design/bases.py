"""Polynomials, splines and scaling, as R defines them. They are learned on the fitted rows."""

from functools import partial
from typing import Any

import numpy as np
lazy from scipy.interpolate import BSpline

from balancekit.design.observed import Seen, total
from balancekit.design.operators import numbers
from balancekit.design.state import TermState
from balancekit.support.arrays import Floats
from balancekit.support.errors import BalanceError
from balancekit.support.memory import require_memory


def scale(state: TermState, x: Any, center: Any = True, scale: Any = True) -> Floats:
    def moments(seen: Seen) -> tuple[float, float]:
        shift, spread = seen.mean if center is True else float(center), scale
        if scale is True:
            squares = seen.squares + seen.count * (seen.mean - shift) ** 2
            spread = np.sqrt(squares / max(seen.count - 1, 1))
            spread = spread if np.ptp(seen.ends) or center is not True else 1.0
        return float(shift), float(spread) or 1.0

    shift, spread = state.statistic(x, moments)
    scaled: Floats = (numbers(x) - shift) / spread
    return scaled


def poly(state: TermState, x: Any, degree: Any = 1, *, raw: bool = False) -> Floats:
    """Orthonormal polynomials, by their three-term recurrence."""
    x = numbers(x)
    degree = _count("degree", degree, 1, len(x))
    if raw:
        return np.vander(x, degree + 1, increasing=True)[:, 1:].astype(np.float64)

    def moments(seen: Seen) -> tuple[float, float]:
        _require_distinct(seen, degree + 1)
        return seen.mean, float(np.sqrt(seen.squares / seen.count))

    # Standardising does not change the basis, and avoids a loss of precision.
    mean, spread = state.statistic(x, moments)
    x, basis = (x - mean) / spread, np.empty((len(x), degree), order="F")
    before, current = np.zeros(len(x)), np.where(np.isnan(x), np.nan, 1.0)
    last_norm, norm = 1.0, state.statistic(current, total)
    for column in basis.T:
        middle = state.statistic(x * current**2, total) / norm
        before, current = current, (x - middle) * current - norm / last_norm * before
        last_norm, norm = norm, state.statistic(current**2, total)
        column[:] = current / np.sqrt(norm)
    return basis


def bs(
    state: TermState,
    x: Any,
    df: Any = None,
    knots: Any = None,
    degree: Any = 3,
    intercept: bool = False,
    boundary_knots: Any = None,
) -> Floats:
    x = numbers(x)
    degree = _count("degree", degree, 1, len(x))
    spline = _spline(state, x, df, knots, boundary_knots, degree, degree + intercept)
    basis: Floats = spline(x)[:, 1 - intercept :]
    return basis


def ns(
    state: TermState,
    x: Any,
    df: Any = None,
    knots: Any = None,
    intercept: bool = False,
    boundary_knots: Any = None,
) -> Floats:
    """Cubic splines that are straight lines from the boundary knots outward."""
    x = numbers(x)
    spline = _spline(state, x, df, knots, boundary_knots, 3, 1 + intercept)
    ends, kept = spline.t[[0, -1]], slice(1 - intercept, None)
    inside = np.clip(x, *ends)
    basis = spline(inside) + (x - inside)[:, None] * spline(inside, nu=1)
    uncurved = np.linalg.qr(spline(ends, nu=2)[:, kept].T, mode="complete").Q[:, 2:]
    natural: Floats = basis[:, kept] @ uncurved
    return natural


def _spline(
    state: TermState, x: Floats, df: Any, knots: Any, boundary: Any, degree: int, least_df: int
) -> Any:
    """Every B-spline on the knots, as one function with a column for each."""
    padded = state.statistic(x, partial(_knots, df, knots, boundary, degree, least_df, len(x)))
    return BSpline(padded, np.eye(len(padded) - degree - 1), degree)


def _knots(
    df: Any, knots: Any, boundary: Any, degree: int, least_df: int, rows: int, seen: Seen
) -> Floats:
    _require_distinct(seen, 2)
    low, high = seen.ends if boundary is None else np.sort(numbers(boundary))
    if knots is None:
        count = 0 if df is None else _count("df", df, least_df, rows) - least_df
        inner = seen.sketch.between(low, high).quantile(np.arange(1, count + 1) / (count + 1))
        # Heavy ties put quantiles on the boundary. They move an eighth of the way to the next knot.
        inner[inner == low] += (inner[inner > low].min(initial=high) - low) / 8
        inner[inner == high] -= (high - inner[inner < high].max(initial=low)) / 8
    elif df is not None:
        raise BalanceError("Give df or knots, not both.")
    else:
        inner = np.sort(numbers(knots), axis=None)
        if not ((low < inner) & (inner < high)).all():
            raise BalanceError(f"Its knots must lie strictly between {low:g} and {high:g}.")
    return np.pad(np.r_[low, inner, high], degree, mode="edge")


def _count(name: str, value: Any, least: int, rows: int) -> int:
    if np.ndim(value) or not (float(value).is_integer() and value >= least):
        raise BalanceError(
            f"It takes one column, and as {name} a whole number of at least {least}."
        )
    require_memory(4 * (rows + value) * value, "It", f"Lower its {name}.")
    return int(value)


def _require_distinct(seen: Seen, least: int) -> None:
    if (found := len(seen.sketch.values)) < least:
        raise BalanceError(
            f"It needs {least} distinct values, and there are {found}. Use the column as it is."
        )
