"""Balance statistics on arrays. The names here are public, for plugins."""

from balancekit.diagnostics.distributions import Distributions
from balancekit.diagnostics.moments import (
    arm_means,
    arm_shares,
    effective_sizes,
    kish_ess,
    mean_gaps,
)

__all__ = ["Distributions", "arm_means", "arm_shares", "effective_sizes", "kish_ess", "mean_gaps"]
