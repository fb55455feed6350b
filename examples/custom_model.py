"""A model of your own: a recent and a lasting interest, from the layers and the functional API.

Its builder gives a run like any built-in model's. It writes into the current folder.
"""

import keras

import keras_interest as ki
from keras_interest import layers


def build(schema: ki.Schema, *, units: int = 32) -> keras.Model:
    # One encoder serves both inputs. It joins each item's features by id.
    history_ids = keras.Input((None,), dtype="int32", name="history")
    candidate_ids = keras.Input((None,), dtype="int32", name="candidates")
    encoder = ki.models.ItemEncoder(schema, embedding_dim=units)
    history, candidates = encoder(history_ids), encoder(candidate_ids)
    history_mask, candidate_mask = history_ids > 0, candidate_ids > 0

    # The lasting interest, (B, D), is shared by all candidates; the recent one is (B, C, D).
    lasting = layers.MaskedPooling("mean")(history, mask=history_mask)
    placed = layers.RecencyEmbedding(schema.max_history)(history, mask=history_mask)
    recent = layers.ActivationUnit("mlp", units=(units,))(placed, candidates, history_mask)

    head = layers.MLPHead((64, 32))
    logits = head([lasting, recent, candidates, recent * candidates], mask=candidate_mask)
    return keras.Model([history_ids, candidate_ids], logits)


events, items = ki.data.write_shop("shop", users=400, items=240)
settings = {"max_history": 16, "epochs": 3, "learning_rate": 1e-2}
run = ki.training.train(events, build, "runs/custom", items=items, settings=settings, verbose=True)

report = run.metrics["test"]
print(f"Test NDCG@10: {report['ndcg@10']:.3f}; the ranker alone: {report['ranker']['ndcg@10']:.3f}")
print(ki.serving.export(run, "saved_models/custom"))
