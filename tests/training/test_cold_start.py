"""An item without events borrows its embedding, and the mixer learns to recommend such items."""

import keras
import numpy as np
import pandas as pd
import pytest

import keras_interest as ki
from keras_interest.evaluation.catalogue import shortlists_of
from keras_interest.models.parts.inspecting import item_encoders
from keras_interest.models.transforms.borrowing import with_borrowed_embeddings
from keras_interest.models.transforms.growing import carry_over
from tests.helpers import SMALL, assert_close, to_numpy

pytestmark = pytest.mark.usefixtures("untraced", "undrawn")


def test_a_cold_item_has_the_mean_of_its_trained_neighbours(tmp_path):
    schema = ki.Schema(ki.Vocabulary("abcde"), item_counts=np.array([5, 0, 3, 0, 0]))
    signal = ki.signals.SimilarItems(7, neighbours=3)
    neighbours, cosines = np.zeros((7, 3)), np.zeros((7, 3, 1))
    neighbours[[2, 3, 5]], cosines[[2, 3, 5], :, 0] = (
        [[4, 0, 0], [5, 2, 4], [3, 0, 0]],
        [0.9, 0.5, 0.4],
    )
    signal.assign({"items": neighbours, "values": cosines})
    bare = ki.models.Recommender(ki.models.Pooling(schema, **SMALL), signals=[signal])
    with_borrowed_embeddings(bare).save(tmp_path / "model.keras")
    model = keras.saving.load_model(tmp_path / "model.keras")

    before, after = (to_numpy(item_encoders(m)[0](np.arange(7))) for m in (bare, model))
    assert_close(after[3], (np.e * before[2] + before[4]) / (np.e + 1))
    assert_close(np.delete(after, 3, 0), np.delete(before, 3, 0))
    carry_over(model, ki.models.Recommender(ki.models.Pooling(schema, **SMALL)))


@pytest.mark.once
def test_new_items_reach_the_top_ten_by_their_titles_alone(tmp_path):
    random, users = np.random.default_rng(0), np.arange(3000) // 6
    titles = [f"topic{n % 30} thing no{n}" for n in range(300)]
    items = pd.DataFrame({"item_id": range(300), "title": titles})
    chosen = np.ravel([random.permutation(10)[:6] for _ in range(500)])
    log = pd.DataFrame({"user_id": users, "item_id": 30 * chosen + users % 30})
    settings = {"new_items": 0.1, "epochs": 3, "embedding_dim": 16, "learning_rate": 0.03}
    run = ki.training.train(log, "stamp", tmp_path, items=items, settings=settings)
    assert run.metrics["test"]["new_items"]["all_items"]["hr@10"] > 0.8

    rows = shortlists_of(run.model, run.data, 1, 1000)[0]
    assert 0.05 < np.mean(~run.data.trained_items[run.data.timeline.items[rows]]) < 0.15
    new = run.data.schema.items.decode(np.flatnonzero(~run.data.trained_items)[2:3])[0]
    similar = ki.training.similar(run, new, k=2)
    assert [int(each.item) % 30 for each in similar] == [int(new) % 30] * 2
