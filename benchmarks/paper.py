"""Table 1 and figures 5 to 8 of Tarr and Imai (2021), arXiv:2102.11926, from their RHC data.

    python benchmarks/paper.py path/to/rhc_clean.csv

The file is the numeric one of the authors' replication archive, with 72 covariates, the treatment
`swang1` and the outcome `death`. As in the paper, standard errors are Neyman's.
"""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import balancekit as bk
from balancekit.diagnostics import mean_gaps
from common import OUTPUT, RHC_FORMULA

GAMMA = 0.007681192500972656  # the authors' own, for the RBF kernel
TOLERANCE = 0.1
SVM_POINTS = {"SVM balance": "balanced", "SVM elbow": "elbow", "SVM imbalance": "largest"}
PUBLISHED_ESS = {
    ("Linear", "SVM balance"): 3442,
    ("Linear", "CARD"): 4174,
    ("Polynomial", "SVM elbow"): 3325,
    ("Polynomial", "CARD"): 4084,
    ("RBF", "KCB"): 3306,
}


def polynomial_formula(data):
    """The features of `kernel="poly"` as terms, so that every method's SMDs cover them."""
    covariates = data.columns.drop(["swang1", "death"])
    squares = [f"I(`{name}`^2)" for name in covariates if data[name].nunique() > 2]
    return " + ".join(["swang1 ~ (. - death)^2", *squares])


def fit_methods(data, features):
    """One block of table 1."""
    formula = polynomial_formula(data) if features == "Polynomial" else RHC_FORMULA
    kernel = {"kernel": "rbf", "gamma": GAMMA} if features == "RBF" else {"kernel": "linear"}

    def fit(method, **options):
        return bk.balance(formula, data, method, outcome="death", **options)

    svm = fit("svm", **kernel)
    fits = {name: svm.select(rule) for name, rule in SVM_POINTS.items()}
    fits["KOM"] = fit("kom", **kernel)
    if features == "RBF":
        return fits | {"KCB": fit("kcb")}
    return fits | {"CARD": fit("cardinality", tol=TOLERANCE)}


def normed_difference(w):
    """The paper's measure of balance, which is the linear SVM's `imbalance`."""
    problem = w._fit.problem
    return float(np.linalg.norm(mean_gaps(problem.X, problem.arm_rows, w._fit.weights)))


def panels(rows, columns):
    size = (4.2 * columns, 4.0 * rows)
    return plt.subplots(rows, columns, figsize=size, layout="constrained", squeeze=False)


def along_paths(fits, draw):
    figure, axes = panels(1, len(fits))
    for ax, (features, own) in zip(axes[0], fits.items(), strict=True):
        draw(own["SVM elbow"].plot, ax).set_title(features, pad=36)
    return figure


def against_cardinality(fits):
    figure, axes = panels(len(fits), 4)
    for row, (features, own) in zip(axes, fits.items(), strict=True):
        svm, card = own["SVM elbow"], own["CARD"]
        points = {
            f"every |SMD| within {TOLERANCE}": svm.select(max_smd=TOLERANCE),
            "nearest ESS": svm.select(ess=card.ess.sum()),
            "nearest imbalance": svm.select(imbalance=normed_difference(card)),
            "elbow": svm,
        }
        for ax, (title, point) in zip(row, points.items(), strict=True):
            point.plot.versus(card, names=("SVM", "CARD"), ax=ax).set_title(f"{features}: {title}")
    return figure


def against_kom(fits):
    figure, axes = panels(1, len(fits))
    for ax, (features, own) in zip(axes[0], fits.items(), strict=True):
        svm = own["SVM elbow"].select(imbalance=normed_difference(own["KOM"]))
        svm.plot.versus(own["KOM"], names=("SVM", "KOM"), absolute=False, ax=ax)
        ax.set_title(f"{features}: nearest imbalance")
    return figure


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("rhc", type=Path, help="the authors' numeric RHC file")
    parser.add_argument("--output", type=Path, default=OUTPUT / "paper")
    arguments = parser.parse_args()
    data, output = pd.read_csv(arguments.rhc), arguments.output
    output.mkdir(parents=True, exist_ok=True)

    fits, blocks = {}, {}
    for features in ("Linear", "Polynomial", "RBF"):
        fits[features] = fit_methods(data, features)
        comparison = bk.compare(fits[features], se="neyman")
        blocks[features] = comparison.to_frame()
        print(f"{features}\n\n{comparison}\n", flush=True)
    table = pd.concat(blocks, names=["features"])[["estimand", "estimate", "se", "ess"]]
    table["paper_ess"] = pd.Series(PUBLISHED_ESS)
    table.to_csv(output / "table1.csv")
    print(f"Table 1\n\n{table.round({'estimate': 4, 'se': 4, 'ess': 0}).to_string(na_rep='')}")

    finite = {features: fits[features] for features in ("Linear", "Polynomial")}
    figures = {
        5: along_paths(fits, lambda plot, ax: plot.effect(se="neyman", ax=ax)),
        6: along_paths(fits, lambda plot, ax: plot.frontier(ax=ax)),
        7: against_cardinality(finite),
        8: against_kom(finite),
    }
    for number, figure in figures.items():
        figure.savefig(output / f"figure{number}.png", dpi=150)
    print(f"\nWrote table1.csv and figures 5 to 8 to {output}")


if __name__ == "__main__":
    main()
