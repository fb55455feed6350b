"""The retriever that a `Recommender` gets by default."""

import keras
from keras import ops

from keras_interest import layers
from keras_interest.layers._common import Tensor
from keras_interest.models.composed.ranker import Ranker
from keras_interest.models.parts.attention import KeepAttention, LatestEventAttention
from keras_interest.models.parts.head import product_head
from keras_interest.models.parts.input_encoder import InputEncoder, total
from keras_interest.models.parts.inspecting import inputs_for
from keras_interest.models.parts.naming import free_names

# Of a longer history the retriever reads only this many, which keeps it cheap.
_EVENTS = 50


def default_retriever(x: InputEncoder, temperature: float | None = None) -> keras.Model:
    """Build a two-tower model on a ranker's encoded inputs, so that both share their embeddings.

    The user's vector is the latest event's, after one Transformer block in which only that event
    is a query, plus the profile and the context.
    """
    history = x.history
    if x.schema.max_history > _EVENTS:
        history = history.at(x.latest(_EVENTS, trim=True))
    block = layers.TransformerBlock(
        2, x.embedding_dim, x.history_dropout / 2, "relu", normalize_first=True
    )
    state, weights = block(
        history.vectors,
        ops.expand_dims(history.last(history.vectors), 1),
        mask=history.mask,
        attention_bias=history.bias,
        return_attention_scores=True,
    )
    user = total([ops.squeeze(state, 1), *x.fields])
    logits = product_head(x.schema, temperature)(user, x.candidate_items)
    return as_retriever(
        x.inputs, logits, LatestEventAttention()(weights, history.mask, x.history.ids)
    )


def as_retriever(inputs: dict[str, Tensor], logits: Tensor, attention: Tensor) -> keras.Model:
    """Finish a retriever, which takes those of the `inputs` that it reads."""
    logits = KeepAttention()(logits, attention)
    free_names(logits, inputs)
    return Ranker(inputs_for(inputs, logits), logits, name="default-retriever")
