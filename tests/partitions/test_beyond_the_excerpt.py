"""With far more rows than the excerpt and the sketches hold, and on real worker processes."""

import os
import signal
import sys
from pathlib import Path

import cloudpickle
import numpy as np
import pandas as pd
import pytest

import balancekit as bk
from balancekit.partitions import excerpts, study
from balancekit.support import sketch
from partition_cases import DATA, FORMULA, METHODS, assert_same, partitioned
from partition_cases import study as draw

dask = pytest.importorskip("dask")
distributed = pytest.importorskip("distributed")
LARGE = draw(12_000, seed=1)
POINTS = 500


@pytest.fixture
def _small_summaries(monkeypatch):
    monkeypatch.setattr(excerpts, "SAMPLED_ROWS", 600)
    monkeypatch.setattr(study, "PILOT_ROWS_PER_COLUMN", 20)
    monkeypatch.setattr(sketch, "POINTS", POINTS)
    with dask.config.set(scheduler="synchronous"):
        yield


@pytest.mark.usefixtures("_small_summaries")
@pytest.mark.parametrize("method", [name for name in METHODS if name != "additive"])
def test_weights_stay_exact_and_ks_is_within_its_bound(method):
    options = {"sample_weight": "s", **METHODS[method]}
    local, w = (
        bk.balance(FORMULA, own, **options) for own in (LARGE, partitioned(LARGE, "eighths"))
    )
    np.testing.assert_allclose(w.weights.compute(), local.weights, rtol=1e-8, atol=1e-8)
    gaps = (w.balance_table() - local.balance_table()).abs().max()
    assert gaps.drop(["ks", "ks_before"]).max() < 1e-8
    assert 0 < gaps["ks_before"] <= (1 + np.log2(8)) * 2 * 2 / POINTS
    ours, theirs = w.effect("y"), local.effect("y")
    assert ours.estimate == pytest.approx(theirs.estimate, rel=1e-8)
    assert ours.se == pytest.approx(theirs.se, rel=1e-8 if ours.se_method == "stacked" else 0.01)
    np.testing.assert_allclose(ours.ci, theirs.ci, atol=theirs.se / 2)


@pytest.mark.usefixtures("_small_summaries")
def test_what_a_few_rows_alone_show_is_not_missed():
    data = LARGE.assign(twin=LARGE["age"], flag=0.0, dose=LARGE["smoker"] * 2.0)
    pairs = [data.index[data["treat"] == arm][3000::700][:2] for arm in (0, 1)]
    data.loc[[own[0] for own in pairs], ["region", "twin", "flag"]] = "isles", 3.0, 1.0
    data.loc[[own[1] for own in pairs], ["twin", "dose", "score"]] = 50.0, 1.0, np.nan
    formula = "treat ~ age + twin + region + flag + dose + smoker:stage + is.na(score)"
    local, w = (bk.balance(formula, own, "ipw", model="glm") for own in (data, partitioned(data)))
    np.testing.assert_allclose(w.weights.compute(), local.weights, rtol=1e-8)
    ours, theirs = (own.balance_table().drop(columns=["ks", "ks_before"]) for own in (w, local))
    pd.testing.assert_frame_equal(ours, theirs, atol=1e-8)


@pytest.mark.usefixtures("_small_summaries")
def test_a_median_is_within_its_bound():
    w = bk.balance("treat ~ I(income > median(income))", partitioned(LARGE, "eighths"), "entropy")
    assert abs(w.balance_table()["mean_target"].item() - 0.5) <= (1 + np.log2(8)) / POINTS


@pytest.mark.parametrize("seed", range(5))
def test_merged_sketches_keep_their_bound(seed, monkeypatch):
    monkeypatch.setattr(sketch, "POINTS", 100)
    rng = np.random.default_rng(seed)
    values, weights = rng.standard_cauchy(4000).round(2), rng.lognormal(0, 2, (2, 4000))
    cuts = np.sort(rng.integers(1, 4000, 3))
    a, b, c, d = (
        sketch.Sketch.of(values[own], weights[:, own]).thinned()
        for own in np.split(np.arange(4000), cuts)
    )
    merged = (a + b) + (c + d)
    exact = (
        np.array([weights[:, values <= x].sum(axis=1) for x in values]).T
        / weights.sum(axis=1)[:, None]
    )
    found = merged.cumulative()[:, np.searchsorted(merged.values, values, side="right") - 1]
    assert len(merged.values) <= 102
    assert -1e-12 < (exact - found).min() <= (exact - found).max() <= 3 * 2 / 100


def dying(frame, log):
    """The worker that reads the twentieth partition dies, which is during the Newton steps."""
    Path(log, f"{os.getpid()}-{os.urandom(8).hex()}").touch()
    if len(os.listdir(log)) >= 20 and not Path(log, "died").exists():
        Path(log, "died").touch()
        os.kill(os.getpid(), signal.SIGKILL)
    return frame


def test_a_killed_worker_changes_nothing_and_no_row_reaches_the_client(tmp_path):
    import dask.dataframe as dd

    cloudpickle.register_pickle_by_value(sys.modules[__name__])
    (log := tmp_path / "log").mkdir()
    dd.from_pandas(DATA, npartitions=4).to_parquet(tmp_path / "data")
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with (
        distributed.LocalCluster(host="127.0.0.1", **options) as cluster,
        distributed.Client(cluster),
    ):
        frame = dd.read_parquet(tmp_path / "data")
        w = bk.balance(FORMULA, frame.map_partitions(dying, str(log), meta=frame._meta), "entropy")
        assert (log / "died").exists()
        assert_same(bk.balance(FORMULA, DATA, "entropy"), w, cluster="clinic")
        held = cloudpickle.dumps(w)
    assert sum(value.tobytes() in held for value in DATA["income"].to_numpy()) <= 2  # its extremes
