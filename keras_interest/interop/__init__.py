"""Runs Keras 3 models inside TensorFlow Recommenders, which uses the older `tf_keras`.

Import `tfrs` from here, which sets the environment variable that it needs.
"""

from keras_interest.interop._loading import tfrs
from keras_interest.interop.adapter import TFRSLayer

__all__ = ["TFRSLayer", "tfrs"]
