import pickle

import numpy as np
import pandas as pd
import pytest
from statsmodels.duration.hazard_regression import PHReg

import balancekit as bk
from balancekit.effects import survival


@pytest.fixture(scope="module")
def tied():
    """Three arms, uneven weights and many ties. The figures below are R's, from survival 3.8."""
    i = np.arange(200)
    time, died = i * 37 % 23 + 1 + 4 * (i % 3 == 1), i * 11 % 7 > 1
    data = pd.DataFrame({"arm": i % 3, "time": time, "died": died, "site": i // 8, "x": i})
    return bk.from_weights("arm ~ x", data, 1 + i * 13 % 5)


def test_hazard_ratios_match_coxph(tied):
    plain = tied.survival("time", "died", se="robust").hazard_ratio.to_frame().head(2)
    assert np.log(plain.estimate).tolist() == pytest.approx([-0.6497690161, 0.0749705783])
    assert plain.se.tolist() == pytest.approx([0.241784531, 0.213256300])
    clustered = tied.survival("time", "died", se="robust", cluster="site").hazard_ratio.to_frame()
    unadjusted = clustered.se.head(2) * np.sqrt(24 / 25)  # coxph has no G/(G − 1)
    assert unadjusted.tolist() == pytest.approx([0.241478141, 0.213912138])


def test_curves_match_survfit(tied):
    found = tied.survival("time", "died", se="robust")
    expected = np.array(
        [
            [0.615715237, 0.0699150253, 0.464223548, 0.736026351, 36.3333333],
            [0.764822806, 0.0582406240, 0.626369572, 0.857565097, 46.1039604],
            [0.580312858, 0.0722416831, 0.426536962, 0.706409785, 33.1675127],
        ]
    )
    assert found.curves.query("time == 12").iloc[:, 2:].to_numpy() == pytest.approx(expected)
    risk = found.at(12.5)[1, 0]
    assert risk.estimate == pytest.approx(expected[0, 0] - expected[1, 0])
    assert risk.se == pytest.approx(np.hypot(*expected[:2, 1]))


@pytest.mark.parametrize("time", ["time", "month"])
def test_unweighted_hazard_ratio_matches_statsmodels(study, time):
    expected = PHReg(study[time], study[["treat"]], study.died, ties="efron").fit().params[0]
    found = bk.from_weights("treat ~ a", study).survival(time, "died").hazard_ratio
    assert np.log(found.estimate) == pytest.approx(expected)


@pytest.mark.parametrize("se", ["stacked", "linearized"])
def test_without_censoring_a_risk_is_a_mean(study, se):
    w = bk.balance("treat ~ a + b", study.assign(died=1), "entropy")
    risk, mean = w.survival("time", "died", se=se).at(0.5), w.effect("I(time <= 0.5)", se=se)
    assert (risk.estimate, risk.se) == pytest.approx((mean.estimate, mean.se))


def test_the_default_error_agrees_with_the_bootstrap(glm):
    found = pickle.loads(pickle.dumps(glm.survival("month", "died")))
    boot = glm.survival("month", "died", se="bootstrap", replicates=150)
    assert found.hazard_ratio.se == pytest.approx(boot.hazard_ratio.se, rel=0.15)
    assert found.curves.se[1] == pytest.approx(boot.curves.se[1], rel=0.15)


def test_a_large_study_gets_fewer_times_each_still_exact(glm, monkeypatch):
    whole = glm.survival("time", "died").curves.set_index(["arm", "time"])
    monkeypatch.setattr(survival, "_CELLS", 1000)
    thinned = glm.survival("time", "died").curves.set_index(["arm", "time"])
    assert len(thinned) < len(whole) / 3
    pd.testing.assert_frame_equal(thinned, whole.loc[thinned.index])


@pytest.mark.parametrize(
    ("time", "event", "message"),
    [
        ("c", "died", "negative"),
        ("time", "dose", "must be 1 or yes"),
        ("time", "I(died * treat)", "0 or infinite"),
        ("I(time + 100 * treat)", "died", "0 or infinite"),
        ("a", "died", "among the covariates"),
    ],
)
def test_refusals(glm, time, event, message):
    with pytest.raises(bk.BalanceError, match=message):
        glm.survival(time, event)


def test_no_risk_is_given_past_the_follow_up(glm):
    with pytest.raises(bk.BalanceError, match="followed only until"):
        glm.survival("time", "I(died * (time < 1))").at(1000)
