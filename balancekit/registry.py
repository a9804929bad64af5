"""Finding the installed methods, and checking what users and plugins say of them."""

import dataclasses
import inspect
import typing
from collections.abc import Mapping
from functools import cache
from importlib.metadata import entry_points
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pluggy

from balancekit import contract
from balancekit.contract import CAPABILITIES, ESTIMANDS, Balancer
from balancekit.errors import BalanceError, PluginError, listing, unknown


class Installed(NamedTuple):
    """A method's class, or for a plugin that failed to load, its error."""

    name: str
    package: str
    balancer: type[Any] | None
    error: Exception | None = None


@cache
def installed() -> tuple[Installed, ...]:
    """Every plugin is loaded on its own, so that a broken one cannot take the others down."""
    found: list[Installed] = []
    for entry in entry_points(group="balancekit"):
        package = entry.dist.name if entry.dist else entry.module
        try:
            manager = pluggy.PluginManager("balancekit")
            manager.add_hookspecs(contract)
            manager.register(entry.load())
            manager.check_pending()
            classes = [cls for listed in manager.hook.balancekit_balancers() for cls in listed]
            if not classes:
                raise PluginError("It has no `@bk.hookimpl def balancekit_balancers()`.")
            for cls in classes:
                check_declarations(cls)
            found += [Installed(cls.name, package, cls) for cls in classes]
        except Exception as error:
            found.append(Installed(entry.name, package, None, error))
    return tuple(found)


def find(name: str) -> type[Any]:
    """The one class that is registered under `name`."""
    named = [method for method in installed() if method.name == name]
    working = [method.balancer for method in named if method.balancer]
    if len(working) > 1:
        owners = " and ".join(
            f"{cls.__module__}.{cls.__qualname__} from {package!r}"
            for _, package, cls, _ in named
            if cls
        )
        raise PluginError(
            f"The method name {name!r} is claimed by {owners}. Uninstall one, or pass an "
            "instance of the class that you mean as method=."
        )
    if working:
        return working[0]
    if named:
        raise PluginError(_failure(named[0])) from named[0].error
    misspelt = unknown("method", name, [m.name for m in installed() if m.balancer])
    failures = [_failure(method) for method in installed() if method.error]
    raise BalanceError(" ".join([str(misspelt), *failures]))


def _failure(method: Installed) -> str:
    return (
        f"The plugin {method.name!r} from {method.package!r} failed to load: "
        f"{type(method.error).__name__}: {method.error}"
    )


def supports(balancer: object) -> tuple[str, ...]:
    return tuple(getattr(balancer, "supports", ()))


def options_of(balancer: Any) -> dict[str, Any]:
    return {field.name: getattr(balancer, field.name) for field in _option_fields(balancer)}


def _option_fields(balancer: Any) -> list[dataclasses.Field[Any]]:
    fields = dataclasses.fields(balancer)
    return [field for field in fields if field.init and not field.name.startswith("_")]


def check_declarations(cls: Any) -> None:
    """Hold a balancer class to the contract."""
    label = getattr(cls, "__qualname__", repr(cls))
    if not (dataclasses.is_dataclass(cls) and callable(getattr(cls, "solve", None))):
        raise PluginError(f"{label} is no balancer: that is a dataclass with a `solve` method.")
    if not isinstance(getattr(cls, "name", None), str):
        raise PluginError(f'{label} needs a name, as in `name = "mine"`.')
    estimands = getattr(cls, "estimands", ())
    if not estimands or not set(estimands) <= set(ESTIMANDS):
        raise PluginError(f"{label}.estimands must be a tuple of some of {listing(ESTIMANDS)}.")
    if not set(supports(cls)) <= set(CAPABILITIES):
        raise PluginError(f"{label}.supports must be a tuple of some of {listing(CAPABILITIES)}.")


def configure(method: str | Balancer | type[Any], options: Mapping[str, Any]) -> Balancer:
    """The balancer that `method` names, with the user's options checked and set."""
    given: Any = find(method) if isinstance(method, str) else method
    cls = given if isinstance(given, type) else type(given)
    check_declarations(cls)
    fields = _option_fields(cls)
    names = [field.name for field in fields]
    options = {k: v.item() if isinstance(v, np.generic) else v for k, v in options.items()}
    for name in options.keys() - set(names):
        raise unknown(f"option for method {cls.name!r}:", name, names)
    if given is not cls:
        options = options_of(given) | options
    for field in fields:
        required = field.default is field.default_factory is dataclasses.MISSING
        if field.name in options:
            _check_type(cls, field, options[field.name])
        elif required:
            raise BalanceError(f"Method {cls.name!r} needs the option {field.name}=.")
    balancer: Balancer = cls(**options)
    return balancer


def _check_type(cls: Any, field: dataclasses.Field[Any], value: object) -> None:
    from typeguard import TypeCheckError, check_type

    hint = typing.get_type_hints(cls)[field.name] if isinstance(field.type, str) else field.type
    try:
        check_type(value.item() if isinstance(value, np.generic) else value, hint)
    except TypeCheckError:
        expected = inspect.formatannotation(hint).replace("collections.abc.", "")
        raise BalanceError(
            f"The option {field.name}= of method {cls.name!r} takes {expected}, not {value!r}."
        ) from None


def methods() -> pd.DataFrame:
    """The installed methods, by name: what each supports, and which package it comes from.

    `error` is filled in for a plugin that failed to load and for a name that two plugins claim.
    """
    rows = []
    for name, package, cls, _ in installed():
        try:
            find(name)
            error = None
        except PluginError as failure:
            error = str(failure)
        rows.append(
            {
                "method": name,
                "estimands": tuple(cls.estimands) if cls else (),
                **{capability: capability in supports(cls) for capability in CAPABILITIES},
                "options": tuple(field.name for field in _option_fields(cls)) if cls else (),
                "package": package,
                "description": (cls.__doc__ or "").strip().partition("\n")[0] if cls else "",
                "error": error,
            }
        )
    return pd.DataFrame(rows).set_index("method").sort_index()
