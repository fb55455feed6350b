"""A `Recommender`: its parts, its hard negatives, its mix, and how its retriever learns."""

import keras
import numpy as np
import pytest
from scipy.special import logsumexp, softmax

import keras_interest as ki
from keras_interest.models import Recommender
from keras_interest.models.composed.joint_pass import draw
from keras_interest.optimizers.row_sparse import RowSparse
from keras_interest.schema.inputs import ALLOWED, EXPECTED_COUNTS, QUANTILES
from keras_interest.settings.sampling import Sampling
from tests.helpers import (
    SMALL,
    SMALL_TEXT,
    assert_close,
    by_backend,
    ctr_schema,
    model_inputs,
    randomise,
    raw_request,
    rich_schema,
    to_numpy,
)

SOURCES = ["shared", "in-batch"]
JOINT = Sampling("in-batch", 70, "softmax", drawn=3)


def unmoved(before):
    """The weights that training left as they were. A softmax ignores the head's last bias."""
    still = (weight for weight, old in before if np.array_equal(to_numpy(weight), old))
    return [w.path for w in still if not (w.path.startswith("head/") and tuple(w.shape) == (1,))]


@pytest.mark.parametrize("columns", by_backend([5, 64, 150], [5, 64, 150], [150], [5, 64, 150]))
def test_draws_follow_the_softmax_of_the_allowed_columns(columns, rng):
    logits, allowed = (
        rng.normal(0, 2, (3, columns)).astype("float32"),
        rng.random((3, columns)) < 0.7,
    )
    allowed[:2, 1], allowed[2] = True, False
    count = 4000
    quantiles = np.tile((np.arange(count) + 0.5) / count, (3, 1)).astype("float32")
    quantiles[:, [0, -1]] = 1e-30, 1
    given = map(keras.ops.convert_to_tensor, (logits, allowed, quantiles))
    drawn, shares = map(to_numpy, draw(*given))
    for row in range(2):
        expected = softmax(np.where(allowed[row], logits[row], -np.inf))
        columns_drawn = drawn[row].astype(int)
        assert allowed[row, columns_drawn].all()
        np.testing.assert_allclose(
            np.bincount(columns_drawn, minlength=columns), count * expected, atol=2.01
        )
        np.testing.assert_allclose(shares[row], expected[columns_drawn], 1e-4)
    assert not shares[2].any()
    assert drawn.max() < columns


@pytest.mark.parametrize("source", by_backend(SOURCES, SOURCES, torch=["in-batch"]))
def test_the_rankers_softmax_estimates_the_one_over_all_candidates(source, small_shop, rng):
    data = ki.data.split(ki.data.read_events(*small_shop), batch_size=8, max_history=4)
    model = Recommender(ki.models.DIN(data.schema, **SMALL, temperature=0.3))
    randomise(model, rng, 0.1)
    batch, labels = data.training_batches(Sampling(source, 40, "softmax", drawn=3000))[1]
    assert (np.diff(batch[QUANTILES]) >= 0).all()
    np.testing.assert_array_equal(batch[ALLOWED], labels == 0)

    found = model(batch, training=False)
    each = {"history": batch["history"], "candidates": np.repeat(batch["candidates"], 8, axis=0)}
    assert_close(found.retriever, model.retriever(each), 1e-4)
    assert_close(found.ranker[:, 0], np.diag(to_numpy(model(each))), 1e-4)
    whole = to_numpy(model(each)) - np.log(batch.get(EXPECTED_COUNTS, 1))
    np.testing.assert_array_equal(to_numpy(found.labels), np.tile(np.eye(3001)[0], (8, 1)))
    # The retriever's odds are far from the ranker's, so the sums agree only by the correction.
    rest = logsumexp(np.where(labels == 0, whole, -np.inf), axis=1)
    np.testing.assert_allclose(logsumexp(to_numpy(found.ranker)[:, 1:], axis=1), rest, atol=0.03)


