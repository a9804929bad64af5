"""Covariate balancing for causal inference: `balance("treat ~ age + educ", data)`."""

from balancekit import datasets
from balancekit.api.balancing import balance, from_weights
from balancekit.api.compare import Comparison, compare
from balancekit.api.stored import load, migrate
from balancekit.api.weights import Weights
from balancekit.contract.balancer import Frontier, NewRows, Solution, hookimpl
from balancekit.contract.problem import Problem
from balancekit.contract.registry import methods
from balancekit.data.columns import Column, Covariate
from balancekit.data.equations import Equations
from balancekit.effects import Effect, Effects, Sensitivity, Survival
from balancekit.support.errors import BalanceError, BalanceWarning, PluginError, UnmatchedError

__all__ = [
    "BalanceError",
    "BalanceWarning",
    "Column",
    "Comparison",
    "Covariate",
    "Effect",
    "Effects",
    "Equations",
    "Frontier",
    "NewRows",
    "PluginError",
    "Problem",
    "Sensitivity",
    "Solution",
    "Survival",
    "UnmatchedError",
    "Weights",
    "balance",
    "compare",
    "datasets",
    "from_weights",
    "hookimpl",
    "load",
    "methods",
    "migrate",
]
