"""Matched sets of each kind: their checks, their standard errors, and sets made elsewhere."""

import io
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pytest

import balancekit as bk


def simulated(seed, n=1200, sets=6):
    """The sets differ widely in their outcomes and their effects, and `x` is noise."""
    rng = np.random.default_rng(seed)
    g = rng.integers(sets, size=n)
    t = rng.random(n) < 0.2 + 0.3 * g / sets
    y = 10 * np.sin(g) + t * (1 + 4 * g / sets) + rng.normal(size=n)
    return pd.DataFrame({"t": t.astype(int), "g": g, "x": rng.normal(size=n), "y": y})


@dataclass(frozen=True)
class Given:
    """Exact matching on `g`, with its subclasses in `pairs`, and then any change."""

    name = "given"
    estimands = ("ATT", "subset")

    change: object = None

    def solve(self, problem):
        sets = problem.category("g").values.astype(int)
        sizes = pd.crosstab(sets, problem.arm).to_numpy()
        found = bk.Solution(sizes[sets, 1] / sizes[sets, problem.arm], pairs=sets)
        return replace(found, **self.change(found, problem)) if self.change else found


def stratified_se(data):
    """The textbook standard error of a stratified ATT."""
    cells = data.groupby(["g", "t"]).y.agg(["mean", "var", "size"]).unstack()
    share, effects = cells["size"][1] / data.t.sum(), cells["mean"][1] - cells["mean"][0]
    noise = share**2 @ (cells["var"] / cells["size"]).sum(axis=1)
    return np.sqrt(noise + share @ (effects - share @ effects) ** 2 / data.t.sum())


@pytest.mark.parametrize("estimand", Given.estimands)
@pytest.mark.parametrize("formula", ["t ~ x", "t ~ g"])
@pytest.mark.parametrize("variation", [0, 10])
def test_subclasses_in_pairs_get_the_stratified_standard_error(estimand, formula, variation):
    data = simulated(0)
    data["y"] += data.t * (variation * np.cos(3 * data.g) - 4 * data.g / 6)
    found = bk.balance(formula, data, Given(), estimand=estimand).effect("y")
    assert (found.se_method, found.df > 100) == ("matched", True)
    assert found.se == pytest.approx(stratified_se(data), rel=0.02)
    assert np.ptp(found.ci) == pytest.approx(2 * 1.96 * stratified_se(data), rel=0.08)


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("nearest", {}),
        ("nearest", {"replace": True}),
        ("nearest", {"replace": True, "ratio": 3}),
        ("full", {}),
        ("subclass", {}),
    ],
)
def test_the_standard_error_is_the_estimates_sd(method, options):
    """The covariates predict the outcome far beyond the score, and the effect varies."""
    found = []
    for seed in range(150):
        rng = np.random.default_rng(seed)
        a, b = rng.normal(size=(2, 600))
        t = rng.logistic(size=600) < 0.5 * a - 1
        y = a + 2 * b + t * (1 + a) + rng.normal(size=600)
        data = pd.DataFrame({"t": t, "a": a, "b": b, "y": y})
        w = bk.balance("t ~ a + b", data.assign(g=np.arange(600) % 3), method, **options)
        both = w.effect("y", se="matched"), w.effect("y", se="matched", subgroup="g")[0]
        found.append([(effect.estimate, effect.se) for effect in both])
    estimates, errors = np.array(found).T
    # The margin is 3 Monte Carlo errors.
    assert errors.mean(axis=1) == pytest.approx(estimates.std(axis=1), rel=0.17)


def test_pairs_without_a_fitted_score_get_the_paired_standard_error():
    w = bk.balance("t ~ x + g", simulated(1), "nearest", distance="mahalanobis")
    wide = w.to_frame().dropna(subset="pair").pivot(index="pair", columns="t", values="y")
    assert w.effect("y").se == pytest.approx((wide[1] - wide[0]).sem())


