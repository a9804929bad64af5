"""Covariates as users bring them."""

import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import balancekit as bk
from balancekit.design import Caller, read_study


def design(terms, data, **options):
    options = {"missing": "indicator"} | options
    return read_study(
        f"t ~ {terms}", data, caller=Caller({"over": lambda x: x > 40}), **options
    ).design


def columns(terms, data, **options):
    found = design(terms, data, **options)
    return pd.DataFrame(found.values, columns=[column.name for column in found.columns])


def with_x(data, values):
    return data.assign(x=np.resize(np.array(values, dtype=object), len(data)))


@pytest.mark.parametrize(
    ("values", "numbers"),
    [
        (["12", " 3.5", "-1e2", "+.5"], [12, 3.5, -100, 0.5]),
        ([12, "3.5", 7.25, Decimal("0.1")], [12, 3.5, 7.25, 0.1]),
        ([Decimal("1.5"), Decimal(2), Decimal(3)], [1.5, 2, 3]),
        (["TRUE", "false", True], [1, 0, 1]),
        (["1970-01-03", "1970-02-01 12:00"], [2, 31.5]),
        ([datetime.date(1969, 12, 31), datetime.date(1970, 1, 11)], [-1, 10]),
    ],
)
def test_numbers_held_as_text_or_objects_are_numbers(data, values, numbers):
    assert_array_equal(columns("x", with_x(data, values)).x, np.resize(numbers, 120))


def test_a_declared_category_stays_one_without_its_unused_levels(data):
    data["x"] = pd.Categorical(np.resize(["3", "1", "2"], 120), ["9", "3", "2", "1"], ordered=True)
    assert list(columns("x", data)) == ["x[3]", "x[2]", "x[1]"]
    data["x"] = pd.arrays.ArrowExtensionArray(pa.array([3, 1, 20] * 40).dictionary_encode())
    assert list(columns("x", data)) == ["x[1]", "x[3]", "x[20]"]


@pytest.mark.parametrize(
    "convert",
    [
        lambda day: day,
        lambda day: day.astype("datetime64[s]"),
        lambda day: day.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"),
        lambda day: day.astype("timestamp[ms][pyarrow]"),
        lambda day: day.astype("date32[pyarrow]"),
        lambda day: day.dt.date,
        lambda day: day.dt.to_period("D"),
        lambda day: day.dt.strftime("%Y-%m-%d"),
        lambda day: day - pd.Timestamp(0),
        lambda day: (day - pd.Timestamp(0)).astype("duration[s][pyarrow]"),
    ],
)
def test_a_date_is_a_number_of_days(data, convert):
    days = data.age.where(data.index != 3)
    dated = data.assign(age=convert(pd.to_datetime(days, unit="D")))
    expected = columns("age + I(age > 31)", data.assign(age=days)).to_numpy()
    assert_allclose(columns("age + I(age > '1970-02-01')", dated), expected)


@pytest.mark.parametrize("odd", ["1,5", "$1,200", "n/a", ".", "12%", "1 200", "<5", "1_0", "−3"])
@pytest.mark.parametrize("count", [1, 50])
def test_mostly_numeric_text_names_the_column_and_the_value(data, odd, count):
    data["pay"] = data.pay.astype(str).mask(data.index < count, odd)
    with pytest.raises(bk.BalanceError, match="'pay' holds mostly numbers") as raised:
        bk.from_weights("t ~ age + log(pay)", data)
    assert repr(odd) in str(raised.value)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["1,5", "2,5"], "mostly numbers.*'1,5'"),
        (["1.234.567", "2.500.000"], "mostly numbers"),
        (["."] * 8 + ["1", "2"], r"mostly numbers.*'\.'"),
        ([f"{kg} kg" for kg in range(50, 80)], "mostly numbers.*kg"),
        (["01/02/2024", "03/02/2024"], "dates as text.*'01/02/2024'"),
        (["5 Jan 2024", "6 Jan 2024"], "dates as text"),
        (["Male", "male ", "Female"], "'x' has levels that differ.*'Male', 'male '"),
        (["New  York", "New York"], "differ only in case, padding or encoding"),
        (["Zürich", "Zu\u0308rich"], "differ only"),
        (["Male", "Male\u200b"], "differ only"),
        ([1.0, np.inf], "'x' is infinite in 60"),
        (["1", "-Inf"], "'x' is infinite"),
        ([None], "'x' is missing in every row"),
        ([{"a": 1}], "nested values"),
    ],
)
def test_a_faulty_column_is_named(data, values, message):
    with pytest.raises(bk.BalanceError, match=message):
        bk.from_weights("t ~ age + x", with_x(data, values))


