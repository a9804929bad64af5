"""Risks, restricted means and curves at any time, from life tables that hold no row of data."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from balancekit.data.arms import Pair
from balancekit.data.columns import Outcome
from balancekit.effects import contrasts
from balancekit.effects.bands import band
from balancekit.effects.collection import Contrasts, collected
from balancekit.effects.curve_errors import CurveErrors
from balancekit.effects.estimates import Estimates
from balancekit.effects.extrapolation import CURVE_ERROR
from balancekit.effects.intervals import Interval
from balancekit.effects.life_tables import LifeTable
from balancekit.effects.results import Effect, Effects
from balancekit.support import references
from balancekit.support.arrays import Floats
from balancekit.support.errors import BalanceError
from balancekit.support.sentences import Sentence

# After any censoring, an interval needs this effective number at risk, or half of a tiny arm.
LEAST_AT_RISK = 5
# Follow-up is taken to end, for the risks beside a hazard ratio, when an arm has fewer at risk.
AT_RISK_AT_THE_END = 10
_MOST_TIMES = 1_000  # in one result, whose covariance grows with their square


@dataclass(frozen=True, eq=False)
class RiskTable:
    """The curves, by arm and then by subgroup, and the effects that follow from them."""

    recorder: contrasts.Recorder
    pairs: Sequence[Pair]
    subgroups: Sequence[tuple[str, str] | None]
    """Each one's column and level; without any, one `None`."""
    event: Outcome
    """Its name alone, without values."""
    competing: bool
    estimator: Sentence
    notes: tuple[str, ...]
    errors: CurveErrors
    biases: Floats | None
    """Curves × the times of the grid: what an outcome model, if any, finds in each risk."""
    first: Estimates
    """At one time, for what does not change with time: the method and the arms' sizes."""

    @property
    def tables(self) -> Sequence[LifeTable]:
        return self.errors.tables

    def effects(self, times: Any, scale: str, *, area: bool) -> Effect | Effects:
        """The contrasts of the risks by each time; or with `area`, of the restricted means."""
        call, scale = "restricted_mean()" if area else "at()", contrasts.read_scale(scale)
        if area and scale == "odds_ratio":
            raise BalanceError('A restricted mean is a time. Use scale="difference" or "ratio".')
        asked = read_times(times, call)
        for time in asked:
            self._require_followed(time, area=area)
        each = [self._contrasts(time, scale, area=area) for time in asked]
        knots = np.array([self.errors.on_knots(time, area=area) for time in asked])
        flat = np.array([own.gradients.reshape(len(own.effects), -1) for own in each])
        rows = np.einsum("tec,tk->teck", flat, knots).reshape(len(asked) * flat.shape[1], -1)
        joint = rows @ self.errors.joint.reshape(rows.shape[1], -1) @ rows.T
        return collected(each, joint if len(asked) > 1 else None, several=np.ndim(times) > 0)

    def _require_followed(self, time: float, *, area: bool) -> None:
        what = "restricted mean up to" if area else "risk by"
        for code, j in product(sorted(set().union(*self.pairs)), range(len(self.subgroups))):
            table = self.table(code, j)
            if time > (end := table.time[-1]) and table.event_free[-1] > 0:
                raise BalanceError(
                    f"Arm {self._name(code, j)} is followed only until {end:g}, so its {what} "
                    f"{time:g} is unknown."
                )
            if time < table.origin or (area and time == table.origin):
                raise BalanceError(
                    f"Follow-up of arm {self._name(code, j)} begins at {table.origin:g}, so it has "
                    f"no {what} {time:g}. Choose a later time."
                )

    def _contrasts(self, time: float, scale: str, *, area: bool) -> Contrasts:
        found = self._shares_of_time(time) if area else self.estimates(time)
        level, effects, estimator = self.recorder.inference.level, [], self.estimator
        notes = self.notes
        if area:
            text = estimator.text.replace("from the", "from the area under the", 1)
            estimator = Sentence(text, (*estimator.references, references.ROYSTON_PARMAR))
            notes += (_TIME_LOST,) * self.competing
        events = self._by_cell([table.events[table.latest(time)] for table in self.tables])
        for pair in self.pairs:
            results, ratios = (
                contrasts.intervals(self.recorder.arms, own, pair, each, self.event, level)
                for own, each in ((found, scale), (_complement(found) if area else found, "ratio"))
            )
            for j, (result, ratio) in enumerate(zip(results, ratios, strict=True)):
                if unsupported := self._too_few_at_risk(pair, j, time, area=area):
                    result, ratio = (Interval(each.estimate, np.nan) for each in (result, ratio))
                made = self.recorder.record(
                    found,
                    j,
                    pair,
                    scale,
                    self.event,
                    result,
                    risk_ratios=(ratio.estimate, ratio.ci_low, ratio.ci_high),
                    events=events[:, j],
                    notes=notes,
                    subgroup=self.subgroups[j],
                    why=unsupported,
                    unit=time if area else 1.0,
                    time=time,
                    measure="restricted_mean" if area else "risk",
                    competing=self.competing,
                    estimator=estimator,
                )
                effects.append(made)
        return Contrasts.of_arms(effects, found, self.pairs, scale)

    def estimates(self, time: float) -> Estimates:
        """The risks by that time."""
        times, curves = np.array([time], dtype=np.float64), range(len(self.tables))
        return self._estimates(
            [table.risk[table.latest(time)] for table in self.tables],
            np.array([[self.errors.of_risks(a, b, times)[0] for b in curves] for a in curves]),
            [table.step(time) for table in self.tables],
            [self._bias(c, table.risk[table.latest(time)]) for c, table in enumerate(self.tables)],
        )

    def _shares_of_time(self, time: float) -> Estimates:
        """The restricted means as shares of that time, so that they can get a risk's limits."""
        values, steps, biases = [], [], []
        for curve, table in enumerate(self.tables):
            spans = table.spans(time) / time
            risks = table.risk[: len(spans)]
            values.append(1 - (lost := risks @ spans))
            # One more event would cost as much time as those that were seen; or else half of it.
            cost = lost / risks[-1] if lost else (1 - table.origin / time) / 2
            steps.append(cost / table.size)
            biases.append(-self._bias(curve, risks) @ spans)
        return self._estimates(values, self.errors.of_areas(time) / time**2, steps, biases)

    def _estimates(self, values: Any, covariance: Floats, steps: Any, biases: Any) -> Estimates:
        sizes = replace(self.first.sizes, effective=1 / self._by_cell(steps))
        covariance = covariance.reshape(self.first.values.shape * 2)
        found = replace(
            self.first, values=self._by_cell(values), covariance=covariance, sizes=sizes
        )
        if self.biases is None:
            return found
        return found.allowing_for(self._by_cell(biases), CURVE_ERROR)

    def _bias(self, curve: int, risks: Floats) -> Floats:
        """It is 0 where the risk is, and like the risk is constant between events."""
        if self.biases is None:
            return np.zeros(np.shape(risks))
        table = self.tables[curve]
        known = np.append(0, table.risk[table.latest(self.errors.grid)])
        return np.asarray(np.interp(risks, known, np.append(0, self.biases[curve])))

    @property
    def end(self) -> float:
        """The last time at which every curve still has enough units at risk."""
        return min(
            float(table.time[table.effective >= _needed(table, AT_RISK_AT_THE_END)].max())
            for table in self.tables
        )

    def curves(self) -> pd.DataFrame:
        """For each arm, a row at every event time of its subgroup, while the arm is followed."""
        frames, arms = [], range(len(self.recorder.arms))
        for j in range(len(self.subgroups)):
            tables = [self.table(code, j) for code in arms]
            steps = [table.time[1:][np.diff(table.events) > 0] for table in tables]
            ends = [min(table.origin for table in tables), *(table.time[-1] for table in tables)]
            times = np.unique(np.concatenate([ends, *steps]))
            for code, table in zip(arms, tables, strict=True):
                own, curve = times[times <= table.time[-1]], code * len(self.subgroups) + j
                risk, variance = (
                    table.risk[table.latest(own)],
                    self.errors.of_risks(curve, curve, own),
                )
                level = self.recorder.inference.level
                low, high = band(self.first, (code, j), table, own, risk, variance, level)
                bias = self._bias(curve, risk)
                low, high = (low - bias.clip(0)).clip(0), (high - bias.clip(None, 0)).clip(None, 1)
                columns = {"survival": 1 - risk, "se": np.sqrt(variance)}
                columns |= {"ci_low": 1 - high, "ci_high": 1 - low}
                frames.append(self._frame(code, j, own, columns))
        return pd.concat(frames, ignore_index=True)

    def at_risk(self, times: Any) -> pd.DataFrame:
        asked = np.array(read_times(times, "at_risk()"))
        cells = product(range(len(self.subgroups)), range(len(self.recorder.arms)))
        return pd.concat([self._frame(code, j, asked, {}) for j, code in cells], ignore_index=True)

    def _frame(self, code: int, j: int, times: Floats, columns: dict[str, Floats]) -> pd.DataFrame:
        subgroup, at_risk = self.subgroups[j], self.table(code, j).weight_at_risk(times)
        names = ({"subgroup": subgroup[1]} if subgroup else {}) | {"arm": self.recorder.arms[code]}
        labels = {k: pd.Series([name]).array.repeat(len(times)) for k, name in names.items()}
        return pd.DataFrame({**labels, "time": times, **columns, "at_risk": at_risk}, copy=False)

    def early_doubts(self) -> list[str]:
        """Under delayed entry, an event among the first few to enter moves the whole curve."""
        found = []
        for code, j in np.ndindex(self.first.values.shape):
            table = self.table(code, j)
            early = table.time[1:] <= table.entries[len(table.entries) // 2]
            thin = table.effective[1:] < _needed(table, LEAST_AT_RISK)
            if len(times := table.time[1:][early & thin & (np.diff(table.event_free) < 0)]):
                enough = table.time[table.effective >= _needed(table, AT_RISK_AT_THE_END)][0]
                found.append(
                    f"Arm {self._name(code, j)} has an event at {times[-1]:g}, when almost nobody "
                    "had entered. That moves its whole curve, though not the hazard ratio. For "
                    f"curves from {enough:g} on, balance those who were followed beyond it, with "
                    f'entry="pmax(entry, {enough:g})".'
                )
        return found

    def _too_few_at_risk(self, pair: Pair, j: int, time: float, *, area: bool) -> str | None:
        for code in pair:
            table = self.table(code, j)
            if table.event_free[table.latest(time)] == 0 and table.event_free[:-1].min() == 0:
                return f"the curve of arm {self._name(code, j)} ended before all had entered"
            left = float(table.effective[table.upcoming(time)]) * (time <= table.time[-1])
            # An area owes little to the end of its curve.
            if not area and table.first_censoring < time and left < _needed(table, LEAST_AT_RISK):
                return (
                    f"arm {self._name(code, j)} has an effective {left:.1f} units still at "
                    f"risk. Choose a time up to {self.end:g}"
                )
        return None

    def table(self, code: int, subgroup: int) -> LifeTable:
        return self.tables[code * len(self.subgroups) + subgroup]

    def _by_cell(self, values: Any) -> Any:
        return np.reshape(values, self.first.values.shape)

    def _name(self, code: int, j: int) -> str:
        subgroup = self.subgroups[j]
        return repr(self.recorder.arms[code]) + (
            " where {} = {}".format(*subgroup) if subgroup else ""
        )


_TIME_LOST = (
    "Time after a competing event counts as time without this one, so the difference is minus "
    "that in the restricted mean time lost to it."
)


def read_times(times: Any, call: str) -> list[float]:
    given = np.ravel(np.array(times, dtype=object)).tolist()
    sound = all(isinstance(time, Real) and 0 <= float(time) < np.inf for time in given)
    if not given or not sound:
        raise BalanceError(
            f"{call} takes one or more times that are not negative, as numbers in the units of "
            f"follow-up, not {times!r}."
        )
    if len(given) > _MOST_TIMES:
        raise BalanceError(f"{call} takes up to {_MOST_TIMES:,} times. `curves` has every time.")
    return list(map(float, given))


def _complement(found: Estimates) -> Estimates:
    """The shares of time that are lost, whose ratio serves as a risk ratio for the E-value."""
    return replace(
        found, values=1 - found.values, adjusted=found.adjusted and _complement(found.adjusted)
    )


def _needed(table: LifeTable, count: int) -> float:
    return float(min(count, table.size / 2)) * (1 - 1e-9)
