"""Optimizers for `compile`."""

from keras_interest.optimizers.averaged_adam import AveragedAdam

__all__ = ["AveragedAdam"]
