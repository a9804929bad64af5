"""Every method, call and feature, on many sizes and shapes, each in a process of its own.

    python benchmarks/wide.py [sizes] [shapes] [levels] [calls] [features] [--jobs PATTERN]

It prints the tables of `docs/benchmarks.md`, in under 20 minutes. It needs Linux, for fork and for
peak memory, and `pip install empirical_calibration`.
"""

import argparse
import importlib
import multiprocessing
import re
import resource
import time
import warnings
from functools import partial

import numpy as np

import balancekit as bk
from common import OUTPUT, synthetic, timed
from features import FEATURES, with_levels

FORMULA = "treat ~ . - y"
LIMIT = 60  # seconds for one cell
SIZES = [500, 10_000, 100_000, 1_000_000]
LINEAR = ["entropy", "cbps", "sbw", "ipw glm", "kom linear", "svm"]
JOBS = [
    *LINEAR,
    *(f"svm linear {estimand}" for estimand in ("subset", "ATE", "ATT", "ATC")),
    *("svm poly", "svm rbf", "kom additive", "kom rbf", "energy", "kcb"),
    *("ipw gbm", "ipw elastic_net", "ipw forest"),
    *("cardinality", "nearest", "optimal", "full", "cem", "subclass"),
]


def retreated(frame, slope, shift):
    rng = np.random.default_rng(1)
    logit = slope * (frame.x0 - frame.x1 + frame.x2 / 2) + shift
    return frame.assign(treat=(rng.logistic(size=len(frame)) < logit).astype(int))


def categories(rows):
    frame = synthetic(rows)
    cuts = {f"x{j}": np.linspace(-1.5, 1.5, j) for j in range(2, 10)}
    names = np.array([f"level {k}" for k in range(10)])
    return frame.assign(**{x: names[np.digitize(frame[x], at)] for x, at in cuts.items()})


def ties(rows):
    frame = synthetic(rows, 8)
    return frame.assign(**{f"x{j}": frame[f"x{j}"].round().clip(-1, 1) for j in range(4)})


SHAPES = {
    "columns": partial(synthetic, columns=300),
    "categories": categories,
    "rare": lambda rows: retreated(synthetic(rows), 0.4, -4.75),
    "overlap": lambda rows: retreated(synthetic(rows), 2.0, -0.5),
    "ties": ties,
}


def options_of(job):
    method, *rest = job.split()
    keys = ["model" if method == "ipw" else "kernel", "estimand"]
    return {"method": method, **dict(zip(keys, rest, strict=False))}


def fitting(job, data):
    return partial(bk.balance, FORMULA, data, **options_of(job))


