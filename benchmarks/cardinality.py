"""Cardinality matching against its targets and the plain model on HiGHS.

python benchmarks/cardinality.py [rhc] [degree2] [nsw] [small] [large] [million]
"""

import resource
import sys
import warnings

import highspy
import numpy as np
import pandas as pd

import balancekit as bk
from common import NSW_FORMULA, RHC_FORMULA, nsw_cps, rhc, synthetic, timed


def report(label, formula, data, target, **options):
    seconds, w = timed(lambda: bk.balance(formula, data, "cardinality", progress=False, **options))
    info, worst = w.info, w.balance_table().smd.abs().max()
    print(
        f"{label}: {info['kept'][1]:,} pairs, bound {info['bound']:,}, gap {info['gap']:.3%}, "
        f"largest |SMD| {worst:.5f}, {seconds:.2f} s (target: {target})"
    )
    return seconds


def plain_model(X, treated, tol, enough, limit=120.0):
    """The pairs that HiGHS finds with one binary variable for each unit, stopping at `enough`."""
    continuous = (X.nunique() > 2).to_numpy()
    X, n = X.to_numpy(float), len(X)
    spread = [np.where(continuous, x.var(0, ddof=1), x.var(0)) for x in (X[treated], X[~treated])]
    sign = np.where(treated, 1.0, -1.0)
    gaps = X.T * sign / np.sqrt(np.mean(spread, axis=0))[:, None]
    highs, units = highspy.Highs(), np.arange(n, dtype=np.int32)
    options = {"output_flag": False, "time_limit": limit, "objective_target": 0.5 - enough}
    for name, value in options.items():
        highs.setOptionValue(name, value)
    highs.addVars(n, np.zeros(n), np.ones(n))
    highs.changeColsIntegrality(n, units, np.ones(n, dtype=np.uint8))
    highs.changeColsCost(n, units, -1.0 * treated)
    highs.addRow(0, 0, n, units, sign)
    for row in np.vstack([gaps, -gaps]) - tol * treated:
        highs.addRow(-np.inf, 0, n, units, row)
    highs.run()
    return round(np.array(highs.getSolution().col_value) @ treated)


def on_rhc():
    data = rhc()
    X, treated = data.drop(columns=["swang1", "death"]), data.swang1.to_numpy() == 1
    for tol, pairs in ((0.1, 2086), (0.05, 1943), (0.01, 1760)):
        ours = report(f"RHC, tol={tol}", RHC_FORMULA, data, f"{pairs:,} pairs", tol=tol)
        theirs, found = timed(lambda: plain_model(X, treated, tol, pairs))  # noqa: B023
        print(f"  plain HiGHS: {found:,} in {theirs:.1f} s, {theirs / ours:.0f}x (target: 5x)")


def degree_two():
    data = rhc()
    X = data.drop(columns=["swang1", "death"])
    values, (one, other) = X.to_numpy(float), np.triu_indices(X.shape[1])
    new = (one != other) | (X.nunique().to_numpy() > 2)[one]
    terms = np.hstack([values, values[:, one[new]] * values[:, other[new]]])
    frame = pd.DataFrame(terms[:, np.ptp(terms, axis=0) > 0]).add_prefix("x")
    label = f"RHC, {frame.shape[1]:,} terms, tol=0.1"
    report(label, "t ~ .", frame.assign(t=data.swang1), "2,042 pairs in 120 s", tol=0.1)


def on_nsw():
    report("NSW+CPS", NSW_FORMULA, nsw_cps(), "185 pairs")


def small():
    data = bk.datasets.simulation_a()
    report("Simulation A, 500 rows", data.attrs["formula"], data, "well under 1 s")


def at_scale(rows, target):
    data = synthetic(rows)
    report(f"{rows:,} x 20", "treat ~ . - y", data, target)
    # There every treated unit can be kept. Here the arms are equal, and a third must go.
    noise = np.random.default_rng(1).logistic(size=rows)
    data["treat"] = (data.x0 + data.x1 + data.x12 + noise > 0.3).astype(int)
    report(f"{rows:,} x 20, strong confounding", "treat ~ . - y", data, target)
    print(f"  peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.1f} GB")


SECTIONS = {
    "rhc": on_rhc,
    "degree2": degree_two,
    "nsw": on_nsw,
    "small": small,
    "large": lambda: at_scale(100_000, "0.1% in 10 s"),
    "million": lambda: at_scale(1_000_000, "0.1% in 60 s and 4 GB"),
}

if __name__ == "__main__":
    warnings.simplefilter("ignore", bk.BalanceWarning)
    bk.balance("treat ~ . - y", synthetic(500), "cardinality", tol=0.02)  # imports and compiles
    for name in sys.argv[1:] or SECTIONS:
        SECTIONS[name]()
