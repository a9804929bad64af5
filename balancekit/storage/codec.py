"""Plain values, arrays and frames as JSON. Any other object is kept as text, never as code."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from balancekit.support.messages import setting

_SEQUENCES: dict[str, type[Any]] = {"tuple": tuple, "set": set, "frozenset": frozenset}


@dataclass(frozen=True)
class Described:
    """Stands for an object that a saved file cannot hold, such as a function or a classifier."""

    text: str

    def __repr__(self) -> str:
        return self.text


def encode(value: Any, arrays: list[Any]) -> Any:
    """What JSON lacks becomes `{kind: content}`. Arrays are added to `arrays`, and numbered."""

    def each(items: Any) -> list[Any]:
        return [encode(item, arrays) for item in items]

    match value:
        case np.number() | np.bool_():
            return encode(value.item(), arrays)
        case float() if not math.isfinite(value):
            return {"float": str(value)}
        case None | bool() | int() | float() | str():
            return value
        case list() | range():
            return each(value)
        case tuple() | set() | frozenset():
            name = next(name for name, kind in _SEQUENCES.items() if isinstance(value, kind))
            return {name: each(value)}
        case Mapping():
            return {"dict": [each(pair) for pair in value.items()]}
        case np.ndarray() if value.dtype.hasobject:
            return {"objects": each(value.tolist())}
        case np.ndarray():
            arrays.append(value)
            return {"array": len(arrays) - 1}
        case pd.Index():
            return {"index": each([list(value), list(value.names)])}
        case pd.Series():
            return {"series": each([value.to_numpy(), value.index, value.name])}
        case pd.DataFrame():
            columns = [column.to_numpy() for _, column in value.items()]
            return {"frame": each([columns, value.index, value.columns])}
    return {"text": setting(value)}


def decode(value: Any, array: Callable[[int], Any]) -> Any:
    """The reverse of `encode`. `array` fetches an array by its number."""
    if isinstance(value, list):
        return [decode(item, array) for item in value]
    if not isinstance(value, dict):
        return value
    [(kind, content)] = value.items()
    match kind, decode(content, array):
        case "float", text:
            return float(text)
        case "dict", pairs:
            return dict(pairs)
        case "objects", items:
            return np.array(items, dtype=object)
        case "array", number:
            return array(number)
        case "index", (labels, names):
            return pd.Index(labels).set_names(names)
        case "series", (values, index, name):
            return pd.Series(values, index, name=name)
        case "frame", (columns, index, names):
            return pd.DataFrame(dict(enumerate(columns)), index).set_axis(names, axis=1)
        case "text", text:
            return Described(text)
        case _, items:
            return _SEQUENCES[kind](items)


def is_described(value: Any) -> bool:
    """Whether a decoded value lacks any part of the original."""
    if isinstance(value, dict):
        return is_described(list(value.items()))
    if isinstance(value, list | tuple | set | frozenset):
        return any(map(is_described, value))
    return isinstance(value, Described)
