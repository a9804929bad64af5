"""The one-screen summary of a fit, behind both its text and its HTML."""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from balancekit.data.population import Restriction
from balancekit.data.sample import WeightedSample
from balancekit.data.study import Study
from balancekit.diagnostics.concerns import concerns
from balancekit.display import steps
from balancekit.display.balance import (
    USUAL,
    counts,
    distinct_rows,
    drift,
    exceeds,
    main_statistic,
    worst_of,
    worst_rows,
)
from balancekit.support.messages import counted, listing, tally
from balancekit.support.rendering import fixed, html, shorten, shorten_all, text_table, wrap

_WORST = 6
_VISIBLE = 0.0005  # a smaller SMD prints as 0.000
_STRATUM_NOTES = 3


@dataclass(frozen=True, eq=False)
class Content:
    """What a summary says, already in words and rounded."""

    concerns: list[str]
    facts: dict[str, str]
    arms: pd.DataFrame
    imbalances: pd.DataFrame
    overall: str
    notes: list[str]


class Summary(str):
    """The text of `Weights.summary()`. It is a string, which a notebook shows as HTML.

    Attributes:
        content: The same summary in parts, already worded and rounded.

    Examples:
        >>> summary = w.summary()
        >>> print(next(line for line in summary.splitlines() if "is treated" in line))
        Treatment   treat = 1 is treated, treat = 0 is control
    """

    content: Content

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return html("summary.html", summary=self.content)


class Findings(NamedTuple):
    """All that a summary of arms needs from the rows."""

    concerns: list[str]
    table: pd.DataFrame
    """As from `distinct_rows`."""
    counts: pd.DataFrame
    rows: int
    """Their number in the user's frame."""


def summarise(sample: WeightedSample, found: Findings | None = None) -> Summary:
    """What was done, to whom, and how well it worked. With `found`, the sample needs no rows."""
    if found is None:
        whole = distinct_rows(sample, full=sample.arms.dose is not None)
        found = Findings(concerns(sample), whole, counts(sample), len(sample.study.frame))
    table, product = worst_rows(found.table), sample.product
    over_time = product and sample.study.is_sequence
    content = Content(
        found.concerns,
        _facts(sample, found.rows),
        steps.by_period(product, found.table)
        if product and over_time
        else _arms(sample, found.counts),
        _imbalances(sample, table),
        _overall(sample, table),
        _notes(sample),
    )
    blocks = [
        [wrap(concern, "Warning: ") for concern in content.concerns],
        [wrap(fact, f"{label:<12}") for label, fact in content.facts.items()],
        [text_table(content.arms)],
        [text_table(content.imbalances), wrap(content.overall)],
        [wrap(note, "Note: ") for note in content.notes],
    ]
    summary = Summary("\n\n".join("\n".join(block) for block in blocks if block))
    summary.content = content
    return summary


def _facts(sample: WeightedSample, rows: int) -> dict[str, str]:
    study, by, point = sample.study, sample.provenance.by, sample.provenance.point
    variables, columns = len(study.design.variables), len(study.design.columns)
    expanded = columns != variables and not study.is_sequence
    size = f"{variables:,}" + (f" in {counted(columns, 'column')}" if expanded else "")
    facts = {
        "Method": sample.provenance.title + (f", at {point}" if point else ""),
        "Covariates": f"{size}, from {shorten(' '.join(study.formula.split()), 130)}",
        "Treatment": _treatment(sample),
        "Population": sample.describe_population(),
    }
    if sample.arms.is_one_sample:
        del facts["Treatment"]
    if not sample.population.fixed:
        facts["Distance"] = _distance(sample)
    if sample.matched_sets is not None:
        facts["Matched"] = matched(sample)
    if imputed := _imputations(sample):
        facts["Imputed"] = imputed
    if lost := steps.censoring(sample):
        facts["Censoring"] = lost
    if study.sample_weight_name is not None:
        facts["Sampling"] = f"the weights include {study.sample_weight_name!r}"
    if by is not None:
        labels = listing([stratum.label for stratum in sample.strata], 5)
        facts["Strata"] = f"weighted within each of {len(sample.strata):,} levels of {by}: {labels}"
    if left_out := _left_out(study, rows):
        facts["Left out"] = left_out
    trims = [restricted(study, each) for each in study.restrictions]
    trims += [f"weights {trim} ({count:,})" for trim, count in sample.provenance.trims]
    if trims:
        facts["Trimmed"] = "; then ".join(trims)
    return facts


def matched(sample: WeightedSample) -> str:
    assert sample.matched_sets is not None
    return sample.matched_sets.describe() + " in the first imputation" * bool(sample.imputations)


def _imputations(sample: WeightedSample) -> str | None:
    """How the missing values were imputed, if they were."""
    if not (count := len(sample.imputations)):
        return None
    how = "that were made elsewhere"
    if sample.imputed is not None:
        outcomes = " and ".join(sample.study.outcomes) or "no outcome"
        how = f"of {tally(sample.imputed.filled)}, by chained equations with {outcomes}"
    return f"{count} imputations {how}. Each has its own fit; sizes and balance are means over them"


def restricted(study: Study, restriction: Restriction) -> str:
    counts = zip(restriction.by_arm, study.arms.titles, strict=True)
    lost = " and ".join(f"{count:,} of {title}" for count, title in counts)
    return f"units with a {restriction.reason} were left out ({lost})"


def _left_out(study: Study, rows: int) -> str | None:
    """The rows that take no part, with the reasons."""
    reasons = ", ".join(f"{why}: {count:,}" for why, count in study.left_out.items() if count)
    total = sum(study.left_out.values())
    return f"{total:,} of {rows:,} rows ({reasons})" if total else None


