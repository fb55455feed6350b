"""Layers that take tensors, and fit into any Keras model on any backend."""

from keras_interest.layers.activation_unit import ActivationUnit
from keras_interest.layers.age_embedding import AgeEmbedding
from keras_interest.layers.augru import AUGRU
from keras_interest.layers.augru_cell import AUGRUCell
from keras_interest.layers.auxiliary_loss import AuxiliaryLoss
from keras_interest.layers.dice import Dice
from keras_interest.layers.id_embedding import IdEmbedding
from keras_interest.layers.interest_extractor import InterestExtractor
from keras_interest.layers.masked_pooling import MaskedPooling
from keras_interest.layers.mlp_head import MLPHead
from keras_interest.layers.numeric_embedding import NumericEmbedding
from keras_interest.layers.random_negatives import RandomNegatives
from keras_interest.layers.recency_embedding import RecencyEmbedding

__all__ = [
    "AUGRU",
    "AUGRUCell",
    "ActivationUnit",
    "AgeEmbedding",
    "AuxiliaryLoss",
    "Dice",
    "IdEmbedding",
    "InterestExtractor",
    "MLPHead",
    "MaskedPooling",
    "NumericEmbedding",
    "RandomNegatives",
    "RecencyEmbedding",
]
