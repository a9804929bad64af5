"""An expression's value over a table's rows. Its tree is walked; no text is ever run as code."""

import ast
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial, reduce
from typing import Any, NamedTuple, Self

import numpy as np

from balancekit.data.study import Borrowed
from balancekit.design import callers, operators
from balancekit.design.categories import Category, Variable, is_complete, is_missing
from balancekit.design.functions import (
    CATEGORY_MAKERS,
    FUNCTIONS,
    STATEFUL_FUNCTIONS,
    concatenate,
    factor,
)
from balancekit.design.operators import ARITHMETIC, COMPARISONS, numbers, require_squarable
from balancekit.design.state import TermState
from balancekit.design.syntax import SUM, Expression, called_name
from balancekit.design.table import Coding, Table
from balancekit.support.arrays import Bools
from balancekit.support.errors import BalanceError
from balancekit.support.messages import unknown

_CONSTANTS: dict[str, Any] = {"NA": np.nan, "Inf": np.inf, "pi": np.pi, "NULL": None, "None": None}
_CONSTANTS |= dict.fromkeys(("TRUE", "True", "T"), True)
_CONSTANTS |= dict.fromkeys(("FALSE", "False", "F"), False)
_BUILT_IN = FUNCTIONS | CATEGORY_MAKERS | STATEFUL_FUNCTIONS


@dataclass(frozen=True, eq=False)
class Learned:
    """All that expressions took from the fitted rows and from the caller."""

    coding: Coding
    caller: callers.Caller
    constants: dict[str, Any] = field(default_factory=dict)
    states: dict[Expression, list[Any]] = field(default_factory=dict)


class _CallResult(NamedTuple):
    """What is kept of a call of the caller's own function."""

    summary: Any = None
    """Its result, if that is a summary such as a mean or knots, and not a value for each row."""
    on_target: Variable | None = None


@dataclass(eq=False)
class Scope:
    """What names mean: a column first, then one of R's constants, then one of the caller's.

    On the fitted data it fills in `learned`. On any other frame it reuses it.
    """

    table: Table
    learned: Learned
    target: Table | None = None
    """An outside target. The caller's functions see its rows and the data's together."""
    for_new_rows: bool = False
    """Whether to refuse a function of the caller's that could not be applied to new rows."""
    read: dict[str, Variable] = field(default_factory=dict)
    """The columns that were used. One that was only ever given to `factor` is a category."""
    recoded: set[str] = field(default_factory=set)
    """The columns of which an expression made some values NA."""

    @classmethod
    def learning(
        cls,
        table: Table,
        caller: callers.Caller,
        target: Table | None = None,
        *,
        for_new_rows: bool = False,
    ) -> Self:
        return cls(table, Learned(table.coding, caller), target, for_new_rows)

    def evaluate(self, expression: Expression, state: TermState | None = None) -> Variable:
        """One value for each row, or a basis of several. It is finite where it is not missing."""
        self.check_names(expression)
        if expression.column is not None:
            return _finite(expression.text, self.lookup(expression.column), None)
        if state is None:
            state = TermState(None if self.table.fitted else self.learned.states[expression])
            self.learned.states[expression] = state.learned
        walk = _Walk(self, state)
        try:
            with np.errstate(all="ignore"):
                value = walk.value(expression.tree)
        except Exception as error:
            raise cannot_compute(expression, error) from error
        shape = value.codes.shape if isinstance(value, Category) else getattr(value, "shape", ())
        if shape[:1] != self.table.rows.shape or len(shape) > 2:
            raise BalanceError(f"The term {expression.text!r} does not give a value for each row.")
        variables, set_to_na = expression.variables(self.read), state.set_to_na
        self.recoded.update(variables if set_to_na else ())
        inputs = [is_missing(self.read[name]) for name in variables]
        return _finite(expression.text, value, reduce(np.logical_or, inputs + set_to_na))

    def check_names(self, expression: Expression) -> None:
        if not expression.names:
            raise BalanceError(
                f"{expression.text!r} uses no column. Put a column's name in backticks, not quotes."
            )
        data, caller = self.table.data, self.learned.caller
        if not self.table.fitted:
            for name in expression.variables(self.learned.coding.names):
                if name not in data.names:
                    raise data.unknown(name)
            return
        absent = [name for name in expression.names if name not in data.names]
        for name in absent:
            value = caller.constant(name, (len(data.frame), len(self.table.rows)))
            if len(absent) == len(expression.names) or (value is None and name not in _CONSTANTS):
                theirs = caller.find(name)
                advice = " Your variable of that name is not used: add it to the data."
                shadow = theirs is not None and not callable(theirs)
                raise BalanceError(f"{data.unknown(name)}{advice * shadow}")
            if name not in _CONSTANTS:
                self.learned.constants[name] = value

    def borrowed(self, expressions: Iterable[Expression]) -> Borrowed:
        """The caller's constants and functions that these expressions use."""
        caller, constants, functions = self.learned.caller, dict[str, Any](), {}
        for expression in expressions:
            known = self.learned.constants
            constants |= {name: known[name] for name in expression.names if name in known}
            for name in expression.functions:
                if name not in _BUILT_IN or caller.defines(name):
                    functions[name] = caller.find(name)
        return Borrowed(constants, functions)

    def lookup(self, name: str) -> Any:
        if name not in self.learned.coding.names:
            return (_CONSTANTS | self.learned.constants)[name]
        self.read[name] = self.table.column(name)
        return self.read[name]


