"""The formula language, and the places where formulaic alone answers wrongly."""

import pickle
from math import log  # noqa: F401  (an imported name must not hide the formula's log)

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import balancekit as bk
from balancekit.design import Caller, read_study


def design(terms, data, **context):
    return read_study(f"t ~ {terms}", data, caller=Caller(context)).design


def names(terms, data):
    return [column.name for column in design(terms, data).columns]


def rows(weights):
    return list(weights.balance_table().index)


def test_rows_carry_the_names_that_were_typed(data):
    data = data.rename(columns={"pay": "net pay"})
    formula = "t ~ I(age ^2) + `net pay` + log(`net pay`) + sex + poly(age, 2) + wed:race"
    assert rows(bk.from_weights(formula, data)) == [
        *("I(age ^2)", "net pay", "log(`net pay`)", "sex[Female]", "sex[Male]"),
        *("poly(age, 2)[1]", "poly(age, 2)[2]"),
        *("wed:race[asian]", "wed:race[black]", "wed:race[white]"),
    ]


def test_columns_have_their_kind_and_source(data):
    found = design("age + I(5 * wed) + sex + race + wed:sex", data).columns
    assert [(c.source, c.kind, c.complement) for c in found] == [
        ("age", "continuous", None),
        ("I(5 * wed)", "binary", None),
        ("sex", "level", "sex[Female]"),
        *[("race", "level", None)] * 3,
        *[("wed:sex", "binary", None)] * 2,
    ]


def test_two_spellings_are_one_term(data):
    assert names("log(age) + log( age ) + `age` + age + wed:pay + pay:wed", data) == [
        *("log(age)", "age", "wed:pay")
    ]
    assert names("I(age^2) + wed - I(age ** 2)", data) == ["wed"]


def test_names_are_unique_even_if_the_data_has_ours(data):
    data = data.assign(**{"sex[Female]": data.age, "log(age)": data.pay})
    found = rows(bk.from_weights("t ~ . + log(age)", data))
    assert len(set(found)) == len(found) == 12


def test_covariates_are_the_variables_behind_the_terms(data):
    found = design("poly(age, 2) + I(age^3) + factor(wed) + log(pay):sex", data)
    assert found.variables == {"age", "wed", "pay", "sex"}
    covariates = {covariate.name: covariate for covariate in found.covariates}
    assert_array_equal(covariates["pay"].values, data.pay)
    assert (covariates["age"].levels, covariates["wed"].levels) == (None, ("0", "1"))


def test_small_integers_do_not_overflow(data):
    small = data.astype({"age": "int8"}).assign(twin=lambda d: d.age)
    values = design("I(age**2) + I(age^2 + 0) + age:twin", small).values
    assert_array_equal(values.T, [data.age**2] * 3)


def test_exp10_is_a_power_of_ten(data):
    assert_allclose(design("exp10(wed)", data).values[:, 0], 10.0**data.wed)


@pytest.mark.parametrize("terms", ["age^2", "age**2", "age*age", "age:age", "(age)^3"])
def test_a_bare_power_warns(data, terms):
    with pytest.warns(bk.BalanceWarning, match=r"I\(age\^2\)"):
        assert rows(bk.from_weights(f"t ~ {terms}", data)) == ["age"]


@pytest.mark.parametrize("left", ["I(t == 1)", "t > 0", "!(t != 1)", "t %in% c(1, 7)", "2 * t - 1"])
def test_an_expression_on_the_left_leaves_the_dot(data, left):
    study = read_study(f"{left} ~ . - y", data, caller=Caller())
    assert_array_equal(study.arms.codes, data.t)
    assert study.design.variables == {"age", "pay", "wed", "sex", "race"}


