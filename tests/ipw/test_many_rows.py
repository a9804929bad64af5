"""What large studies do for speed, tried on small ones."""

import numpy as np
import pytest

import balancekit as bk
from balancekit.diagnostics import Distributions
from balancekit.learners import newton_trees
from balancekit_ipw import cells, criteria, reweighting

FORMULA = "treat ~ x1 + x2 + x3 + C(s)"


def as_if_large(monkeypatch):
    monkeypatch.setattr(criteria, "_MOST_EXACT_ROWS", 0)
    monkeypatch.setattr(reweighting, "_ROWS_FOR_THREADS", 0)


@pytest.mark.parametrize("case", ["ATE", "ATT", "ATO", "three_arms", "target", "held_out"])
def test_cells_and_threads_change_nothing_while_each_value_has_a_cell(draw, monkeypatch, case):
    options = {
        "three_arms": {},
        "target": {"target": draw(150, seed=1).drop(columns=["treat", "y"])},
        "held_out": {"validation": 0.3},
    }.get(case, {"estimand": case})
    data = draw(arms=2 + (case == "three_arms"))
    exact = bk.balance(FORMULA, data, "ipw", trees=8, rounds=2, **options)
    as_if_large(monkeypatch)
    found = bk.balance(FORMULA, data, "ipw", trees=8, rounds=2, **options)
    np.testing.assert_allclose(found.info["trace"].score, exact.info["trace"].score, atol=1e-9)
    np.testing.assert_allclose(found.weights, exact.weights)


def test_coarse_cells_miss_no_more_than_one_cells_weight():
    rng = np.random.default_rng(0)
    arm, weights = rng.integers(2, size=20_000), rng.uniform(0.5, 2, 20_000)
    values = rng.normal(size=20_000) + 0.1 * arm
    covariates = [bk.Covariate("plain", values), bk.Covariate("tied", values.clip(0))]
    [found] = cells.Cells(covariates, arm, 2).pairwise(weights, None)
    exact = Distributions(covariates).distances(weights * (1 - arm), weights * arm)
    assert ((exact - 5e-4 < found) & (found < exact + 1e-12)).all()


def test_the_order_of_the_rows_still_does_not_matter(draw, monkeypatch):
    as_if_large(monkeypatch)
    monkeypatch.setattr(cells, "_CELLS", 64)
    for name, value in {"_MOST_UNSCREENED_ROWS": 0, "_ACTIVE": 2, "_PIECE": 256}.items():
        monkeypatch.setattr(newton_trees, name, value)
    data = draw()
    given, resorted = (
        bk.balance(FORMULA, own, "ipw", trees=15).weights for own in (data, data.sort_values("y"))
    )
    np.testing.assert_allclose(resorted.sort_index(), given, rtol=1e-8)