@dataclass
class _Walk:
    scope: Scope
    state: TermState

    def value(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name):
                return self.scope.lookup(name)
            case ast.List(items) | ast.Tuple(items):
                return concatenate(*map(self.value, items))
            case ast.UnaryOp(ast.Not() | ast.Invert(), operand):
                return 1 - operators.truth(self.value(operand))
            case ast.UnaryOp(op, operand):
                return ARITHMETIC[type(op)](numbers(self.value(operand)))
            case ast.BinOp(left, ast.MatMult(), right):
                return operators.among(self.value(left), self.value(right))
            case ast.BinOp(left, op, right) if type(op) in ARITHMETIC:
                return ARITHMETIC[type(op)](numbers(self.value(left)), numbers(self.value(right)))
            case ast.BoolOp(op, operands):
                join = operators.both if isinstance(op, ast.And) else operators.either
                return reduce(join, map(self.value, operands))
            case ast.Compare(first, ops, others):
                sides = [self.value(side) for side in (first, *others)]
                tests = [COMPARISONS[type(op)] for op in ops]
                return reduce(
                    operators.both, map(operators.compare, tests, sides, sides[1:], strict=False)
                )
            case ast.Call(args=operands) if called_name(node) == SUM:
                return reduce(np.add, (numbers(self.value(operand)) for operand in operands))
            case ast.Call(ast.Name(name)):
                ours = name in _BUILT_IN and not self.scope.learned.caller.defines(name)
                result = self._call_ours(name, node) if ours else self._call_theirs(name, node)
                return self.state.with_fitted_levels(result)
        raise BalanceError("It uses syntax that formulas lack. Put that in a function of your own.")

    def _call_ours(self, name: str, node: ast.Call) -> Any:
        function, positional = _BUILT_IN[name], node.args
        column, unread = None, False
        if name in STATEFUL_FUNCTIONS:
            function = partial(function, self.state)
        if name in CATEGORY_MAKERS and positional and (column := self._column(positional[0])):
            category = self.scope.table.category(column)
            unread = column not in self.scope.read
            self.scope.read.setdefault(column, category)
            function, positional = partial(function, category), positional[1:]
        elif (name in CATEGORY_MAKERS or name == "relevel") and positional:
            # `labels` and `ref` refer to the fitted rows' levels, which another frame may lack.
            category = self.state.with_fitted_levels(factor(self.value(positional[0])))
            function, positional = partial(function, category), positional[1:]
        given = [self.value(argument) for argument in positional]
        named = {str(k.arg).replace(".", "_").lower(): self.value(k.value) for k in node.keywords}
        try:
            result = function(*given, **named)
        except TypeError as error:
            cause = str(error).rpartition("() ")[2]
            raise BalanceError(f"The arguments do not suit {name}(): {cause}.") from error
        if name == "lump" and column and unread:  # overlap is judged on the levels that remain
            self.scope.read[column] = result
        return result

    def _call_theirs(self, name: str, node: ast.Call) -> Any:
        scope, start = self.scope, len(self.state.learned)
        if not callable(function := scope.learned.caller.find(name)):
            advice = " Add what yours gives to the data instead." * (not scope.learned.caller.names)
            raise BalanceError(f"{unknown('function', name, _BUILT_IN)}{advice}")
        arguments = self._arguments(node)
        if not scope.table.fitted:
            summary, on_target = self.state.keep(_CallResult)
            kept = on_target if on_target is not None and scope.target is scope.table else summary
            if kept is not None:
                return kept
            result = callers.call(function, arguments)
            if self.state.row_by_row and not (
                arguments.by_row(result) and callers.works_row_by_row(function, arguments, result)
            ):
                raise _across_rows(name, "each partition would get other values", "the frame")
            return result
        own = np.arange(len(arguments.index))
        if scope.target is not None:
            below = _Walk(
                Scope(scope.target, scope.learned, scope.target),
                TermState(self.state.learned[start:]),
            )
            arguments = arguments.stack(below._arguments(node))
        result = callers.call(function, arguments)
        if not arguments.by_row(result):
            return self.state.keep(partial(_CallResult, result)).summary
        if scope.for_new_rows and not callers.works_row_by_row(function, arguments, result):
            raise _across_rows(name, "a new row has no value of its own", "both frames")
        outside = callers.take_rows(result, np.arange(len(own), len(arguments.index)))
        self.state.keep(partial(_CallResult, on_target=outside))
        return callers.take_rows(result, own)

    def _arguments(self, call: ast.Call) -> callers.Arguments:
        table = self.scope.table

        def argument(node: ast.expr) -> Any:
            value, column = self.value(node), self._column(node)
            dated = column and table.data.series(column).dtype.kind in "mM"
            return table.as_given(column).array if column and dated else value

        named = {str(keyword.arg): argument(keyword.value) for keyword in call.keywords}
        return callers.Arguments(list(map(argument, call.args)), named, table.index)

    def _column(self, node: ast.expr) -> str | None:
        names = self.scope.learned.coding.names
        return node.id if isinstance(node, ast.Name) and node.id in names else None


