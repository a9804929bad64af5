"""The probit link, against statsmodels and the bootstrap."""

import numpy as np
import pytest
import statsmodels.formula.api as smf

import balancekit as bk
from balancekit.testing import checks
from balancekit_ipw import IPW

FORMULA = "treat ~ x1 + x2 + x4"
DATA = bk.datasets.simulation_a(1500)


def test_scores_coefficients_and_their_errors_are_statsmodels():
    w = bk.balance(FORMULA, DATA, "ipw", model="glm", link="probit")
    expected = smf.probit(FORMULA, DATA).fit(disp=0, cov_type="HC0", tol=1e-12)
    np.testing.assert_allclose(w.to_frame().propensity, expected.predict(), rtol=1e-7)
    np.testing.assert_allclose(w.coefficients.estimate, expected.params, rtol=1e-7)
    np.testing.assert_allclose(w.coefficients.se, expected.bse, rtol=1e-5)
    assert w.coefficients.columns.name.startswith("probit index")
    found = w.effect("y")
    assert found.se_method == "stacked"
    assert found.se == pytest.approx(w.effect("y", se="bootstrap", replicates=300).se, rel=0.12)


@pytest.mark.parametrize(
    "check", ["equations-ATT", "rule-ATC", "picklable-ATO", "sample_weight-ATE"]
)
def test_it_keeps_the_contract(check, monkeypatch):
    monkeypatch.setattr(IPW, "supports", ("sample_weight",))
    assert checks(IPW(model="glm", link="probit"))[check]() is None


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (DATA.assign(treat=DATA.treat + DATA.x3), {}, "for two arms"),
        (DATA, {"target": DATA[:99]}, "for two arms"),
        (DATA.assign(treat=DATA.x2 > 0), {}, "Complete separation"),
        (DATA, {"rounds": 2}, "single fit"),
        (DATA, {"model": "gbm"}, "link= does not apply"),
        (DATA, {"link": "cloglog"}, "'logit', 'probit'"),
    ],
)
def test_its_limits_are_named(data, options, message):
    with pytest.raises(bk.BalanceError, match=message):
        bk.balance(FORMULA, data, "ipw", **{"model": "glm", "link": "probit"} | options)
