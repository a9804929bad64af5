"""The exceptions and the warning that balancekit raises."""

import os
import sys
import warnings
from traceback import walk_stack

PACKAGE = os.path.join(os.path.dirname(os.path.dirname(__file__)), "")
"""The prefix of the paths of this package's files."""


class BalanceError(ValueError):
    """The data, formula or options cannot give a sound result. The message names the cause.

    Examples:
        >>> try:
        ...     bk.balance("treat ~ x1", data, "entrpy")
        ... except bk.BalanceError as error:
        ...     print(error)
        Unknown method 'entrpy'. Did you mean 'entropy'...
    """


class PluginError(BalanceError):
    """A method broke the plugin contract. The fault is the plugin's, not the user's.

    Examples:
        >>> class Plain:
        ...     def solve(self, problem): ...
        >>> try:
        ...     bk.balance("treat ~ x1", data, Plain())
        ... except bk.PluginError as error:
        ...     print(error)
        Plain needs @dataclass(frozen=True) and a `solve` method.
    """


class UnmatchedError(BalanceError):
    """Some units of the population that was asked for have no match. The message names them.

    Examples:
        >>> try:
        ...     bk.balance("treat ~ . - y", data, "nearest", estimand="ATT")
        ... except bk.UnmatchedError as error:
        ...     print(error)
        The ATT needs a match for each of its 282 units, and 111 cannot be matched: in arm 1...
    """


class BalanceWarning(UserWarning):
    """The result is valid, but should be checked before it is published.

    Examples:
        >>> import warnings
        >>> apart = data.assign(x2=data["x2"] + data["treat"])
        >>> with warnings.catch_warnings(record=True) as caught:
        ...     warnings.simplefilter("always", bk.BalanceWarning)
        ...     loose = bk.balance("treat ~ x2", apart, "sbw", tol=0.5)
        >>> print(caught[0].message)
        Large imbalance remains between the arms: |SMD| is 0.50 for 'x2'...
    """


def warn(message: str) -> None:
    """Issue a `BalanceWarning` that points at the user's own line."""
    files = [frame.f_code.co_filename for frame, _ in walk_stack(sys._getframe())]
    outermost = max(level for level, file in enumerate(files) if file.startswith(PACKAGE))
    warnings.warn(message, BalanceWarning, stacklevel=outermost + 2)
