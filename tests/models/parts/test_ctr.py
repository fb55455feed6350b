"""Every model with candidate features, several labels, crosses and position bias."""

import dataclasses
import itertools

import keras
import numpy as np
import pytest
from scipy.special import expit

import keras_interest as ki
from keras_interest.models.parts.calibration import calibration_of
from keras_interest.models.parts.outcomes import OutcomeCounts
from keras_interest.schema.inputs import SLOTS
from tests.helpers import (
    SMALL,
    assert_close,
    by_backend,
    ctr_schema,
    model_inputs,
    randomise,
    raw_request,
    to_numpy,
)

SCHEMA = ctr_schema()
HEADS = dict(zip(ki.models.MODELS, itertools.cycle(["shared", "mmoe", "ple", "esmm"])))
SHOWN_IN = np.array([[0, 1, 2, 3]] * 4, "int32")


def batch(model, rng):
    return model_inputs(model, raw_request(SCHEMA, [6, 3, 1, 0], rng))


# The first four models have each kind of head between them.
@pytest.mark.parametrize("name", by_backend(HEADS, list(HEADS)[:4], torch=["din"]))
def test_every_model_trains_every_part_and_reloads(name, rng, tmp_path):
    ranker = ki.models.MODELS[name](SCHEMA, **SMALL, task_head=HEADS[name], cross_layers=2)
    model = ki.models.Recommender(ranker)
    randomise(model, rng, 0.2)
    inputs, labels = batch(model, rng), rng.integers(-1, 2, (4, 4, 3)).astype("float32")
    before = [to_numpy(weight) for weight in model.trainable_weights]
    eager = keras.config.backend() == "tensorflow"
    model.compile(keras.optimizers.SGD(0.01), ki.losses.LogLoss(), run_eagerly=eager)
    model.train_on_batch(inputs | {SLOTS: SHOWN_IN}, labels)
    pairs = zip(model.trainable_weights, before, strict=True)
    still = [w.path for w, earlier in pairs if np.array_equal(to_numpy(w), earlier)]
    assert [path for path in still if "head/" in path or "cross" in path or "calib" in path] == []

    logits = to_numpy(model(inputs))
    assert logits.shape == (4, 4, 3)
    dearer = inputs | {"candidate_price": inputs["candidate_price"] + np.eye(4, dtype="float32")}
    assert np.array_equal((to_numpy(model(dearer)) != logits).any(-1), np.eye(4))
    model.save(tmp_path / "model.keras")
    assert_close(keras.saving.load_model(tmp_path / "model.keras", compile=False)(inputs), logits)


@pytest.mark.parametrize("head", ["shared", "esmm"])
def test_the_loss_is_that_of_the_log(head, rng):
    model = ki.models.Pooling(SCHEMA, **SMALL, task_head=head)
    randomise(model, rng, 0.2)
    inputs = {n: v[:, :1] if n.startswith("cand") else v for n, v in batch(model, rng).items()}
    labels = np.array([[1, 1, -1], [0, 1, 0], [1, 0, 1], [-1, 0, 1]], "float32")
    weights, slots = np.array([1, 2, 0.5, 1], "float32"), np.array([0, 2, 1, 3], "int32")
    model.compile(loss=ki.losses.LogLoss())
    given = inputs | {SLOTS: slots[:, None]}, labels[:, None], weights[:, None]
    found = model.test_on_batch(*given)

    table = 10 * to_numpy(calibration_of(model).by_slot)
    p = expit(to_numpy(model(inputs))[:, 0] + table[slots] - table[0])
    if head == "esmm":
        p[:, 1:] *= p[:, :1]
        labels[1, 1], labels[3, 1:] = 0, -1
    p[:, 0] = p[:, 0] / (p[:, 0] + 0.25 * (1 - p[:, 0]))  # A quarter of the negatives is logged.
    losses = -np.log(np.where(labels > 0, p, 1 - p)) * (labels >= 0)
    losses[:, 1:] *= np.array([1, 4, 1, 1])[:, None] / 1.75
    assert found == pytest.approx(np.mean(weights * (losses @ [1, 1.5, 2])), 1e-4)


def test_outcome_counts():
    labels, real = np.array([[1, 0, np.nan, 1]] * 2), np.arange(4) < np.array([[3], [0]])
    smoothed = (1.25 + 3 * 0.25) / (3 + 3)
    expected = [[np.log(4), np.log(smoothed / (1 - smoothed) * 3)], [0, 0]]
    assert_close(OutcomeCounts([0.25])([labels], real), np.array(expected))


@pytest.mark.every_case("jax", "torch")
def test_the_towers_of_a_calibrated_model_multiply_to_its_logit(rng, tmp_path):
    schema = ctr_schema(tasks=SCHEMA.tasks[:1], candidate_features=(), history_labels=())
    model = ki.models.STAMP(schema, **SMALL)
    calibration_of(model).slope.assign([0.5])
    inputs = model_inputs(model, raw_request(schema, [6, 0], rng))
    ki.models.user_tower(model).save(tmp_path / "tower.keras")
    tower = keras.saving.load_model(tmp_path / "tower.keras")
    users = to_numpy(tower({name: inputs[name] for name in tower.input}))
    items = to_numpy(ki.models.item_tower(model)(inputs["candidates"].ravel())).reshape(2, 4, -1)
    assert_close(np.einsum("bd,bcd->bc", users, items), model(inputs))


@pytest.mark.once
def test_what_a_model_cant_have():
    single = dataclasses.replace(SCHEMA, tasks=SCHEMA.tasks[:1])
    with pytest.raises(ki.InputError, match="task_head=ple needs several labels"):
        ki.models.DIN(single, task_head="ple")
    with pytest.raises(ki.InputError, match=r"no towers.*candidate features"):
        ki.models.user_tower(ki.models.STAMP(single, **SMALL))
    with pytest.raises(ki.InputError, match="needs 'candidate_price'"):
        ki.encode_request(SCHEMA, {"history": [["i1"]], "candidates": [["i2"]]})
