"""Balance statistics on arrays. The names here are public, for plugins."""

from balancekit.diagnostics.distributions import Distributions
from balancekit.diagnostics.doses import correlations, curved_dependence
from balancekit.diagnostics.moments import (
    arm_means,
    effective_sizes,
    kish_ess,
    mean_gaps,
)
from balancekit.support.arrays import arm_shares

__all__ = [
    "Distributions",
    "arm_means",
    "arm_shares",
    "correlations",
    "curved_dependence",
    "effective_sizes",
    "kish_ess",
    "mean_gaps",
]
