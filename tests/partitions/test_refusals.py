"""What a Dask frame cannot do is refused before any row is read, with what it can do."""

from dataclasses import dataclass

import numpy as np
import pytest

import balancekit as bk
from balancekit_moments import Entropy
from partition_cases import DATA, FORMULA, partitioned

dask = pytest.importorskip("dask")


@pytest.fixture(autouse=True)
def _in_this_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


@pytest.fixture(scope="module")
def unreadable():
    return partitioned(DATA).map_partitions(lambda _: 1 / 0, meta=DATA[:0])


@dataclass(frozen=True, kw_only=True)
class Altered(Entropy):
    def solve(self, problem):
        return bk.Solution(problem.sample_weight)


@pytest.mark.parametrize(
    ("method", "options"),
    [("svm", {}), ("ipw", {}), ("kom", {}), ("kom", {"kernel": "rbf"}), ("cem", {}), (Altered, {})],
)
def test_other_methods(unreadable, method, options):
    with pytest.raises(bk.BalanceError, match="'cbps'; 'entropy'; 'ipw' with model=\"glm\"; 'kom'"):
        bk.balance(FORMULA, unreadable, method, **options)


@pytest.mark.parametrize(
    "options",
    [
        {"by": "stage"},
        {"censoring": "event ~ age"},
        {"missing": "impute"},
        {"target": DATA},
        {"estimand": "ATO"},
    ],
)
def test_other_arguments(unreadable, options):
    with pytest.raises(bk.BalanceError, match=r"needs the rows in memory.*the ATE, the ATT"):
        bk.balance(FORMULA, unreadable, "ipw", model="glm", **options)


def test_other_entry_points_and_unknown_columns(unreadable):
    with pytest.raises(bk.BalanceError, match="only balance"):
        bk.from_weights(FORMULA, unreadable)
    with pytest.raises(bk.BalanceError, match="only balance"):
        bk.balance_sequence([FORMULA, "event ~ age"], unreadable)
    with pytest.raises(bk.BalanceError, match="'age'"):
        bk.balance("treat ~ aeg", unreadable, "entropy")


def test_every_other_call(tmp_path):
    w = bk.balance(FORMULA, partitioned(DATA), "sbw")
    calls = [
        *(
            lambda name=name: getattr(w, name)
            for name in ("frontier", "coefficients", "heterogeneity")
        ),
        *(w.to_frame, w.table_one, w.plot.weights, lambda: w.plot.distribution("age")),
        *(
            lambda: w.trim(2),
            lambda: w.select(tol=0.1),
            lambda: w.predict(DATA),
            lambda: w.mean("y"),
        ),
        *(
            lambda: w.survival("y", "event"),
            lambda: w.regress("y ~ treat"),
            lambda: w.sensitivity("y"),
        ),
        *(lambda: w.save(tmp_path / "w.bk"), lambda: w.report(tmp_path / "w.html")),
        lambda: bk.compare({"one": w, "other": w}),
    ]
    for call in calls:
        with pytest.raises(bk.BalanceError, match=r"balance_table\(\), check\(\), plot.love"):
            call()
    for options in ({"subgroup": "region"}, {"se": "bootstrap"}, {"quantile": 0.5}, {"per": "s"}):
        with pytest.raises(bk.BalanceError, match=r"effect\(\) takes outcomes"):
            w.effect("y", **options)
    with pytest.raises(bk.BalanceError, match="squares="):
        w.balance_table(squares=True)
    with pytest.raises(bk.BalanceError, match="missing for"):
        w.effect("gappy")
    with pytest.raises(bk.BalanceError, match=r"cluster='reply' is missing for \d+ rows"):
        w.effect("y", cluster="reply")


def ranks(x):
    return np.argsort(np.argsort(x))


@pytest.mark.parametrize(
    ("formula", "change", "options", "cause"),
    [
        ("age ~ income", {}, {}, "a dose needs"),
        ("treat ~ ranks(age)", {}, {}, "looks across rows"),
        ("treat ~ age", {"treat": np.nan}, {}, "No row is left"),
        ("treat ~ age", {"age": 3.0}, {}, "No covariate"),
        ("treat ~ age", {"s": -1.0}, {"sample_weight": "s"}, "negative"),
        ("treat ~ gappy", {}, {"missing": "raise"}, rf"gappy.*{DATA['gappy'].isna().sum()}"),
        ("treat ~ age", {"age": DATA["age"].mask(DATA["s"] > 1.5)}, {}, "Too many of the 1,500"),
        (
            "treat ~ region",
            {"region": DATA["region"].mask(DATA.index == 1400, "North")},
            {},
            "only in case",
        ),
        (
            "treat ~ region",
            {"region": DATA["region"].mask(DATA.index == DATA["treat"].idxmax(), "isles")},
            {"estimand": "ATT"},
            r"no controls in 1 of the target's levels: region\[isles\]",
        ),
    ],
)
def test_bad_data(formula, change, options, cause):
    with pytest.raises(bk.BalanceError, match=cause):
        bk.balance(formula, partitioned(DATA.assign(**change), "eighths"), "entropy", **options)


def test_files_that_change_after_the_fit_and_weights_beside_them(tmp_path):
    import dask.dataframe as dd

    DATA[:700].to_parquet(tmp_path / "0.parquet", index=False)
    DATA[700:].to_parquet(tmp_path / "1.parquet", index=False)
    frame = dd.read_parquet(tmp_path)
    w = bk.balance(FORMULA, frame, "entropy")
    local = bk.balance(FORMULA, DATA, "entropy")
    np.testing.assert_allclose(frame.assign(w=w.weights)["w"].compute(), local.weights, rtol=1e-8)
    DATA[701:].to_parquet(tmp_path / "1.parquet", index=False)
    with pytest.raises(bk.BalanceError, match="no longer gives the rows"):
        w.effect("y")
