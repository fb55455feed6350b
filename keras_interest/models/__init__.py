"""Builders that turn a schema into a paper's model, and the `Recommender` composed around one."""

from collections.abc import Callable

import keras

from keras_interest.models.afm import AFM
from keras_interest.models.bst import BST
from keras_interest.models.caser import Caser
from keras_interest.models.composed.ensemble import Ensemble
from keras_interest.models.composed.mixer import Mixer
from keras_interest.models.composed.ranker import Ranker
from keras_interest.models.composed.recommender import Recommender
from keras_interest.models.dcgn import DCGN
from keras_interest.models.dien import DIEN
from keras_interest.models.din import DIN
from keras_interest.models.dsin import DSIN
from keras_interest.models.gru4rec import GRU4Rec
from keras_interest.models.hstu import HSTU
from keras_interest.models.narm import NARM
from keras_interest.models.nlr import NLR
from keras_interest.models.parts.history import History
from keras_interest.models.parts.input_encoder import InputEncoder
from keras_interest.models.parts.inspecting import schema_of
from keras_interest.models.parts.item_encoder import ItemEncoder
from keras_interest.models.parts.text_encoding import text_encoder
from keras_interest.models.pooling import Pooling
from keras_interest.models.sasrec import SASRec
from keras_interest.models.sim import SIM
from keras_interest.models.stamp import STAMP
from keras_interest.models.transforms.attention import attention_of
from keras_interest.models.transforms.towers import item_tower, user_tower
from keras_interest.models.twin import TWIN
from keras_interest.models.two_tower import TwoTower
from keras_interest.models.wiring import DOT_SPACE, HEAD_SPACE, Wiring

MODELS: dict[str, Callable[..., keras.Model]] = {
    "pooling": Pooling,
    "din": DIN,
    "dien": DIEN,
    "dsin": DSIN,
    "bst": BST,
    "dcgn": DCGN,
    "sim": SIM,
    "two-tower": TwoTower,
    "gru4rec": GRU4Rec,
    "narm": NARM,
    "stamp": STAMP,
    "sasrec": SASRec,
    "caser": Caser,
    "afm": AFM,
    "nlr": NLR,
    "hstu": HSTU,
    "twin": TWIN,
}
"""Each builder by its name. Training, export, the command line and the shared tests go by this."""

__all__ = [
    "AFM",
    "BST",
    "DCGN",
    "DIEN",
    "DIN",
    "DOT_SPACE",
    "DSIN",
    "HEAD_SPACE",
    "HSTU",
    "MODELS",
    "NARM",
    "NLR",
    "SIM",
    "STAMP",
    "TWIN",
    "Caser",
    "Ensemble",
    "GRU4Rec",
    "History",
    "InputEncoder",
    "ItemEncoder",
    "Mixer",
    "Pooling",
    "Ranker",
    "Recommender",
    "SASRec",
    "TwoTower",
    "Wiring",
    "attention_of",
    "item_tower",
    "schema_of",
    "text_encoder",
    "user_tower",
]
