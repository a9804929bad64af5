from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import balancekit as bk
from balancekit.diagnostics import Distributions


def test_the_television_table_of_the_post():
    counts = [50, 30, 20, 50, 80, 70]
    shows = np.repeat(["Lone Ranger", "Sesame Street", "Simpsons"] * 2, counts)
    data = pd.DataFrame({"boy": np.repeat([1, 0], [100, 200]), "show": shows})
    assert bk.from_weights("boy ~ show", data).heterogeneity == pytest.approx(0.0644, abs=5e-5)


def test_unweighted_rhc(rhc):
    assert bk.from_weights("swang1 ~ . - death", rhc).heterogeneity == pytest.approx(4.04, abs=5e-3)


@pytest.mark.parametrize("distinct", [1, 2, 5, 10**6])
def test_every_pair_agrees_with_scipy_on_repeated_rows(distinct):
    rng = np.random.default_rng(distinct)
    x, level, group = (rng.integers(high, size=300) for high in (distinct, 3, 4))
    metric = Distributions([bk.Covariate("x", x / 7), bk.Covariate("c", level, ("a", "b", "c"))])
    for repeats in (np.ones(300, dtype=int), rng.integers(0, 4, 300)):
        groups = repeats * (group == np.arange(4)[:, None])
        for found, pair in zip(metric.pairwise(1.0 * groups), combinations(groups, 2), strict=True):
            ks = stats.ks_2samp(*(np.repeat(x, own) for own in pair), method="asymp").statistic
            table = np.array([np.bincount(level, own) for own in pair])
            expected = [ks, stats.chi2_contingency(table).statistic / table.sum()]
            np.testing.assert_allclose(found, expected, atol=1e-12)
            np.testing.assert_allclose(metric.distances(*pair), expected, atol=1e-12)
