"""A model of your own from Dice, ActivationUnit, AUGRU, SessionEncoder and GLUInterestExtractor.

It gates the history, sums each session up, and follows the sessions towards each candidate.
It trains alone, without a retriever or a run folder, and exports into the current folder.
"""

import keras

import keras_interest as ki
from keras_interest import layers

data = ki.data.split(
    ki.data.read_events(*ki.data.write_shop("shop", users=400, items=240)), max_history=16
)
x = ki.models.Wiring(data.schema, embedding_dim=32, head_units=(64, 32))

# Keep of each event what fits the user's taste: (B, T, D).
taste = x.pooled()
gated = layers.GLUInterestExtractor()(x.history.vectors, taste, x.history.mask)

# One vector for each of the latest four sessions: (B, S, D).
places = layers.SessionSplitter(max_sessions=4, session_length=6)(x.ages(), mask=x.history.mask)
events, event_mask = layers.TakeEvents()(gated, places)
sessions = layers.SessionEncoder(heads=2)(events, mask=event_mask)
session_mask = keras.ops.any(event_mask, axis=-1)

# Each candidate weighs the sessions, and its weights steer a GRU over them: (B, C, D).
_, weights = layers.ActivationUnit("bilinear", softmax=True)(
    sessions, x.candidates, session_mask, return_attention_scores=True
)
evolved = layers.AUGRU(32)(sessions, weights, session_mask)
interest = layers.Dice()(keras.layers.Dense(32)(evolved), mask=x.candidate_mask)

model = x.model(interest, taste)
ki.training.fit(model, data, verbose=True, epochs=3, learning_rate=1e-2)
report = ki.training.evaluate(model, data)
print(
    f"Test NDCG@10: {report['ndcg@10']:.3f}; by popularity: {report['popularity']['ndcg@10']:.3f}"
)
print(ki.serving.export(model, "saved_models/five-layers"))
