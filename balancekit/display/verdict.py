"""One pass or fail answer against thresholds of balance."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import pandas as pd

from balancekit.data.sample import WeightedSample
from balancekit.diagnostics.tables import censoring_table, severity
from balancekit.display.balance import TITLES, check_threshold, distinct_rows, exceeds
from balancekit.support.errors import BalanceError
from balancekit.support.messages import counted
from balancekit.support.rendering import fixed, html, text_table, wrap

_SHOWN = 15
_IMPLIED = {"smd": ("smd_target", "smd_censoring"), "correlation": ("curved",)}
_RULES = {
    "smd": "|SMD| at most {0:g}",
    "smd_target": "|SMD| from the target at most {0:g}",
    "variance_ratio": "variance ratio between 1/{0:g} and {0:g}",
    "ks": "KS at most {0:g}",
    "correlation": "|correlation| at most {0:g}",
    "curved": "curved dependence at most {0:g}",
    "smd_censoring": "|SMD| after censoring at most {0:g}",
}


@dataclass(frozen=True, eq=False, repr=False)
class Verdict:
    """The result of `Weights.check()`. It is true if every column is within every threshold.

    Attributes:
        thresholds: The limit on each statistic that was checked.
        failures: A row for each column and statistic that fails, by statistic and worst first.
        population: The population that the weights describe, if the user did not name it.

    Examples:
        >>> verdict = w.check(smd=0.1, variance_ratio=None)
        >>> bool(verdict)
        True
        >>> verdict.thresholds
        {'smd': 0.1}
    """

    thresholds: dict[str, float]
    failures: pd.DataFrame
    population: str | None = None

    @property
    def passed(self) -> bool:
        """Whether nothing fails; the same as `bool(verdict)`."""
        return self.failures.empty

    def __bool__(self) -> bool:
        return self.passed

    def to_frame(self) -> pd.DataFrame:
        """A copy of `failures`.

        Examples:
            >>> w.check(ks=0.01).to_frame().columns.tolist()
            ['statistic', 'value', 'threshold']
        """
        return self.failures.copy()

    def layout(self) -> tuple[str, pd.DataFrame, Sequence[str]]:
        """The verdict, and every failure as formatted cells, for `write_table`."""
        return self.sentence(), _cells(self.failures), []

    def __repr__(self) -> str:
        table = [] if self.passed else [text_table(self._cells())]
        return "\n\n".join([wrap(self._lead()), *table])

    def _repr_html_(self) -> str:
        cells = None if self.passed else self._cells()
        return html("table.html", lead=self._lead(), cells=cells, notes=[])

    def sentence(self) -> str:
        """The verdict and its thresholds in words, without the table of failures.

        Examples:
            >>> w.check(variance_ratio=None).sentence()
            'PASS: every column has |SMD| at most 0.1.'
        """
        rules = ", ".join(self.rules().values())
        whom = f" The weights describe {self.population}." if self.population else ""
        if self.passed:
            return f"PASS: every column has {rules}.{whom}"
        failing = counted(self.failures.index.get_level_values("covariate").nunique(), "column")
        return f"FAIL in {failing}. Required: {rules}.{whom}"

    def rules(self) -> dict[str, str]:
        """Each of `thresholds` in words."""
        return {name: _RULES[name].format(limit) for name, limit in self.thresholds.items()}

    def _lead(self) -> str:
        cut = " The worst are shown; .failures has all." if len(self.failures) > _SHOWN else ""
        return self.sentence() + cut

    def _cells(self) -> pd.DataFrame:
        shown = self.failures
        if len(shown) > _SHOWN:
            shown = shown.groupby("statistic").head(_SHOWN // shown["statistic"].nunique())
        return _cells(shown)


def _cells(failures: pd.DataFrame) -> pd.DataFrame:
    cells = pd.DataFrame(
        {"Statistic": failures["statistic"].map(TITLES), "Value": failures["value"].map(fixed)}
    )
    titles = {"time": "Time", "contrast": "Arms"}
    blocks = [name for name in titles if name in failures.index.names]
    return cells.reset_index(blocks).rename(columns=titles)


def verdict(
    sample: WeightedSample,
    smd: float | None,
    variance_ratio: float | None,
    ks: float | None,
    correlation: float | None,
    table: Callable[..., pd.DataFrame] | None = None,
) -> Verdict:
    """Test the balance table against the thresholds that are not None.

    `table` stands in for `distinct_rows`, for a sample without rows.
    """
    asked = {"smd": smd, "variance_ratio": variance_ratio, "ks": ks, "correlation": correlation}
    thresholds = {name: limit for name, limit in asked.items() if limit is not None}
    for name, limit in thresholds.items():
        check_threshold(name, limit, name)
    only_means = variance_ratio is None and ks is None and len(sample.arms) > 1
    return judge(sample, (table or partial(distinct_rows, sample))(full=not only_means), thresholds)


def judge(sample: WeightedSample, table: pd.DataFrame, thresholds: dict[str, float]) -> Verdict:
    """Arms that agree with each other but not with the estimand's population fail too.

    So does a dose with curved dependence, and censoring that the weights do not make up for.
    """
    tables, limits = dict.fromkeys(table, table), dict[str, float]()
    if sample.has_losses:
        lost = censoring_table(sample, mirrored=False)
        tables["smd_censoring"] = lost.rename(columns={"smd": "smd_censoring"})
    if sample.population.focal is not None:
        tables.pop("smd_target", None)
    for asked, limit in thresholds.items():
        limits |= {name: limit for name in (asked, *_IMPLIED.get(asked, ())) if name in tables}
    if not limits:
        raise BalanceError(
            "check() needs a threshold: smd=, variance_ratio= or ks=; or for a dose, correlation=."
        )
    failures = []
    for name, limit in limits.items():
        values = tables[name][name][exceeds(name, tables[name][name], limit)]
        values = values.iloc[(-severity(name, values)).argsort(kind="stable")]
        found = pd.DataFrame({"statistic": name, "value": values, "threshold": limit}).reset_index()
        labels = found.reindex(columns=table.index.names, fill_value="")
        failures.append(found.assign(**labels).set_index(list(table.index.names)))
    unnamed = sample.estimand in ("reweighted", "unspecified")
    failed = sample.labels.on_rows(pd.concat(failures))
    return Verdict(limits, failed, sample.describe_population() if unnamed else None)
