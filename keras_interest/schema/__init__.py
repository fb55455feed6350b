"""Describes a model's inputs and tasks, and encodes raw values. It needs no Keras."""
