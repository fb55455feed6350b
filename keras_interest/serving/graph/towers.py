"""A model's towers in a graph: as an export of their own, or to retrieve for a ranker."""

import keras
import numpy as np
import tensorflow as tf

from keras_interest.models import item_tower, schema_of, user_tower
from keras_interest.models.transforms.freezing import Quantize, StoredTable, frozen
from keras_interest.schema.features import FIRST_ID, PADDING, Vocabulary
from keras_interest.schema.inputs import (
    Fields,
)
from keras_interest.serving.fields import SCORE
from keras_interest.serving.graph.checks import checked
from keras_interest.serving.graph.chunks import NO_SCORE, Barred, best_items, by_rows
from keras_interest.serving.graph.encoding import Encoder, Tensors, cut_history
from keras_interest.serving.graph.streamlining import streamlined
from keras_interest.serving.graph.tracing import traced


class Towers:
    """Each tower's vectors for a raw request."""

    def __init__(self, model: keras.Model, fields: Fields, quantize: Quantize | None) -> None:
        self.schema = schema_of(model)
        self.fields = fields
        self.encode = Encoder(self.schema, fields)
        served = streamlined(frozen(model, quantize))
        self._user_tower, self._item_tower = traced(user_tower(served)), item_tower(served)

    def user(self, request: Tensors) -> Tensors:
        return {"vectors": self._user_vectors(checked(request, self.fields, SCORE))}

    def item(self, request: Tensors) -> Tensors:
        indices = self.encode.item_indices(request["items"])
        return {"vectors": self._item_tower(indices, training=False)}

    def _user_vectors(self, request: Tensors) -> tf.Tensor:
        inputs = cut_history(self.encode(request), self.schema)
        spec = tf.TensorSpec(self._item_tower.output.shape)
        return by_rows(self._user_tower, inputs, 1, [spec])[0]


class Retriever(Towers):
    """Finds the best of a ranker's `catalogue`, exactly, by products with stored vectors."""

    def __init__(
        self, model: keras.Model, fields: Fields, quantize: Quantize | None, catalogue: Vocabulary
    ) -> None:
        super().__init__(model, fields, quantize)
        indices = np.pad(self.schema.items.encode(catalogue.values), (FIRST_ID, 0))
        self._size = len(indices)
        self._vectors = StoredTable(self._item_tower(indices).numpy(), quantize, dtype="float32")

    def shortlist(
        self, request: Tensors, rules: Tensors, barred: Barred | None, sizes: tf.Tensor
    ) -> tf.Tensor:
        """The ranker's indices of each row's best items, as many as `sizes` `(B,)` says, padded."""

        def logits_of(part: Tensors) -> list[tf.Tensor]:
            items = self._vectors(part["candidates"][0])
            return [tf.matmul(part["vector"], items, transpose_b=True)]

        vectors, most = self._user_vectors(request), tf.reduce_max(sizes)
        # A step's size goes by the history's width, and by now no history is left to pay for.
        inputs = {"vector": vectors, "history": vectors[:, :0], **rules}
        logits, items = best_items(logits_of, inputs, self._size, barred, most)
        return tf.where((logits > NO_SCORE) & (tf.range(most) < sizes[:, None]), items, PADDING)
