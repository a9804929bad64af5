"""What a column holds, whatever its dtype: numbers or a category. Ambiguous text is refused."""

import re
from typing import Any

import numpy as np
import pandas as pd

from balancekit.design.categories import Category, Variable, folded
from balancekit.support.arrays import Bools, Floats, row_blocks
from balancekit.support.errors import BalanceError
from balancekit.support.messages import listing

MISSING_MARK = re.compile(r"[.?*_–—-]+|\.[a-z]|#.+[!?]|#?n[./]?a\.?|<na>|na[nt]|null|\\n|n\.d\.")
MISSING_WORD = re.compile(rf"{MISSING_MARK.pattern}|missing|unknown|not (available|recorded)")

_NUMBER = re.compile(r"[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf(inity)?)|nan", re.I | re.A)
_DIGITS = r"[.,]?\d[\d.,'’\s]*(e[+-]?\d+)?"
_FORMATTED_NUMBER = re.compile(rf"""[-+−–(='"$€£¥₹\s]*{_DIGITS}[-)%"$€£¥₹\s]*""", re.I)
_MEASUREMENT = re.compile(rf"((usd|eur|gbp|chf|r\$|[<>≤≥~])\s*)?[-−]?{_DIGITS}[^\d]{{0,12}}", re.I)
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d.*)?")
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = re.compile(
    rf"(\d{{1,4}}([-/.])\d\d?\2\d{{1,4}}|\d\d?[-. ]*{_MONTH}[-. ]*\d+|{_MONTH}\.? \d\d?,? \d{{4}})"
    r"([T ].*)?",
    re.I,
)
_NUMERIC_OBJECTS = ("floating", "integer", "mixed-integer-float", "decimal", "boolean")
_TRUTH = {"false": 0.0, "true": 1.0}
# `pd.read_sas` gives 16^-65 for a transport file's 0, and a CSV file may then round that.
_SAS_ZERO = (5.39e-79, 5.41e-79)


def _with_true_zeros(series: "pd.Series[Any]") -> "pd.Series[Any]":
    if series.dtype.kind != "f":
        return series
    values = series.to_numpy(np.float64, na_value=np.nan)
    found = any(_is_sas_zero(values[rows]).any() for rows in row_blocks(values[:, None]))
    return series.mask(_is_sas_zero(values), 0.0) if found else series


def _is_sas_zero(values: Floats) -> Bools:
    return (values > _SAS_ZERO[0]) & (values < _SAS_ZERO[1])


def read_column(series: "pd.Series[Any]", name: str) -> Variable:
    series, dtype = _with_true_zeros(series), series.dtype
    if isinstance(dtype, np.dtype) and dtype.kind in "biuf":
        return series.to_numpy(np.float64)
    if isinstance(dtype, pd.PeriodDtype):
        return days(series.dt.to_timestamp())
    if dtype.kind in "mM":
        return days(series)
    if dtype.kind in "biuf" or pd.api.types.infer_dtype(series) in _NUMERIC_OBJECTS:
        return series.to_numpy(np.float64, na_value=np.nan)
    return interpret(read_levels(series, name), name)


def holds_dates(series: "pd.Series[Any]", name: str) -> bool:
    if series.dtype.kind in "biufm":
        return False
    if series.dtype.kind == "M" or isinstance(series.dtype, pd.PeriodDtype):
        return True
    return all(map(spells_date, read_levels(series, name).levels))


def spells_date(value: object) -> bool:
    return isinstance(value, str) and _ISO_DATE.fullmatch(value.strip()) is not None


def read_levels(series: "pd.Series[Any]", name: str) -> Category:
    try:
        return Category.of(_with_true_zeros(series))
    except (TypeError, NotImplementedError) as error:
        raise BalanceError(
            f"{name!r} holds lists or other nested values. Give each row one number or label."
        ) from error


def days(times: "pd.Series[Any]") -> Floats:
    """A duration in days, or a date in days since 1970."""
    if times.dtype.kind != "m":
        times = pd.to_datetime(times, utc=True, format="ISO8601").dt.tz_localize(None)
        times = times - np.datetime64(0, "s")
    seconds: Floats = times.dt.total_seconds().to_numpy(np.float64, na_value=np.nan)
    return seconds / 86_400


def numbers_in(texts: tuple[str, ...]) -> Floats | None:
    """The texts as numbers, if all are numbers, all are true or false, or all are ISO dates."""
    if all(map(_NUMBER.fullmatch, texts)):
        return np.array(texts, dtype=np.float64)
    if all(text.lower() in _TRUTH for text in texts):
        return np.array([_TRUTH[text.lower()] for text in texts])
    if all(map(_ISO_DATE.fullmatch, texts)):
        try:
            return days(pd.Series(texts))
        except ValueError:
            return None
    return None


def interpret(category: Category, name: str) -> Variable:
    """Text as numbers if every level spells one, and otherwise as a category."""
    # Stata's value labels give a category of both types where only some numbers have a label.
    if category.declared and len({isinstance(value, str) for value in category.values}) < 2:
        return category
    if (numbers := numbers_in(category.levels)) is not None:
        return category.spread(numbers)
    if any(character.isdigit() for level in category.levels for character in level):
        _refuse_near_numbers(category, name)
    return category


def _refuse_near_numbers(category: Category, name: str) -> None:
    levels, counts = category.levels, category.counts
    sample = range(0, len(levels), 1 + len(levels) // 2000)  # enough to judge the majority
    informative = [code for code in sample if not MISSING_WORD.fullmatch(folded(levels[code]))]

    def mostly(pattern: re.Pattern[str]) -> bool:
        hits = [code for code in informative if pattern.fullmatch(levels[code])]
        return bool(
            2 * len(hits) > len(informative) or 2 * counts[hits].sum() > counts[informative].sum()
        )

    def odd(pattern: re.Pattern[str]) -> str:
        codes = [code for code, level in enumerate(levels) if not pattern.fullmatch(level)]
        codes.sort(key=lambda code: -counts[code])
        return listing([levels[code] for code in codes] or levels, 4)

    if mostly(_DATE) and not any(re.fullmatch(r"[\d.]+\.\d{3}", level) for level in levels[:50]):
        raise BalanceError(
            f"{name!r} holds dates as text, but {odd(_ISO_DATE)} cannot be read safely. Convert "
            f"it with pd.to_datetime(..., format=...), or write factor({name}) for a category."
        )
    if mostly(_FORMATTED_NUMBER) or (len(levels) > 20 and mostly(_MEASUREMENT)):
        raise BalanceError(
            f"{name!r} holds mostly numbers, but also text that is not one: {odd(_NUMBER)}. "
            "Correct the values, or give read_csv the file's decimal=, thousands= or na_values=. "
            f"If it is a category, write factor({name})."
        )
