"""Imports TensorFlow Recommenders, or says what stands in the way."""

import importlib.util
import os

import keras

if importlib.util.find_spec("tensorflow_recommenders") is None:
    raise ImportError(
        "This needs TensorFlow Recommenders. Run: pip install tensorflow-recommenders"
    )
if keras.config.backend() != "tensorflow":
    raise ImportError(
        f"TensorFlow Recommenders can't run a model on {keras.config.backend()}. Set the "
        "environment variable KERAS_BACKEND=tensorflow. A saved model loads on any backend."
    )

# TensorFlow reads this when `tf.keras` is first used. `keras` itself stays Keras 3.
os.environ["TF_USE_LEGACY_KERAS"] = "1"

import tensorflow as tf
import tf_keras

if tf.keras.layers.Layer is not tf_keras.layers.Layer:
    raise ImportError(
        "TensorFlow Recommenders needs `tf.keras` to be Keras 2, but this program has already used "
        "it as Keras 3. Import `keras_interest.interop` first, or start Python with the "
        "environment variable TF_USE_LEGACY_KERAS=1."
    )

import tensorflow_recommenders as tfrs

__all__ = ["tf", "tf_keras", "tfrs"]
