"""A model of your own: a recent and a lasting interest, from the layers and the functional API.

It trains on the package's data pipeline and exports like a built-in model, into the current folder.
"""

import keras

import keras_interest as ki
from keras_interest import layers

data = ki.data.split(
    ki.data.read_events(*ki.data.write_shop("shop", users=400, items=240)), max_history=16
)

# One encoder serves both inputs. It joins each item's features by id.
history_ids = keras.Input((None,), dtype="int32", name="history")
candidate_ids = keras.Input((None,), dtype="int32", name="candidates")
encoder = ki.models.ItemEncoder(data.schema, embedding_dim=32)
history, candidates = encoder(history_ids), encoder(candidate_ids)
history_mask = keras.ops.not_equal(history_ids, 0)

# The lasting interest, (B, D), is shared by all candidates; the recent one is (B, C, D).
lasting = layers.MaskedPooling("mean")(history, mask=history_mask)
placed = layers.RecencyEmbedding(data.schema.max_history)(history, mask=history_mask)
recent = layers.ActivationUnit("mlp", units=(32,))(placed, candidates, history_mask)

logits = layers.MLPHead((64, 32))(
    [lasting, recent, candidates, recent * candidates], mask=keras.ops.not_equal(candidate_ids, 0)
)
model = keras.Model({"history": history_ids, "candidates": candidate_ids}, logits)

ki.training.fit(model, data, verbose=True, epochs=3, learning_rate=1e-2)
report = ki.training.evaluate(model, data)
print(
    f"Test NDCG@10: {report['ndcg@10']:.3f}; by popularity: {report['popularity']['ndcg@10']:.3f}"
)

model.save("custom.keras")
print(ki.serving.export(keras.saving.load_model("custom.keras"), "saved_models/custom"))
