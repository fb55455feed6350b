"""Our Keras 3 models inside TensorFlow Recommenders, which runs on the older `tf_keras`.

Take `tfrs` from here, and the switch that it needs is set for you.
"""

from keras_interest.interop._loading import tfrs
from keras_interest.interop.adapter import TFRSLayer

__all__ = ["TFRSLayer", "tfrs"]
