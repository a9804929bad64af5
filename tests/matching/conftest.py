import numpy as np
import pandas as pd
import pytest


@pytest.fixture(scope="session")
def study():
    """A quarter are treated. `site` is outside the formula `t ~ a + b + c`."""
    rng = np.random.default_rng(3)
    a, b, c = rng.normal(size=(3, 600))
    t = rng.logistic(size=600) < 0.8 * a - 0.5 * b - 1.3
    frame = pd.DataFrame({"t": t.astype(int), "a": a, "b": b, "c": c})
    return frame.assign(
        site=rng.choice(list("pqr"), 600),
        age=rng.integers(20, 60, 600),
        y=a + c + t * (1 + a) + rng.normal(size=600),
    )
