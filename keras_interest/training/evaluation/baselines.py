"""What a model's metrics stand beside: a ranking by popularity, and one score for everything."""

import math

import numpy as np

from keras_interest import metrics
from keras_interest.data.partitioning import TRAIN
from keras_interest.data.splitting import Split


def popularity_scores(data: Split) -> np.ndarray:
    """Each item's positive events in training."""
    timeline = data.timeline
    positives = timeline.items[timeline.labels & (timeline.parts == TRAIN)]
    return np.bincount(positives, minlength=data.schema.items.size).astype(np.float32)


def constant_logit(data: Split) -> float:
    """That of training's click rate; 0 where every sample is a positive."""
    labels = data.timeline.labels[data.rows(TRAIN)]
    rate = labels.mean() if len(labels) else 1
    return math.log(rate / (1 - rate)) if 0 < rate < 1 else 0.0


def gain_over(gauc: float, baseline: float, positives: int) -> float:
    """RelaImpr; NaN where the baseline is within noise of chance, as the ratio would be noise."""
    # A positive's share of beaten negatives has a variance of 1/12 under chance.
    noise = 3 / math.sqrt(12 * max(positives, 1))
    return metrics.rela_impr(gauc, baseline) if baseline > 0.5 + noise else math.nan
