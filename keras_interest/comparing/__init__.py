"""Trains several models on equal terms, and says how sure their differences are."""

from keras_interest.comparing.comparison import Comparison
from keras_interest.comparing.running import compare

__all__ = ["Comparison", "compare"]
