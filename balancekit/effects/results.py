"""What `effect()` returns."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from html import escape
from typing import Any

import pandas as pd

from balancekit.errors import BalanceError, listing

_POPULATIONS = {
    "ATE": "Average treatment effect (ATE)",
    "ATT": "Average effect on the treated (ATT)",
    "ATC": "Average effect on the controls (ATC)",
    "ATO": "Average effect in the overlap population (ATO)",
    "subset": "Effect in the balanced subset",
    "target": "Average effect in the target population",
}
_SCALES = {
    "difference": "Difference",
    "ratio": "Ratio",
    "odds_ratio": "Odds ratio",
    "hazard_ratio": "Hazard ratio",
}


class Printed:
    """One layout behind text and HTML: a title, a table of strings, and notes."""

    def layout(self) -> tuple[str, pd.DataFrame, Sequence[str]]:
        raise NotImplementedError

    def __repr__(self) -> str:
        title, table, notes = self.layout()
        return "\n".join([title, table.to_string(index=False), *notes])

    def _repr_html_(self) -> str:
        title, table, notes = self.layout()
        with pd.option_context("display.max_colwidth", None):
            body = table.to_html(index=False, border=0, escape=True)
        below = "<br>".join(map(escape, notes))
        return f"<div><p><strong>{escape(title)}</strong></p>{body}<p>{below}</p></div>"


def number(value: float) -> str:
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e15 else f"{value:.4g}"


def probability(value: float) -> str:
    return "<0.001" if value < 0.001 else f"{value:.3f}"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Effect(Printed):
    """One contrast of two arms, with its interval."""

    outcome: str
    estimand: str
    scale: str
    contrast: tuple[object, object]
    """The arm, and the arm that it is compared with."""
    estimate: float
    se: float
    """For any ratio, the standard error of its logarithm."""
    ci: tuple[float, float]
    p_value: float
    level: float
    se_method: str
    means: "pd.Series[float]"
    """The two arms' mean outcomes, by arm: the comparison arm's first."""
    mean_se: "pd.Series[float]"
    event: str | None = None
    """For a yes/no outcome, the value that counts as 1."""
    subgroup: tuple[str, str] | None = None
    """The column and its level."""
    df: int | None = None
    """With clusters, the degrees of freedom of the t distribution behind `ci` and `p_value`."""
    replicates: int | None = None
    failed: int = 0
    """How many of the bootstrap's `replicates` gave no result."""
    notes: tuple[str, ...] = ()

    @property
    def title(self) -> str:
        """The estimand in words."""
        return _POPULATIONS[self.estimand]

    def to_frame(self) -> pd.DataFrame:
        """One row, with the columns of `Effects.to_frame()`."""
        return Effects((self,)).to_frame()

    def layout(self) -> tuple[str, pd.DataFrame, Sequence[str]]:
        return Effects((self,)).layout()


@dataclass(frozen=True, eq=False, repr=False)
class Effects(Printed):
    """The effects of several outcomes, pairs of arms or subgroups."""

    effects: tuple[Effect, ...]
    tests: pd.DataFrame | None = None
    """With subgroups, the Wald test that they share one effect, for each outcome and contrast."""

    def __len__(self) -> int:
        return len(self.effects)

    def __iter__(self) -> Iterator[Effect]:
        return iter(self.effects)

    def __getitem__(self, key: Any) -> Effect:
        """By position, or by the outcome, subgroup level or pair of arms that only one has."""
        if isinstance(key, int):
            return self.effects[key]
        keys = [(e.outcome, e.contrast, *(e.subgroup or ())[1:]) for e in self]
        found = [effect for effect, own in zip(self, keys, strict=True) if key in own]
        if len(found) != 1:
            raise BalanceError(
                f"{len(found)} effects match {key!r}, among {listing(keys)}. Take one by its "
                "position, or use to_frame()."
            )
        return found[0]

    def to_frame(self) -> pd.DataFrame:
        """One row for each effect."""
        return pd.DataFrame(
            {
                "outcome": effect.outcome,
                **({"subgroup": effect.subgroup[1]} if effect.subgroup else {}),
                "arm": effect.contrast[0],
                "versus": effect.contrast[1],
                "estimate": effect.estimate,
                "se": effect.se,
                "ci_low": effect.ci[0],
                "ci_high": effect.ci[1],
                "p_value": effect.p_value,
                "mean_arm": effect.means.iloc[1],
                "mean_versus": effect.means.iloc[0],
                "estimand": effect.estimand,
                "scale": effect.scale,
                "se_method": effect.se_method,
                "level": effect.level,
            }
            for effect in self
        )

    def layout(self) -> tuple[str, pd.DataFrame, Sequence[str]]:
        first = self.effects[0]
        rows = [
            {
                "Outcome": effect.outcome + (f" = {effect.event}" if effect.event else ""),
                **({"Subgroup": " = ".join(effect.subgroup)} if effect.subgroup else {}),
                "Arms": "{} vs {}".format(*effect.contrast),
                "Risks" if effect.scale == "hazard_ratio" else "Means": " vs ".join(
                    map(number, effect.means.to_numpy()[::-1])
                ),
                _SCALES[effect.scale]: number(effect.estimate),
                "SE" if effect.scale == "difference" else "SE of log": number(effect.se),
                f"{100 * effect.level:g}% CI": " to ".join(map(number, effect.ci)),
                "p": probability(effect.p_value),
            }
            for effect in self
        ]
        notes = list(dict.fromkeys(note for effect in self for note in effect.notes))
        for test in [] if self.tests is None else self.tests.to_dict("records"):
            notes.append(
                f"Test of equal effects in the subgroups ({test['outcome']}, {test['arm']} vs "
                f"{test['versus']}): χ² = {test['statistic']:.2f} on {test['df']} df, "
                f"p {probability(test['p_value'])}."
            )
        return f"{first.title} of {first.means.index.name}", pd.DataFrame(rows), notes
