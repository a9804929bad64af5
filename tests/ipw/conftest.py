import numpy as np
import pandas as pd
import pytest


@pytest.fixture(scope="session")
def draw():
    """Studies for `treat ~ x1 + x2 + x3`, with sampling weights `s` and an outcome `y`."""

    def draw(rows=400, arms=2, seed=0):
        rng = np.random.default_rng(seed)
        x1, x2 = rng.normal(size=(2, rows))
        x3 = 1.0 * (rng.random(rows) < 0.4)
        logits = np.array([0 * x1, 0.8 * x1 + 0.6 * x3 - 0.6, 0.6 * x2 - 0.3])[:arms]
        treat = (logits + rng.gumbel(size=logits.shape)).argmax(axis=0)
        s = rng.integers(1, 4, rows)
        y = 2 * x1 + x2 + x3 + treat
        return pd.DataFrame({"treat": treat, "x1": x1, "x2": x2, "x3": x3, "s": s, "y": y})

    return draw
