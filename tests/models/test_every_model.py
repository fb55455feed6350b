"""The suite that every entry in the model table passes on every backend, as does a `Recommender`.

By default TensorFlow runs the cheap checks for every model, and the costly ones for a few. JAX and
PyTorch run a few cases of what depends on the backend. `--every-case` runs the rest.
"""

import dataclasses
import functools
import importlib.util
import json

import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import keras_interest as ki
from keras_interest.data.schema_growing import with_items
from keras_interest.models.parts.inspecting import dot_head_of
from keras_interest.models.transforms.attention import scoring_attention
from keras_interest.models.transforms.growing import carry_over
from keras_interest.settings.declarations import space_of
from tests.helpers import (
    SMALL,
    assert_close,
    attends,
    by_backend,
    model_inputs,
    randomise,
    raw_request,
    rotating_schema,
    run_python,
    to_numpy,
)


def recommender(schema, **options):
    """DIN with its default retriever. Both count in the score."""
    model = ki.models.Recommender(ki.models.DIN(schema, **options))
    model.mixer.ranker_weight.assign(0.5)
    return model


BUILDERS = {**ki.models.MODELS, "recommender": recommender}
ALL = list(dict.fromkeys(["din", *BUILDERS]))
# One with both stages, and one with a loop.
BOTH, LOOP = ["recommender"], ["dien"]
SCHEMAS = {name: rotating_schema(n) for n, name in enumerate(ALL)}
ITEMS = SCHEMAS["din"].items
LABELS = np.tile([1.0, 0, 0, 0], (4, 1)).astype("float32")
LENGTHS = [6, 3, 1, 0]
TECHNIQUES = {
    "time_decay": True,
    "embedding_l2": 1e-3,
    "embedding_max_norm": 3.0,
    "adversarial_epsilon": 0.1,
}
# For a few steps, TensorFlow is faster without a graph.
EAGER = keras.config.backend() == "tensorflow"


def build(name, **options):
    return BUILDERS[name](SCHEMAS[name], **SMALL, user_id=True, **options)


def batch(model, lengths=LENGTHS, seed=0):
    request = raw_request(ki.models.schema_of(model), lengths, np.random.default_rng(seed))
    return model_inputs(model, request)


def per_event(inputs):
    return [name for name in inputs if name.startswith("history")]


@functools.cache
def randomised(name):
    """The model, with random weights and with statistics from one batch."""
    keras.utils.set_random_seed(0)
    model = build(name)
    randomise(model, np.random.default_rng(0), 0.2)
    model(batch(model), training=True)
    return model


def models(tensorflow=ALL, jax=(), torch=()):
    """Run a test for every model. By default, each backend takes only those that are named."""
    return pytest.mark.parametrize("name", by_backend(ALL, tensorflow, jax, torch))


@pytest.fixture
def model(name):
    return randomised(name)


@models(jax=BOTH + LOOP, torch=BOTH + LOOP)
@given(places=st.permutations(range(9)), seed=st.integers(0, 99))
def test_the_place_and_content_of_padding_dont_matter(name, places, seed):
    model = randomised(name)
    inputs, places = batch(model), sorted(places[:6])
    padded = dict(inputs)
    noise = batch(model, [6] * 4, seed)
    for key in per_event(inputs):
        padded[key] = noise[key][:, [0, 1, 2, 3, 4, 5, 0, 1, 2]] * (key != "history")
        for row, length in enumerate(LENGTHS):
            padded[key][row, places[:length]] = inputs[key][row, :length]
    assert_close(model.predict_on_batch(padded), model.predict_on_batch(inputs))


@pytest.mark.once
@models()
def test_other_rows_and_candidates_dont_matter(model):
    inputs = batch(model)
    alone = {key: value[1:2] for key, value in inputs.items()}
    alone["candidates"] = np.array([[inputs["candidates"][1, 2], 0]])
    assert_close(model.predict_on_batch(alone)[0, 0], model.predict_on_batch(inputs)[1, 2])


@pytest.mark.once
@models()
def test_every_input_matters(model):
    inputs = batch(model, [6] * 4)
    scores = model.predict_on_batch(inputs)
    for key, value in inputs.items():
        changed = model.predict_on_batch(inputs | {key: np.roll(value, 1, axis=0)})
        assert np.abs(changed - scores).max() > 1e-5, key


