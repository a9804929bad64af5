"""Entropy balancing, CBPS and stable weights: `python benchmarks/moments.py [reference] [speed]`.

The speed section needs `pip install empirical_calibration`.
"""

import sys

import numpy as np
import pandas as pd

import balancekit as bk
from common import NSW_FORMULA, RHC_FORMULA, SHARED, nsw_cps, rhc, synthetic, timed


def reference():
    """The largest relative differences from WeightIt."""
    nsw = nsw_cps().assign(s=lambda data: np.arange(len(data)) % 3 + 1)
    studies = {"rhc": (RHC_FORMULA, rhc(), "death"), "nsw_cps": (NSW_FORMULA, nsw, "re78")}
    expected = pd.read_csv(SHARED / "reference" / "weightit.csv").query("method != 'glm'")
    found = []
    for row in expected.itertuples():
        formula, data, outcome = studies[row.data]
        weight = "s" if row.sample_weight == "s" else None
        w = bk.balance(formula, data, row.method, estimand=row.estimand, sample_weight=weight)
        effect = w.effect(outcome, se="stacked")
        found.append([effect.estimate, *w.ess, effect.se])
    targets = {"estimate": 1e-4, "ess_control": 1e-4, "ess_treated": 1e-4, "se_stacked": 1e-2}
    for name, gap in (np.array(found) / expected[list(targets)] - 1).abs().max().items():
        print(f"{name:12} differs from WeightIt by {gap:.1e} (target {targets[name]:.0e})")


def speed():
    """Both sides start from the frame. The peer is also timed on ready arrays."""
    import empirical_calibration as ec

    for rows, repeats in ((500, 20), (1_000_000, 3)):
        data = synthetic(rows)
        treat = data["treat"].to_numpy()

        def arrays(data=data, treat=treat):
            X = data.filter(like="x").to_numpy()
            return [X[treat == arm] for arm in (0, 1)], X

        preparing, (arms, X) = timed(arrays, repeats)

        def peer(objective, arms=arms, X=X):
            return [ec.calibrate(own, X, objective=objective) for own in arms]

        def ours(method, options, data=data):
            return bk.balance("treat ~ . - y", data, method, **options).weights.to_numpy()

        print(f"{rows:,} x 20, ATE")
        for method, options, objective, target in (
            ("entropy", {}, ec.Objective.ENTROPY, "5 times the peer"),
            ("cbps", {}, None, "2 s"),
            ("sbw", {}, ec.Objective.QUADRATIC, "2 s"),
            ("sbw", {"tol": 0.02}, None, "2 s"),
        ):
            seconds, weights = timed(lambda m=method, o=options: ours(m, o), repeats)
            line = f"  {method:8}{options or ''!s:14}{seconds:7.3f} s"
            line += f" (target {target})" if rows > 500 else ""
            if objective:
                theirs, results = timed(lambda o=objective: peer(o), repeats)
                gap = max(
                    np.abs(weights[treat == arm] - own / own[own > 0].mean()).max()
                    for arm, (own, _) in enumerate(results)
                )
                line += (
                    f"; empirical_calibration takes {(theirs + preparing) / seconds:.1f} times as "
                    f"long ({theirs:.3f} s, and {preparing:.3f} s for its arrays); "
                    f"converged: {all(ok for _, ok in results)}; weights differ by {gap:.0e}"
                )
            print(line, flush=True)


if __name__ == "__main__":
    sections = {"reference": reference, "speed": speed}
    for name in sys.argv[1:] or sections:
        sections[name]()
