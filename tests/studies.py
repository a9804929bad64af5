"""Small simulated studies with many arms, strata and sampling weights."""

import numpy as np
import pandas as pd

import balancekit as bk

FORMULA = "treat ~ x1 + x2 + x3"
COVARIATES = ["x1", "x2", "x3"]
EXACT = ["entropy", "sbw"]
"""The methods that, by default, give each arm exactly the target's means."""


def study(rows=450, arms=2, seed=0):
    """The outcome `y` is linear and free of noise, and arm a adds `a * (2 + x1)` to it."""
    rng = np.random.default_rng(seed)
    site = rng.choice(3, rows, p=[0.45, 0.3, 0.25])
    x1, x2 = rng.normal(size=(2, rows)) + 0.3 * site
    x3 = 1.0 * (rng.random(rows) < 0.4)
    logits = np.array([0 * x1, 0.6 * x1 + 0.4 * x3 - 0.3 * site - 0.4, 0.5 * x2 - 0.3, -0.4 * x1])
    treat = (logits[:arms] + rng.gumbel(size=(arms, rows))).argmax(axis=0)
    return pd.DataFrame(
        {
            "treat": treat,
            "x1": x1,
            "x2": x2,
            "x3": x3,
            "site": np.array(["north", "south", "west"])[site],
            "s": rng.integers(1, 4, rows),
            "y": 3 * x1 + 2 * x2 + x3 + treat * (2 + x1),
        }
    )


def arm_means(data, weights, columns=COVARIATES):
    """Arms by columns."""
    weights = np.asarray(weights)
    masks = [(data["treat"] == arm).to_numpy() for arm in sorted(data["treat"].unique())]
    return np.array([np.average(data[columns][m], axis=0, weights=weights[m]) for m in masks])


def bundled(capability=None, estimand=None):
    """The names of our own methods that declare these."""
    table = bk.methods().query("package == 'balancekit' and error.isna()")
    return [
        name
        for name, row in table.iterrows()
        if (capability is None or row[capability]) and estimand in (None, *row["estimands"])
    ]