@pytest.mark.parametrize("width", [0, 1])
@models(jax=BOTH, torch=BOTH + LOOP)
def test_users_without_history_fall_back_on_profile_and_item(model, width):
    inputs = batch(model, [0] * 4)
    inputs |= {key: inputs[key][:, :width] for key in per_event(inputs)}
    inputs["candidates"] = np.tile([2, 3, 4], (4, 1))
    scores = model.predict_on_batch(inputs)
    assert np.isfinite(scores).all()
    assert np.ptp(scores, axis=0).min() > 1e-5
    assert np.ptp(scores, axis=1).min() > 1e-5


@models(jax=BOTH, torch=BOTH + LOOP)
def test_ids_outside_the_tables_are_unknown(model):
    inputs = batch(model)
    unknown = inputs | {key: np.ones_like(inputs[key]) for key in ("history", "candidates", "user")}
    outside = inputs | {key: unknown[key] * 10**6 for key in ("history", "candidates", "user")}
    assert_close(model.predict_on_batch(outside), model.predict_on_batch(unknown))


@pytest.mark.once
@models()
def test_one_item_table_and_no_training_only_input(model, name):
    assert [w.shape for w in model.trainable_weights].count((ITEMS.size, 8)) == 1
    assert set(model.input) <= {
        "history",
        "candidates",
        "user",
        "history_age",
        *SCHEMAS[name].feature_inputs,
    }


@pytest.mark.once
@models()
def test_attention_can_be_seen(model):
    if not attends(model):
        with pytest.raises(ValueError, match="no attention"):
            ki.models.attention_of(model)
        return
    inputs = batch(model)
    inputs |= {"history_age": np.zeros((4, 6), "float32")} if "history_age" in inputs else {}
    weights = ki.models.attention_of(model).predict_on_batch(inputs)
    np.testing.assert_array_equal(weights != 0, np.repeat(inputs["history"][:, None] != 0, 4, 1))
    if scoring_attention(model).relative:
        assert weights.min() >= 0
        assert weights.sum(axis=2).max() < 1 + 1e-5


@models(jax=["bst"], torch=["bst"])
def test_equal_and_out_of_order_times_give_finite_scores(model):
    inputs = batch(model, [6] * 4)
    ages = np.array(
        [[0] * 6, [9e3] * 6, [0, 9e3, 5, 1e9, 1e9, 7], [-5, 0, 3e38, 1, 1, 2]], "float32"
    )
    inputs |= {"history_age": ages} if "history_age" in inputs else {}
    assert np.isfinite(model.predict_on_batch(inputs)).all()


@pytest.mark.once
@models()
def test_shared_candidates_score_as_each_rows_own_do(model, name):
    assert bool(dot_head_of(model)) == ("shared_negatives" in space_of(BUILDERS[name]))
    if dot_head_of(model):
        inputs = batch(model)
        one, each = (inputs | {"candidates": inputs["candidates"][rows]} for rows in ([0], [0] * 4))
        assert_close(model(one), model.predict_on_batch(each))


@pytest.mark.once
@models(BOTH + LOOP)
def test_two_models_combine(model, name):
    other, inputs = build(name), batch(model)
    other.name = "other"
    both = keras.Model(model.input, model(model.input) + other(model.input))
    assert_close(both(inputs), model(inputs) + other(inputs))


@models([*BOTH, *LOOP, "bst", "sim", "sasrec"], torch=BOTH)
def test_with_every_technique_each_weight_trains_and_empty_histories_do_no_harm(name):
    model = build(name, unknown_rate=0.3, **TECHNIQUES)
    assert "history_age" in model.input
    model.compile(
        keras.optimizers.SGD(1.0, global_clipnorm=5), ki.losses.LogLoss(), run_eagerly=EAGER
    )
    unknown_row = to_numpy(model.get_layer("items").ids.table.embeddings)[1]
    columns = {id(column) for column in model.get_layer("items").columns}
    learned = (
        w
        for w in model.weights
        if id(w) not in columns and w.name not in ("counts", "true", "ranker_weight")
    )
    before = [(w, to_numpy(w)) for w in learned]
    for lengths in ([6, 6, 3, 1], [6, 6, 3, 1], [0] * 4, [1] * 4):
        assert np.isfinite(model.train_on_batch(batch(model, lengths), LABELS))
    assert [w.path for w, old in before if np.array_equal(to_numpy(w), old)] == []
    assert all(np.isfinite(to_numpy(w)).all() for w in model.weights)
    assert (to_numpy(model.get_layer("items").ids.table.embeddings)[1] != unknown_row).all()


