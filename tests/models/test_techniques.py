import keras
import numpy as np
import pytest

import keras_interest as ki
from tests.helpers import SMALL, assert_close, by_backend, to_numpy

TAGS = ki.MultiValued("tags", ki.Vocabulary("xy"), 2)
SCHEMA = ki.Schema(
    ki.Vocabulary("abc"),
    [TAGS],
    {"tags": TAGS.encode(["x|y", "x", ""])},
    item_counts=np.array([5, 3, 2]),
    users=ki.Vocabulary("uv"),
    user_counts=np.array([6, 4]),
)
INPUTS = {"history": np.array([[2, 3, 0]]), "candidates": np.array([[3, 4]])}
LABELS = np.array([[1.0, 0.0]])


@pytest.mark.parametrize(
    ("counting", "items", "tags"),
    [
        ("once", [1 / 5, 1 / 3, 1 / 2], [1 / 8, 1 / 5]),
        ("each", [1 / 5, 2 / 3, 1 / 2], [3 / 8, 1 / 5]),
    ],
)
@pytest.mark.every_case("jax", "torch")
def test_embedding_l2_covers_items_features_and_users(counting, items, tags, tmp_path):
    options = {"embedding_l2": 100.0, "embedding_l2_counting": counting, "unknown_rate": 0.0}
    options |= {"user_id": True}
    ki.models.Pooling(SCHEMA, **SMALL, **options).save(tmp_path / "model.keras")
    model = keras.saving.load_model(tmp_path / "model.keras")
    model(INPUTS | {"user": np.array([3])}, training=True)

    encoder = model.get_layer("items")
    (users,) = (layer for layer in model.layers if isinstance(layer, ki.layers.IdEmbedding))
    tables = {encoder.ids: items, encoder.feature_encoders[0]: tags, users: [0, 1 / 4]}
    squares = [np.square(to_numpy(t.table.embeddings))[2:].sum(1) @ c for t, c in tables.items()]
    assert_close(sum(model.losses), 50 * sum(squares))


@pytest.mark.every_case("jax", "torch")
def test_the_bound_shortens_only_longer_vectors():
    free, ids = ki.models.ItemEncoder(SCHEMA, 8), np.arange(5)
    vectors = to_numpy(free(ids))
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    bound = float(np.median(lengths))
    bounded = ki.models.ItemEncoder(SCHEMA, 8, max_norm=bound)
    bounded.build(ids.shape)
    bounded.set_weights(free.get_weights())
    assert_close(bounded(ids), vectors * bound / np.maximum(lengths, bound))


@pytest.mark.parametrize("jit_compile", by_backend([False, True], [False, True], [True], [False]))
@pytest.mark.usefixtures("quick_compiler")
def test_an_adversarial_step_follows_the_equation(jit_compile, rng):
    """With logits w·1 and the log loss of one positive, everything has a closed form."""
    ids = keras.Input((1,), dtype="int32")
    table = rng.normal(size=(3, 4)).astype("float32")
    embedding = keras.layers.Embedding(3, 4, weights=[table], activity_regularizer="l2")
    model = ki.models.Ranker(ids, keras.ops.sum(embedding(ids), -1), adversarial_epsilon=0.2)
    model.compile(keras.optimizers.SGD(1.0), ki.losses.LogLoss(), jit_compile=jit_compile)

    w = table[1].astype(np.float64)
    logits = np.array([w.sum(), (w - 0.2 * np.linalg.norm(w) * np.ones(4) / 2).sum()])
    losses, penalty = np.log1p(np.exp(-logits)), 0.01 * w @ w
    data = np.array([[1]]), np.ones((1, 1))
    assert model.test_on_batch(*data) == pytest.approx(losses[0] + penalty, 1e-4)
    model.reset_metrics()
    assert model.train_on_batch(*data) == pytest.approx(losses.sum() + penalty, 1e-4)
    table[1] += (1 / (1 + np.exp(logits))).sum() - 0.02 * w
    assert_close(embedding.embeddings, table, 1e-4)


@pytest.mark.every_case("jax", "torch")
def test_adversarial_passes_leave_the_statistics_alone_and_the_setting_is_saved(tmp_path):
    ki.models.Pooling(SCHEMA, **SMALL, adversarial_epsilon=0.1).save(tmp_path / "model.keras")
    model = keras.saving.load_model(tmp_path / "model.keras")
    assert model.adversarial_epsilon == 0.1
    model.compile("adam", ki.losses.SampledSoftmax())
    model.fit(INPUTS, LABELS, epochs=2, verbose=0)
    assert [float(to_numpy(w)) for w in model.weights if w.name == "batches_seen"] == [2, 2]