@pytest.mark.parametrize(
    "levels",
    [["18-25", "26-64", "65+"], ["$11-$25k", "> $50k", "Under $11k"], ["10 mg", "20 mg", "none"]],
)
def test_labels_with_digits_are_still_labels(data, levels):
    assert list(columns("x", with_x(data, levels))) == [f"x[{level}]" for level in levels]


def test_factor_makes_any_column_a_category(data):
    found = columns("factor(x)", with_x(data, ["1", "2", "3+"]))
    assert list(found) == ["factor(x)[1]", "factor(x)[2]", "factor(x)[3+]"]


def test_a_partly_labelled_stata_column_is_not_a_category(data, tmp_path):
    data.loc[:3, "age"] = 98
    data.to_stata(tmp_path / "s.dta", write_index=False, value_labels={"age": {98: "refused"}})
    with pytest.raises(bk.BalanceError, match=r"'age' holds mostly numbers.*'refused'"):
        bk.from_weights("t ~ age", pd.read_stata(tmp_path / "s.dta"))


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("code", [f"P{k:04}" for k in range(120)]),
        ("code", pd.Categorical([f"P{k:04}" for k in range(120)])),
        ("notes", [f"seen by doctor {k}" if k % 4 == 0 else None for k in range(120)]),
        ("ptid", np.arange(120) * 7 + 1000),
        ("site_id", np.arange(120) % 9),
        ("Unnamed: 0", np.arange(120) * 2),
        ("person", np.random.default_rng(0).permutation(120) + 1),
    ],
)
def test_an_id_swept_in_by_the_dot_is_named(data, name, values):
    data[name] = values
    with pytest.raises(bk.BalanceError, match=rf"'{name}'.*\bID\b"):
        bk.from_weights("t ~ .", data)
    assert name not in design(f". - `{name}`", data).variables
    assert name in design(f"factor(`{name}`)", data).variables


def test_whole_numbers_that_differ_are_not_an_id(data):
    data = data.assign(paid=np.arange(120) ** 2, rank=np.arange(120))
    assert {"paid", "rank"} <= design(". + rank", data).variables


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("log(wed)", "is infinite"),
        ("I(age / wed)", "is infinite"),
        ("exp(pay)", "is infinite"),
        ("log(y)", "is infinite|is undefined"),
        ("sqrt(age - 30)", "is undefined"),
        ("I(sqrt(y) > 1)", "is undefined"),
        ("factor(sqrt(y))", "is undefined"),
        ("ifelse(age > 70, NA, sqrt(y))", "is undefined"),
        ("poly(log(wed), 2)", "infinite"),
        ("I(1e100 * age):I(1e100 * pay)", "too large"),
    ],
)
def test_a_term_that_is_not_finite_is_named(data, term, message):
    with pytest.raises(bk.BalanceError, match=message) as raised:
        bk.from_weights(f"t ~ sex + {term}", data)
    assert term in str(raised.value)


@pytest.fixture
def holed(data):
    data = data.astype({"age": float, "wed": float}).set_axis([0, 1, 2] * 40)
    data.iloc[:5, 1], data.iloc[3:9, 5], data.iloc[20, 3] = np.nan, None, np.nan
    return data


def test_missing_covariates_keep_their_rows_and_are_shown(holed):
    w = bk.balance("t ~ age + race", holed, "entropy")
    assert (w.weights > 0).all()
    assert {"age[<missing>]", "race[<missing>]"} <= set(w.balance_table().index)
    assert "age (5)" in str(w)
    assert "race (6)" in str(w)
    found = columns("age + race", holed)
    assert_array_equal(found.age, holed.age.fillna(holed.age.median()))
    assert_array_equal(found["age[<missing>]"], holed.age.isna())
    assert_array_equal(found["race[<missing>]"], holed.race.isna())
    assert_array_equal(columns("age + race", holed.fillna({"race": " "})), found)
    assert_array_equal(columns("age + race", pl.from_pandas(holed, nan_to_null=False)), found)