@pytest.fixture
def tracing(name, quick_compiler):
    if keras.config.backend() != "torch":
        yield
        return
    import torch

    # Keras's RNNs break the graph, but DIN has none.
    with torch._dynamo.error_on_graph_break(name in ("din", "recommender")):
        yield


@pytest.mark.usefixtures("tracing")
@models(BOTH + LOOP, jax=BOTH + LOOP, torch=BOTH)
def test_learns_from_the_history_under_jit(name):
    """The positive is the history's one item, so nothing else can tell it."""
    rng, parity = np.random.default_rng(0), ki.MultiValued("parity", ki.Vocabulary("01"), 1)
    table = {"parity": parity.encode(list("01" * 4))}
    schema = ki.Schema(ki.Vocabulary(range(8)), [parity], table, max_history=3, has_times=True)
    model = BUILDERS[name](schema, **SMALL, embedding_dropout=0.0, unknown_rate=0.0)
    candidates = 2 + rng.permuted(np.tile(np.arange(8), (512, 1)), axis=1)[:, :4]
    history = candidates[:, :1] * [1, 1, 0]
    inputs = {"history": history, "candidates": candidates, "history_age": history * 0.0}
    inputs, labels = {key: inputs[key] for key in model.input}, np.tile(LABELS, (128, 1))
    model.compile(
        keras.optimizers.Adam(0.03, global_clipnorm=5),
        ki.losses.SampledSoftmax(),
        metrics=[ki.metrics.HitRate(1)],
        jit_compile=True,
    )
    curve = model.fit(inputs, labels, batch_size=64, epochs=8, verbose=0).history["hr_at_1"]
    assert model.jit_compile
    assert curve[-1] > 0.9


@pytest.mark.once
@pytest.mark.parametrize(
    ("name", "adversarial"),
    [
        pytest.param(name, adversarial, marks=() if name in usual else pytest.mark.every_case)
        for adversarial, usual in [(False, BOTH + LOOP), (True, BOTH)]
        for name in ALL
    ],
)
def test_xla_takes_a_step_of_free_shapes(name, adversarial):
    """TensorFlow compiles such a step wherever there is a GPU."""
    import tensorflow as tf

    keras.config.set_dtype_policy("float32" if adversarial else "mixed_float16")
    options = {"adversarial_epsilon": 0.1} if adversarial else {"sparse_rows": 10}
    kind = ki.Categorical("kind", ki.Vocabulary("a"))
    schema = ki.Schema(ITEMS, [kind], {"kind": np.full(20, 2)}, has_times=True)
    model = BUILDERS[name](schema, **SMALL, **options)
    model.compile("adam", ki.losses.SampledSoftmax())
    model.optimizer.build(model.trainable_variables)
    data = batch(model), LABELS
    specs = tf.nest.map_structure(lambda x: tf.TensorSpec([None] * x.ndim, x.dtype), data)
    step = tf.function(model.train_step, jit_compile=True, input_signature=[specs])
    lowered = step.experimental_get_compiler_ir(tf.nest.map_structure(tf.constant, data))
    # A loop over a batch's ids would start a GPU's kernels once for each.
    recurrent = any(isinstance(layer, keras.layers.RNN) for layer in model._flatten_layers())
    assert (" while(" in lowered(stage="hlo")) == recurrent


