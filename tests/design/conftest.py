import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def data():
    """A small confounded study. Every number in it is exact in float32."""
    rng, n = np.random.default_rng(3), 120
    age = rng.integers(18, 80, n)
    return pd.DataFrame(
        {
            "t": (rng.logistic(size=n) < (age - 50) / 40).astype(int),
            "age": age,
            "pay": rng.integers(400, 40_000, n) / 4,
            "wed": rng.integers(0, 2, n),
            "sex": rng.choice(["Female", "Male"], n),
            "race": rng.choice(["asian", "black", "white"], n),
            "y": rng.integers(-40, 40, n) / 8 + age // 10,
        }
    )