def _across_rows(name: str, harm: str, frames: str) -> BalanceError:
    return BalanceError(
        f"{name}() looks across rows, so {harm}. Use scale(), poly(), ns(), cut(), mean() or "
        f"quantile(), which keep what they learn; or compute it as a column of {frames}."
    )


def cannot_compute(expression: Expression, error: Exception) -> BalanceError:
    cause = error if isinstance(error, BalanceError) else f"{type(error).__name__}: {error}"
    return BalanceError(f"Cannot compute the term {expression.text!r}. {cause}")


def _finite(term: str, value: Variable, may_be_missing: Bools | None) -> Variable:
    complete = is_complete(value)
    if not (complete or isinstance(value, Category)) and np.isinf(value).any():
        raise BalanceError(
            f"{term!r} is infinite in {np.isinf(value).sum():,} of the rows, as after log(0) or a "
            "division by zero. Correct those values, or change the term, as to log(x + 1)."
        )
    if not isinstance(value, Category):
        require_squarable(value, repr(term))
    if (
        not complete
        and may_be_missing is not None
        and (count := (is_missing(value) & ~may_be_missing).sum())
    ):
        raise BalanceError(
            f"{term!r} is undefined in {count:,} of the rows, as the log or root of a negative "
            "number is. Change the term, or make them missing with ifelse(..., NA, ...)."
        )
    return value
