"""Weighted statistics of a time to event: Kaplan–Meier risks and Cox's log hazard ratios."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.optimize import minimize
from scipy.special import softmax
from statsmodels.duration.survfunc import SurvfuncRight

from balancekit.arrays import Floats, Ints
from balancekit.effects.statistic import Statistic, sum_by, unit_shares
from balancekit.errors import BalanceError
from balancekit.fitting import Fit

_LEAST_INFORMATION = 1e-7


@dataclass(frozen=True, eq=False)
class FollowUp:
    """Each row's time, and 1 if it ended in the event or 0 if it was censored."""

    time: Floats
    event: Floats

    @property
    def keys(self) -> list[Floats]:
        return [self.event, self.time]

    def take(self, rows: Ints) -> Self:
        return replace(self, time=self.time[rows], event=self.event[rows])

    def require_observed(self, fit: Fit) -> None:
        """Other weights, as in a bootstrap replicate, may keep rows that these did not."""
        if not np.isfinite((self.time + self.event)[fit.weights > 0]).all():
            raise BalanceError("The time or the event is missing for rows that have weight.")


@dataclass(frozen=True, eq=False)
class Risks(FollowUp):
    """One minus each arm's Kaplan–Meier curve, at the times `at`."""

    at: Floats

    def __call__(self, fit: Fit) -> Statistic:
        self.require_observed(fit)
        shares = unit_shares(fit)
        values = np.zeros((len(fit.study.arms), len(self.at)))
        slopes = np.zeros((len(shares), len(self.at)), order="F")
        for code, rows in enumerate(fit.problem.arm_rows):
            rows = rows[shares[rows] > 0]
            time, event = self.time[rows], self.event[rows]
            if not event.any():
                continue
            with np.errstate(all="ignore"):  # its own errors, unused here, assume whole weights
                curve = SurvfuncRight(time, event, freq_weights=shares[rows])
            left = curve.n_risk - curve.n_events
            alive = left > 1e-12 * curve.n_risk
            jump = np.divide(1, left, out=np.zeros(len(left)), where=alive)
            exposure = np.r_[0.0, np.cumsum(jump * curve.n_events / curve.n_risk)]
            own, asked = (np.searchsorted(curve.surv_times, t, "right") for t in (time, self.at))
            survival = np.r_[1.0, np.where(alive, curve.surv_prob, 0.0)][asked]
            counted = (event * np.r_[0.0, jump][own])[:, None] * (own[:, None] <= asked)
            values[code] = 1 - survival
            slopes[rows] = survival * (counted - np.minimum.outer(exposure[own], exposure[asked]))
        return Statistic(values, slopes)


@dataclass(frozen=True, eq=False)
class LogHazards(FollowUp):
    """Each arm's log hazard against the first's, with Efron's rule for ties.

    They belong to no one arm, so each is the sum of its column of the values. statsmodels' Cox
    model takes no weights; with only the arm as a regressor, it reduces to sums by arm and time.
    """

    def __call__(self, fit: Fit) -> Statistic:
        self.require_observed(fit)
        rows, arms = np.flatnonzero(fit.weights > 0), len(fit.study.arms)
        member, event = np.eye(arms)[fit.study.arm[rows]], self.event[rows]
        weighted = member * fit.weights[rows, None]
        _, when = np.unique(self.time[rows], return_inverse=True)
        at_risk = sum_by(when, weighted)[::-1].cumsum(axis=0)[::-1]
        events, ties = sum_by(when, weighted * event[:, None]), np.bincount(when, event)
        # One term of the likelihood for each event; tied events leave the risk set by degrees.
        term = np.repeat(np.arange(len(ties)), ties.astype(np.intp))
        gone = (np.arange(len(term)) - (ties.cumsum() - ties)[term]) / ties[term]
        exposed = at_risk[term] - gone[:, None] * events[term]
        mass = events.sum(axis=1)[term] / ties[term]
        logs, information = _maximise(exposed, mass, events.sum(axis=0))

        totals = exposed @ np.exp(logs)
        expected, hazard = exposed * np.exp(logs) / totals[:, None], mass / totals
        steps = np.column_stack([hazard, hazard[:, None] * expected])
        met = sum_by(term, steps, len(ties)).cumsum(axis=0)[when]
        met -= event[:, None] * sum_by(term, steps * gone[:, None], len(ties))[when]
        average = sum_by(term, expected / ties[term, None], len(ties))[when]
        scores = event[:, None] * (member - average)
        scores -= (member @ np.exp(logs))[:, None] * (member * met[:, :1] - met[:, 1:])

        values, slopes = np.zeros((arms, arms)), np.zeros((len(fit.weights), arms))
        values[0] = logs
        arm_totals = member @ weighted.sum(axis=0)
        slopes[rows, 1:] = scores[:, 1:] @ np.linalg.inv(information) * arm_totals[:, None]
        return Statistic(values, slopes)


def _maximise(exposed: Floats, mass: Floats, events: Floats) -> tuple[Floats, Floats]:
    """The log hazards, the first being 0, and the information on the others."""
    refusal = BalanceError(
        "The hazard ratio is 0 or infinite: an arm has no event while another is still followed."
    )
    if not events.all():
        raise refusal
    with np.errstate(divide="ignore"):
        offsets = np.log(exposed)
    share = mass / mass.sum()

    def loss(free: Floats) -> tuple[float, Floats]:
        logs = np.r_[0.0, free]
        value = share @ np.logaddexp.reduce(offsets + logs, axis=1) - events @ logs / mass.sum()
        return value, (share @ softmax(offsets + logs, axis=1) - events / mass.sum())[1:]

    def curvature(free: Floats) -> Floats:
        chances: Floats = softmax(offsets + np.r_[0.0, free], axis=1)[:, 1:]
        return np.asarray(np.diag(share @ chances) - (chances.T * share) @ chances)

    start = np.zeros(len(events) - 1)
    free = minimize(
        loss, start, jac=True, hess=curvature, method="trust-exact", options={"gtol": 1e-10}
    ).x
    if np.linalg.eigvalsh(information := curvature(free))[0] < _LEAST_INFORMATION:
        raise refusal
    return np.r_[0.0, free], information * mass.sum()
