import numpy as np
import pandas as pd

import balancekit as bk


def test_confounding_that_is_spread_over_many_columns_is_removed():
    """The outcome has no noise, so the error is all bias."""
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(2500, 120))).add_prefix("x")
    signal = data.sum(axis=1) / np.sqrt(120)
    data = data.assign(treat=rng.logistic(size=len(data)) < signal, y=signal)
    default, trees_alone = (bk.balance("treat ~ . - y", data, "ipw", rounds=r) for r in (None, 6))
    errors = [abs(w.effect("y", se="robust").estimate) for w in (default, trees_alone)]
    assert default.info["closed"]
    assert errors[0] < min(0.03, errors[1] / 2)
