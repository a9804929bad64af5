"""The answers of MatchIt 4.7.2, with `link="linear.logit"` or `"linear.probit"`."""

import pytest

import balancekit as bk

RHC = "swang1 ~ . - death"


@pytest.mark.parametrize(
    ("method", "options", "controls", "treated", "estimate"),
    [
        ("nearest", {"caliper": None}, 2184, 2184, 0.062271062),
        ("nearest", {}, 1720, 1720, 0.056976744),
        ("nearest", {"ratio": 2}, 2281, 1720, 0.067732558),
        ("nearest", {"caliper": None, "replace": True}, 1083, 2184, 0.027014652),
        ("nearest", {"caliper": None, "replace": True, "ratio": 3}, 1987, 2184, 0.04029304),
        ("subclass", {}, 3551, 2184, 0.045192921),
        ("nearest", {"exact": ["sex", "dnr1"]}, 1699, 1699, 0.0676868746),
        (
            "nearest",
            {"caliper": {"propensity": 0.2, "age": 5}, "std_caliper": {"age": False}},
            1684,
            1684,
            0.0665083135,
        ),
        ("nearest", {"distance": "mahalanobis", "caliper": 0.2}, 1720, 1720, 0.088372093),
        ("nearest", {"link": "probit"}, 1721, 1721, 0.0766995933),
        (
            "nearest",
            {"replace": True, "caliper": None, "estimand": "ATC"},
            3551,
            1078,
            0.00732188116,
        ),
        ("subclass", {"estimand": "ATE", "subclasses": 10}, 3551, 2184, 0.0571986307),
        ("cem", {}, 2636, 1918, 0.00886522375),
        (
            "cem",
            {"cutpoints": {"age": [40, 65, 80], "aps1": "q4", "meanbp1": 5}},
            3509,
            2182,
            0.00838249987,
        ),
    ],
)
def test_rhc(rhc, method, options, controls, treated, estimate):
    formula = "swang1 ~ age + aps1 + meanbp1 + sex" if method == "cem" else RHC
    w = bk.balance(formula, rhc, method, **options)
    assert (w.weights > 0).groupby(rhc.swang1).sum().tolist() == [controls, treated]
    assert w.effect("death", se="robust").estimate == pytest.approx(estimate, abs=1e-8)


@pytest.mark.parametrize(("method", "total"), [("optimal", 1530.68), ("full", 82.20)])
def test_rhc_totals_are_no_larger_than_optmatchs(rhc, method, total):
    assert total - 0.2 < bk.balance(RHC, rhc, method).info["total_distance"] <= total
