"""Columns that can be read, but are probably not what the user thinks they are."""

import re
from collections.abc import Container, Mapping

import numpy as np
import pandas as pd

from balancekit.design.categories import Category, Variable, folded
from balancekit.design.columns import MISSING_MARK
from balancekit.support.arrays import Floats
from balancekit.support.errors import warn
from balancekit.support.messages import listing

_KEY_NAME = re.compile(r".+[_. ]id", re.I)
_ID_NAME = re.compile(
    r"(?!.*(paid|fluid|liquid|lipid|acid|oid)$).*id|id[_. ].*|unnamed: \d+|index|seqn|mrn", re.I
)
_CODES = {sign * (10.0**digits - 1) for sign in (1, -1) for digits in range(1, 10)}


def identifier_faults(name: str, variable: Variable, swept: bool) -> list[str]:
    """A message if the column looks like an ID. `swept` says that it came in through `.`."""
    spelt = name if name.isidentifier() else f"`{name}`"
    leave_out = f'Leave it out with ". - {spelt}"' if swept else "Leave it out"
    if isinstance(variable, Category):
        counts = variable.counts
        levels, rows = np.count_nonzero(counts), counts.sum()
        sparse = levels > max(100, rows / 10) or levels == len(variable.codes) > 5
        meant = variable.declared and not swept
        if (levels > max(10, rows / 2) and not meant) or (swept and sparse):
            return [
                f"{name!r} has {levels:,} distinct labels in {rows:,} rows, like an ID or free "
                f"text. {leave_out}; or, for a column for each label, write factor({spelt})."
            ]
    elif swept and _looks_like_id(name, variable):
        return [
            f"{name!r} looks like an ID or a row number, and `.` has taken it as a covariate. "
            f'{leave_out}; or, to balance on it, name it: ". + {spelt}".'
        ]
    return []


def _looks_like_id(name: str, values: Floats) -> bool:
    """Whole numbers that run 1, 2, 3, … in some order, or that are named as IDs are."""
    head, named = values[:30], _ID_NAME.fullmatch(name.strip())
    if (head % 1 > 0).any() or not (named or len(set(head.tolist())) == 30):
        return False
    values = values[~np.isnan(values)]
    if (values % 1).any():
        return False
    if named:
        least = 2 if _KEY_NAME.fullmatch(name.strip()) else max(10, len(values) / 2)
        return len(np.unique(values)) > least
    return bool(np.ptp(values) + 1 == len(values) == len(np.unique(values)))


def warn_if_shifted(frame: pd.DataFrame) -> None:
    """If only the data's lines end in a separator, `read_csv` takes a column for the index."""
    if frame.shape[1] < 2 or frame.index.name is not None:
        return
    name, last = str(frame.columns[-1]), frame.iloc[:, -1]
    empty = last.dtype == float and np.isnan(last.iloc[0]) and last.isna().all()
    named = not name.startswith("Unnamed: ")
    if empty and named and not frame.index.equals(pd.RangeIndex(len(frame))):
        warn(
            f"The last column, {name!r}, is empty. If the file's lines end in a separator, every "
            "column now has its neighbour's values: give read_csv index_col=False."
        )


def value_warnings(read: Mapping[str, Variable], settled: Container[str] = ()) -> list[str]:
    """Warnings about values that may have been misread from a file, except in `settled` columns."""
    return [text for name in read if name not in settled for text in _warnings(name, read[name])]


def _warnings(name: str, variable: Variable) -> list[str]:
    if isinstance(variable, Category):
        marks = [level for level in variable.used().levels if MISSING_MARK.fullmatch(folded(level))]
        if not marks or variable.declared or "+" in variable.levels:
            return []
        return [
            f"In {name!r}, {listing(marks)} is taken as a level like any other. If it marks a "
            "missing value, give it to read_csv as na_values=."
        ]
    low, high = np.fmin.reduce(variable), np.fmax.reduce(variable)
    found = [
        f"In {name!r}, {code:.0f} lies far from all other values and is taken as a number. If it "
        "marks a missing value, replace it with NaN."
        for code in {low, high} & _CODES
        if _stands_apart(code, variable)
    ]
    if 100 <= high < 1000 and high % 1 == 0 and (example := _dotted_thousands(variable)):
        found.append(
            f"In {name!r}, small values such as {example:.3f} have three decimals and large ones "
            "have none. If the dot separates thousands, give read_csv thousands='.'."
        )
    return found


def _stands_apart(code: float, values: Floats) -> bool:
    others = values[(values != code) & ~np.isnan(values)]
    if not others.size or not np.ptp(others):
        return False
    other_sign = code < -9 and others.min() >= 0
    margin = 3 if abs(code) == 9 else 1  # a 9 is often just a large count
    return bool(other_sign or np.abs(others - code).min() > margin * np.ptp(others))


def _dotted_thousands(values: Floats) -> float | None:
    """An example value, if dots seem to separate thousands, as in a column of 950 and 12.345."""
    fractional = np.abs(values[values % 1 > 0])
    if not fractional.size or fractional.min() < 1:
        return None
    thousandths = np.round(fractional * 1000)
    third_decimal = thousandths % 10 > 0
    exact = np.allclose(fractional * 1000, thousandths, rtol=0, atol=1e-6)
    above = np.unique(values[values > fractional.max()])
    if exact and third_decimal.mean() > 0.5 and len(above) > 1:
        return float(fractional[third_decimal][0])
    return None
