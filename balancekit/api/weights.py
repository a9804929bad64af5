"""`Weights`: the result of every method. It delegates all of its work."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, cast

import numpy as np
import pandas as pd

from balancekit.api.estimating import not_imputed
from balancekit.api.plots import Plots, searched_frontier
from balancekit.api.tabulating import Tabulating
from balancekit.contract.registry import package_of
from balancekit.data.added_columns import columns_of, with_columns
from balancekit.design import Caller, extender
from balancekit.design.frames import whole
from balancekit.design.new_rows import RowCoder
from balancekit.diagnostics import tables
from balancekit.diagnostics.concerns import concerns
from balancekit.display.balance import counts
from balancekit.display.estimator_sentences import Result
from balancekit.display.methods_section import Described
from balancekit.display.report import report_page, report_path
from balancekit.display.summary import Summary, summarise
from balancekit.display.verdict import Verdict, verdict
from balancekit.effects.rubin import pool
from balancekit.fitting.coefficients import COEFFICIENT_LEVEL, coefficient_table
from balancekit.fitting.description import describe_censoring, describe_method
from balancekit.fitting.fit import Fit
from balancekit.fitting.prediction import predict, require_rule
from balancekit.fitting.restriction import restrict
from balancekit.fitting.selection import Choice
from balancekit.fitting.trimming import Trim
from balancekit.storage.saving import save_fit
from balancekit.support.errors import BalanceError, warn
from balancekit.support.files import write_atomically
from balancekit.support.repeats import warning_once


def warned(fit: Fit) -> Weights:
    """The fit as `Weights`, with one warning for all that is amiss."""
    if found := concerns(fit.sample):
        warn(" ".join(found))
    return Weights(fit)


def fit_of(weights: Weights) -> Fit:
    """What lies behind the weights, for the rest of balancekit. It is not public."""
    return weights._fit


@dataclass(frozen=True, eq=False, repr=False)
class Weights(Tabulating):
    """Balancing weights, with their diagnostics and effects. They never change.

    `balance`, `balance_sequence`, `from_weights`, `load` and `migrate` make them. A pickle of them
    holds all of the data, and is for passing between processes: keep a fit with `save`.

    Examples:
        >>> w.method, w.estimand, len(w.weights)
        ('entropy', 'ATT', 500)
        >>> list(w.coefficients.columns)
        ['estimate', 'se', 'ci_low', 'ci_high', 'p_value']
    """

    _fit: Fit

    @property
    def weights(self) -> "pd.Series[float]":
        """On the data's index, sampling weights included. Positive ones average 1 in each arm.

        A sequence's are the plain product of its steps; with one row a period, up to that period.
        After multiple imputation it is a frame, with a column for each.
        """
        index, sample = self._fit.study.frame.index.copy(), self._fit.sample
        if sample.imputations:
            each = {k: own.on_frame() for k, own in enumerate(sample.imputations, 1)}
            return cast(
                "pd.Series[float]", pd.DataFrame(each, index).rename_axis(columns="imputation")
            )
        return pd.Series(sample.on_frame(), index=index, name="weights")

    @property
    def imputations(self) -> tuple[Weights, ...]:
        """After multiple imputation, the weights of each one on its own."""
        return tuple(map(Weights, self._fit.each)) if self._fit.sample.imputations else ()

    @property
    def method(self) -> str:
        """The method's name."""
        return self._fit.procedure.method.name

    @property
    def estimand(self) -> str:
        """The population that the weights describe.

        Besides those that can be asked for: `"crude"` without weights, `"unspecified"` for supplied
        weights that named none, `"reweighted"` for weights that left the one asked for, and
        `"trimmed ATE"` and the like after `trim(propensity=)`.
        """
        return self._fit.sample.estimand

    @property
    def options(self) -> dict[str, Any]:
        """The method's options, defaults included."""
        return deepcopy(self._fit.procedure.options)

    @property
    def info(self) -> dict[str, Any]:
        """The solver's facts; with `by=`, each stratum's under `"strata"`. Trims are recorded.

        Those of a sequence's steps, and of censoring, are under `"steps"`, and those of
        each imputation under `"imputations"`.
        """
        if self.imputations:
            return {"imputations": [own.info for own in self.imputations]}
        fit = self._fit
        facts = {part.label: deepcopy(dict(part.solution.info)) for part in fit.parts}
        info: dict[str, Any] = (
            facts.get(None, {}) if fit.procedure.by is None else {"strata": facts}
        )
        if (product := fit.sample.product) is not None:
            steps = product.factors
            info["steps"] = {k.step.label: deepcopy(dict(k.sample.strata[0].info)) for k in steps}
        trims = [each.record(fit.study.arms) for each in fit.study.restrictions]
        stages = zip(fit.procedure.trims, fit.sample.provenance.trims, strict=True)
        trims += [vars(trim) | {"changed": changed} for trim, (_, changed) in stages]
        return info | {"trim": trims} if trims else info

    @property
    def ess(self) -> "pd.Series[float]":
        """Kish's effective sample size by arm; with two arms, the control and then the treated.

        A dose has one, under `"all"`. So has a sequence: that of its last period.
        Over imputations it is the mean.
        """
        study = self._fit.study
        name = None if study.is_sequence else study.arms.name or None
        return counts(self._fit.sample)["ess"].rename_axis(name)

    @cached_property
    def heterogeneity(self) -> float:
        """KS for each numeric covariate plus χ² for each categorical one, after weighting."""
        return tables.heterogeneity(self._fit.sample)

    @property
    def frontier(self) -> pd.DataFrame | None:
        """The method's points, from the largest sample to the best balance, if it has a path."""
        if self.imputations:
            each = {k: own.frontier for k, own in enumerate(self.imputations, 1)}
            return None if each[1] is None else pd.concat(each, names=["imputation"])
        found = {part.label: part.tradeoff.table for part in self._fit.parts if part.tradeoff}
        if not found:
            return None
        return found[None].copy() if None in found else pd.concat(found, names=["stratum", None])

    @property
    def coefficients(self) -> pd.DataFrame:
        """The weighting model's terms, in the data's own units, with sandwich standard errors.

        A penalised fit has estimates only. A method without a parametric model raises an error.
        """
        tables = list(map(coefficient_table, self._fit.each))
        if len(tables) == 1:
            return tables[0]
        return pool([own.reindex(tables[0].index) for own in tables], COEFFICIENT_LEVEL)

    def predict(self, new: Any) -> "pd.Series[float]":
        """The weights that the fitted rule gives to other rows. The fitted rows get their own.

        Args:
            new: A frame with the treatment, the formula's variables, and any column of strata or
                of sampling weights. Rows are coded with the fitted levels, knots and fills.

        Examples:
            >>> bool(np.allclose(w.predict(data[:5]), w.weights[:5]))
            True
        """
        require_rule(not_imputed(self._fit, "predict"))
        # Not a cached_property, whose frame would stand between this one and the caller's.
        if (coder := vars(self).get("coder")) is None:
            study, by = self._fit.study, self._fit.procedure.by
            coder = vars(self)["coder"] = RowCoder.of(study, by, Caller.capture())
        coded = coder(new)
        weights = np.zeros(len(coded.labels))
        weights[coded.rows] = predict(self._fit, coded)
        return pd.Series(weights, coded.labels.copy(), name="weights")

    def __getstate__(self) -> dict[str, Fit]:
        # What is cached may hold the caller's functions, which need not pickle.
        return {"_fit": self._fit}

    def select(self, rule: str | None = None, /, **by_value: float) -> Weights:
        """Another point of the frontier.

        Args:
            rule: `"elbow"`, `"largest"` or `"balanced"`.
            **by_value: In place of a rule: the method's parameter (such as `lam=`), the nearest to
                `ess=` or `imbalance=`, or the largest sample within `max_smd=`.

        Examples:
            >>> path = bk.balance("treat ~ . - y", data, "svm")
            >>> bool(path.select(max_smd=0.05).check(smd=0.05, variance_ratio=None))
            True
        """
        choice = Choice.read(by_value.pop("rule", rule), by_value)
        return warned(self._fit.changed(lambda fit: fit.select(choice)))

    def trim(
        self,
        cap: float | None = None,
        *,
        quantile: float | None = None,
        drop: bool = False,
        propensity: tuple[float, float] | Literal["optimal"] | None = None,
    ) -> Weights:
        """Cap or drop the largest weights, or leave out the units with extreme propensity scores.

        The arms are then scaled to average 1 again, so a capped weight ends a little above `cap`.

        Args:
            cap: The largest weight, where the average is 1.
            quantile: In place of `cap`: a quantile of each arm's positive weights, from 0.5 to 1.
            drop: Whether larger weights become 0, and are not capped.
            propensity: In place of those: the least and the greatest score to keep, or `"optimal"`
                for the bounds of Crump et al. The method is fitted again to the units that remain.

        Examples:
            >>> bool(w.trim(quantile=0.95).weights.max() < w.weights.max())
            True
            >>> w.trim(propensity=(0.2, 0.8)).estimand
            'trimmed ATT'
        """
        if propensity is None:
            return warned(self._fit.changed(lambda fit: fit.trim(Trim(cap, quantile, drop))))
        if cap is not None or quantile is not None:
            raise BalanceError("Trim in two steps: trim(propensity=...).trim(quantile=...).")
        caller = Caller.capture()
        return warned(self._fit.changed(lambda fit: restrict(fit, propensity, caller)))

    def balance_table(
        self,
        *,
        squares: bool = False,
        interactions: bool = False,
        extra: str | Sequence[str] = (),
        by_stratum: bool = False,
        censoring: bool = False,
    ) -> pd.DataFrame:
        """Arm means, SMDs, variance ratios and KS statistics, before and after weighting.

        With more than two arms there is a block of rows for each pair, and in a sequence one for
        each time. A dose has correlations, curved dependence and the shift of each mean. One
        sample is compared with its target. Over imputations each column is a mean, and `smd_worst`
        and the like are the worst.

        Args:
            squares: Whether to add the squares of the continuous columns.
            interactions: Whether to add the products of all pairs of columns.
            extra: Further columns or terms, from outside the formula.
            by_stratum: Whether to give a block of rows for each stratum of `by=`.
            censoring: Whether to give the table of those who stayed, against everyone.

        Examples:
            >>> bool(w.balance_table()["smd"].abs().max() < 1e-6)
            True
        """
        if by_stratum and self._fit.procedure.by is None:
            raise BalanceError("by_stratum=True needs weights that were fitted with by=.")
        extend = extender(squares, interactions, extra, Caller.capture())
        sample = self._fit.sample
        if censoring:
            return sample.labels.on_rows(tables.censoring_table(sample, extend))
        return sample.labels.on_rows(tables.balance_table(sample, extend, by_stratum=by_stratum))

    def to_frame(self) -> pd.DataFrame:
        """The data with `weights`, and the method's `propensity` or `pair` if it has them.

        `pair` numbers the matched sets of any kind. Where units are reused, it holds a tuple of
        each row's sets. A column of the data with one of these names is kept as, say,
        `weights_original`. Imputations are stacked, and the index's first level numbers them.

        Examples:
            >>> w.to_frame().columns[-1]
            'weights'
        """
        frames = warning_once(
            lambda own: with_columns(whole(own.study.frame), columns_of(own)), self._fit.sample.each
        )
        if len(frames) == 1:
            return frames[0]
        return pd.concat(dict(enumerate(frames, 1)), names=["imputation"])

    def summary(self) -> Summary:
        """What was done, to whom, and how well it worked.

        Examples:
            >>> "entropy" in str(w.summary())
            True
        """
        return summarise(self._fit.sample)

    def check(
        self,
        *,
        smd: float | None = 0.1,
        variance_ratio: float | None = 2.0,
        ks: float | None = None,
        correlation: float | None = 0.1,
    ) -> Verdict:
        """One pass or fail answer against thresholds, with the rows that fail.

        Args:
            smd: The largest absolute SMD that passes, or `None` not to check it.
            variance_ratio: Likewise the largest ratio of variances, either way up.
            ks: Likewise the largest KS statistic.
            correlation: Likewise, for a dose, the largest |correlation| and curved dependence.

        Examples:
            >>> bool(w.check(smd=0.05, variance_ratio=None))
            True
        """
        return verdict(self._fit.sample, smd, variance_ratio, ks, correlation)

    @property
    def plot(self) -> Plots:
        """Figures, such as `plot.love()`. Each takes `ax=` and returns it."""
        return Plots(self._fit, self)

    def report(
        self,
        path: str | Path,
        effects: str | Result | Sequence[str | Result] | None = None,
        *,
        title: str | None = None,
    ) -> Path:
        """Write one self-contained HTML file.

        Args:
            path: Where to write, ending in `.html`.
            effects: Outcomes, or results of `effect`, `survival`, `sensitivity`, `regress`,
                `dose_response` or `mean`; by default the fit's `outcome=`.
            title: The page's heading.

        Examples:
            >>> w.report("study.html", "y").name
            'study.html'
        """
        fit, path = self._fit, report_path(Path(path))
        effects = fit.study.outcomes if effects is None else effects
        items: Any = effects if isinstance(effects, list | tuple) else [effects]
        if items == fit.study.follow_up:
            items = [self.survival()]
        estimate = self.mean if fit.study.arms.is_one_sample else self.effect
        results = [estimate(item) if isinstance(item, str) else item for item in items]
        package = package_of(fit.procedure.balancer)
        described = Described(describe_method(fit), describe_censoring(fit))
        page = report_page(fit.sample, described, results, title, searched_frontier(fit), package)
        write_atomically(path, page.encode())
        return path

    def save(self, path: str | Path) -> Path:
        """Write the fit to one file, which `load` opens. It holds no column of the data.

        Args:
            path: Where to write. An earlier saved fit there is replaced, but no other file is.

        Examples:
            >>> w.save("fit.bk").name
            'fit.bk'
        """
        path = Path(path).expanduser()
        save_fit(self._fit, path, Caller.capture())
        return path

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()
