"""The matching methods against MatchIt, side by side.

    python benchmarks/matching.py [--rscript PATH] [--jobs NAME ...]

R needs the packages MatchIt, optmatch and data.table. Each side is timed from a frame in memory
to its matched object, as the best of the runs that fit into 8 seconds, up to 50.
"""

import argparse
import subprocess
import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path

import balancekit as bk
from common import NSW_FORMULA, RHC_FORMULA, nsw_cps, rhc, synthetic, timed

SIMULATED = "treat ~ . - y"
STUDIES = {
    "RHC": (rhc, RHC_FORMULA),
    "NSW+CPS": (nsw_cps, NSW_FORMULA),
    "500 × 10": (partial(bk.datasets.simulation_a, 500), SIMULATED),
    "30,000 × 20": (partial(synthetic, 30_000), SIMULATED),
    "100,000 × 4": (partial(synthetic, 100_000, 4), SIMULATED),
    "1,000,000 × 6": (partial(synthetic, 1_000_000, 6), SIMULATED),
    "1,000,000 × 20": (partial(synthetic, 1_000_000), SIMULATED),
}
LOGIT = 'link = "linear.logit"'
CALLS = {
    "nearest": ("nearest", {"caliper": None}, LOGIT),
    "caliper": ("nearest", {}, f"{LOGIT}, caliper = 0.2"),
    "replace": ("nearest", {"caliper": None, "replace": True}, f"{LOGIT}, replace = TRUE"),
    "mahalanobis": ("nearest", {"distance": "mahalanobis"}, 'distance = "mahalanobis"'),
    "optimal": ("optimal", {}, LOGIT),
    "optimal mahalanobis": ("optimal", {"distance": "mahalanobis"}, 'distance = "mahalanobis"'),
    "full": ("full", {}, LOGIT),
    "subclass": ("subclass", {}, LOGIT),
    "cem": ("cem", {}, 'estimand = "ATT"'),
}
JOBS = [
    *(("RHC", call) for call in CALLS if call != "cem"),
    *(("NSW+CPS", call) for call in ("caliper", "mahalanobis", "cem")),
    *(("500 × 10", call) for call in ("caliper", "mahalanobis", "full", "subclass")),
    ("30,000 × 20", "mahalanobis"),
    ("100,000 × 4", "mahalanobis"),
    ("1,000,000 × 6", "cem"),
    *(("1,000,000 × 20", call) for call in ("caliper", "replace", "subclass")),
]
SECONDS, MOST_REPEATS = 8.0, 50
R_PROGRAM = """
suppressMessages(library(MatchIt)); options(optmatch_max_problem_size = Inf)
d <- as.data.frame(data.table::fread("{file}"))
once <- function() {{
  start <- Sys.time()
  suppressWarnings(matchit({formula}, d, method = "{method}", {arguments}))
  as.numeric(Sys.time() - start, units = "secs")
}}
best <- once()
for (k in seq_len(min({seconds} %/% best, {most}))) best <- min(best, once())
cat(best)
"""


def ours(study, call):
    """Seconds, once the solver is compiled."""
    (load, formula), (method, options, _) = STUDIES[study], CALLS[call]
    fit = partial(bk.balance, formula, load(), method, progress=False, **options)
    with warnings.catch_warnings(action="ignore", category=bk.BalanceWarning):
        first, _ = timed(fit)
        return timed(fit, int(min(SECONDS // first + 1, MOST_REPEATS)))[0]


def theirs(study, call, rscript, folder):
    (load, formula), (method, _, arguments) = STUDIES[study], CALLS[call]
    if not (file := Path(folder, f"{list(STUDIES).index(study)}.csv")).exists():
        load().to_csv(file, index=False)
    program = R_PROGRAM.format(
        file=file.as_posix(),
        formula=formula,
        method=method,
        arguments=arguments,
        seconds=SECONDS,
        most=MOST_REPEATS,
    )
    return float(subprocess.check_output([rscript, "-e", program], text=True))


def peak_gigabytes():
    """That of a new process, which makes the million rows and matches them within a caliper."""
    program = (
        "import resource, common, balancekit as bk;"
        f"bk.balance({SIMULATED!r}, common.synthetic(1_000_000), 'nearest');"
        "print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)"
    )
    folder = Path(__file__).parent
    return int(subprocess.check_output([sys.executable, "-c", program], cwd=folder)) * 1024 / 1e9


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rscript", default="Rscript")
    parser.add_argument("--jobs", nargs="+", default=list(CALLS), choices=CALLS)
    given = parser.parse_args()
    print(f"A caliper on a million rows peaks at {peak_gigabytes():.2f} GB.\n")
    print("| Study | Job | Ours | MatchIt | Ratio |\n|---|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        for study, call in (job for job in JOBS if job[1] in given.jobs):
            own, other = ours(study, call), theirs(study, call, given.rscript, folder)
            print(f"| {study} | {call} | {own:.2g} | {other:.2g} | {other / own:.1f} |", flush=True)
