"""Training by row: against its equations, against Adam, and through saving."""

import keras
import numpy as np
import pytest

import keras_interest as ki
from keras_interest.optimizers.row_sparse import RowSparse
from tests.helpers import (
    SMALL,
    assert_close,
    by_backend,
    model_inputs,
    raw_request,
    rotating_schema,
    to_numpy,
)

# Row 2 comes twice in one batch, and sits out a step. Row 4 comes late, and row 5 never.
STEPS = np.array([[2, 2, 3], [3, 0, 0], [2, 4, 0], [3, 3, 3]])
RATE = 0.1


def summing(optimizer, table, jit_compile=False, **options):
    """The loss is the mean of `(Σw − 1)²` over the batch's ids."""
    ids = keras.Input((1,), dtype="int32")
    embedding = ki.layers.IdEmbedding(*table.shape, unknown_rate=0)
    model = ki.models.Ranker(ids, keras.ops.sum(embedding(ids), -1), **{"sparse_rows": 1} | options)
    embedding.table.set_weights([table])
    model.compile(optimizer, "mse", jit_compile=jit_compile)
    return model


def table_after_fit(model):
    model.fit(STEPS.reshape(-1, 1), np.ones((STEPS.size, 1)), 3, shuffle=False, verbose=0)
    return to_numpy(model.trainable_weights[0])


def by_the_equations(table, decay=0.0, clip=np.inf):
    """The weights after each step, with every row taking every step."""
    w, written, velocity = table.astype(np.float64), table.astype(np.float64), 0
    for t, ids in enumerate(STEPS, 1):
        g = np.zeros_like(w)
        np.add.at(g, ids, (2 * (written[ids].sum(1) - 1) * (ids > 0) / 3)[:, None])
        g *= min(1, clip / np.linalg.norm(g))
        velocity = 0.999 * velocity + 0.001 * g**2
        w = w * (1 - RATE * decay) - RATE * np.sqrt(1 - 0.999**t) * g / (np.sqrt(velocity) + 1e-7)
        written[ids] = w[ids]
        yield w


@pytest.fixture
def table(rng):
    return rng.normal(size=(6, 2)).astype("float32")


@pytest.mark.parametrize("jit_compile", by_backend([False, True], [False, True], [True], [False]))
@pytest.mark.usefixtures("quick_compiler")
def test_rows_make_up_for_the_steps_that_they_sat_out(table, jit_compile):
    optimizer = keras.optimizers.AdamW(RATE, weight_decay=0.5, global_clipnorm=0.7)
    model = summing(optimizer, table, jit_compile)
    assert isinstance(model.optimizer, RowSparse)
    assert_close(table_after_fit(model), list(by_the_equations(table, 0.5, 0.7))[-1], 1e-4)


def test_fit_ends_with_the_moving_average(table):
    average = 0
    for t, weights in enumerate(by_the_equations(table)):
        average = (t * average + 4 * weights) / (t + 4)
    assert_close(table_after_fit(summing(ki.optimizers.AveragedAdam(RATE), table)), average, 1e-4)


def test_a_step_writes_only_its_batchs_rows(table):
    model = summing(keras.optimizers.AdamW(RATE, weight_decay=0.5), table)
    model.train_on_batch(np.array([[2], [4]]), np.ones((2, 1)))
    changed = (to_numpy(model.trainable_weights[0]) != table).any(axis=1)
    assert np.flatnonzero(changed).tolist() == [2, 4]


def test_a_step_that_overflows_under_loss_scaling_changes_nothing(table):
    scaled = keras.optimizers.LossScaleOptimizer(keras.optimizers.Adam(RATE))
    model = summing(scaled, table)
    model.train_on_batch(np.array([[2], [4]]), np.array([[np.inf], [1.0]]))
    assert_close(model.trainable_weights[0], table, 0)
    assert_close(table_after_fit(model), list(by_the_equations(table))[-1], 1e-4)


@pytest.mark.every_case("jax", "torch")
def test_it_switches_on_by_itself_for_large_tables(table):
    def is_by_row(rows, optimizer="adam", **options):
        model = ki.models.Pooling(ki.Schema(ki.Vocabulary(range(rows - 2))), **SMALL, **options)
        model.compile(optimizer, "mse")
        return isinstance(model.optimizer, RowSparse)

    assert is_by_row(50_000)
    assert not is_by_row(49_999)
    assert not is_by_row(50_000, sparse_rows=0)
    with pytest.warns(UserWarning, match="all 50,000 rows"):
        assert not is_by_row(50_000, "sgd")


@pytest.mark.parametrize("name", by_backend(["dien", "sasrec"], ["dien"], torch=["sasrec"]))
def test_a_saved_model_resumes_where_it_stopped(name, rng, tmp_path):
    schema, labels = rotating_schema(1), np.tile([1.0, 0, 0, 0], (4, 1))
    still = {"embedding_dropout": 0.0, "unknown_rate": 0.0}
    still |= {"block_dropout": 0.0} if name == "sasrec" else {"auxiliary_weight": 0.0}
    ranker = ki.models.MODELS[name](schema, **SMALL, **still, sparse_rows=1, user_id=True)
    model = ki.models.Recommender(ranker)
    model.compile(keras.optimizers.AdamW(0.01, 0.1), ki.losses.SampledSoftmax())
    first, second = (model_inputs(model, raw_request(schema, [6, 3, 1, 0], rng)) for _ in "12")
    model.train_on_batch(first, labels)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert isinstance(loaded.optimizer, RowSparse)
    for each in (model, loaded):
        each.train_on_batch(second, labels)
    assert_close(loaded.predict_on_batch(first), model.predict_on_batch(first), 1e-4)


@pytest.mark.once
@pytest.mark.usefixtures("undrawn")
def test_a_run_learns_as_well_as_with_whole_tables(shop, tmp_path):
    settings = SMALL | {"max_history": 8, "epochs": 3, "learning_rate": 0.02, "batch_size": 128}
    whole, by_row = (
        ki.training.train(
            shop[0],
            "pooling",
            tmp_path / str(rows),
            items=shop[1],
            settings=settings | {"sparse_rows": rows, "catch_up": False, "signals": "none"},
        )
        for rows in (0, 1)
    )
    assert by_row.model.sparse_rows == 1
    assert by_row.metrics["test"]["gauc"] == pytest.approx(whole.metrics["test"]["gauc"], abs=0.03)
    assert by_row.metrics["test"]["gauc"] > by_row.metrics["test"]["popularity"]["gauc"]