@pytest.mark.once
def test_the_score_mixes_the_ranker_with_a_product_of_towers(rng):
    model = Recommender(ki.models.DIN(rich_schema(), **SMALL), shortlist=7)
    randomise(model, rng, 0.2)
    inputs = model_inputs(model, raw_request(rich_schema(), [6, 1, 0], rng))
    retriever, size = model.retriever, model.shortlist
    users = ki.models.user_tower(retriever)
    vectors = to_numpy(users({name: inputs[name] for name in users.input}))
    items = to_numpy(ki.models.item_tower(retriever)(inputs["candidates"].ravel())).reshape(
        3, 4, -1
    )
    alone = to_numpy(model.ranker(inputs))
    assert_close(model(inputs), alone)
    model.mixer.ranker_weight.assign(0.25)
    assert_close(model(inputs), 0.25 * alone + 0.75 * np.einsum("bd,bcd->bc", vectors, items))
    assert size == 7
    ensemble = ki.models.Ensemble([ki.models.STAMP(rich_schema(), **SMALL), model])
    assert (ensemble.retriever, ensemble.shortlist) == (retriever, 7)


@pytest.mark.once
def test_the_retriever_reads_the_latest_fifty_events(rng):
    model = Recommender(ki.models.DIN(ki.Schema(ki.Vocabulary(range(20)), max_history=60), **SMALL))
    history = np.tile(rng.integers(3, 22, 60), (3, 1))
    history[1, 9] = history[2, 10] = 2
    logits = to_numpy(model.retriever({"history": history, "candidates": history[:, -4:]}))
    assert (np.abs(logits[1:] - logits[0]).max(axis=1) > 1e-5).tolist() == [False, True]


@pytest.mark.parametrize(
    ("name", "sampling"),
    [
        ("din", JOINT),
        ("hstu", Sampling("in-batch", 70, "softmax", in_windows=True)),
    ],
)
@pytest.mark.usefixtures("quick_compiler")
def test_a_batch_that_shares_its_candidates_trains_every_weight_under_jit(
    name, sampling, small_shop, request
):
    """TensorFlow compiles its step wherever there is a GPU."""
    log = ki.data.read_events(*small_shop)
    data = ki.data.split(log, batch_size=64, max_history=8, group_by_length=False)
    model = Recommender(ki.models.MODELS[name](data.schema, **SMALL, sparse_rows=0))
    before = [(weight, to_numpy(weight)) for weight in model.trainable_weights]
    # PyTorch takes 20 seconds to trace either.
    rare = (keras.config.backend(), name) == ("torch", "hstu")
    jit = request.config.getoption("--every-case") or not rare
    model.compile("adam", ki.losses.SampledSoftmax(), jit_compile=jit)
    history = model.fit(data.training_batches(sampling), steps_per_epoch=2, verbose=0).history
    assert np.isfinite(history["loss"]).all()
    assert unmoved(before) == []


# Each variant's dtype policy, builder and options.
VARIANTS = {
    "sparse": ("float32", "din", {"sparse_rows": 1}),
    "adversarial": ("float32", "din", {"adversarial_epsilon": 0.1}),
    "mixed_float16": ("mixed_float16", "din", {}),
    "text": ("float32", "din", {"text": True, "text_blocks": 0} | SMALL_TEXT),
    "embedding_l2": ("float32", "din", {"embedding_l2": 0.1}),
    "dien": ("float32", "dien", {}),
    "loaded": ("float32", "din", {}),
}


def variant_of(variant, shop, folder, **options):
    """Return that variant of a `Recommender`, and a batch for its joint pass."""
    policy, name, own = VARIANTS[variant]
    log = ki.data.read_events(*shop, text=variant == "text")
    data = ki.data.split(log, batch_size=16, max_history=4, group_by_length=False)
    keras.config.set_dtype_policy(policy)
    model = Recommender(ki.models.MODELS[name](data.schema, **SMALL, **own | options))
    randomise(model, np.random.default_rng(0), 0.1)
    assert (model.get_layer("items").text_encoder is not None) == (variant == "text")
    if variant == "loaded":
        model.save(folder / "model.keras")
        model = keras.saving.load_model(folder / "model.keras")
    return model, next(batch for batch in data.training_batches(JOINT) if len(batch[1]) == 16)


