"""Losses on logits `(B, C)`. A label is 1 for a positive, 0 for a negative and −1 for padding."""

from keras_interest.losses.log_loss import LogLoss
from keras_interest.losses.pairwise import Pairwise
from keras_interest.losses.sampled_softmax import SampledSoftmax

__all__ = ["LogLoss", "Pairwise", "SampledSoftmax"]
