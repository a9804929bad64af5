"""Coverage of the default intervals of every kind of matched set.

    python benchmarks/matching_coverage.py --draws 1000

The truth is the mean, over all draws, of the average effect in the population that a fit describes.
"""

import argparse
import warnings

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

import balancekit as bk

FORMULA = "treat ~ x1 + x2 + x3 + flag"
METHODS = {
    "nearest": ("nearest", {}),
    "nearest 1:2": ("nearest", {"ratio": 2}),
    "mahalanobis": ("nearest", {"distance": "mahalanobis"}),
    "optimal": ("optimal", {}),
    "replace": ("nearest", {"replace": True}),
    "replace 1:3": ("nearest", {"replace": True, "ratio": 3}),
    "full": ("full", {}),
    "full ATE": ("full", {"estimand": "ATE"}),
    "cem": ("cem", {"cutpoints": 5}),
    "subclass": ("subclass", {}),
}
SCENARIOS = ("constant", "varying", "no effect, small", "wrong model", "yes/no", "hazard")


def study(scenario, seed):
    """The frame, with each unit's own `effect`."""
    rng = np.random.default_rng(seed)
    n = 200 if scenario == "no effect, small" else 1000
    x1, x2, x3 = rng.normal(size=(3, n))
    flag, wrong = rng.random(n) < 0.4, scenario == "wrong model"
    logit = 0.6 * x1 - 0.4 * x2 + 0.4 * flag - 1.2 + wrong * 0.3 * (x3**2 - 1)
    treat = rng.logistic(size=n) < logit
    baseline = x1 + 0.5 * x2 + x3 + 0.5 * flag + wrong * (0.5 * x3**2 + 0.5 * x1 * x2)
    effect = {"constant": 1.0, "varying": 1 + x1 + 0.5 * x3, "wrong model": 1 + 0.5 * x1}.get(
        scenario, 0.0
    )
    y = baseline + treat * effect + rng.normal(size=n)
    if scenario == "yes/no":
        risks = [1 / (1 + np.exp(1 - 0.7 * baseline - 0.5 * arm)) for arm in (0, 1)]
        y, effect = rng.random(n) < np.where(treat, risks[1], risks[0]), risks[1] - risks[0]
    if scenario == "hazard":
        y = rng.exponential(np.exp(-0.5 * baseline))
    columns = {"x1": x1, "x2": x2, "x3": x3, "flag": flag, "treat": treat, "y": y}
    return pd.DataFrame(columns).assign(effect=effect, end=rng.exponential(2, n))


def draw(scenario, name, seed):
    data, (method, options) = study(scenario, seed), METHODS[name]
    with warnings.catch_warnings(action="ignore", category=bk.BalanceWarning):
        w = bk.balance(FORMULA, data, method, **options)
        if scenario == "hazard":
            found = w.survival("pmin(y, end)", "y < end").hazard_ratio
            return np.log(found.estimate), found.se, *np.log(found.ci), 0.0
        found = w.effect("y")
    members = np.ones(len(data), bool) if w.estimand == "ATE" else data.treat & (w.weights > 0)
    return found.estimate, found.se, *found.ci, data.effect[members].mean()


def cell(scenario, name, seeds, jobs):
    draws = Parallel(jobs)(delayed(draw)(scenario, name, seed) for seed in seeds)
    estimate, se, low, high, own = np.array(draws).T
    truth = own.mean()
    return f"{np.mean((low <= truth) & (truth <= high)):.1%} ({se.mean() / estimate.std():.2f})"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=1000)
    parser.add_argument("--first-seed", type=int, default=100_000)
    parser.add_argument("--methods", nargs="+", default=list(METHODS), choices=METHODS)
    parser.add_argument("--scenarios", nargs="+", default=SCENARIOS, choices=SCENARIOS)
    parser.add_argument("--jobs", type=int, default=2)
    given = parser.parse_args()
    seeds = range(given.first_seed, given.first_seed + given.draws)
    print("Coverage, and in brackets the mean standard error over the estimates' SD.\n")
    print("| Method |", " | ".join(given.scenarios), "|\n|---|" + "--:|" * len(given.scenarios))
    for name in given.methods:
        cells = [cell(scenario, name, seeds, given.jobs) for scenario in given.scenarios]
        print(f"| {name} |", " | ".join(cells), "|", flush=True)