def peer_of(job):
    """The fastest peer that installs from PyPI, as a function of ready arrays."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.svm import SVC

    method = job.split()[0]
    if job in ("svm linear subset", "svm poly", "svm rbf"):
        return "`SVC`, one λ", SVC(kernel=job.split()[1], degree=2, coef0=1).fit
    if job.startswith("ipw glm"):
        return "scikit-learn, fit only", LogisticRegression(alpha=0, solver="newton-cholesky").fit
    if method in ("entropy", "sbw") or job.startswith("kom linear"):
        import empirical_calibration as ec

        def calibrate(x, treat):
            objective = ec.Objective.ENTROPY if method == "entropy" else ec.Objective.QUADRATIC
            return [ec.calibrate(x[treat == arm], x, objective=objective) for arm in (0, 1)]

        return "empirical_calibration", calibrate
    return None, None


def peer_fitting(job, data):
    x = data.drop(columns=["treat", "y"]).to_numpy(float)
    return partial(peer_of(job)[1], (x - x.mean(axis=0)) / x.std(axis=0), data.treat.to_numpy())


def isolated(prepare, warm_up):
    """The seconds and peak GB of the call that `prepare` returns, or why it has none.

    After a small run of `warm_up`, it is the best of up to five that start within two seconds.
    """

    def child(pipe):
        warnings.simplefilter("ignore")
        warm_up()()
        try:
            call, times = prepare(), []
            pipe.send(None)
            times.append(timed(call)[0])
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
            while len(times) < 5 and sum(times) < 2:
                times.append(timed(call)[0])
            pipe.send((min(times), peak))
        except bk.BalanceError:
            pipe.send("refused")

    near, far = multiprocessing.Pipe(duplex=False)
    process = multiprocessing.get_context("fork").Process(target=child, args=(far,))
    process.start()
    far.close()
    found = near.recv() or (near.recv() if near.poll(LIMIT) else f"over {LIMIT}")
    process.kill()
    process.join()
    return found


def cell(found, *, memory=False):
    if isinstance(found, str):
        return found
    seconds, peak = found
    return (f"{seconds:.2g}" if seconds < 10 else f"{seconds:.0f}") + f" / {peak:.1f} GB" * memory


def fit(job, data, prepare=fitting):
    return isolated(partial(prepare, job, data), partial(prepare, job, synthetic(300, 4)))


def table(head, rows):
    print(f"| {' | '.join(map(str, head))} |\n|---|{'--:|' * (len(head) - 1)}", flush=True)
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)
    print()


def sizes(jobs):
    data = {rows: synthetic(rows) for rows in SIZES}

    def row(job):
        yield job
        for rows, own in data.items():
            if job == "cem":  # on 20 columns, no two units share a cell
                own = own[["treat", "y", "x0", "x1", "x2", "x10", "x11", "x12"]]
            text = cell(fit(job, own), memory=rows == SIZES[-1])
            if peer_of(job)[0] and (rows <= 10_000 or not job.startswith("svm")):
                text += f" ({cell(fit(job, own, peer_fitting))})"
            yield text

    table(["Job", *(f"{rows:,}" for rows in SIZES)], map(row, jobs))


def shapes(jobs):
    data = {name: make(10_000 if name == "columns" else 100_000) for name, make in SHAPES.items()}
    wanted = [*LINEAR, "svm linear ATE", "ipw gbm", "cardinality", "nearest"]
    table(
        ["Job", *data],
        ([job, *(cell(fit(job, own)) for own in data.values())] for job in jobs if job in wanted),
    )
    wide = [job for job in jobs if job in ("svm poly", "ipw forest")]
    table(["Job", "10,000 × 300"], ([job, cell(fit(job, data["columns"]))] for job in wide))


def levels(jobs):
    cases = [(200_000, 500), (1_000_000, 5_000)]
    columns = []
    for rows, count in cases:  # one at a time, so that the peak memory is its own
        data = with_levels(rows, count)
        columns.append([cell(fit(job, data), memory=True) for job in jobs if job in LINEAR])
    head = ["Job", *(f"{count:,} levels, {rows:,} rows" for rows, count in cases)]
    table(head, zip([job for job in jobs if job in LINEAR], *columns, strict=True))


def later(name, job, data):
    w = fitting(job, data)()
    OUTPUT.mkdir(exist_ok=True)
    return {
        "table": w.balance_table,
        "effect": lambda: w.effect("y"),
        "print": lambda: str(w),
        "report": lambda: w.report(OUTPUT / "report.html", "y"),
    }[name]


def calls(jobs):
    names, data = ["table", "effect", "print", "report"], [synthetic(n) for n in (500, 1_000_000)]
    table(
        ["Job", "Rows", *names],
        (
            [job, f"{len(own):,}", *(cell(fit(job, own, partial(later, name))) for name in names)]
            for job in jobs
            for own in data
            if job in ("svm", "entropy")
        ),
    )


def features(_jobs):
    counts = [2_000, 200_000]
    table(
        ["Feature", *(f"{rows:,}" for rows in counts)],
        (
            [name, *(cell(isolated(partial(of, rows), partial(of, 1_000))) for rows in counts)]
            for name, of in FEATURES.items()
        ),
    )


def main():
    sections = {own.__name__: own for own in (levels, sizes, shapes, calls, features)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", choices=sections)
    parser.add_argument("--jobs", default="", help="a pattern, as for 'svm linear'")
    arguments, start = parser.parse_args(), time.perf_counter()
    for module in ("formulaic", "numba", "scipy.stats", "sklearn.ensemble", "matplotlib.figure"):
        importlib.import_module(module)  # once, and not in each child
    for name in arguments.sections or sections:
        sections[name]([job for job in JOBS if re.search(arguments.jobs, job)])
    print(f"It took {(time.perf_counter() - start) / 60:.1f} minutes.")


if __name__ == "__main__":
    main()
