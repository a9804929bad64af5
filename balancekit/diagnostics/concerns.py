"""What a reader must know before trusting a set of weights."""

import numpy as np

from balancekit.diagnostics.moments import arm_means, effective_sizes
from balancekit.errors import listing
from balancekit.fitting import Fit

LARGE_SMD = 0.25
TINY_ESS = 10
TINY_ESS_SHARE = 0.1


def concerns(fit: Fit) -> list[str]:
    """Sentences for the top of the summary, and for the one warning."""
    own = [
        concern if part.label is None else f"In stratum {part.label!r}: {concern}"
        for part in fit.parts
        for concern in part.solution.concerns
    ]
    return [*_imbalance(fit), *_tiny_arms(fit), *_no_overlap(fit), *own]


def _imbalance(fit: Fit) -> list[str]:
    problem = fit.problem
    means = arm_means(problem.X, problem.arm_rows, fit.weights)
    gaps = {"between the arms": np.ptp(means, axis=0)}
    if problem.target is not None and problem.focal is None:
        goal = 0.0 if problem.estimand == "ATE" else problem.target @ problem.X  # X is centred
        gaps["from the target population"] = np.abs(means - goal).max(axis=0)
    found = []
    for where, gap in gaps.items():
        smd = gap / problem.smd_scale if gap.max() > 1e-9 else gap
        if (count := np.count_nonzero(smd > LARGE_SMD)) > 0:
            others = f", and {count - 1} more are above {LARGE_SMD}" if count > 1 else ""
            name = problem.columns[int(smd.argmax())].name
            found.append(
                f"Large imbalance remains {where}: |SMD| is {smd.max():.2f} for {name!r}{others}."
            )
    return found


def _tiny_arms(fit: Fit) -> list[str]:
    """Tiny beside the smallest arm: few controls are needed to stand in for few treated."""
    problem = fit.problem
    before = effective_sizes(problem.arm_rows, problem.sample_weight)
    after = effective_sizes(problem.arm_rows, fit.weights)
    floor = max(TINY_ESS_SHARE * before.min(), min(TINY_ESS, before.min() / 2))
    return [
        f"Arm {label!r} has an effective sample size of only {ess:.1f}, from {len(rows):,} units."
        for label, ess, rows in zip(problem.arm_labels, after, problem.arm_rows, strict=True)
        if ess < floor
    ]


def _no_overlap(fit: Fit) -> list[str]:
    """Levels that an arm lacks, and numbers whose ranges in two arms do not meet."""
    study, arm_rows = fit.study, fit.problem.arm_rows
    lacking, apart = [], []
    for covariate in study.design.covariates:
        values, levels = covariate.values, covariate.levels
        if levels is None:
            # Arms overlap on almost any data, and their first rows are then enough to show it.
            for most in (256, None):
                by_arm = [values[rows[:most]] for rows in arm_rows]
                low, high = max(own.min() for own in by_arm), min(own.max() for own in by_arm)
                if low < high:
                    break
            if low < high:
                continue
            if (found := np.unique(values)).size != 2:
                apart += [covariate.name] if low > high else []
                continue
            values, levels = (values == found[1]).astype(np.intp), tuple(f"{v:g}" for v in found)
        codes = values.astype(np.intp, copy=False)
        counts = np.array([np.bincount(codes[rows], minlength=len(levels)) for rows in arm_rows])
        for level in np.flatnonzero((counts == 0).any(axis=0) & counts.any(axis=0)):
            tally = ", ".join(
                f"{count:,} in arm {label!r}"
                for count, label in zip(counts[:, level], study.arms, strict=True)
            )
            lacking.append(f"{covariate.name} = {levels[level]} ({tally})")
    found_in_data = []
    if lacking:
        more = f"; and {len(lacking) - 3} more" if len(lacking) > 3 else ""
        found_in_data.append(f"No overlap for {'; '.join(lacking[:3])}{more}.")
    if apart:
        sizes = " and ".join(f"{len(rows):,}" for rows in arm_rows)
        found_in_data.append(
            f"No overlap: the arms, of {sizes} units, are separated by {listing(apart)}."
        )
    return found_in_data
