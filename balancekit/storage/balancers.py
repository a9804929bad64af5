"""The balancer of a stored fit. Only a refit needs it, so one that is missing is no error yet."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NoReturn

from balancekit.contract.balancer import ESTIMANDS, Balancer
from balancekit.contract.problem import Problem
from balancekit.contract.registry import configure, options_of
from balancekit.data.sample import Method
from balancekit.storage.codec import is_described
from balancekit.support.errors import BalanceError, warn
from balancekit.support.messages import listing, setting


@dataclass(frozen=True)
class Unavailable:
    """In place of a balancer that could not be set up again."""

    name: str
    reason: str
    registered: bool = True
    """Whether a plugin supplied the class, so that its name alone finds it."""
    estimands = ESTIMANDS

    def solve(self, problem: Problem) -> NoReturn:
        raise BalanceError(
            f"This needs method {self.name!r} to be fitted again, and it cannot be. {self.reason} "
            'The weights still hold, and so do effects with se="linearized".'
        )


def stored_balancer(
    method: Method, registered: bool, given: Balancer | type[Any] | None, options: Mapping[str, Any]
) -> Balancer:
    """`given` and `options` are the user's, for what the file could not hold."""
    lacking = [name for name, value in method.options.items() if is_described(value)]
    for name in options.keys() - lacking:
        raise BalanceError(
            f"load() takes only the options that the file could not hold, here "
            f"{listing(lacking) or 'none'}, and not {name}=."
        )
    held = {name: value for name, value in method.options.items() if name not in lacking}
    if given is not None or (options and registered):
        balancer = configure(given or method.name, held | dict(options))
        now = {"method": balancer.name, **options_of(balancer)}
        then = {"method": method.name, **method.options}
        for name in ("method", *lacking):
            if (was := setting(then[name])) != (used := setting(now[name])):
                warn(f"The fit had {name}={was}, and refits will use {used}.")
        return balancer
    if not registered:
        reason = "Its class is your own: pass it to bk.load() as method=."
        return Unavailable(method.name, reason, registered=False)
    if lacking:
        wanted = ", ".join(f"{name}={method.options[name]}" for name in lacking)
        return Unavailable(method.name, f"A saved file holds no code: pass {wanted} to bk.load().")
    try:
        return configure(method.name, held)
    except BalanceError as error:
        return Unavailable(method.name, str(error))
