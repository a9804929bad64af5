"""Covariate balancing for causal inference: `balance("treat ~ age + educ", data)`."""

from balancekit import datasets
from balancekit.api import balance, from_weights
from balancekit.contract import Equations, Frontier, Solution, hookimpl
from balancekit.display.compare import Comparison, compare
from balancekit.effects import Effect, Effects, Sensitivity, Survival
from balancekit.errors import BalanceError, BalanceWarning, PluginError
from balancekit.problem import Problem
from balancekit.registry import methods
from balancekit.study import Column, Covariate
from balancekit.weights import Weights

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
    "PluginError",
    "Problem",
    "Sensitivity",
    "Solution",
    "Survival",
    "Weights",
    "balance",
    "compare",
    "datasets",
    "from_weights",
    "hookimpl",
    "methods",
]
