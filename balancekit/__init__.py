"""Covariate balancing for causal inference: `balance("treat ~ age + educ", data)`."""

from balancekit import datasets
from balancekit.api.balancing import balance, balance_sequence, from_weights
from balancekit.api.compare import Comparison, compare
from balancekit.api.exporting import write_table
from balancekit.api.stored import load, migrate
from balancekit.api.weights import Weights
from balancekit.contract.balancer import (
    BlockSolution,
    Fitted,
    Frontier,
    NewRows,
    Solution,
    hookimpl,
)
from balancekit.contract.block_problem import BlockProblem
from balancekit.contract.problem import Problem
from balancekit.contract.registry import methods
from balancekit.data.block import Block
from balancekit.data.columns import Column, Covariate
from balancekit.data.equations import Equations
from balancekit.data.margins import Margins
from balancekit.display.doses import DoseResponse
from balancekit.effects import Effect, Effects, Sensitivity, Survival
from balancekit.effects.averages import Mean, MeanTable
from balancekit.effects.regression import Regression
from balancekit.support.errors import BalanceError, BalanceWarning, PluginError, UnmatchedError
from balancekit.support.sentences import Sentence

__all__ = [
    "BalanceError",
    "BalanceWarning",
    "Block",
    "BlockProblem",
    "BlockSolution",
    "Column",
    "Comparison",
    "Covariate",
    "DoseResponse",
    "Effect",
    "Effects",
    "Equations",
    "Fitted",
    "Frontier",
    "Margins",
    "Mean",
    "MeanTable",
    "NewRows",
    "PluginError",
    "Problem",
    "Regression",
    "Sensitivity",
    "Sentence",
    "Solution",
    "Survival",
    "UnmatchedError",
    "Weights",
    "balance",
    "balance_sequence",
    "compare",
    "datasets",
    "from_weights",
    "hookimpl",
    "load",
    "methods",
    "migrate",
    "write_table",
]
