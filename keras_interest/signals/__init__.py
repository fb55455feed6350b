"""Layers that hold counts of recent events, and give candidates and features from them."""

from keras_interest.signals.item_age import ItemAge
from keras_interest.signals.neighbours import BoughtTogether, CoVisitation
from keras_interest.signals.own_items import OwnItems
from keras_interest.signals.rates import Rates
from keras_interest.signals.signal import Signal
from keras_interest.signals.similar_items import SimilarItems
from keras_interest.signals.trend import Trend

__all__ = [
    "BoughtTogether",
    "CoVisitation",
    "ItemAge",
    "OwnItems",
    "Rates",
    "Signal",
    "SimilarItems",
    "Trend",
]
