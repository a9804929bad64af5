"""The estimating equations behind a set of weights."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from balancekit.data.basis import Regressors
from balancekit.support.arrays import Floats


@dataclass(frozen=True, eq=False)
class Equations:
    """The estimating equations that determine the weights, for stacked standard errors.

    With `index = design @ coefficients`, the method solves `design.T @ residuals(index) = 0`, and
    its weights are `weights(index)`, up to a factor in each arm. Row i of either function depends
    on row i of `index` alone. Both include the sampling weights.

    Attributes:
        design: n × q, of full rank, with its own intercept: an array, or a result of `Basis.on`.
        coefficients: q × m: one column for each linear index.
        residuals: A function from the n × m index to n × m residuals.
        weights: A function from the n × m index to n weights.
        widths: For each index, how many of the design's first columns it uses. By default all. A
            parameter that all rows share, such as a variance, has 1.
        goals: n × at most q, if the first index's first equations sum to the column totals of this
            matrix and not to 0.

    Examples:
        Inverse probability weights, from a logistic model with only an intercept:

        >>> from scipy.special import expit, logit
        >>> treated = data[["treat"]].to_numpy()
        >>> equations = bk.Equations(
        ...     design=np.ones((len(data), 1)),
        ...     coefficients=logit(treated.mean(keepdims=True)),
        ...     residuals=lambda index: treated - expit(index),
        ...     weights=lambda index: 1 / expit(np.where(treated, index, -index))[:, 0],
        ... )
        >>> index = equations.design @ equations.coefficients
        >>> np.allclose(equations.design.T @ equations.residuals(index), 0)
        True
    """

    design: Regressors
    coefficients: Floats
    residuals: Callable[[Floats], Floats]
    weights: Callable[[Floats], Floats]
    widths: Sequence[int] | None = None
    goals: Floats | None = None
