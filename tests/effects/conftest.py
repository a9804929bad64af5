import numpy as np
import pandas as pd
import pytest

import balancekit as bk


@pytest.fixture(scope="session")
def study():
    """A confounded study with every kind of outcome. The effect on `y` is 1 + a."""
    rng, n = np.random.default_rng(7), 400
    a, b, c = rng.normal(size=(3, n))
    site = rng.integers(40, size=n)
    treat = (rng.logistic(size=n) < 0.6 * a - 0.4 * b).astype(int)
    time, end = rng.exponential(np.exp(-0.5 * treat - 0.5 * a)), rng.exponential(2, n)
    return pd.DataFrame(
        {
            "treat": treat,
            "dose": (np.c_[0 * a, a, b] / 2 + rng.gumbel(size=(n, 3))).argmax(axis=1),
            "a": a,
            "b": b,
            "c": c,
            "site": site,
            "group": rng.choice(["east", "north", "west"], n),
            "s": rng.integers(1, 4, n),
            "y": treat * (1 + a) + a + b + rng.normal(size=40)[site] / 2 + rng.normal(size=n),
            "sick": (rng.logistic(size=n) < 0.5 * treat + a - 1).astype(int),
            "time": np.minimum(time, end),
            "month": np.ceil(4 * np.minimum(time, end)),
            "died": (time < end).astype(int),
        }
    )


@pytest.fixture(scope="session")
def glm(study):
    return bk.balance("treat ~ a + b", study, "ipw", model="glm")
