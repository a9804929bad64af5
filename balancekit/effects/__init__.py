"""Effects and their standard errors, from a fit and an outcome."""

from balancekit.effects.results import Effect, Effects

__all__ = ["Effect", "Effects"]
