"""The integer SVM against the continuous one on simulation A: Tarr and Imai's figures 1 and 2.

python benchmarks/integer_svm.py [target] [figures]
"""

import sys
import warnings

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import balancekit as bk
from common import OUTPUT

KERNELS = {"linear": "Linear", "poly": "Polynomial", "rbf": "RBF"}


def compare(data, kernel, lam):
    """Both objectives, and the share of the integer subset that has positive SVM weight."""
    options = {"kernel": kernel, "lam": lam, "progress": False}
    svm = bk.balance(data.attrs["formula"], data, "svm", **options)
    size = svm.info["weight_sum"]
    row = {"lam": lam, "svm": (svm.info["imbalance"] * size / 2) ** 2 / (2 * lam) - size}
    try:
        subset = bk.balance(data.attrs["formula"], data, "svm", integer=True, **options)
    except bk.BalanceError:  # the empty subset is the best
        return row | {"integer": 0.0, "coverage": 0.0}
    covered = (svm.weights[subset.weights > 0] > 0).mean()
    return row | {"integer": subset.info["objective"], "coverage": covered}


def target(draws=50):
    studies = [bk.datasets.simulation_a(seed=seed) for seed in range(draws)]
    for lam in (1, 1.5, 2, 5, 20, 100):
        found = pd.DataFrame(compare(data, "linear", lam) for data in studies)
        gap = 1 - found.integer / found.svm
        print(
            f"lam={lam:g}: gap mean {gap.mean():.2%}, worst {gap.max():.2%}, over the target of "
            f"0.5% in {(gap > 0.005).sum()} of {draws} draws; "
            f"least coverage {found.coverage.min():.1%} (target: 95%)"
        )


def figures():
    data = bk.datasets.simulation_a()
    objective, coverage = (Figure(figsize=(11, 3.4), layout="constrained") for _ in range(2))
    panels = zip(*(f.subplots(1, 3, sharey=True) for f in (objective, coverage)), strict=True)
    for (kernel, title), (first, second) in zip(KERNELS.items(), panels, strict=True):
        path = pd.DataFrame(compare(data, kernel, lam) for lam in np.geomspace(100, 0.001, 26))
        first.plot(1 / path.lam, path.svm, label="SVM")
        first.plot(1 / path.lam, path.integer, ":", label="SVM-QIP")
        second.plot(1 / path.lam, path.coverage)
        for ax in (first, second):
            ax.set(xscale="log", xlabel="1 / λ", title=title)
    objective.axes[0].set_ylabel("Objective")
    objective.axes[0].legend()
    coverage.axes[0].set_ylabel("Share of SVM-QIP's units\nwith positive SVM weight")
    OUTPUT.mkdir(exist_ok=True)
    for number, figure in enumerate((objective, coverage), 1):
        figure.savefig(file := OUTPUT / f"figure_{number}.png", dpi=150)
        print(f"Wrote {file}")


if __name__ == "__main__":
    warnings.simplefilter("ignore", bk.BalanceWarning)
    sections = {"target": target, "figures": figures}
    for name in sys.argv[1:] or sections:
        sections[name]()
