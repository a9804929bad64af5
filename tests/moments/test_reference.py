"""Entropy balancing and CBPS against WeightIt 1.5.1."""

import numpy as np
import pandas as pd
import pytest

import balancekit as bk

CASES = [
    *(("rhc", m, e, None) for m in ("entropy", "cbps") for e in ("ATE", "ATT", "ATC")),
    ("nsw_cps", "entropy", "ATT", None),
    ("nsw_cps", "cbps", "ATT", None),
    ("nsw_cps", "entropy", "ATT", "s"),
]


@pytest.mark.parametrize(("name", "method", "estimand", "weight"), CASES)
def test_weightit(request, shared, nsw_formula, name, method, estimand, weight):
    table = pd.read_csv(shared / "reference" / "weightit.csv").fillna({"sample_weight": "none"})
    table = table.set_index(["data", "method", "estimand", "sample_weight"])
    expected = table.loc[name, method, estimand, weight or "none"]
    data = request.getfixturevalue(name)
    formula, outcome = ("swang1 ~ . - death", "death") if name == "rhc" else (nsw_formula, "re78")
    if weight:
        data = data.assign(s=np.arange(len(data)) % 3 + 1)
    w = bk.balance(formula, data, method, estimand=estimand, sample_weight=weight)
    effect = w.effect(outcome, se="stacked")
    assert effect.estimate == pytest.approx(expected["estimate"], rel=1e-6)
    assert list(w.ess) == pytest.approx(list(expected[["ess_control", "ess_treated"]]), rel=1e-6)
    if method == "cbps":
        assert effect.se == pytest.approx(expected["se_stacked"], rel=0.01)


def test_entropy_and_cbps_are_one_estimator_for_the_att(nsw_cps, nsw_formula):
    for method in ("entropy", "cbps"):
        effect = bk.balance(nsw_formula, nsw_cps, method, estimand="ATT").effect(
            "re78", se="stacked"
        )
        assert effect.estimate == pytest.approx(1270.73487, rel=1e-6)
        assert effect.se == pytest.approx(644.97508, rel=0.01)
