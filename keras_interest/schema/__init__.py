"""Describes a model's inputs and tasks, and encodes raw values. It needs no Keras."""

from keras_interest.schema.schema import RESERVED_NAMES, Schema, event_input

__all__ = ["RESERVED_NAMES", "Schema", "event_input"]