@pytest.mark.parametrize(
    "variant", by_backend(VARIANTS, VARIANTS, ["sparse", "adversarial"], VARIANTS)
)
def test_the_joint_pass_scores_as_the_parts_do_and_trains_them(variant, small_shop, tmp_path):
    model, (batch, labels) = variant_of(variant, small_shop, tmp_path)
    found = model(batch, training=False)
    each = {"history": batch["history"], "candidates": np.repeat(batch["candidates"], 16, axis=0)}
    tolerance = 0.03 if variant == "mixed_float16" else 1e-4
    assert_close(found.retriever, model.retriever(each), tolerance)
    assert_close(found.ranker[:, 0], np.diag(to_numpy(model.ranker(each))), tolerance)

    before = [(weight, to_numpy(weight)) for weight in model.trainable_weights]
    optimizer = keras.optimizers.Adam()
    if variant == "mixed_float16":  # At the default scale, the first steps overflow.
        optimizer = keras.optimizers.LossScaleOptimizer(optimizer, initial_scale=16.0)
    eager = keras.config.backend() == "tensorflow"
    model.compile(optimizer, ki.losses.SampledSoftmax(), run_eagerly=eager)
    assert isinstance(model.optimizer, RowSparse) == (variant == "sparse")
    assert np.isfinite(model.train_on_batch(batch, labels))
    assert unmoved(before) == []
    assert all(np.isfinite(to_numpy(weight)).all() for weight in model.weights)


@pytest.mark.once
def test_the_joint_step_is_the_same_by_row_or_loaded_and_pays_penalties(small_shop, tmp_path):
    def first_step(variant, **options):
        still = {"embedding_dropout": 0.0, "unknown_rate": 0.0}
        model, batch = variant_of(variant, small_shop, tmp_path, **still, **options)
        model.compile("adam", ki.losses.SampledSoftmax(), run_eagerly=True)
        table = model.get_layer("items").ids.table.embeddings
        before = to_numpy(table)
        return float(model.train_on_batch(*batch)), np.sign(to_numpy(table) - before)

    plain, moves = first_step("sparse", sparse_rows=0)
    for loss, signs in map(first_step, ("sparse", "loaded")):
        assert loss == pytest.approx(plain, 1e-5)
        np.testing.assert_array_equal(signs, moves)
    assert first_step("adversarial")[0] > 2 * plain
    assert first_step("embedding_l2")[0] > plain
    penalised = first_step("loaded", embedding_l2=0.1)[0]
    assert penalised == pytest.approx(first_step("embedding_l2")[0], 1e-5)


@pytest.mark.once
def test_a_builder_returns_no_retriever_and_only_a_ranker_without_towers_gets_one():
    din = ki.models.DIN(rich_schema(), **SMALL)
    assert not any(isinstance(layer, ki.layers.TransformerBlock) for layer in din.layers)
    model = Recommender(din)
    assert (model.ranker, model.shortlist, model.input.keys()) == (din, 100, din.input.keys())
    assert model.retriever.get_layer("items") is din.get_layer("items")
    assert Recommender(ki.models.STAMP(ctr_schema(), **SMALL)).shortlist == 2000
    for ranker in (
        ki.models.STAMP(rich_schema(), **SMALL),
        ki.models.DIN(rich_schema(), **SMALL, shortlist=0),
    ):
        model = Recommender(ranker)
        assert (model.retriever, model.mixer, model.shortlist) == (None, None, 0)


