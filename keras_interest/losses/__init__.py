"""Losses on logits `(B, C)`. A label is 1 for a positive, 0 for a negative and −1 for padding."""

from keras_interest.losses.corrected_softmax import CorrectedSoftmax
from keras_interest.losses.distillation import Distillation
from keras_interest.losses.log_loss import LogLoss
from keras_interest.losses.pairwise import Pairwise
from keras_interest.losses.sampled_softmax import SampledSoftmax

__all__ = ["CorrectedSoftmax", "Distillation", "LogLoss", "Pairwise", "SampledSoftmax"]
