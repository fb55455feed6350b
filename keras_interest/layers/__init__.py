"""Layers that take tensors, and fit into any Keras model on any backend."""

from keras_interest.layers.activation_unit import ActivationUnit
from keras_interest.layers.age_embedding import AgeEmbedding
from keras_interest.layers.attentional_fm import AttentionalFM
from keras_interest.layers.augru import AUGRU
from keras_interest.layers.augru_cell import AUGRUCell
from keras_interest.layers.auxiliary_loss import AuxiliaryLoss
from keras_interest.layers.bias_encoding import BiasEncoding
from keras_interest.layers.bilinear_cross import BilinearCross
from keras_interest.layers.cosine_head import CosineHead
from keras_interest.layers.dice import Dice
from keras_interest.layers.distance_bias import DistanceBias
from keras_interest.layers.dot_head import DotHead
from keras_interest.layers.esmm_head import ESMMHead
from keras_interest.layers.glu_interest_extractor import GLUInterestExtractor
from keras_interest.layers.hard_search import HardSearch
from keras_interest.layers.hstu_block import HSTUBlock
from keras_interest.layers.id_embedding import IdEmbedding
from keras_interest.layers.interest_extractor import InterestExtractor
from keras_interest.layers.latest_events import LatestEvents
from keras_interest.layers.logic_network import LogicNetwork
from keras_interest.layers.low_rank_transformer_block import LowRankTransformerBlock
from keras_interest.layers.masked_pooling import MaskedPooling
from keras_interest.layers.mini_batch_aware_l2 import MiniBatchAwareL2
from keras_interest.layers.mlp_head import MLPHead
from keras_interest.layers.mmoe_head import MMoEHead
from keras_interest.layers.numeric_embedding import NumericEmbedding
from keras_interest.layers.ple_head import PLEHead
from keras_interest.layers.random_negatives import RandomNegatives
from keras_interest.layers.recency_embedding import RecencyEmbedding
from keras_interest.layers.sentence_encoder import SentenceEncoder
from keras_interest.layers.sequence_convolution import SequenceConvolution
from keras_interest.layers.session_encoder import SessionEncoder
from keras_interest.layers.session_splitter import SessionSplitter
from keras_interest.layers.shared_bottom_head import SharedBottomHead
from keras_interest.layers.similarity_bias import SimilarityBias
from keras_interest.layers.structured_pooling import StructuredPooling
from keras_interest.layers.take_events import TakeEvents
from keras_interest.layers.time_decay import TimeDecay
from keras_interest.layers.transformer_block import TransformerBlock
from keras_interest.layers.twin_attention import TWINAttention
from keras_interest.layers.vector_alignment import VectorAlignment
from keras_interest.layers.window_transformer_block import WindowTransformerBlock

__all__ = [
    "AUGRU",
    "AUGRUCell",
    "ActivationUnit",
    "AgeEmbedding",
    "AttentionalFM",
    "AuxiliaryLoss",
    "BiasEncoding",
    "BilinearCross",
    "CosineHead",
    "Dice",
    "DistanceBias",
    "DotHead",
    "ESMMHead",
    "GLUInterestExtractor",
    "HSTUBlock",
    "HardSearch",
    "IdEmbedding",
    "InterestExtractor",
    "LatestEvents",
    "LogicNetwork",
    "LowRankTransformerBlock",
    "MLPHead",
    "MMoEHead",
    "MaskedPooling",
    "MiniBatchAwareL2",
    "NumericEmbedding",
    "PLEHead",
    "RandomNegatives",
    "RecencyEmbedding",
    "SentenceEncoder",
    "SequenceConvolution",
    "SessionEncoder",
    "SessionSplitter",
    "SharedBottomHead",
    "SimilarityBias",
    "StructuredPooling",
    "TWINAttention",
    "TakeEvents",
    "TimeDecay",
    "TransformerBlock",
    "VectorAlignment",
    "WindowTransformerBlock",
]
