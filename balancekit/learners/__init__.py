"""Propensity and outcome models, and cross-fitting. The names here are public, for plugins."""

from balancekit.learners.bins import quantile_codes
from balancekit.learners.boosting import Boosting
from balancekit.learners.classifiers import Classifier, weight_keyword
from balancekit.learners.elastic_net import ElasticNet
from balancekit.learners.forest import Forest
from balancekit.learners.interface import (
    Learner,
    LinearModel,
    Model,
    ModelPath,
    Prediction,
    Task,
    grid,
)
from balancekit.learners.likelihood import Maximum
from balancekit.learners.links import LINKS, LinkName
from balancekit.learners.logistic import (
    Logistic,
    LogisticFit,
    fit_classes,
    fit_logistic,
    ridge_logistic,
)
from balancekit.learners.normal import NormalDose
from balancekit.learners.outcome import predict_outcome
from balancekit.learners.propensity import (
    LOG_ZERO,
    Classes,
    calibrated,
    log_probabilities,
    with_reference,
)
from balancekit.learners.search import minimise
from balancekit.learners.splits import cross_fit, folds, holdout
from balancekit.numerics.threads import in_threads

__all__ = [
    "LINKS",
    "LOG_ZERO",
    "Boosting",
    "Classes",
    "Classifier",
    "ElasticNet",
    "Forest",
    "Learner",
    "LinearModel",
    "LinkName",
    "Logistic",
    "LogisticFit",
    "Maximum",
    "Model",
    "ModelPath",
    "NormalDose",
    "Prediction",
    "Task",
    "calibrated",
    "cross_fit",
    "fit_classes",
    "fit_logistic",
    "folds",
    "grid",
    "holdout",
    "in_threads",
    "log_probabilities",
    "minimise",
    "predict_outcome",
    "quantile_codes",
    "ridge_logistic",
    "weight_keyword",
    "with_reference",
]