def test_the_dot_leaves_out_columns_that_have_a_role(data):
    roles = {"outcome": "log(y + 9)", "sample_weight": "pay", "by": "sex", "reserved": ("wed",)}
    assert read_study("t ~ .", data, caller=Caller(), **roles).design.variables == {"age", "race"}


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("t ~ . - agee", "'agee'. Did you mean 'age'"),
        ("t ~ . - log(agee)", "'agee'. Did you mean 'age'"),
        ("t ~ poly(Age, 2)", "'Age'. Did you mean 'age'"),
        ("tt ~ age", "'tt'. Did you mean 't'"),
        ("t ~ sqr(age)", "function 'sqr'. Did you mean 'sqrt'"),
        ("t ~ I(sex == 'male')", "level 'male'. Did you mean 'Male'"),
        ("t ~ I(race %in% c('Asian'))", "level 'Asian'"),
        ("t ~ I(race > 'black')", "no order"),
        ("t ~ log(race)", r"log\(race\).*needs numbers"),
        ("t ~ as.numeric(race)", "not numbers"),
        ("t ~ I(age == NA)", r"is\.na"),
        ("t ~ poly(wed, 2)", r"poly\(wed, 2\).*3 distinct values"),
        ("t ~ poly(age, pay)", "one column"),
        ("t ~ poly(age, 2.5)", "whole number"),
        ("t ~ bs(age, df=2)", "at least 3"),
        ("t ~ ns(age, knots=500)", "strictly between"),
        ("t ~ ns(age, dof=3)", "dof"),
        ("t ~ cut(age, c(30, 50, 90))", "outside its breaks"),
        ("t ~ factor(race, levels=c('asian'))", "leave out 'black', 'white'"),
        ("t ~ mean(age)", "a value for each row"),
        ("t ~ age | sex", "does not join terms"),
        ("t ~ age + (1 | sex)", "does not join terms"),
        ("t ~ age, sex", "does not join terms"),
        ("t ~ age ~ sex", "does not join terms"),
        ("t ~ age sex", "between age and sex"),
        ("t ~ age +", "Cannot read"),
        ("t ~ log(age", "Cannot read"),
        ("t ~ (age + sex", "Cannot read"),
        ("t ~ I(age * !wed)", "in brackets"),
        ("t ~ age / 10", r"inside I\(\)"),
        ("t ~ age - 40", r"inside I\(\)"),
        ("t ~ age^0.5", "whole number"),
        ("t ~ 'age'", "backticks"),
        ("t ~ data$age", r"stray \$"),
        ("t ~ `age", "stray `"),
        ("t ~ age + t", "treatment 't' is also among"),
        ("t ~ 1", "nothing to balance"),
        ("age + sex", "needs the treatment"),
        ("t ~", "needs the treatment"),
        (None, "formula comes first"),
    ],
)
def test_a_faulty_formula_is_named(data, formula, message):
    with pytest.raises(bk.BalanceError, match=message) as raised:
        bk.from_weights(formula, data)
    assert "\x1b" not in str(raised.value)


def test_an_absent_level_in_a_list_warns(data):
    with pytest.warns(bk.BalanceWarning, match="'blak'"):
        design("I(race %in% c('asian', 'blak'))", data)


def test_ordered_levels_compare(data):
    data["race"] = pd.Categorical(data.race, ["white", "asian", "black"], ordered=True)
    assert_array_equal(design("I(race >= 'asian')", data).values[:, 0], data.race != "white")


ODD_NAMES = ["a.b", "net pay", "âge", "a\u0302ge", "年齢", "class", "lambda", "in", "T", "C", "I"]
ODD_NAMES += ["Intercept", "log", "np", "TRUE", "2020", "a~b", "x:y", "50%", "it's", "a`b", "_0_"]


@pytest.mark.parametrize("name", ODD_NAMES)
def test_odd_names_work_everywhere(data, name):
    bare = name.replace(".", "_").isidentifier()
    typed = name if bare else "`" + name.replace("`", "\\`") + "`"
    terms = "{0} + log({0}) + I({0}^2):C(sex) + poly({0}, 2, raw=T)"
    renamed = data.rename(columns={"age": name})
    assert_array_equal(
        design(terms.format(typed), renamed).values, design(terms.format("age"), data).values
    )
    assert names(".", renamed)[0] == name
    study = read_study(f"{typed} ~ .", data.rename(columns={"t": name}), caller=Caller())
    assert study.arms.name == name
    assert name not in study.design.variables


def test_names_and_levels_from_the_data_are_never_run(data, tmp_path):
    code = f"open({str(tmp_path / 'ran')!r}, 'w')"
    data = data.assign(race=data.race.replace("white", code)).rename(columns={"age": code})
    found = rows(bk.from_weights("t ~ .^2", data))
    assert {code, f"race[{code}]"} <= set(found)
    assert not list(tmp_path.iterdir())


