"""Inverse probability weighting, with the propensity model tuned for balance."""

import balancekit as bk
from balancekit_ipw.method import IPW

__all__ = ["IPW"]


@bk.hookimpl
def balancekit_balancers() -> list[type]:
    return [IPW]
