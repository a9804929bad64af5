"""Opening a pickle of `Weights` that release 0.1.0 made. No other module knows that layout.

Every class and function of that release is read as a plain record of its fields. Today's fit is
then built from the stored design and weights, so nothing is solved or parsed into new values.
"""

import ast
import pickle
import re
from collections.abc import Hashable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from balancekit.contract.balancer import Solution
from balancekit.contract.registry import find
from balancekit.data.arms import Arms
from balancekit.data.columns import Column, Covariate, Design
from balancekit.data.population import OutsideTarget, Population
from balancekit.data.sample import Origin
from balancekit.data.study import Borrowed, Study
from balancekit.design import Caller
from balancekit.design.evaluation import Scope
from balancekit.design.formula import parse_terms, split_formula
from balancekit.design.table import Table
from balancekit.fitting.fit import Fit
from balancekit.fitting.parts import Solved
from balancekit.fitting.procedure import Procedure, method_of
from balancekit.fitting.selection import Choice
from balancekit.fitting.strata import split, stratum_pieces
from balancekit.fitting.supplied import SuppliedWeights, Unweighted
from balancekit.fitting.trimming import Trim
from balancekit.support.errors import BalanceError
from balancekit.support.messages import listing

_RELEASED = re.compile(r"balancekit(_(svm|cardinality|kom|ipw|moments))?(\..+)?")
_METHODS = {
    "SVM": "svm",
    "Cardinality": "cardinality",
    "KernelOptimalMatching": "kom",
    "KernelCovariateBalancing": "kcb",
    "EnergyBalancing": "energy",
    "IPW": "ipw",
    "Entropy": "entropy",
    "CBPS": "cbps",
    "SBW": "sbw",
}
_CONSTANT = re.compile(r"(\S+) is not a column: it is your variable, (.*)\.")


class _Record:
    """Takes any arguments and fields. A method that was pickled with it is a record too."""

    def __init__(self, *arguments: Any) -> None: ...

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return _Record


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if _RELEASED.fullmatch(module):
            return type(name, (_Record,), {"origin": module})
        return super().find_class(module, name)


def migrate_fit(path: Path, key: Hashable | None) -> Fit:
    old = vars(_unpickled(path, key))["_fit"]
    study = _study(old.study, old.procedure.estimand, len(old.parts))
    procedure = _procedure(old.procedure, old.parts[0].solution.info)
    if procedure.by is None:
        pieces = split(study, procedure)
    else:
        pieces = stratum_pieces(study, procedure, {part.label: part.rows for part in old.parts})
    parts = []
    for piece, part in zip(pieces, old.parts, strict=True):
        solution = Solution(**vars(part.solution) | {"frontier": None, "equations": None})
        outline = Solved(part.solution, part.tradeoff).outline(piece.choice)
        parts.append(piece.restore(procedure, solution, outline))
    return Fit(study, procedure, tuple(parts))


def _unpickled(path: Path, key: Hashable | None) -> Any:
    with path.open("rb") as file:
        try:
            found = _Unpickler(file).load()
        except (ImportError, AttributeError) as error:
            raise BalanceError(
                f"'{path}' needs something that is missing here: {error}. Install or define it."
            ) from error
        except Exception as error:  # unpickling other bytes can raise anything
            raise BalanceError(
                f"'{path}' is not a pickle, or is truncated or damaged ({error}). A file from "
                "Weights.save() opens with bk.load()."
            ) from error
    if isinstance(found, dict | list | tuple):
        items = found if isinstance(found, dict) else dict(enumerate(found))
        if key not in items:
            raise BalanceError(
                f"'{path}' holds several objects. Choose key= from {listing(items)}."
            )
        found = items[key]
    if (type(found).__name__, getattr(found, "origin", None)) != ("Weights", "balancekit.weights"):
        raise BalanceError(
            f"'{path}' holds a {type(found).__name__} that is not the Weights of release 0.1.0."
        )
    return found


def _study(old: Any, estimand: str, strata: int) -> Study:
    """The rows of an outside target came last, with the arm -1."""
    own, target = int(np.count_nonzero(old.arm >= 0)), None
    if old.target_frame is not None:
        rows = old.rows[own:] - len(old.frame)
        is_means = len(old.target_frame) == strata
        target = OutsideTarget(old.target_frame, rows, old.sample_weight[own:], is_means)
    design = Design(
        old.design.values,
        tuple(Column(**vars(column)) for column in old.design.columns),
        tuple(Covariate(**vars(covariate)) for covariate in old.design.covariates),
        old.design.variables,
    )
    arms = Arms(old.treatment, old.arms, old.arm[:own], old.treated)
    dot = tuple(name for name in map(str, old.frame.columns) if name in design.variables)
    return Study(
        formula=old.formula,
        frame=old.frame,
        rows=old.rows[:own],
        design=design.unstacked(own),
        arms=arms,
        population=Population.of(estimand, arms, target),
        sample_weight=old.sample_weight[:own],
        sample_weight_name=old.sample_weight_name,
        outcome=old.outcome,
        missing=old.missing,
        dot=dot,
        borrowed=_borrowed(old, dot),
        left_out=old.left_out,
        notes=old.notes,
    )


def _borrowed(old: Any, dot: tuple[str, ...]) -> Borrowed:
    """For `predict` and `save`. That release kept the caller's constants only in its notes."""
    constants = {}
    for note in filter(None, map(_CONSTANT.fullmatch, old.notes)):
        with suppress(ValueError, SyntaxError):
            constants[note[1]] = ast.literal_eval(note[2])
    left, right = split_formula(old.formula)
    scope = Scope.learning(Table.of(old.frame), Caller())
    return replace(scope.borrowed([left, *parse_terms(right, dot).factors]), constants=constants)


def _procedure(old: Any, info: Mapping[str, Any]) -> Procedure:
    balancer = old.balancer
    origin: Origin = "fitted"
    if isinstance(balancer, _Record):
        kind, fields = type(balancer).__name__, vars(balancer)
        if kind == "Unweighted":
            balancer, origin = Unweighted(), "unweighted"
        elif kind == "Supplied":
            balancer, origin = SuppliedWeights(*fields.values()), "supplied"
        else:
            balancer = find(_METHODS[kind])(**fields)
    choice = Choice(**vars(old.choice)) if old.choice else None
    trims = tuple(Trim(**vars(trim)) for trim in old.trims)
    method = method_of(balancer, origin)
    if method.name == "kom" and method.options["kernel"] is None:
        # Refits must keep the kernel that was then the default.
        balancer = replace(balancer, kernel=info.get("kernel", "rbf"))
    return Procedure(balancer, method, old.seed, old.progress, old.by, choice, trims)
