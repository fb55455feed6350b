"""Searches for settings with KerasTuner."""

from keras_interest.tuning.hypermodel import HyperModel
from keras_interest.tuning.searching import tune

__all__ = ["HyperModel", "tune"]
