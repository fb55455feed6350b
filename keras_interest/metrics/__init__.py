"""Ranking metrics for `compile`, and measures over a whole set of scores."""

from keras_interest.metrics.auc import auc, gauc, rela_impr
from keras_interest.metrics.bootstrap import Difference, paired_bootstrap
from keras_interest.metrics.calibration import Reliability, reliability
from keras_interest.metrics.logit_auc import AUC
from keras_interest.metrics.ranking import MRR, NDCG, HitRate, Precision

__all__ = [
    "AUC",
    "MRR",
    "NDCG",
    "Difference",
    "HitRate",
    "Precision",
    "Reliability",
    "auc",
    "gauc",
    "paired_bootstrap",
    "rela_impr",
    "reliability",
]
