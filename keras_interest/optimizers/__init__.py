"""Optimizers that you can pass to a Keras model's `compile` method."""

from keras_interest.optimizers.averaged_adam import AveragedAdam

__all__ = ["AveragedAdam"]
