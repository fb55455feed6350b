"""Trains our towers and a ranker under TensorFlow Recommenders, then indexes and exports them.

pip install tensorflow-recommenders
"""

import keras
import numpy as np
import tensorflow as tf

import keras_interest as ki
from keras_interest.interop import TFRSLayer, tfrs

keras.utils.set_random_seed(0)
log = ki.data.read_events(*ki.data.write_shop("shop", users=400, items=240))
data = ki.data.split(log, max_history=16, negatives=3)


def dataset(batches: ki.data.Batches) -> tf.data.Dataset:
    """Pairs of inputs and labels. Each row's first candidate is the event's own item."""
    specs = tf.nest.map_structure(lambda x: tf.TensorSpec([None] * x.ndim, x.dtype), batches[0])
    return tf.data.Dataset.from_generator(batches.__iter__, output_signature=specs)


towers = ki.models.TwoTower(data.schema)
users, items = TFRSLayer(ki.models.user_tower(towers)), TFRSLayer(ki.models.item_tower(towers))
ids = tf.constant(data.schema.items.values)
indices = tf.constant(data.schema.items.encode(data.schema.items.values))
catalogue = tf.data.Dataset.from_tensor_slices(indices).batch(128)


class Retrieval(tfrs.Model):
    def __init__(self) -> None:
        super().__init__()
        self.users, self.items = users, items
        metric = tfrs.metrics.FactorizedTopK(catalogue.map(lambda i: (i, items(i))), ks=[10])
        self.task = tfrs.tasks.Retrieval(metrics=metric, remove_accidental_hits=True)

    def compute_loss(self, batch: tuple, training: bool = False) -> tf.Tensor:
        inputs, own = batch[0], batch[0]["candidates"][:, 0]
        vectors = self.users(inputs, training=training), self.items(own, training=training)
        return self.task(*vectors, candidate_ids=own, compute_metrics=not training)


class Ranking(tfrs.Model):
    def __init__(self, model: keras.Model) -> None:
        super().__init__()
        self.ranker = TFRSLayer(model)
        self.task = tfrs.tasks.Ranking(tf.keras.losses.CategoricalCrossentropy(from_logits=True))

    def compute_loss(self, batch: tuple, training: bool = False) -> tf.Tensor:
        inputs, labels = batch
        return self.task(labels, self.ranker(inputs, training=training))


retrieval = Retrieval()
retrieval.compile(tf.keras.optimizers.legacy.Adam(5e-3))
retrieval.fit(dataset(data.train), epochs=3, verbose=0)
measured = retrieval.evaluate(dataset(data.test), return_dict=True, verbose=0)
top_10 = measured["factorized_top_k/top_10_categorical_accuracy"]
print(f"FactorizedTopK at 10: {top_10:.3f}")

# The index takes the user tower's inputs, and returns scores and raw ids.
index = tfrs.layers.factorized_top_k.BruteForce(users).index(items(indices), ids)
query = {"history": data.schema.items.encode([["p0001", "p0013"]])}
print("After p0001 and p0013:", np.array(index(query)[1])[0, :3])


@tf.function(input_signature=[tf.TensorSpec([None, None], tf.int32, "history")])
def recommend(history: tf.Tensor) -> dict[str, tf.Tensor]:
    return dict(zip(("scores", "items"), index({"history": history}), strict=True))


tf.saved_model.save(index, "saved_models/index/1", signatures=recommend)

ranker = ki.models.DIN(data.schema)
ranking = Ranking(ranker)
ranking.compile(tf.keras.optimizers.legacy.Adam(5e-3))
ranking.fit(dataset(data.train), epochs=2, verbose=0)

# The weights are shared, so the Keras 3 models evaluate and export as usual.
report = ki.training.evaluate(ranker, data)
print(f"The ranker's NDCG@10: {report['ndcg@10']:.3f}")
