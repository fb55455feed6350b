"""From a log to a served DIEN, with stock Keras calls.

Usage: python quick_start.py [EVENTS [ITEMS]]

Without arguments it uses a small generated shop. It writes into the current folder.
"""

import sys

import keras

import keras_interest as ki

files = sys.argv[1:] or ki.data.write_shop("shop", users=400, items=240)
log = ki.data.read_events(*files)
print(log.describe())

data = ki.data.split(log, max_history=16)
# The `Recommender` adds a retriever, with which the export can search a large catalogue.
model = ki.models.Recommender(ki.models.DIEN(data.schema, embedding_dim=32))
model.compile(
    keras.optimizers.Adam(3e-3, global_clipnorm=5),
    ki.losses.SampledSoftmax(),
    metrics=[ki.metrics.NDCG(10)],
)
model.fit(data.train, validation_data=data.validation, epochs=2, verbose=2)

report = ki.training.evaluate(model, data)
print(
    f"Test NDCG@10: {report['ndcg@10']:.3f}; by popularity: {report['popularity']['ndcg@10']:.3f}"
)

version = ki.serving.export(model, "saved_models/quick_start")
popular = list(data.schema.items.values[:5])
scores = ki.serving.Client(version).score(history=popular[:2], candidates=popular[2:])
print(f"{version} scores {popular[2:]} as {scores}")
