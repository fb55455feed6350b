"""A model's towers in a graph: as an export of their own, or to retrieve for a ranker."""

from collections.abc import Callable

import keras
import numpy as np
import tensorflow as tf

from keras_interest.layers._common import of_each_row
from keras_interest.models import item_tower, schema_of, user_tower
from keras_interest.models.transforms.freezing import Quantize, StoredTable, frozen
from keras_interest.recommending.item_index import ItemIndex, searched
from keras_interest.recommending.two_stage import Ranking
from keras_interest.schema.features import FIRST_ID
from keras_interest.schema.inputs import Fields
from keras_interest.schema.schema import Schema
from keras_interest.serving.fields import SCORE
from keras_interest.serving.graph.checks import checked
from keras_interest.serving.graph.chunks import best_items, by_rows
from keras_interest.serving.graph.encoding import Encoder, StringEncoder, Tensors, cut_history
from keras_interest.serving.graph.export_forms import with_export_forms
from keras_interest.serving.graph.filters import Filters
from keras_interest.serving.graph.tracing import traced


class Towers:
    """Computes each tower's vectors for a raw request."""

    def __init__(self, served: keras.Model, encode: Encoder, fields: Fields) -> None:
        self.schema, self.encode, self.fields = encode.schema, encode, fields
        self._user_tower, self.item_tower = traced(user_tower(served)), item_tower(served)

    @classmethod
    def of(cls, model: keras.Model, fields: Fields, quantize: Quantize | None) -> "Towers":
        """Prepare the towers of a model that has no other part in the graph."""
        return cls(
            with_export_forms(frozen(model, quantize)),
            StringEncoder(schema_of(model), fields),
            fields,
        )

    def user(self, request: Tensors) -> Tensors:
        return {"vectors": self.user_vectors(checked(request, self.fields, SCORE))}

    def item(self, request: Tensors) -> Tensors:
        indices = self.encode.item_indices(request["items"])
        return {"vectors": self.item_tower(indices, training=False)}

    def user_vectors(self, request: Tensors) -> tf.Tensor:
        """Return the user tower's vectors for a request that has been checked."""
        inputs = cut_history(self.encode(request), self.schema)
        spec = tf.TensorSpec(self.item_tower.output.shape)
        return by_rows(self._user_tower, inputs, 1, [spec])[0]


class Retriever:
    """Finds the best of a ranker's catalogue, by products with its items' vectors.

    Attributes:
        index: The variables of an approximate index. Without one, the search is exact.
    """

    index: ItemIndex | None = None

    def __init__(self, towers: Towers, vectors: Callable[[tf.Tensor], tf.Tensor]) -> None:
        self.encode, self._towers, self._vectors = towers.encode, towers, vectors

    @classmethod
    def within(cls, served: keras.Model, encode: Encoder, fields: Fields) -> "Retriever":
        """Wrap the served model or its retriever, which shares its tables and stores nothing."""
        towers = Towers(served, encode, fields)
        return cls(towers, towers.item_tower)

    @classmethod
    def of_model(
        cls, model: keras.Model, fields: Fields, quantize: Quantize | None, ranker: Schema
    ) -> "Retriever":
        """Wrap another model, and store its vectors in the order of the ranker's items."""
        towers = Towers.of(model, fields, quantize)
        indices = np.pad(towers.schema.items.encode(ranker.items.values), (FIRST_ID, 0))
        vectors = StoredTable(towers.item_tower(indices).numpy(), quantize, dtype="float32")
        return cls(towers, vectors)

    def load_index(self, file: str) -> None:
        """Search through this index. Its sizes stay free, since a refresh brings a new one."""
        with np.load(file) as arrays:
            self.index = ItemIndex(
                **{
                    name: tf.Variable(x, trainable=False, name=name, shape=[None] * x.ndim)
                    for name, x in arrays.items()
                }
            )

    def user_vectors(self, request: Tensors) -> tf.Tensor:
        """Return the user tower's vectors for a request that has been checked."""
        return self._towers.user_vectors(request)

    def best(
        self, vectors: tf.Tensor, rules: Tensors, filters: Filters, count: tf.Tensor
    ) -> Ranking:
        """Return each vector's best `count` items, by their indices in the ranker's catalogue."""

        def logits_of(part: Tensors) -> list[tf.Tensor]:
            items = self._vectors(part["candidates"][0])
            return [tf.matmul(part["vector"], items, transpose_b=True)]

        # A step's size goes by the history's width, and by now no history is left to pay for.
        inputs = {"vector": vectors, "history": vectors[:, :0], **rules}
        return best_items(logits_of, inputs, filters, count)

    def best_in_index(
        self, vectors: tf.Tensor, allowed: tf.Tensor, filters: Filters, count: tf.Tensor
    ) -> Ranking:
        """Return the same from the `allowed` items `(B, N)` that the index finds."""
        assert self.index is not None
        items = searched(self.index, vectors, allowed, count)
        found = self._vectors(tf.reshape(items, [-1]))
        found = tf.reshape(found, [tf.shape(items)[0], -1, found.shape[1]])
        logits = filters.fixed(items, tf.matmul(found, vectors[..., None])[..., 0])
        best, places = tf.math.top_k(logits, count)
        return Ranking(best, of_each_row(items, places))