def test_the_callers_functions_work_and_the_result_pickles(data):
    def decade(x, width=10):
        return x // width

    initial = lambda text: text.str[0]  # noqa: E731, F841
    w = bk.from_weights("t ~ decade(age, width=20) + initial(race) + np.log(pay) + log(age)", data)
    means = pickle.loads(pickle.dumps(w)).balance_table().mean_treated
    treated = data[data.t == 1]
    assert means["decade(age, width=20)"] == pytest.approx((treated.age // 20).mean())
    assert means["initial(race)[b]"] == pytest.approx((treated.race == "black").mean())
    assert means["np.log(pay)"] == pytest.approx(np.log(treated.pay).mean())


def test_a_function_that_the_caller_defined_hides_ours(data):
    def scale(x):
        return x / 100

    table = bk.from_weights("t ~ scale(age)", data).balance_table()
    assert table.mean_treated.iloc[0] == pytest.approx(data.age[data.t == 1].mean() / 100)


def test_a_callers_function_keeps_each_row_in_its_place(data):
    data = data.sample(frac=1, random_state=0)
    functions = {
        "aligned": lambda x: x + data.pay,
        "shuffled": lambda x: x.sort_values(),
        "fresh": lambda x: pd.Series(x.to_numpy()),
        "wide": lambda x: np.column_stack([x, -x]),
    }
    values = design(" + ".join(f"{name}(age)" for name in functions), data, **functions).values
    assert_array_equal(values.T, [data.age + data.pay, data.age, data.age, data.age, -data.age])


def test_a_callers_function_is_given_dates_and_cannot_change_the_data(data):
    def spoil(x):
        x.iloc[:] = 0
        return x

    data["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(data.age * 30, unit="D")
    found = design("spoil(pay) + pay + year(day)", data, spoil=spoil, year=lambda d: d.dt.year)
    assert_array_equal(found.values.T[1:], [data.pay, data.day.dt.year])


def test_a_failing_function_is_named(data):
    with pytest.raises(bk.BalanceError, match=r"broken\(age\).*ZeroDivisionError"):
        design("broken(age)", data, broken=lambda x: 1 / 0)


@pytest.mark.parametrize("terms", ["z", "I(age * z)", "poly(z, 2)", "age + log(z)"])
@pytest.mark.parametrize("kind", [pd.Series, np.array, list])
def test_a_callers_variable_never_stands_in_for_a_column(data, terms, kind):
    with pytest.raises(bk.BalanceError, match=r"Unknown column 'z'.*Your variable"):
        design(terms, data, z=kind(data.pay))


def test_a_callers_constant_is_used_and_noted(data):
    context = {"old": np.int64(60), "knots": np.array([30, 50]), "age": 0}
    study = read_study("t ~ I(age > old) + ns(age, knots=knots)", data, caller=Caller(context))
    expected = design("I(age > 60) + ns(age, knots=c(30, 50))", data)
    assert_array_equal(study.design.values, expected.values)
    assert "old is not a column: it is your variable, 60." in study.notes
    with pytest.raises(bk.BalanceError, match="Unknown column 'old'"):
        design("age + old", data, **context)


def test_a_design_too_large_is_refused_by_its_term():
    rng = np.random.default_rng(0)
    big = pd.DataFrame({name: rng.integers(0, 900, 20_000) for name in "abc"}).assign(
        t=[0, 1] * 10_000
    )
    with pytest.raises(
        bk.BalanceError, match=r"limit.*'factor\(a\):factor\(b\):factor\(c\)' makes"
    ):
        bk.from_weights("t ~ a + factor(a):factor(b):factor(c)", big)
    with pytest.raises(bk.BalanceError, match=r"bs\(a, df=1e9\).*GB"):
        bk.from_weights("t ~ bs(a, df=1e9)", big)
    wide = pd.DataFrame(rng.normal(size=(20, 200))).assign(t=[0, 1] * 10)
    with pytest.raises(bk.BalanceError, match=r"'\.\^4' expands to 66,018,450 terms"):
        bk.from_weights("t ~ .^4", wide)