@pytest.mark.parametrize("scale", ["difference", "ratio"])
@pytest.mark.parametrize("outcome", ["I(y + 20)", "y > 0"])
def test_the_p_value_is_the_level_at_which_the_interval_reaches_no_effect(outcome, scale):
    rng = np.random.default_rng(2)
    a, b = rng.normal(size=(2, 500))
    t = rng.logistic(size=500) < 0.5 * a - 1
    data = pd.DataFrame({"t": t, "a": a, "b": b, "y": a + b + 0.4 * t + rng.normal(size=500)})
    w = bk.balance("t ~ a + b", data, "nearest", replace=True)
    found = w.effect(outcome, scale=scale)
    assert found.ci[0] < min(found.estimate, w.effect(outcome, scale=scale, adjust=True).estimate)
    low = w.effect(outcome, scale=scale, level=1 - found.p_value).ci[0]
    assert low == pytest.approx(float(scale == "ratio"), abs=1e-6)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda s, p: {"pairs": s.pairs / 2}, "of type float64"),
        (lambda s, p: {"pairs": s.pairs - 2}, "below -1"),
        (lambda s, p: {"pairs": s.pairs - 1}, "no set for .* rows with weight"),
        (lambda s, p: {"weights": s.weights * (s.pairs > 0)}, "a set for .* rows of weight 0"),
        (lambda s, p: {"pairs": s.pairs + 6 * p.arm}, "6 sets with no unit of arm 0"),
        (lambda s, p: {"memberships": np.array([[0, 0]])}, "both pairs and memberships"),
        (lambda s, p: {"pairs": None, "memberships": s.pairs}, "memberships of shape"),
        (lambda s, p: {"pairs": None, "memberships": np.array([[5000, 0]])}, "does not exist"),
        (lambda s, p: {"pairs": None, "memberships": np.zeros((2, 2), int)}, "that repeat"),
        (lambda s, p: {"focal": 2}, "the code of no arm"),
    ],
)
def test_a_plugins_sets_are_checked(change, message):
    with pytest.raises(bk.PluginError, match=message):
        bk.balance("t ~ x", simulated(0), Given(change))


@pytest.mark.parametrize(
    ("method", "options"),
    [("nearest", {}), ("nearest", {"ratio": 2, "replace": True}), ("full", {}), ("cem", {})],
)
def test_a_matched_frame_comes_back_whole(method, options, tmp_path):
    options = options if method == "cem" else options | {"distance": "mahalanobis"}
    w = bk.balance("t ~ . - y", simulated(2), method, **options)
    frame = w.to_frame()
    again = bk.from_weights("t ~ . - y", frame, "weights", sets="pair", estimand=w.estimand)
    for own in (again, bk.load(again.save(tmp_path / "s.bk"), frame)):
        assert own.to_frame().pair.equals(frame.pair)
        assert (own.effect("y").se, *own.effect("y").ci) == pytest.approx(
            (w.effect("y").se, *w.effect("y").ci)
        )
    unnamed = bk.from_weights("t ~ . - y", frame, "weights", sets="pair").effect("y")
    assert (unnamed.estimand, unnamed.se) == ("unspecified", pytest.approx(w.effect("y").se))


def test_sets_may_have_any_labels_and_give_their_own_weights():
    w = bk.balance("t ~ x + g", simulated(2), "nearest", ratio=2, caliper=0.001)
    frame = pd.read_csv(io.StringIO(w.to_frame().to_csv(index=False)))
    labelled = frame.pair.map("set {:.0f}".format, na_action="ignore")
    unmatched = frame.pair.fillna(-1), labelled.fillna("")
    for sets in ("pair", labelled, labelled.tolist(), frame.pair.to_numpy() * 1e12, *unmatched):
        again = bk.from_weights("t ~ x + g", frame, sets=sets)
        np.testing.assert_allclose(again.weights, w.weights)
        assert again.estimand == "subset"
        assert again.effect("y", se="robust").se == pytest.approx(w.effect("y", se="robust").se)
    with pytest.raises(bk.UnmatchedError, match="cannot be matched"):
        bk.from_weights("t ~ x + g", frame, sets="pair", estimand="ATT")


@pytest.mark.parametrize(
    ("sets", "message"),
    [
        (lambda d: d.g.where(d.index > 0), "no set for 1 row with weight"),
        (lambda d: d.t, "1 set with no unit of arm 0"),
        (lambda d: d.g * np.nan, "missing in every row"),
        (lambda d: d.g[:-1], r"sets= has shape \(1199,\)"),
        (lambda d: d.g[::-1], "index of sets= differs"),
        (lambda d: "gg", "Did you mean 'g'"),
    ],
)
def test_supplied_sets_are_checked(sets, message):
    data = simulated(0)
    with pytest.raises(bk.BalanceError, match=message):
        bk.from_weights("t ~ x", data, np.ones(len(data)), sets=sets(data))


def test_weights_that_ignore_their_subclasses_get_no_credit_for_them():
    data = simulated(0)
    w = bk.from_weights("t ~ x", data, np.ones(len(data)), sets="g", estimand="ATT")
    plain = bk.from_weights("t ~ x", data, np.ones(len(data)), estimand="ATT")
    assert w.effect("y").se == pytest.approx(plain.effect("y").se)
    with pytest.raises(bk.BalanceError, match="differ within their sets"):
        w.effect("y", se="matched")


def test_pairs_that_were_formed_after_balancing_get_credit_for_it():
    w = bk.balance("treat ~ . - y", bk.datasets.simulation_a(), "cardinality", pair=True)
    assert w.effect("y").se_method == "linearized"
    assert w.effect("y").se < 0.8 * w.effect("y", se="matched").se
