"""An expression's value over a table's rows. The tree is walked; no text is ever run as code."""

import ast
import datetime
from collections.abc import Callable, Mapping, Sized
from dataclasses import dataclass, field
from functools import partial, reduce
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from balancekit.arrays import Bools
from balancekit.design import operators
from balancekit.design.bases import Sample
from balancekit.design.categories import Category, Variable, is_missing, label, plain
from balancekit.design.columns import read_column
from balancekit.design.functions import CATEGORY_MAKERS, FUNCTIONS, SAMPLE_FUNCTIONS, concatenate
from balancekit.design.operators import ARITHMETIC, COMPARISONS, numbers
from balancekit.design.syntax import Expression, called_name
from balancekit.design.table import Table
from balancekit.errors import BalanceError, unknown

_CONSTANTS: dict[str, Any] = {"NA": np.nan, "Inf": np.inf, "pi": np.pi, "NULL": None, "None": None}
_CONSTANTS |= dict.fromkeys(("TRUE", "True", "T"), True)
_CONSTANTS |= dict.fromkeys(("FALSE", "False", "F"), False)
_BUILT_IN = FUNCTIONS | CATEGORY_MAKERS | SAMPLE_FUNCTIONS
_ABSENT = object()


@dataclass(eq=False)
class Scope:
    """What names mean: a column first, then one of R's constants, then one of the caller's."""

    table: Table
    context: Mapping[str, Any]
    borrowed: dict[str, Any] = field(default_factory=dict)
    """The caller's constants that were used."""
    read: dict[str, Variable] = field(default_factory=dict)
    """The columns that were used. One that was only ever given to `factor` is a category."""

    def evaluate(self, expression: Expression) -> Variable:
        """One value for each row, or a basis of several. It is finite wherever it is not missing."""
        self.check_names(expression)
        if expression.column is not None:
            value = self._column(expression.column)
            _require_finite(expression.text, value, None)
            return value
        walk = _Walk(self, Sample(self.table.own))
        try:
            with np.errstate(all="ignore"):
                value = walk.value(expression.tree)
        except Exception as error:
            cause = error if isinstance(error, BalanceError) else f"{type(error).__name__}: {error}"
            raise BalanceError(f"Cannot compute the term {expression.text!r}. {cause}") from error
        shape = value.codes.shape if isinstance(value, Category) else getattr(value, "shape", ())
        if shape[:1] != self.table.rows.shape or len(shape) > 2:
            raise BalanceError(f"The term {expression.text!r} does not give a value for each row.")
        inputs = [is_missing(self.read[name]) for name in expression.variables(self.read)]
        _require_finite(expression.text, value, reduce(np.logical_or, inputs + walk.sample.excused))
        return value

    def check_names(self, expression: Expression) -> None:
        data = self.table.data
        absent = [name for name in expression.names if name not in data.names]
        for name in absent:
            constant = name in _CONSTANTS or self._is_constant(self._callers(name))
            if len(absent) == len(expression.names) or not constant:
                error = data.unknown(name)
                if self.context.get(name) is not None and not callable(self.context[name]):
                    advice = "Your variable of that name is not used: add it to the data."
                    raise BalanceError(f"{error} {advice}")
                raise error
        if not expression.names:
            raise BalanceError(
                f"{expression.text!r} uses no column. Put a column's name in backticks, not quotes."
            )

    def lookup(self, name: str) -> Any:
        if name in self.table.data.names:
            return self._column(name)
        if name in _CONSTANTS:
            return _CONSTANTS[name]
        value = self.borrowed[name] = self._callers(name)
        if isinstance(value, datetime.date | np.datetime64):
            return label(value)
        if isinstance(value, Sized) and not isinstance(value, str | Mapping):
            return list(map(plain, value))  # type: ignore[call-overload]
        return value if isinstance(value, str) else plain(value)

    def category(self, name: str) -> Category:
        category = self.table.category(name)
        self.read.setdefault(name, category)
        return category

    def callers_function(self, name: str) -> Callable[..., Any] | None:
        """One that the caller defined hides ours; one that was merely imported does not."""
        found = self._callers(name)
        if name in _BUILT_IN:
            home = getattr(found, "__globals__", {}).get("__name__", _ABSENT)
            return found if home == self.context.get("__name__") else None
        if not callable(found):
            raise unknown("function", name, _BUILT_IN)
        return found  # type: ignore[no-any-return]

    def _column(self, name: str) -> Variable:
        self.read[name] = self.table.column(name)
        return self.read[name]

    def _callers(self, name: str) -> Any:
        first, *attributes = name.split(".")
        root = self.context.get(first, np if first == "np" else _ABSENT)
        return reduce(lambda owner, part: getattr(owner, part, _ABSENT), attributes, root)

    def _is_constant(self, value: object) -> bool:
        """A number, a label or a short list of them. Nothing that could pass for a column is one."""
        if isinstance(value, list | tuple | set | range) or getattr(value, "ndim", 0) == 1:
            rows = (len(self.table.data.frame), len(self.table.rows))
            return isinstance(value, Sized) and len(value) not in rows
        return isinstance(value, Real | str | dict | datetime.date | np.generic)