@pytest.mark.parametrize(
    "term", ["I(age > 40)", "scale(age)", "poly(age, 2)", "ns(age, 3)", "bs(age)", "over(age)"]
)
def test_a_missing_value_stays_missing_through_a_term(holed, term):
    found = columns(f"{term} + log(age)", holed)
    assert [name for name in found if "missing" in name] == ["age[<missing>]"]
    assert_allclose(found.iloc[5:, :-1], columns(f"{term} + log(age)", holed.iloc[5:]), atol=1e-12)
    assert_allclose(found.iloc[0, :-1], found.iloc[5:, :-1].median())


def test_missing_values_can_be_made_or_filled_in_the_formula(holed):
    filled = columns("ifelse(is.na(age), 0, age) + I(age > 0 | pay > 0)", holed, missing="raise")
    assert_array_equal(filled.T, [holed.age.fillna(0), np.ones(120)])
    made = columns("ifelse(pay > 9000, NA, pay)", holed)
    assert_array_equal(made.iloc[:, 1], holed.pay > 9000)


def test_a_two_valued_column_stays_so_when_filled(data):
    found = design("x", with_x(data, [0, 1, None]))
    assert (found.columns[0].kind, set(found.values[:, 0])) == ("binary", {0, 1})


def test_missing_covariates_can_be_dropped_or_refused(holed):
    formula = "t ~ ns(age, 3) + ns(pay, 3) + race"
    with pytest.warns(bk.BalanceWarning, match=r"missing covariates \(9\)"):
        w = bk.balance(formula, holed, "entropy", missing="drop")
    assert_allclose(
        w.weights, np.r_[np.zeros(9), bk.balance(formula, holed[9:], "entropy").weights]
    )
    with pytest.raises(bk.BalanceError, match=r"age \(5\), race \(6\)"):
        bk.balance(formula, holed, "entropy", missing="raise")


def test_a_code_for_missing_warns_unless_the_formula_handles_it(data, recwarn):
    data.loc[:4, "age"] = -999
    design("ifelse(age == -999, NA, age) + pay + wed", data)
    assert not recwarn.list
    with pytest.warns(bk.BalanceWarning, match="'age', -999 lies far"):
        design("age", data)


def test_degenerate_columns_and_the_order_of_terms_change_nothing(data):
    data = data.assign(one=1, same="a", twice=2 * data.age)
    expected = bk.balance("t ~ age + race", data, "entropy").weights
    for terms in ("one + twice + race + same + age", "age + same + race + twice + one"):
        assert_allclose(bk.balance(f"t ~ {terms}", data, "entropy").weights, expected, rtol=1e-6)


@pytest.mark.parametrize("terms", ["age", "wed", "wed + sex", "(. - y)^4"])
def test_narrow_and_wide_designs_work(data, terms):
    weights = bk.balance(f"t ~ {terms}", data[:40]).weights
    assert_allclose(weights[weights > 0].groupby(data.t).mean(), 1)


def test_a_level_in_one_arm_is_named_with_its_counts(data):
    data["x"] = np.where((data.t == 1) & (data.t.cumsum() <= 3), 7, data.wed)
    with pytest.warns(bk.BalanceWarning, match=r"x = 7 \(0 in arm 0, 3 in arm 1\)"):
        bk.from_weights("t ~ factor(x)", data, np.ones(120))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d: d.to_numpy(), "takes a pandas, polars or Arrow frame"),
        (lambda d: d[:0], "no rows"),
        (lambda d: d.set_index("age"), "reset_index"),
        (lambda d: d.rename(columns={"pay": "age"}), "several columns named 'age'"),
        (lambda d: d.rename(columns={"age": "age (years)"}), "needs backticks"),
    ],
)
def test_a_faulty_frame_is_named(data, change, message):
    with pytest.raises(bk.BalanceError, match=message):
        bk.from_weights("t ~ age", change(data))
