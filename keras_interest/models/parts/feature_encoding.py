"""Chooses the layer that embeds a feature or an id, and the penalty on its table."""

from typing import Any

import keras
import numpy as np

from keras_interest.errors import InputError
from keras_interest.layers import IdEmbedding, MiniBatchAwareL2, NumericEmbedding
from keras_interest.layers.mini_batch_aware_l2 import Counting
from keras_interest.schema.features import (
    FIRST_ID,
    Categorical,
    Feature,
    MultiValued,
    Numeric,
    Vector,
    Vocabulary,
)


def trained_ids(vocabulary: Vocabulary, counts: np.ndarray | None) -> int:
    """Return how many of the first ids get a row. The rest have no events to train one with."""
    return len(vocabulary) if counts is None else len(np.trim_zeros(counts, "b"))


def regularizer(
    counts: np.ndarray | None, strength: float, counting: Counting
) -> MiniBatchAwareL2 | None:
    """Return a penalty for a vocabulary whose values have these counts, or None at strength 0."""
    if not strength:
        return None
    if counts is None:
        raise InputError(
            "The setting embedding_l2 needs each id's count in training. Give the schema "
            "`item_counts`, and `user_counts` where user ids are embedded."
        )
    return MiniBatchAwareL2(np.pad(counts, (FIRST_ID, 0)), strength, counting)


def feature_encoder(
    feature: Feature,
    width: int,
    unknown_rate: float,
    penalty: MiniBatchAwareL2 | None = None,
    **kwargs: Any,
) -> keras.layers.Layer:
    """Return a layer that maps the feature's encoded values to vectors, and missing ones to 0."""
    if isinstance(feature, Categorical | MultiValued):
        pool = isinstance(feature, MultiValued)
        return IdEmbedding(
            feature.vocabulary.size,
            width,
            unknown_rate,
            pool,
            regularizer=penalty,
            mask_zero=False,
            **kwargs,
        )
    if isinstance(feature, Numeric):
        return NumericEmbedding(width, feature.mean, feature.scale, **kwargs)
    assert isinstance(feature, Vector)
    return NumericEmbedding(width, scale=feature.scale, vector=True, **kwargs)
