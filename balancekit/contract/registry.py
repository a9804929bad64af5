"""Finding the installed methods, and checking their declarations and the user's options."""

import dataclasses
import inspect
import typing
from collections.abc import Callable, Mapping
from copy import copy
from functools import cache
from importlib.metadata import entry_points
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pluggy
lazy from typeguard import ForwardRefPolicy, TypeCheckError, check_type

from balancekit.contract import balancer as specification
from balancekit.contract.balancer import CAPABILITIES, ESTIMANDS, Balancer, Fitted
from balancekit.contract.hints import method_hint, option_hint
from balancekit.support.errors import BalanceError, PluginError
from balancekit.support.messages import listing, unknown
from balancekit.support.ranges import Range

_DECLARATIONS = ("name", "estimands", "supports", "citation", "balances_means", "models_propensity")


class Installed(NamedTuple):
    """A method's class, or for a plugin that failed to load, its error."""

    name: str
    package: str
    balancer: type[Any] | None
    error: BaseException | None = None


@cache
def installed() -> tuple[Installed, ...]:
    """Every plugin is loaded on its own, so that a broken one cannot take the others down."""
    found: list[Installed] = []
    for entry in entry_points(group="balancekit"):
        package = entry.dist.name if entry.dist else entry.module
        try:
            found += [Installed(cls.name, package, cls) for cls in _classes(entry.load())]
        except (Exception, SystemExit) as error:
            found.append(Installed(entry.name, package, None, error))
    return tuple(dict.fromkeys(found))  # a class that is listed twice is no collision


def _classes(plugin: object) -> list[Any]:
    manager = pluggy.PluginManager("balancekit")
    manager.add_hookspecs(specification)
    manager.register(plugin)
    manager.check_pending()
    [classes] = manager.hook.balancekit_balancers() or [None]
    if not (isinstance(classes, list | tuple) and all(isinstance(cls, type) for cls in classes)):
        raise PluginError(
            "It needs a `@bk.hookimpl def balancekit_balancers()`, which must list classes, as in "
            "`return [Mine]`."
        )
    for cls in classes:
        check_declarations(cls)
    return list(classes)


def find(name: str) -> type[Any]:
    """The one class that is registered under `name`."""
    if not any(method.name == name and method.balancer for method in installed()):
        installed.cache_clear()  # it may have been installed or repaired since the last look
    if collision := _collision(name):
        raise PluginError(collision)
    for method in installed():
        if method.name == name and method.balancer:
            return method.balancer
    broken = [method for method in installed() if method.error]
    for method in broken:
        if method.name == name:
            raise PluginError(_failure(method)) from method.error
    # A plugin that failed never listed its methods, so the name may be one of them.
    message = str(unknown("method", name, [m.name for m in installed() if m.balancer]))
    if hint := method_hint(name):
        message = f"Unknown method {name!r}. {hint}"
    raise BalanceError(" ".join([message, *map(_failure, broken)]))


def _collision(name: str) -> str | None:
    owners = [
        f"{cls.__module__}.{cls.__qualname__} from {package!r}"
        for claimed, package, cls, _ in installed()
        if cls and claimed == name
    ]
    if len(owners) < 2:
        return None
    return (
        f"The method name {name!r} is claimed by {' and '.join(owners)}. Uninstall one, or pass "
        "an instance of the class that you mean as method=."
    )


def _failure(method: Installed) -> str:
    return (
        f"The plugin {method.name!r} from {method.package!r} failed to load: "
        f"{type(method.error).__name__}: {method.error}"
    )


def supports(balancer: object) -> tuple[str, ...]:
    return tuple(getattr(balancer, "supports", ()))


def describes(balancer: Any) -> Callable[[Fitted], object] | None:
    """Its `describe`, if it has one."""
    found: Callable[[Fitted], object] | None = beside_solve(balancer, "describe")
    return found


def beside_solve(balancer: Any, name: str) -> Any:
    """That method, unless it was written for a `solve` which a subclass has replaced."""
    for cls in type(balancer).__mro__:
        if name in vars(cls):
            method = getattr(balancer, name)
            return method if callable(method) and name not in options_of(balancer) else None
        if "solve" in vars(cls):
            break
    return None


def options_of(balancer: Any) -> dict[str, Any]:
    return {field.name: getattr(balancer, field.name) for field in _option_fields(balancer)}


def _option_fields(balancer: Any) -> list[dataclasses.Field[Any]]:
    fields = [field for field in dataclasses.fields(balancer) if field.name not in _DECLARATIONS]
    return [field for field in fields if field.init and not field.name.startswith("_")]


