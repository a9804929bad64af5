import numpy as np
import pandas as pd
import pytest

import balancekit as bk


def mean_sd(values, weights):
    return np.average(values, weights=weights), np.sqrt(np.cov(values, aweights=weights))


@pytest.mark.parametrize("stage", ["Before", "After"])
@pytest.mark.parametrize("arm", [0, 1])
def test_table_one_agrees_with_numpy(fit, data, stage, arm):
    w = fit("sbw", tol=0.01, sample_weight="survey")
    weights = (data["survey"] if stage == "Before" else w.weights)[data["treat"] == arm]
    own, column = data[data["treat"] == arm], w.table_one(digits=2)[stage, f"treat = {arm}"]
    kept = (weights > 0).sum()
    assert column["n", ""] == str(kept)
    assert column["age, mean (SD)", ""] == "{:.2f} ({:.2f})".format(*mean_sd(own["age"], weights))
    seen = own["lab"].notna()
    observed = "{:.2f} ({:.2f})".format(*mean_sd(own["lab"][seen], weights[seen]))
    assert column["lab, mean (SD) where observed", ""] == observed
    for row, members in {
        ("income, n (%)", "$11-$25k"): own["income"] == "$11-$25k",
        ("smoker, n (%)", ""): own["smoker"] == 1,
        ("lab[<missing>], n (%)", ""): ~seen,
    }.items():
        share = np.average(members, weights=weights)
        assert column[row] == f"{share * kept:.2f} ({100 * share:.2f})"


def test_table_one_of_raw_data_has_whole_counts_and_enough_decimals(data):
    table = bk.from_weights("treat ~ poly(`<b>dose</b>`, 2)", data).table_one(extra="sex")
    treated = data[data["treat"] == 1]
    assert list(table.columns.unique(0)) == ["Before"]
    column, male, dose = table["Before", "treat = 1"], treated["sex"] == "male", treated.iloc[:, 1]
    assert column["sex, n (%)", "male"] == f"{male.sum()} ({100 * male.mean():.1f})"
    assert column["<b>dose</b>, mean (SD)", ""] == f"{dose.mean():.4f} ({dose.std():.4f})"


def test_table_one_describes_an_outside_target(fit, data):
    age = data["age"].head(80)
    cell = fit(target=data.head(80)).table_one()["After", "Outside target"]["age, mean (SD)", ""]
    assert cell == f"{age.mean():.1f} ({age.std():.1f})"


def test_a_variable_that_one_arm_never_shows_is_blank_there(data):
    frame = data.assign(lab=data["lab"].where(data["treat"] == 0))
    table = bk.from_weights("treat ~ lab", frame).table_one()
    assert table["Before", "treat = 1"]["lab, mean (SD) where observed", ""] == ""


def test_check_gives_one_answer_at_the_tables_own_numbers(w):
    table = w.balance_table()
    worst = table[["smd", "smd_target"]].abs().max().max()
    assert w.check(smd=worst, variance_ratio=None)
    failed = w.check(smd=worst * 0.999, variance_ratio=None)
    assert not failed
    assert str(failed).startswith("FAIL in 1 column.")
    assert failed.to_frame()["value"].abs().max() == worst
    assert len(w.check(smd=None, variance_ratio=None, ks=0.05).failures) == (
        (table["ks"].drop("sex[female]") > 0.05).sum()
    )


def test_variance_ratios_rank_by_their_absolute_log():
    z = np.tile([-1.0, 0.0, 1.0], 20)
    ratios = {"wide": 3.0, "narrow": 0.2, "near": 0.6, "flat": 0.0}
    frame = pd.DataFrame({name: np.r_[z, z * np.sqrt(ratio)] for name, ratio in ratios.items()})
    w = bk.from_weights("t ~ .", frame.assign(t=np.repeat([0, 1], 60)))
    assert list(w.check().failures.index) == ["flat", "narrow", "wide"]
    labels = w.plot.love("variance_ratio").get_yticklabels()
    assert [label.get_text() for label in labels] == ["flat", "narrow", "wide", "near"]


def test_arms_that_agree_but_miss_the_population_fail(fit, data):
    att = fit("entropy", estimand="ATT")
    assert att.check(variance_ratio=None)
    as_ate = bk.from_weights("treat ~ age", data, att.weights, estimand="ATE").check()
    assert list(as_ate.failures["statistic"]) == ["smd_target"]


def test_compare_holds_each_fits_own_numbers(fit, w):
    fits = {"ipw": w, "entropy": fit("entropy")}
    comparison = bk.compare(fits, se="robust")
    assert comparison.notes == ()
    for name, row in comparison.to_frame().iterrows():
        own, effect = fits[name], fits[name].effect("y", se="robust")
        expected = own.ess.sum(), own.balance_table()["smd"].abs().max(), own.heterogeneity
        assert list(row[["ess", "max_smd", "heterogeneity"]]) == pytest.approx(expected)
        assert (row["estimate"], row["se"]) == (effect.estimate, effect.se)
        assert f"{row['ess']:,.1f}" in str(comparison)


def test_compare_says_where_estimands_or_data_differ(fit, w, data):
    comparison = bk.compare({"all": w, "treated": fit(estimand="ATT")})
    assert "The estimands differ" in str(comparison)
    legend = comparison.plot.love().get_legend().get_texts()
    assert [text.get_text() for text in legend] == ["Before", "all (ATE)", "treated (ATT)"]
    assert "differ in their data" in str(bk.compare({"a": w, "b": fit(frame=data.head(500))}))
    targets = {"a": fit(target=data.head(80)), "b": fit(target=data.tail(80))}
    assert "The outside targets differ" in str(bk.compare(targets))


def test_a_shorter_formula_does_not_look_better_balanced(w, data):
    short = bk.balance("treat ~ smoker", data, "entropy")
    table = bk.compare({"short": short, "long": w}).to_frame()
    hidden = short.balance_table(extra="age").loc["age", "smd"]
    assert table.loc["short", "max_smd"] == pytest.approx(hidden)
    assert table.loc["long", "heterogeneity"] == pytest.approx(w.heterogeneity)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda w: w.check(variance_ratio=0.5), "variance_ratio= takes a number of at least 1"),
        (lambda w: w.check(smd=float("nan")), "smd= takes"),
        (lambda w: w.check(smd=None, variance_ratio=None), "needs a threshold"),
        (lambda w: w.table_one(digits=-1), "digits="),
        (lambda w: w.table_one(extra="agee"), "'age'"),
        (lambda w: bk.compare([w]), "by name"),
        (lambda w: bk.compare({"a": w.weights}), "'a' is a Series"),
    ],
)
def test_bad_input_is_named(w, call, message):
    with pytest.raises(bk.BalanceError, match=message):
        call(w)
