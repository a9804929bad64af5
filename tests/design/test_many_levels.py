"""Categories that are kept sparse give the results of a column for each level; and lump()."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import balancekit as bk
from balancekit.design import matrix
from balancekit.numerics.products import solve

METHODS = {
    "entropy": {"method": "entropy"},
    "cbps": {"method": "cbps"},
    "sbw": {"method": "sbw"},
    "sbw within": {"method": "sbw", "tol": 0.01},
    "glm": {"method": "ipw", "model": "glm"},
    "linear": {"method": "kom", "kernel": "linear"},
    "additive": {"method": "kom", "kernel": "additive"},
    "svm": {"method": "svm"},
}


def hospitals(rows, levels, seed=0):
    rng = np.random.default_rng(seed)
    code, age = rng.integers(0, levels, rows), rng.normal(60, 10, rows)
    quality = rng.normal(size=levels)[code]
    treat = (rng.logistic(size=rows) < 0.3 * quality + (age - 60) / 20).astype(int)
    return pd.DataFrame(
        {
            "treat": treat,
            "drug": treat * rng.integers(1, 3, rows),
            "hospital": [f"h{k:04}" for k in code],
            "region": [f"r{k % 4}" for k in code],
            "diagnosis": [f"d{k}" for k in rng.integers(0, 55, rows)],
            "age": age,
            "s": rng.uniform(1, 2, rows),
            "y": treat + 2 * quality + age / 10 + rng.normal(size=rows),
        }
    )


DATA = hospitals(5000, 60)
FORMULA = "treat ~ hospital + age + region + diagnosis"


def sparse_and_dense(monkeypatch, formula, data=DATA, **options):
    w = bk.balance(formula, data, **options)
    monkeypatch.setattr(matrix, "MANY_LEVELS", 10**6)
    return w, bk.balance(formula, data, **options)


@pytest.mark.parametrize("estimand", ["ATE", "ATT"])
@pytest.mark.parametrize("method", METHODS)
def test_nested_and_crossed_categories(method, estimand, monkeypatch):
    options = {"estimand": estimand, "sample_weight": "s", **METHODS[method]}
    w, dense = sparse_and_dense(monkeypatch, FORMULA, **options)
    np.testing.assert_allclose(w.weights, dense.weights, atol=1e-6)
    pd.testing.assert_frame_equal(w.balance_table(), dense.balance_table(), atol=1e-7)
    ours, theirs = w.effect("y"), dense.effect("y")
    assert ours.se == pytest.approx(theirs.se, rel=1e-6 if ours.se_method == "stacked" else 0.05)
    np.testing.assert_allclose(ours.ci, theirs.ci, atol=theirs.se / 2)


@pytest.mark.parametrize("method", ["entropy", "cbps", "glm"])
def test_three_arms_and_a_product_of_categories(method, monkeypatch):
    data = DATA.assign(band=(DATA.index % 14).astype(str) + "x")
    w, dense = sparse_and_dense(monkeypatch, "drug ~ age + region:band", data, **METHODS[method])
    np.testing.assert_allclose(w.weights, dense.weights, atol=1e-6)
    pd.testing.assert_frame_equal(w.balance_table(), dense.balance_table(), atol=1e-7)
    ours, theirs = (own.effect("y", se="stacked").to_frame()["se"] for own in (w, dense))
    np.testing.assert_allclose(ours, theirs, rtol=1e-6)


def test_the_default_svm_and_its_frontier(monkeypatch):
    w, dense = sparse_and_dense(monkeypatch, FORMULA, DATA[:1200])
    np.testing.assert_allclose(w.weights, dense.weights, atol=1e-6)
    pd.testing.assert_frame_equal(w.frontier, dense.frontier, atol=1e-6)


def test_levels_that_the_target_lacks_get_no_weight(monkeypatch, tmp_path):
    data = DATA[(DATA["treat"] == 0) | (DATA["hospital"] > "h0009")]
    w, dense = sparse_and_dense(
        monkeypatch, "treat ~ hospital", data, method="entropy", estimand="ATT"
    )
    monkeypatch.undo()
    assert not w.weights[data["hospital"] <= "h0009"].any()
    np.testing.assert_allclose(w.weights, dense.weights, atol=1e-7)
    np.testing.assert_allclose(w.predict(data), w.weights, atol=1e-7)
    assert w.effect("y").se == pytest.approx(dense.effect("y").se, rel=1e-6)
    pd.testing.assert_frame_equal(w.coefficients, dense.coefficients, atol=1e-5)
    pd.testing.assert_series_equal(bk.load(w.save(tmp_path / "w.bk"), data).weights, w.weights)


def test_targets_and_margins(monkeypatch):
    shares = DATA["hospital"][:2000].value_counts(normalize=True).to_dict()
    for target in (DATA[:2000], bk.Margins({"hospital": shares, "age": 61}, n=900)):
        w, dense = sparse_and_dense(
            monkeypatch, "treat ~ hospital + age", method="entropy", target=target
        )
        monkeypatch.undo()
        np.testing.assert_allclose(w.weights, dense.weights, atol=1e-7)
        assert w.effect("y").se == pytest.approx(dense.effect("y").se, rel=1e-6)


@pytest.mark.parametrize("method", ["entropy", "glm", "linear", "svm"])
def test_memory_does_not_grow_with_rows_times_levels(method):
    data = hospitals(60_000, 1000)
    bk.balance("treat ~ hospital + age", DATA, **METHODS[method]).effect("y")
    tracemalloc.start()
    w = bk.balance("treat ~ hospital + age", data, **METHODS[method])
    effect, _ = w.effect("y"), (str(w), w.balance_table())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 60_000 * 1000 / 5
    assert abs(effect.estimate - 1) < 4 * effect.se < 0.05


@pytest.mark.parametrize("levels", [20, 60])
@pytest.mark.parametrize("method", ["entropy", "cbps", "sbw"])
def test_a_refusal_names_the_levels_without_controls(method, levels):
    data = hospitals(3000, levels)
    data = data[(data["treat"] == 1) | ~data["hospital"].isin(["h0003", "h0007"])]
    with pytest.raises(bk.BalanceError, match=r"no controls in 2 of .*lump\(") as caught:
        bk.balance("treat ~ age + hospital", data, method, estimand="ATT")
    assert all(f"hospital[{name}]" in str(caught.value) for name in ("h0003", "h0007"))


@pytest.mark.parametrize("seed", range(3))
def test_a_sparse_solve_equals_a_dense_one(seed):
    rng = np.random.default_rng(seed)
    codes = [np.eye(count)[rng.integers(0, count, 3000)] for count in (400, 250)]
    design = np.hstack([rng.normal(size=(3000, 3)), *codes])
    matrix = design.T @ (design * rng.random((3000, 1))) + np.eye(653)
    matrix[0] *= 2  # a Jacobian need not be symmetric
    sides = rng.normal(size=(653, 2))
    np.testing.assert_allclose(
        solve(sparse.csr_array(matrix), sides), np.linalg.solve(matrix, sides), atol=1e-10
    )


SIZES = {"a": 60, "b": 30, "c": 30, "d": 12, "Other": 4, "e": 2}
SITES = pd.DataFrame(
    {"site": np.repeat(list(SIZES), list(SIZES.values())), "treat": np.arange(138) % 2}
)


@pytest.mark.parametrize(
    ("term", "kept"),
    [
        ("lump(site)", "abc"),
        ("lump(site, min=12)", "abcd"),
        ("lump(site, 2)", "abc"),
        ("lump(site, n=4, prop=0.1)", "abc"),
        ("lump(site, min=3)", "abcd"),
    ],
)
def test_lump_keeps_the_common_levels(term, kept):
    shares = bk.balance(f"treat ~ {term}", SITES, "entropy").balance_table()["mean_target"]
    wanted = {f"{term}[{level}]": SIZES[level] / 138 for level in kept}
    assert shares.to_dict() == pytest.approx(wanted | {f"{term}[Other]": 1 - sum(wanted.values())})


def test_lump_takes_new_levels_and_numbers_and_cures_a_lack_of_overlap():
    data = SITES.assign(
        site=pd.factorize(SITES["site"])[0], treat=SITES["treat"].mask(SITES.index > 135, 1)
    )
    w = bk.balance("treat ~ lump(site, other='rest')", data, "entropy")
    assert not w.summary().content.concerns
    assert w.predict(data[-1:].assign(site=99)).item() == pytest.approx(w.weights.iloc[-1])
    with pytest.raises(bk.BalanceError, match="prop= takes a share"):
        bk.balance("treat ~ lump(site, prop=5)", data)
