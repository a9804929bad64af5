"""Coverage of default intervals with many levels: `python benchmarks/levels_coverage.py [draws]`.

NHEFS's covariates, resampled to 3,000 rows in 100 hospitals of unequal size. The hospital affects
both the treatment and the outcome. In the last study the formula misses a curve and a product.
"""

import sys
import warnings

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

import balancekit as bk
from common import nhefs_covariates

FORMULA = "treat ~ age + weight + cigarettes + sex + factor(hospital)"
METHODS = {"svm": {}, "entropy": {"estimand": "ATT"}, "kom": {"kernel": "linear"}}
STUDIES = {"no effect": (0.0, 0.0), "small": (0.1, 0.0), "wrong model": (0.1, 1.0)}
ROWS, HOSPITALS = 3_000, 100


def covered(effect, bend, seed):
    warnings.simplefilter("ignore")
    rng = np.random.default_rng(seed)
    data = nhefs_covariates().sample(ROWS, replace=True, random_state=rng, ignore_index=True)
    sizes = rng.uniform(1, 3, HOSPITALS)
    hospital = rng.choice(HOSPITALS, ROWS, p=sizes / sizes.sum())
    quality = rng.normal(size=HOSPITALS)[hospital]
    missed = bend * (0.3 * (data.age**2 - 1) + 0.3 * data.weight * (2 * data.sex - 1))
    treat = rng.logistic(size=ROWS) < 0.4 * data.age + 0.3 * quality + 0.5 * missed - 0.8
    y = effect * treat + data.age + 0.5 * data.weight + quality + missed + rng.normal(size=ROWS)
    data, found = data.assign(hospital=hospital, treat=treat, y=y), {}
    for method, options in METHODS.items():
        try:
            low, high = bk.balance(FORMULA, data, method, **options).effect("y").ci
            found[method] = float(low <= effect <= high)
        except bk.BalanceError:  # a hospital without controls
            found[method] = np.nan
    return found


if __name__ == "__main__":
    draws = int(sys.argv[1]) if sys.argv[1:] else 200
    for number, (name, study) in enumerate(STUDIES.items()):
        seeds = range(number * draws, (number + 1) * draws)
        found = pd.DataFrame(Parallel(-1)(delayed(covered)(*study, seed) for seed in seeds))
        print(name, (100 * found.mean()).round(1).to_dict(), "refused:", found.isna().sum().sum())