def check_declarations(cls: Any) -> None:
    """Raise a `PluginError` if a balancer class breaks the contract."""
    label = getattr(cls, "__qualname__", repr(cls))
    if not (dataclasses.is_dataclass(cls) and callable(getattr(cls, "solve", None))):
        raise PluginError(f"{label} needs @dataclass(frozen=True) and a `solve` method.")
    if not isinstance(getattr(cls, "name", None), str):
        raise PluginError(f'{label} needs a name, as in `name = "mine"`.')
    for attribute, allowed, least in (("estimands", ESTIMANDS, 1), ("supports", CAPABILITIES, 0)):
        declared = getattr(cls, attribute, ())
        listed = isinstance(declared, tuple | list) and len(declared) >= least
        if not listed or not set(declared) <= set(allowed):
            raise PluginError(
                f"{label}.{attribute} must be a tuple of some of {listing(allowed)}, "
                f"not {declared!r}."
            )


def configure(method: str | Balancer | type[Any], options: Mapping[str, Any]) -> Balancer:
    """The balancer that `method` names, with the user's options checked and set."""
    given: Any = find(method) if isinstance(method, str) else method
    cls: Any = given if isinstance(given, type) else type(given)
    if not hasattr(cls, "solve"):
        raise BalanceError(
            f"method= takes a name from bk.methods(), or a balancer with a `solve` method, "
            f"not {method!r}."
        )
    check_declarations(cls)
    fields = _option_fields(cls)
    names = [field.name for field in fields]
    options = {k: v.item() if isinstance(v, np.generic) else v for k, v in options.items()}
    for name in options.keys() - set(names):
        if hint := option_hint(name):
            raise BalanceError(f"Method {cls.name!r} has no option {name}=. {hint}")
        raise unknown(f"option for method {cls.name!r}:", name, names)
    values = options if given is cls else options_of(given) | options
    for field in fields:
        if field.name in values:
            _check_option(cls, field, values[field.name])
        elif field.default is field.default_factory is dataclasses.MISSING:
            raise BalanceError(f"Method {cls.name!r} needs the option {field.name}=.")
    # The user may go on to change a dict or list, and refits must not see that.
    values = {k: copy(v) if isinstance(v, dict | list) else v for k, v in values.items()}
    balancer: Balancer = cls(**values) if given is cls else dataclasses.replace(given, **values)
    return balancer


def _check_option(cls: Any, field: dataclasses.Field[Any], value: object) -> None:
    """Check a value against the option's type, and a number against its `Range`."""
    hint: Any = field.type
    try:
        if isinstance(hint, str):
            hint = typing.get_type_hints(cls, include_extras=True)[field.name]
    except NameError:  # a type that is imported only for type checkers
        return
    hint, *notes = typing.get_args(hint) if typing.get_origin(hint) is typing.Annotated else [hint]
    try:
        check_type(
            value.item() if isinstance(value, np.generic) else value,
            hint,
            forward_ref_policy=ForwardRefPolicy.IGNORE,
        )
    except TypeCheckError:
        expected = inspect.formatannotation(hint).replace("collections.abc.", "")
        raise BalanceError(
            f"The option {field.name}= of method {cls.name!r} takes {expected}, not {value!r}."
        ) from None
    for note in notes:
        if isinstance(note, Range) and isinstance(value, Real):
            note.check(field.name, value)


def package_of(balancer: object) -> str | None:
    """The distribution that registered the balancer's class, if one did."""
    return next((m.package for m in installed() if m.balancer is type(balancer)), None)


def methods() -> pd.DataFrame:
    """The installed methods, by name: what each supports, and which package it comes from.

    `error` is filled in for a plugin that failed to load and for a name that two plugins claim.

    Examples:
        >>> bk.methods().loc["entropy", "estimands"]
        ('ATE', 'ATT', 'ATC')
    """
    installed.cache_clear()
    rows = []
    for method in installed():
        name, package, cls, _ = method
        rows.append(
            {
                "method": name,
                "estimands": tuple(cls.estimands) if cls else (),
                **{capability: capability in supports(cls) for capability in CAPABILITIES},
                "options": tuple(field.name for field in _option_fields(cls)) if cls else (),
                "package": package,
                "description": (cls.__doc__ or "").strip().partition("\n")[0] if cls else "",
                "error": _collision(name) if cls else _failure(method),
            }
        )
    return pd.DataFrame(rows).set_index("method").sort_index()
