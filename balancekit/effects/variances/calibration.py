"""The survey literature's variance for a calibrated sample, as in R's `survey`."""

import numpy as np

from balancekit.contract.problem import Problem
from balancekit.data.sample import WeightedSample
from balancekit.effects.statistic import Measure, Statistic
from balancekit.effects.variances.interface import InfluenceVariance, RowInfluence
from balancekit.numerics.m_estimation import adjoint
from balancekit.numerics.products import weighted_gram
from balancekit.support.errors import BalanceError

_EXACT = 1e-6  # the largest distance of a calibrated mean from its margin, in SDs


def is_calibrated(sample: WeightedSample) -> bool:
    """Whether one sample's weights, fitted in one step, reproduce exact margins."""
    study, own = sample.study, sample.study.standardised
    if not (study.arms.is_one_sample and study.population.is_exact and len(sample.strata) == 1):
        return False
    gaps = own.sums(sample.shares) - own.sums(sample.members, outside=True)
    return study.schedule is None and bool(np.abs(gaps).max() < _EXACT)


class Calibration(InfluenceVariance):
    name = "calibration"

    def influence(
        self, sample: WeightedSample, measure: Measure, statistic: Statistic
    ) -> RowInfluence:
        """The final weights, times the residuals of a regression under the design weights."""
        if not is_calibrated(sample):
            raise BalanceError(
                'se="calibration" is for one sample whose weights reproduce exact margins. Use '
                'se="auto".'
            )
        problem, slopes = Problem(sample.study), statistic.slopes
        design = problem.regression.on(problem.block.values[: len(slopes)])
        base = sample.study.sample_weight * (sample.weights > 0)
        base /= base.sum()
        fitted = adjoint(weighted_gram(design, base), ((slopes.T * base) @ design).T)
        own = sample.shares[:, None] * (slopes - design @ fitted)
        return RowInfluence.direct(sample, statistic, np.asfortranarray(own[:, None]))