@pytest.mark.parametrize(
    "policy", ["mixed_float16", pytest.param("mixed_bfloat16", marks=pytest.mark.once)]
)
@models(BOTH + LOOP, jax=BOTH, torch=BOTH)
def test_mixed_precision(model, name, policy):
    keras.config.set_dtype_policy(policy)
    half, inputs = build(name), batch(model)
    half.set_weights(model.get_weights())
    assert half.output.dtype == "float32"
    # Rounding errors follow the size of the terms that are summed, not of each result.
    expected = to_numpy(model(inputs))
    largest = np.abs(expected).max()
    assert_close(half.predict_on_batch(inputs) / largest, expected / largest, 0.03)
    half.compile("sgd", ki.losses.SampledSoftmax(), run_eagerly=EAGER)
    assert np.isfinite([half.train_on_batch(inputs, LABELS) for _ in range(2)]).all()
    assert all(np.isfinite(to_numpy(w)).all() for w in half.weights)


@pytest.mark.once
@models(BOTH + LOOP + ["two-tower"])
def test_saves_with_its_schema(model, name, tmp_path):
    model.save(tmp_path / "model.keras")
    loaded, inputs = keras.saving.load_model(tmp_path / "model.keras"), batch(model)
    assert loaded.input.keys() == model.input.keys()
    assert_close(loaded(inputs), model(inputs))
    schema = ki.models.schema_of(loaded)
    assert schema.get_config() == SCHEMAS[name].get_config()
    for key, values in SCHEMAS[name].item_table.items():
        np.testing.assert_array_equal(schema.item_table[key], values)


@pytest.mark.once
@models()
def test_views_of_a_model_from_another_process_get_names_of_their_own(name):
    keras.utils.clear_session(free_memory=False)  # Keras numbers its names from 0 in each process.
    model = build(name)
    views = {"ensemble": lambda model: ki.models.Ensemble([model, model])}
    if scoring_attention(model):
        views["attention"] = ki.models.attention_of
    if dot_head_of(model):
        views |= {"user": ki.models.user_tower, "item": ki.models.item_tower}
    for view in views.values():
        keras.utils.clear_session(free_memory=False)
        assert set(map(id, view(model).weights)) <= set(map(id, model.weights))


@pytest.mark.once
@models()
def test_on_a_grown_schema_new_ids_score_as_unknown_ones_did(model, name):
    schema = with_items(SCHEMAS[name], ki.Vocabulary([*ITEMS.values, "new"]))
    schema = dataclasses.replace(schema, item_counts=np.arange(21, 0, -1))
    grown = BUILDERS[name](schema, **SMALL, user_id=True)
    carry_over(model, grown)
    inputs = batch(model)
    inputs["candidates"][:, 0] = inputs["history"][0, 0] = ITEMS.size
    assert_close(grown(inputs), model(inputs))


@pytest.mark.once
@models()
def test_a_clone_keeps_the_item_table(model, name):
    table = ki.models.schema_of(keras.models.clone_model(model)).item_table
    np.testing.assert_equal(dict(table), dict(SCHEMAS[name].item_table))


LOAD_ELSEWHERE = """
import json, os, sys
sys.modules["duckdb"] = None  # Importing it now fails.
if os.environ["KERAS_BACKEND"] != "tensorflow":
    sys.modules["tensorflow"] = None
import keras, keras_interest, numpy as np
scores = [
    keras.saving.load_model(path + ".keras").predict_on_batch(dict(np.load(path + ".npz"))).tolist()
    for path in sys.argv[1:]
]
print(json.dumps(scores))
"""


@pytest.mark.every_case("torch")
def test_loads_on_another_backend_without_tensorflow_or_duckdb(request, tmp_path):
    names = ALL if request.config.getoption("--every-case") else BOTH + LOOP
    saved = {name: randomised(name) for name in names}
    for name, model in saved.items():
        model.save(tmp_path / f"{name}.keras")
        np.savez(tmp_path / f"{name}.npz", **batch(model))
    other = {"tensorflow": "jax", "jax": "torch", "torch": "tensorflow"}[keras.config.backend()]
    if importlib.util.find_spec(other) is None:
        pytest.skip(f"{other} isn't installed")
    paths = [tmp_path / name for name in saved]
    result = json.loads(run_python("-c", LOAD_ELSEWHERE, *paths, backend=other))
    for model, scores in zip(saved.values(), result, strict=True):
        assert_close(np.array(scores), model(batch(model)))
