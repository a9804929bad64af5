"""The balancer: its options, and the learner that they describe."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Annotated, Any

import numpy as np

import balancekit as bk
from balancekit.learners import (
    Boosting,
    Classifier,
    ElasticNet,
    Forest,
    Learner,
    LinkName,
    Logistic,
    grid,
    weight_keyword,
)
from balancekit.numerics import Floats
from balancekit.support import COUNT, Range, unknown
from balancekit_ipw import description
from balancekit_ipw.criteria import CRITERIA
from balancekit_ipw.densities import boosted_solution
from balancekit_ipw.normal import normal_solution
from balancekit_ipw.plain import plain_solution, separation
from balancekit_ipw.tuning import tune

_ROUNDS = 6
_CLOSING_RIDGE = 0.1
_OWN = "a scikit-learn classifier"
_MODEL_OPTIONS = {
    "gbm": ("trees", "depth", "learning_rate", "annealing"),
    "elastic_net": ("lam", "alpha", "bounds"),
    "glm": ("link",),
    "forest": ("trees", "depth", "bounds"),
    _OWN: ("parameter", "bounds"),
}
_ONLY_FOR_ARMS = ("criterion", "validation", "rounds", "annealing", "link")
_HELD_OUT = Range("the share of rows to hold out, such as 0.3", above=0, below=1)
_RATE = Range("a number above 0 and at most 1", above=0, at_most=1)
_ANNEALING = Range("a factor above 0 and at most 1, such as 0.99", above=0, at_most=1)
_PENALTY = Range('a positive number (model="glm" has no penalty)', above=0)
_LASSO_SHARE = Range("a number from 0 (ridge) to 1 (lasso)", at_least=0, at_most=1)


@dataclass(frozen=True, kw_only=True)
class IPW:
    """Inverse probability weights from a propensity model: by default, boosting tuned for balance.

    Args:
        model: `"gbm"`, `"elastic_net"`, `"glm"`, `"forest"`, or a scikit-learn classifier. For a
            dose, `"gbm"` or the normal model, `"glm"`.
        criterion: What the search minimises: `"heterogeneity"`, `"max_smd"`, `"mean_smd"`,
            `"max_ks"` or `"mean_ks"`.
        validation: The share of rows that is held out to score on. By default, scores are in
            sample.
        rounds: The most rounds of weighting. By default 6, but 1 for `"glm"`, `"forest"` and a
            classifier that takes no weights.
        trees: The most trees in a round of boosting (50), or the trees of a forest (100).
        depth: The trees' greatest depth.
        learning_rate: That of boosting.
        annealing: The factor by which the learning rate falls after each tree.
        lam: The elastic net's penalty λ. By default it is searched.
        alpha: The lasso's share of the elastic net's penalty. By default 0.5.
        parameter: The parameter of a scikit-learn classifier to search.
        bounds: The least and the greatest value to search.
        link: That of `"glm"`: `"logit"`, the default, or for two arms `"probit"`.

    Examples:
        >>> fit = bk.balance("treat ~ . - y", data, "ipw", model="glm", estimand="ATT")
        >>> fit.info["status"], "propensity" in fit.to_frame()
        ('converged', True)
    """

    name = "ipw"
    estimands = ("ATE", "ATT", "ATC", "ATO")
    supports = ("sample_weight", "multi_arm", "target", "dose", "one_sample", "partitions")
    models_propensity = True
    citation = description.ROSENBAUM_RUBIN

    model: Any = "gbm"
    criterion: str = "heterogeneity"
    validation: Annotated[float | None, _HELD_OUT] = None
    rounds: Annotated[int | None, COUNT] = None
    trees: Annotated[int | None, COUNT] = None
    depth: Annotated[int | None, COUNT] = None
    learning_rate: Annotated[float | None, _RATE] = None
    annealing: Annotated[float | None, _ANNEALING] = None
    lam: Annotated[float | None, _PENALTY] = None
    alpha: Annotated[float | None, _LASSO_SHARE] = None
    parameter: str | None = None
    bounds: Sequence[float] | None = None
    link: LinkName | None = None

    def __post_init__(self) -> None:
        self._check_model()
        if self.criterion not in CRITERIA:
            raise unknown("criterion", self.criterion, CRITERIA)
        self._check_bounds()
        if self.link == "probit" and self._rounds > 1:
            raise bk.BalanceError('link="probit" is a single fit. Leave out rounds=.')
        searches = self.parameter or (self._kind not in ("glm", _OWN) and self.lam is None)
        scores = self.validation is not None or self.criterion != "heterogeneity"
        if scores and not searches and self._rounds == 1:
            raise bk.BalanceError(
                "criterion= and validation= guide a search, and this is a single fit with nothing "
                "to choose. Leave them out, or ask for more rounds=."
            )

    def solve(self, problem: bk.Problem) -> bk.Solution:
        if problem.dose is not None:
            return self._for_a_dose(problem, problem.dose)
        if self.on_partitions:
            return self.solve_blocks(problem).on(problem.block)
        with problem.progress("Propensity model") as bar:
            plain = Logistic(problem, bar.update) if self._kind == "glm" else None
            concerns = separation(problem, plain.maximum.separated) if plain else []
            learner = plain or self._learner(problem)
            search = self.criterion, self.validation, self._rounds
            tuned = tune(
                problem,
                learner,
                *search,
                bar.update,
                self._closing(problem),
                calibrate=self.rounds is None and self._rounds > 1,
            )
        return replace(tuned, concerns=concerns)

    @property
    def on_partitions(self) -> bool:
        """Whether it is the single logistic or probit fit, which can run on a Dask frame."""
        return self._kind == "glm" and self._rounds == 1

    def solve_blocks(self, problem: bk.BlockProblem) -> bk.BlockSolution:
        with problem.progress("Propensity model") as bar:
            return plain_solution(problem, self.link or "logit", bar.update)

    def describe(self, fitted: bk.Fitted) -> list[bk.Sentence]:
        return (description.of_dose if fitted.is_dose else description.of_arms)(self, fitted)

    def _for_a_dose(self, problem: bk.Problem, dose: Floats) -> bk.Solution:
        if self._kind not in ("gbm", "glm"):
            raise bk.BalanceError(
                'For a dose, model= takes "gbm", which is boosted, or "glm", the normal model.'
            )
        for name in _ONLY_FOR_ARMS:
            if getattr(self, name) != getattr(IPW, name):
                raise bk.BalanceError(f"{name}= does not apply to a dose. Leave it out.")
        if self._kind == "glm":
            return normal_solution(problem, dose)
        return boosted_solution(problem, dose, self.trees, self.depth, self.learning_rate)

    @property
    def _kind(self) -> str:
        return self.model if isinstance(self.model, str) else _OWN

    @property
    def _rounds(self) -> int:
        single = self._kind in ("glm", "forest") or not self._takes_weights
        return self.rounds or (1 if single else _ROUNDS)

    @property
    def _takes_weights(self) -> bool:
        if isinstance(self.model, str):
            return True
        return weight_keyword(self.model) is not None

    def _closing(self, problem: bk.Problem) -> Learner | None:
        """Trees leave small gaps in many means, which barely affect the criteria but add up."""
        if self._kind != "gbm" or self.rounds is not None:
            return None
        return ElasticNet(problem, 0.0, [_CLOSING_RIDGE])

    def _learner(self, problem: bk.Problem) -> Learner:
        if self._kind == "gbm":
            return Boosting(problem, self.trees, self.depth, self.learning_rate, self.annealing)
        if self._kind == "elastic_net":
            searched = (
                grid(float(self.bounds[0]), float(self.bounds[1]))[::-1] if self.bounds else None
            )
            return ElasticNet(problem, self.alpha, searched if self.lam is None else [self.lam])
        if self._kind == "forest":
            return Forest(problem, self.trees, self.depth, self.bounds)
        if not self._takes_weights and (self._rounds > 1 or np.ptp(problem.sample_weight)):
            raise bk.BalanceError(
                f"model={self.model!r} takes no sample_weight in fit(), which sampling weights "
                "and rounds= above 1 need. Choose a classifier that does."
            )
        values = grid(self.bounds[0], self.bounds[1]) if self.bounds else [math.nan]
        return Classifier(problem, self.model, self.parameter, values)

    def _check_model(self) -> None:
        if self._kind not in _MODEL_OPTIONS or self.model == _OWN:
            misspelt = unknown(
                "model", self.model, [name for name in _MODEL_OPTIONS if name != _OWN]
            )
            raise bk.BalanceError(f"{misspelt} model= also takes {_OWN}.")
        if self._kind == _OWN and (
            isinstance(self.model, type)
            or not all(hasattr(self.model, name) for name in ("predict_proba", "get_params"))
        ):
            raise bk.BalanceError(
                f"model= takes a name, or an instance of {_OWN} that has predict_proba, such as "
                f"LogisticRegression(). {self.model!r} is neither."
            )
        for owner, names in _MODEL_OPTIONS.items():
            for name in names:
                if getattr(self, name) is not None and name not in _MODEL_OPTIONS[self._kind]:
                    raise bk.BalanceError(
                        f"{name}= does not apply to model={self.model!r}. Leave it out, or use "
                        f"{owner if owner == _OWN else f'model={owner!r}'}."
                    )
        if self.parameter is not None and self.parameter not in self.model.get_params():
            raise unknown("parameter", self.parameter, self.model.get_params())

    def _check_bounds(self) -> None:
        if self._kind == _OWN and (self.parameter is None) != (self.bounds is None):
            raise bk.BalanceError(
                'parameter= and bounds= go together, as in parameter="max_depth", bounds=(1, 8).'
            )
        if self.bounds is None:
            return
        if self.lam is not None:
            raise bk.BalanceError("lam= fixes the penalty and bounds= searches it. Give only one.")
        kind, least, wanted = {
            "forest": (Integral, 0, "whole numbers from 1 up"),
            "elastic_net": (Real, 0, "positive numbers"),
        }.get(self._kind, (Real, -math.inf, "finite numbers"))
        if not (
            len(self.bounds) == 2
            and all(isinstance(end, kind) for end in self.bounds)
            and least < self.bounds[0] < self.bounds[1] < math.inf
        ):
            raise bk.BalanceError(
                f"bounds= takes two {wanted}, the lesser first, not {self.bounds!r}."
            )