def _distance(sample: WeightedSample) -> str:
    """How far a population that the weights themselves define lies from the usual ones."""
    table = drift(sample).abs()
    return "largest |SMD| " + ", ".join(
        f"from {group} {fixed(gaps.max())}"
        + (f" ({gaps.idxmax()})" if gaps.max() >= _VISIBLE else "")
        for group, gaps in table.set_axis(shorten_all(table.index, 30)).items()
    )


def _treatment(sample: WeightedSample) -> str:
    arms = sample.arms
    if sample.product is not None and sample.study.is_sequence:
        arms = sample.product.schedule.treatments[0]
        which = f"; {arms.labels[1]} is treated" if len(arms) == 2 else ""
        return steps.sequence(sample.product) + which
    if (dose := arms.dose) is not None:
        (_, mean, sd), after = sample.study.standardised.dose, sample.shares @ dose
        return (
            f"{arms.name} is a dose from {dose.min():.4g} to {dose.max():.4g}, with a mean (SD) of "
            f"{mean:.4g} ({sd:.3g}) before weighting and {after:.4g} "
            f"({(sample.shares @ np.square(dose - after)) ** 0.5:.3g}) after"
        )
    if len(arms) == 2:
        control, treated = arms.labels
        return f"{arms.name} = {treated} is treated, {arms.name} = {control} is control"
    focal = "" if arms.treated is None else f", of which {arms.labels[arms.treated]} is treated"
    return f"{arms.name} has {len(arms)} arms{focal}"


def _arms(sample: WeightedSample, table: pd.DataFrame) -> pd.DataFrame:
    study = sample.study
    shown = {
        "units": ("Units", 0),
        "kept": ("Kept", 0),
        "ess_before": ("ESS before", 1),
        "ess": ("ESS", 1),
        "largest_weight": ("Largest weight", 2),
    }
    if study.sample_weight_name is None:
        del shown["ess_before"]
    if study.arms.is_one_sample:
        table = table.assign(design_effect=table["kept"] / table["ess"])
        shown["design_effect"] = ("Design effect", 2)
    names = [sample.labels.level(study.arms.name, arm) for arm in study.arms.labels]
    if len(names) == 2:
        names = [f"{names[0]} (control)", f"{names[1]} (treated)"]
    cells = {
        title: [fixed(value, digits) for value in table[name]]
        for name, (title, digits) in shown.items()
    }
    return pd.DataFrame(cells, pd.Index(names, name=sample.labels(study.arms.name)))


def _imbalances(sample: WeightedSample, table: pd.DataFrame) -> pd.DataFrame:
    """The columns to show: half are the worst after weighting, and the rest the worst before."""
    main = main_statistic(table)
    before, after = table[f"{main}_before"].abs().to_numpy(), table[main].abs().round(3).to_numpy()
    now, then = np.lexsort((-before, -after)), np.argsort(-before, kind="stable")
    shown = {f"{main}_before": "Before", main: "After"}
    candidates = [now[: _WORST // 2], then]
    if sample.unweighted:
        shown = {main: "Unweighted"}
    if sample.imputations:
        shown[f"{main}_worst"] = "Worst imputation"
    if sample.arms.is_one_sample:
        shown |= {"mean_before": "Mean before", "mean": "Mean after", "mean_target": "Target"}
    if "curved" in table:
        shown["curved"] = "Curved"
        candidates.insert(0, np.array([table["curved"].argmax()]))
    if "smd_target" in table and sample.population.focal is None:
        shown["smd_target"] = "From target"
        if table["smd_target"].max() >= _VISIBLE:
            candidates.insert(0, np.array([table["smd_target"].argmax()]))
    chosen = pd.unique(np.concatenate(candidates))[:_WORST]
    cells = table.iloc[now[np.isin(now, chosen)]][list(shown)].map(fixed).rename(columns=shown)
    measure = "SMD" if main == "smd" else main
    measure = f"|{measure}|, worst {worst}" if (worst := worst_of(sample)) else measure
    return sample.labels.on_rows(cells).rename_axis(f"Largest imbalances ({measure})")


def _overall(sample: WeightedSample, table: pd.DataFrame) -> str:
    limit, measure = (
        USUAL[main := main_statistic(table)],
        "SMD" if "smd" in table else "Correlation",
    )
    above = (exceeds(main, table[name], limit).sum() for name in (f"{main}_before", main))
    before, after = (f"{count:,}" if count else "none" for count in above)
    start = f"|{measure}| is above {limit} in {before} of {counted(len(table), 'column')}"
    if sample.unweighted:
        return f"{start}."
    return f"{start} before weighting, and in {after} after."


def _notes(sample: WeightedSample) -> list[str]:
    """A note that every stratum shares is said once."""
    shared = Counter(note for stratum in sample.strata for note in dict.fromkeys(stratum.notes))
    own = [
        f"{sample.provenance.by} = {stratum.label}: {note}"
        for stratum in sample.strata
        for note in stratum.notes
        if shared[note] < len(sample.strata)
    ]
    if len(own) > _STRATUM_NOTES + 1:
        rest = len(own) - _STRATUM_NOTES
        own[_STRATUM_NOTES:] = [f"The report holds {rest:,} more notes on single strata."]
    first = "In the first imputation: " * bool(sample.imputations)
    fitted = () if sample.product is None else sample.product.factors
    of_steps = [f"For {k.step.label}: {note}" for k in fitted for note in k.sample.strata[0].notes]
    return [
        *sample.study.notes,
        *of_steps[:_STRATUM_NOTES],
        *(first + note for note in shared if shared[note] == len(sample.strata)),
        *(first + note for note in own),
    ]