@dataclass
class _Walk:
    scope: Scope
    sample: Sample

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
                sides, tests = (
                    [*map(self.value, (first, *others))],
                    [COMPARISONS[type(op)] for op in ops],
                )
                return reduce(operators.both, map(operators.compare, tests, sides, sides[1:]))
            case ast.Call() if name := called_name(node) or "":
                return self._call(name, node)
        raise BalanceError("It uses syntax that formulas lack. Put that in a function of your own.")

    def _call(self, name: str, node: ast.Call) -> Any:
        if function := self.scope.callers_function(name):
            return self._call_callers(function, name, node)
        function = _BUILT_IN[name]
        if name in SAMPLE_FUNCTIONS:
            function = partial(function, self.sample)
        positional = node.args
        if name in CATEGORY_MAKERS and positional and (column := self._column_name(positional[0])):
            function, positional = partial(function, self.scope.category(column)), positional[1:]
        named = {str(k.arg).replace(".", "_").lower(): self.value(k.value) for k in node.keywords}
        given = [self.value(argument) for argument in positional]
        try:
            return function(*given, **named)
        except TypeError as error:
            cause = str(error).rpartition("() ")[2]
            raise BalanceError(f"The arguments do not suit {name}(): {cause}.") from error

    def _call_callers(self, function: Callable[..., Any], name: str, node: ast.Call) -> Any:
        """It is given Series, and cannot make a missing value into an observed one."""
        rows = len(self.scope.table.rows)
        missing = np.zeros(rows, dtype=bool)

        def exported(argument: ast.expr) -> Any:
            value = self.value(argument)
            if not isinstance(value, Category) and getattr(value, "shape", ()) != (rows,):
                return value
            missing[is_missing(value)] = True
            if isinstance(value, Category):
                return pd.Series(value.objects())
            column = self._column_name(argument)
            if column and self.scope.table.data.series(column).dtype.kind == "M":
                zone = getattr(self.scope.table.data.series(column).dtype, "tz", None)
                return (
                    pd.to_datetime(pd.Series(value * 864e2), unit="s", utc=True)
                    .dt.round("ms")
                    .dt.tz_convert(zone)
                )
            return pd.Series(value, copy=True)

        given, named = (
            map(exported, node.args),
            {str(k.arg): exported(k.value) for k in node.keywords},
        )
        result = function(*given, **named)
        if not np.ndim(result):
            return result
        if len(result) != rows:
            return np.asarray(result).tolist()
        if isinstance(result, pd.Series | pd.DataFrame) and result.index.isin(range(rows)).all():
            result = result.sort_index()
        if np.ndim(result) == 2:
            return np.where(missing[:, None], np.nan, np.asarray(result, dtype=np.float64))
        value = read_column(pd.Series(result), f"{name}()")
        if isinstance(value, Category):
            return Category(
                np.where(missing, -1, value.codes), value.values, value.declared, value.ordered
            )
        return np.where(missing, np.nan, value)

    def _column_name(self, node: ast.expr) -> str | None:
        known = isinstance(node, ast.Name) and node.id in self.scope.table.data.names
        return node.id if known and isinstance(node, ast.Name) else None


def _require_finite(term: str, value: Variable, may_be_missing: Bools | None) -> None:
    if not isinstance(value, Category) and np.isinf(value).any():
        raise BalanceError(
            f"{term!r} is infinite in {np.isinf(value).sum():,} of the rows, as after log(0) or a "
            "division by zero. Correct those values, or change the term, as to log(x + 1)."
        )
    if may_be_missing is not None and (count := (is_missing(value) & ~may_be_missing).sum()):
        raise BalanceError(
            f"{term!r} is undefined in {count:,} of the rows, as the log or root of a negative "
            "number is. Change the term, or make them missing with ifelse(..., NA, ...)."
        )
