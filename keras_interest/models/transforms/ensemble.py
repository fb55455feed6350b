"""Averages trained models."""

import json
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

from keras_interest.errors import InputError
from keras_interest.models.parts.attention import KeepAttention, kept_attention
from keras_interest.models.parts.ranker import Ranker
from keras_interest.models.transforms.catalogue import schema_of
from keras_interest.schema.schema import Schema


def Ensemble(members: Sequence[keras.Model]) -> keras.Model:
    """One model whose logits are the mean of its members'. It shares their weights.

    Its inputs are all that any member takes. Its attention is the mean over those that have any.

    Args:
        members: Two or more models that were built on one schema.

    Raises:
        InputError: When their schemas differ.
    """
    if len(members) < 2:
        raise InputError(f"An ensemble needs two or more members, not {len(members)}.")
    _check_one_schema([schema_of(member) for member in members])
    inputs = {
        name: keras.Input(batch_shape=tensor.shape, dtype=tensor.dtype, name=name)
        for member in members
        for name, tensor in member.input.items()
    }
    logits, weights, relative = [], [], True
    for number, member in enumerate(members, 1):
        kept = kept_attention(member)
        outputs = {"logits": member.output} | ({"attention": kept.by_candidate()} if kept else {})
        # The hyphen keeps the name apart from any input's.
        view = keras.Model(member.input, outputs, name=f"member-{number}")
        result = view({name: inputs[name] for name in member.input})
        logits.append(result["logits"])
        if kept:
            weights.append(result["attention"])
            relative = relative and kept.relative

    mean = keras.layers.Average(dtype="float32", name="mean-logits")(logits)
    if len(weights) > 1:
        weights = [keras.layers.Average(name="mean-attention")(weights)]
    if weights:
        mean = KeepAttention(relative, name="kept-attention")(mean, weights[0])
    return Ranker(inputs, mean, name="ensemble")


def _check_one_schema(schemas: Sequence[Schema]) -> None:
    # A model that doesn't embed user ids leaves them out of its schema.
    first = next((schema for schema in schemas if schema.users is not None), schemas[0])
    expected = _described(first)
    for number, schema in enumerate(schemas, 1):
        fields = _described(schema)
        differing = [name for name in fields if fields[name] != expected.get(name)] or [
            f"the item feature {name}"
            for name, values in first.item_table.items()
            if not np.array_equal(values, schema.item_table[name])
        ]
        if differing:
            raise InputError(
                f"The members must share a schema, but number {number} differs from number "
                f"{schemas.index(first) + 1} in {', '.join(differing)}. Train them on the same "
                "files, with the same settings for reading and splitting."
            )


def _described(schema: Schema) -> dict[str, Any]:
    """Tasks count by what their logits mean, since format 1 didn't save a label's name."""
    tasks = [(task.link, task.given, task.negatives_kept) for task in schema.tasks]
    return json.loads(schema.get_config()["json"]) | {"tasks": tasks}
