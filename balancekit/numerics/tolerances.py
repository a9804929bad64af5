"""The option `tol`, as all methods read it: a bound on each |SMD| that the balance table prints."""

import re
from collections.abc import Mapping
from numbers import Real

import numpy as np

from balancekit.contract.block_problem import BlockProblem
from balancekit.data.columns import MISSING_LEVEL, Column
from balancekit.support.arrays import Floats, Ints
from balancekit.support.errors import BalanceError
from balancekit.support.messages import listing, unknown

__all__ = ["REST", "Tolerance", "check_tolerance", "column_tolerances", "missing_values_advice"]

Tolerance = float | Mapping[str, float]
"""One number, or numbers by column, term or covariate, with `REST` for all that are not named."""

REST = "."
"""The key of a `Tolerance` for all columns that it does not name."""


def check_tolerance(tol: Tolerance) -> None:
    """Raise a `BalanceError` unless `tol` is valid. For a balancer's `__post_init__`.

    Args:
        tol: SMDs that are not negative. Infinity leaves a column unconstrained.

    Examples:
        >>> from balancekit.numerics.tolerances import check_tolerance
        >>> check_tolerance({"x1": 0.0, ".": float("inf")})
    """
    for name, value in tol.items() if isinstance(tol, Mapping) else [(None, tol)]:
        if isinstance(value, bool) or not isinstance(value, Real) or not float(value) >= 0:
            where = "" if name is None else f" for {name!r}"
            raise BalanceError(f"tol= takes an SMD that is not negative, not {value!r}{where}.")


def column_tolerances(problem: BlockProblem, tol: Tolerance, default: float) -> Floats:
    """The largest |SMD| allowed for each column of `problem.X`.

    Times `problem.smd_scale`, it is in the units of `X`. A column's own name takes precedence, then
    its term's, and then the strictest of the covariates in the term.

    Args:
        problem: The problem.
        tol: The user's option.
        default: The tolerance of columns that a mapping without `REST` does not name.

    Examples:
        >>> from balancekit.numerics.tolerances import column_tolerances
        >>> column_tolerances(problem, {"x2": 0.01}, default=0.1)[:3].tolist()
        [0.1, 0.01, 0.1]
    """
    if not isinstance(tol, Mapping):
        return np.full(len(problem.columns), float(tol))
    # Columns that are constant here, as in one stratum, can still be named.
    known = list(problem.variables)
    columns = problem.all_columns
    known += [name for c in columns for name in (c.source, c.name, c.complement) if name]
    for name in tol.keys() - {REST, *known}:
        raise unknown("name in tol=:", name, known)
    covariates = [name for name in problem.variables if name in tol]

    def read(column: Column) -> float:
        own = [name for name in (column.name, column.complement) if name and name in tol]
        term = [column.source] if column.source in tol else []
        names = own or term or [name for name in covariates if _mentions(column.source, name)]
        return min((tol[name] for name in names), default=tol.get(REST, default))

    return np.array([read(column) for column in problem.columns], dtype=np.float64)


def missing_values_advice(problem: BlockProblem, blamed: Ints) -> str:
    """Sentences to append to an error if a missing indicator prevents balance, or else "".

    Args:
        problem: The problem.
        blamed: The positions of the columns that cannot be balanced.

    Examples:
        >>> from balancekit.numerics.tolerances import missing_values_advice
        >>> missing_values_advice(problem, np.array([0, 1]))
        ''
    """
    names = (problem.columns[j].name for j in blamed)
    if not (marks := [name for name in names if f"[{MISSING_LEVEL}]" in name]):
        return ""
    return (
        f" Missing values are a cause: the missing indicator {listing(marks)} is balanced like any "
        'covariate. Impute them, or pass missing="drop" to leave their rows out.'
    )


def _mentions(term: str, covariate: str) -> bool:
    return re.search(rf"(?<![\w.]){re.escape(covariate)}(?![\w.(])", term) is not None
