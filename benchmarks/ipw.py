"""Inverse probability weighting against its targets, and the comparison behind its defaults.

python benchmarks/ipw.py [rhc] [twang] [simulations] [large] [small] [defaults]

`twang` needs R with the twang package: `Rscript` on the PATH, or named in the variable RSCRIPT.
"""

import os
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression

import balancekit as bk
from balancekit.diagnostics import Distributions
from common import NSW_FORMULA, RHC_FORMULA, nsw_cps, rhc, synthetic, timed

SIMULATIONS = {"A": bk.datasets.simulation_a, "B": bk.datasets.simulation_b}
CANDIDATES = [
    {},
    {"rounds": 6},
    {"rounds": 1},
    {"validation": 0.3},
    {"criterion": "mean_smd"},
    {"model": "elastic_net"},
    {"model": "forest"},
    {"model": "glm"},
    {"model": "glm", "rounds": 6},
]
TWANG = """
suppressMessages(library(twang))
files <- commandArgs(trailingOnly = TRUE)
data <- read.csv(files[1])
set.seed(1)
seconds <- system.time(fit <- ps(
  reformulate(setdiff(names(data), "swang1"), "swang1"), data = data, estimand = "ATE",
  n.trees = as.integer(files[3]), verbose = FALSE
))[["elapsed"]]
writeLines(format(c(seconds, get.weights(fit, stop.method = "ks.mean")), digits = 15), files[2])
"""


def ipw(formula, data, **options):
    return bk.balance(formula, data, "ipw", progress=False, **options)


def largest_smd(w):
    return w.balance_table()["smd"].abs().max()


def estimate(w, outcome):
    return w.effect(outcome, se="robust").estimate


def drift(w, data):
    """The worse arm's summed KS distance from the whole of RHC."""
    columns = data.drop(columns=["swang1", "death"])
    metric = Distributions([bk.Covariate(name, own.to_numpy()) for name, own in columns.items()])
    arms = [(w.weights * (data["swang1"] == arm)).to_numpy() for arm in (0, 1)]
    return max(metric.distances(arm, np.ones(len(data))).sum() for arm in arms)


def describe(w, data):
    return (
        f"heterogeneity {w.heterogeneity:.2f}, largest SMD {largest_smd(w):.3f}, "
        f"ESS {w.ess.sum():,.0f}, distance from the sample {drift(w, data):.2f}"
    )


def rmse(simulation, draws, **options):
    studies = (simulation(500, seed) for seed in range(draws))
    errors = [
        estimate(ipw(data.attrs["formula"], data, **options), "y") - data.attrs["effect"]
        for data in studies
    ]
    return np.sqrt(np.mean(np.square(errors)))


def twang_weights(data, trees=10_000):
    """The seconds that ps() takes, and its weights. 10,000 trees are its default."""
    with tempfile.TemporaryDirectory() as folder:
        script, given, found = (Path(folder, name) for name in ("ps.R", "in.csv", "out.txt"))
        script.write_text(TWANG)
        data.drop(columns="death").to_csv(given, index=False)
        command = [os.environ.get("RSCRIPT", "Rscript"), script, given, found, str(trees)]
        subprocess.run(command, check=True)
        seconds, *weights = np.loadtxt(found)
    return seconds, np.array(weights)


def run_rhc():
    data = rhc()
    print(f"unweighted: {bk.from_weights(RHC_FORMULA, data).heterogeneity:.2f} (target 4.04)")
    print("glm:    ", describe(ipw(RHC_FORMULA, data, model="glm"), data))
    print("default:", describe(ipw(RHC_FORMULA, data), data))
    print("targets: at most 0.85, under 0.1, at least 3,300, at most 0.98")


def run_twang():
    data = rhc()
    ours, w = timed(lambda: ipw(RHC_FORMULA, data), 2)
    theirs, weights = twang_weights(data)
    print(f"default: {ours:.1f} s, {describe(w, data)}")
    print(f"twang: {theirs:.1f} s, {describe(bk.from_weights(RHC_FORMULA, data, weights), data)}")
    print(f"{theirs / ours:.0f} times faster (target 10)")


def run_simulations():
    for (name, simulation), target in zip(SIMULATIONS.items(), (0.045, 2.9), strict=True):
        default, plain = rmse(simulation, 1000), rmse(simulation, 1000, model="glm")
        print(f"{name}: RMSE {default:.4g} (target at most {target}; glm {plain:.4g})")


def run_large():
    data = synthetic(1_000_000)
    learner = LogisticRegression(alpha=0, solver="newton-cholesky")
    peer, _ = timed(lambda: learner.fit(data.drop(columns=["treat", "y"]), data["treat"]), 2)
    print(f"scikit-learn's logistic fit alone: {peer:.2f} s")
    for model, repeats, target in (("glm", 3, 1.5), ("gbm", 1, 12)):
        seconds, w = timed(lambda model=model: ipw("treat ~ . - y", data, model=model), repeats)
        print(f"{model}: {seconds:.2f} s (target about {target}), largest SMD {largest_smd(w):.4f}")


def run_small():
    data = bk.datasets.simulation_a()
    for model, target in (("glm", " (target about 30)"), ("gbm", "")):
        seconds, _ = timed(
            lambda model=model: ipw(data.attrs["formula"], data, model=model).effect("y"), 10
        )
        print(f"{model}, balance and effect at n = 500: {1000 * seconds:.0f} ms{target}")


def run_defaults(draws=100):
    """The default and its alternatives on four studies, as the rows of a table."""
    hearts, jobs = rhc(), nsw_cps()
    for options in CANDIDATES:
        heart = ipw(RHC_FORMULA, hearts, **options)
        job = ipw(NSW_FORMULA, jobs, estimand="ATT", **options)
        label = ", ".join(f"{name}={value!r}" for name, value in options.items())
        cells = [
            "`" + label.replace("'", '"') + "`" if options else "default",
            f"{heart.heterogeneity:.2f}",
            f"{largest_smd(heart):.3f}",
            f"{heart.ess.sum():,.0f}",
            f"{job.heterogeneity:.2f}",
            f"{largest_smd(job):.3f}",
            f"{estimate(job, 're78'):,.0f}",
        ]
        for simulation in SIMULATIONS.values():
            cells.append(f"{rmse(simulation, draws, **options):.3g}")
        print("|", " | ".join(cells), "|", flush=True)


SECTIONS = {
    "rhc": run_rhc,
    "twang": run_twang,
    "simulations": run_simulations,
    "large": run_large,
    "small": run_small,
    "defaults": run_defaults,
}

if __name__ == "__main__":
    warnings.simplefilter("ignore", bk.BalanceWarning)
    for section in sys.argv[1:] or SECTIONS:
        print(f"== {section}", flush=True)
        SECTIONS[section]()