@pytest.mark.once
@pytest.mark.parametrize("own", [False, True], ids=["default", "gru4rec"])
def test_the_parts_are_saved_by_name_and_once(own, rng, tmp_path):
    schema = ki.Schema(ki.Vocabulary(range(20)), max_history=6, has_times=True)
    retriever = ki.models.GRU4Rec(schema, **SMALL, time_decay=True) if own else None
    model = Recommender(ki.models.DIN(schema, **SMALL, sparse_rows=7), retriever, shortlist=9)
    randomise(model, rng, 0.2)
    model.mixer.ranker_weight.assign(0.4)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")

    request = raw_request(schema, [6, 2, 0], rng)
    for part in (lambda m: m, lambda m: m.ranker, lambda m: m.retriever):
        before, after = (part(m)(model_inputs(part(m), request)) for m in (model, loaded))
        assert_close(after, before)
    assert (loaded.shortlist, loaded.mixer.weight, loaded.sparse_rows) == (9, 0.4, 7)
    assert ("history_age" in loaded.input, "history_age" in loaded.ranker.input) == (own, False)
    assert len(loaded.weights) == len(model.weights)

    items = list(schema.items.values)
    given = {"history": items[:2]} | ({"history_time": [5, 9], "time": 10} if own else {})
    client = ki.serving.Client(ki.serving.export(loaded, tmp_path / "model"))
    best = np.sort(client.score(candidates=items, **given))[::-1]
    assert_close([score for _, score in client.recommend(k=20, **given)], best, 1e-4)


@pytest.mark.once
def test_a_ranker_from_another_process_gets_a_retriever_on_its_own_table(tmp_path):
    keras.utils.clear_session(free_memory=False)  # Keras numbers its names from 0 in each process.
    ki.models.BST(rich_schema(), **SMALL).save(tmp_path / "ranker.keras")
    keras.utils.clear_session(free_memory=False)
    ranker = keras.saving.load_model(tmp_path / "ranker.keras")
    model = Recommender(ranker)
    assert model.retriever.get_layer("items") is ranker.get_layer("items")
    assert model.input.keys() == ranker.input.keys()


@pytest.mark.once
def test_a_retriever_needs_towers():
    with pytest.raises(ValueError, match="must end in a `DotHead`"):
        Recommender(*(ki.models.Pooling(rich_schema(), **SMALL) for _ in range(2)))


@pytest.mark.once
@pytest.mark.parametrize("slate", [4, 1])
def test_under_stock_fit_the_retriever_learns_what_the_ranker_does(slate, rng):
    """The positive is the item after the history's one, which no untrained cosine favours."""
    schema = ki.Schema(ki.Vocabulary(range(8)), max_history=1)
    options = {"embedding_dim": 16, "head_units": (32,), "embedding_dropout": 0.0}
    model = Recommender(ki.models.Pooling(schema, **options))
    candidates = rng.permuted(np.tile(np.arange(8), (1024, 1)), axis=1)[:, :4]
    inputs = {"history": 2 + (candidates[:, :1] - 1) % 8, "candidates": 2 + candidates}
    rows = {"history": np.repeat(inputs["history"], 4 // slate, axis=0)}
    rows["candidates"] = inputs["candidates"].reshape(-1, slate)
    model.compile(keras.optimizers.Adam(0.02), "binary_crossentropy")
    labels = np.tile([1.0, 0, 0, 0], 1024).reshape(-1, slate)
    model.fit(rows, labels, batch_size=256 // slate, epochs=8, verbose=0)
    assert np.mean(to_numpy(model.retriever(inputs)).argmax(axis=1) == 0) > 0.95


@pytest.mark.once
@pytest.mark.usefixtures("untraced")
def test_the_shared_history_learns_from_the_retrievers_own_loss(small_shop):
    data = ki.data.split(ki.data.read_events(*small_shop), batch_size=64, max_history=8)
    x = ki.models.Wiring(data.schema, **SMALL)
    # This ranker reads no positions, so only the retriever can move them.
    model = Recommender(x.model(ki.layers.MaskedPooling()(x.history.items, x.history.mask)))
    (layer,) = (each for each in model.layers if isinstance(each, ki.layers.RecencyEmbedding))
    before = to_numpy(layer.embeddings)
    model.compile("adam", ki.losses.SampledSoftmax())
    model.train_on_batch(*data.training_batches(JOINT)[0])
    assert not np.array_equal(to_numpy(layer.embeddings), before)
