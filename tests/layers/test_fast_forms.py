"""Each faster form agrees with its plain one, and empty batches have clean gradients."""

import keras
import numpy as np
import pytest
from keras import ops

import keras_interest as ki
from keras_interest import layers

on_tensorflow = pytest.mark.skipif(keras.config.backend() != "tensorflow", reason="its own forms")


def assert_close(ours, plain):
    for a, b in zip(*map(keras.tree.flatten, (ours, plain)), strict=True):
        a, b = ops.convert_to_numpy(a), ops.convert_to_numpy(b)
        assert a.shape == b.shape
        np.testing.assert_allclose(a, b, 0, 1e-4 * np.abs(b).max(initial=1), equal_nan=False)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def with_gradients(function, x, weights):
    """On TensorFlow: the result, and the gradients of a random projection of it."""
    import tensorflow as tf

    with tf.GradientTape() as tape:
        tape.watch([x] if x.dtype.is_floating else [])
        y = function(x)
        total = tf.reduce_sum(y * tf.random.stateless_normal(tf.shape(y), [1, 2]))
    sources = [*weights, x] if x.dtype.is_floating else weights
    return y, list(map(tf.convert_to_tensor, tape.gradient(total, sources)))


def compiled_parts(function):
    library = function.graph.as_graph_def().library.function
    return sum("_XlaMustCompile" in part.attr for part in library)


@on_tensorflow
def test_dice_and_its_gradient_are_the_formula_at_any_number_of_rows():
    import tensorflow as tf

    dice = layers.Dice()
    dice.build((None, 40))
    dice.alpha.assign(normal(40))

    def plain(x, real):
        mean, variance = tf.nn.moments(x[real], 0)
        return dice._gated(tf.where(real[:, None], x, 0), mean, variance)

    @tf.function(input_signature=[tf.TensorSpec([None, 40]), tf.TensorSpec([None], bool)])
    def traced(x, real):
        return with_gradients(lambda x: dice(x, mask=real, training=True), x, [dice.alpha])

    for rows in (30, 4096, 5001):
        real = np.arange(rows) % 3 > 0
        x = tf.constant(np.where(real[:, None], 3 + normal(rows, 40), np.nan))
        expected = with_gradients(lambda x, real=real: plain(x, real), x, [dice.alpha])
        assert_close(traced(x, real), expected)
    # Without a real row there are no moments, and the formula's every term is zero.
    for rows in (0, 30, 4096):
        zeros = np.zeros((rows, 40))
        found = traced(tf.fill((rows, 40), np.nan), np.zeros(rows, bool))
        assert_close(found, (zeros, [np.zeros(40), zeros]))


@on_tensorflow
def test_predictions_are_fused_and_a_call_that_could_be_exported_is_not():
    import tensorflow as tf

    given = keras.Input((None, 40))
    model = ki.models.Ranker(given, layers.Dice()(given))
    model.set_weights([normal(40), normal(40, seed=1), 1 + normal(40) ** 2, np.ones(())])
    x = normal(3, 1667, 40)
    assert_close(model.predict_on_batch(x), model(x))
    parts = (tf.function(f).get_concrete_function(x) for f in (model.predict_step, model))
    assert list(map(compiled_parts, parts)) == [1, 0]
    # Where the shape varies, the rows are padded.
    step = tf.function(model.predict_step).get_concrete_function(tf.TensorSpec([None, None, 40]))
    assert compiled_parts(step) == 1
    for part in (x, x[:1, :30], x[:0]):
        assert_close(step(part), model(part))


@pytest.mark.parametrize("share", [0, 0.1, 1])
def test_training_skips_empty_sessions_with_the_same_result(share):
    encoder, x = layers.SessionEncoder(heads=2), normal(9, 3, 4, 8)
    real = np.random.default_rng(0).random((9, 3, 4)) < share
    assert_close(encoder(x, real, training=True), encoder(x, real))


@on_tensorflow
def test_empty_sessions_have_the_same_gradients_in_a_graph():
    import tensorflow as tf

    encoder = layers.SessionEncoder(heads=5, hidden_dim=8)
    encoder.build((None, 3, 4, 32))
    encoder.set_weights([normal(*w.shape, seed=n) / 2 for n, w in enumerate(encoder.weights)])

    def step(x, real, training=True):
        return with_gradients(lambda x: encoder(x, real, training=training), x, encoder.weights)

    specs = tf.TensorSpec([None, 3, 4, 32]), tf.TensorSpec([None, 3, 4], bool)
    traced = tf.function(step).get_concrete_function(*specs)
    for rows, share in [(1, 1), (2, 0), (70, 0.3)]:
        real = tf.constant(np.random.default_rng(0).random((rows, 3, 4)) < share)
        x = tf.where(real[..., None], normal(rows, 3, 4, 32), np.nan)
        assert_close(traced(x, real), step(x, real, training=False))  # That skips no session.
    y, gradients = traced(x[:0], real[:0])
    assert y.shape == (0, 3, 32)
    assert not any(np.any(gradient) for gradient in gradients)


@on_tensorflow
def test_a_gru_skips_padding_in_a_graph_too():
    import tensorflow as tf

    gru = layers.InterestExtractor(3, bidirectional=True)
    gru.build((None, None, 5))
    gru.set_weights([normal(*w.shape, seed=n) for n, w in enumerate(gru.weights)])

    def step(x, real):
        return with_gradients(lambda x: gru(x, mask=real, training=True), x, gru.weights)

    specs = tf.TensorSpec([None, None, 5]), tf.TensorSpec([None, None], bool)
    traced = tf.function(step).get_concrete_function(*specs)
    real = tf.constant([[1, 1, 1, 1], [0, 1, 0, 1], [1, 0, 0, 0], [0, 0, 0, 0]]) > 0
    x = tf.where(real[..., None], normal(4, 4, 5), np.nan)
    for rows in (slice(None), slice(3, None)):
        assert_close(traced(x[rows], real[rows]), step(x[rows], real[rows]))


@on_tensorflow
def test_rows_are_rounded_up_to_few_numbers():
    from keras_interest.layers._fast.fused_rows import rounded_up

    counts = np.arange(4096, 16_384, 37, dtype=np.int32)
    rounded = np.array([rounded_up(count) for count in counts])
    assert set(rounded) == {4096, 6144, 8192, 12_288, 16_384}
    assert ((counts <= rounded) & (rounded < counts * 1.5)).all()
    assert [int(rounded_up(np.int32(count))) for count in (0, 3, 7, 9)] == [0, 3, 8, 12]


@on_tensorflow
@pytest.mark.parametrize("pool", [False, True])
def test_a_batch_without_ids_leaves_a_table_no_stale_gradient(pool):
    import tensorflow as tf

    embed = layers.IdEmbedding(9, 4, unknown_rate=0, pool=pool)
    ids = tf.constant([[[2, 0, 2], [0, 0, 0]], [[8, 99, -1], [0, 0, 0]]])
    embed.build(ids.shape)

    def step(ids):
        return with_gradients(lambda ids: embed(ids, training=True), ids, embed.trainable_weights)

    traced = tf.function(step).get_concrete_function(tf.TensorSpec([None] * 3, tf.int32))
    # After a batch that has ids, so that unwritten memory would hold that one's gradient.
    for each in [ids, 0 * ids, ids, ids[:0], ids, ids[:, :0]] * 5:
        y, gradients = traced(each)
        assert_close((y, gradients), step(each))
        assert np.any(gradients[0]) == (each is ids)


@on_tensorflow
def test_positions_have_the_plain_gradient_with_events_and_without():
    import tensorflow as tf

    layer = layers.RecencyEmbedding(3)
    layer.build((None, None, 16))

    def step(x, real, training=True):
        return with_gradients(lambda x: layer(x, mask=real, training=training), x, layer.weights)

    specs = tf.TensorSpec([None, None, 16]), tf.TensorSpec([None, None], bool)
    traced = tf.function(step).get_concrete_function(*specs)
    for shape, share in [((2, 5), 0.6), ((2, 5), 0), ((2, 0), 0), ((0, 5), 0), ((2000, 5), 0)]:
        real = tf.constant(np.random.default_rng(0).random(shape) < share)
        x = tf.constant(normal(*shape, 16))
        assert_close(traced(x, real), step(x, real, training=False))


@on_tensorflow
def test_a_rankers_own_step_is_that_of_keras():
    schema = ki.Schema(ki.Vocabulary(range(300)), max_history=4)
    # Where an id repeats, Keras on TensorFlow would square each lookup's gradient, not their sum.
    ids = 2 + np.random.default_rng(0).permutation(32 * 7).reshape(32, 7).astype(np.int32)
    inputs = {"history": ids[:, :4], "candidates": ids[:, 4:]}
    labels = np.eye(3, dtype=np.float32)[ids[:, 0] % 3]

    def weights_after(kind):
        keras.utils.set_random_seed(0)
        plain = {"embedding_dropout": 0, "unknown_rate": 0, "position": "none", "shortlist": 0}
        built = ki.models.Pooling(schema, embedding_dim=8, head_activation="swish", **plain)
        model = kind(built.input, built.output)
        adam = ki.optimizers.AveragedAdam(0.01, weight_decay=0.5, global_clipnorm=1, epsilon=1e-3)
        model.compile(adam, ki.losses.SampledSoftmax())
        model.fit(inputs, labels, batch_size=8, epochs=2, shuffle=False, verbose=0)
        return model.get_weights()

    assert_close(weights_after(ki.models.Ranker), weights_after(keras.Model))


@on_tensorflow
def test_a_traced_step_of_large_tables_is_the_eager_one():
    kinds = ki.Categorical("kind", ki.Vocabulary("abc"))
    table = {"kind": kinds.encode(list("abc" * 3000))}
    schema = ki.Schema(ki.Vocabulary(range(9000)), [kinds], table)
    ids = np.random.default_rng(0).integers(0, 9002, (256, 51), np.int32)
    inputs, labels = {"history": ids[:, 1:], "candidates": ids[:, :1]}, ids[:, :1] % 2

    def weights_after(eagerly):
        keras.utils.set_random_seed(0)
        plain = {"embedding_dropout": 0, "unknown_rate": 0, "shortlist": 0, "head_units": [4]}
        model = ki.models.Pooling(schema, sparse_rows=9000, head_activation="swish", **plain)
        adam = ki.optimizers.AveragedAdam(0.01, weight_decay=0.5, global_clipnorm=1, epsilon=1e-3)
        model.compile(adam, ki.losses.LogLoss(), run_eagerly=eagerly)
        model.fit(inputs, labels, batch_size=128, epochs=2, shuffle=False, verbose=0)
        return model.get_weights()

    assert_close(weights_after(False), weights_after(True))


@pytest.mark.parametrize(("normalize_first", "weighting"), [(True, "relu"), (False, "softmax")])
def test_few_queries_attend_without_projecting_the_events(normalize_first, weighting, monkeypatch):
    block = layers.TransformerBlock(2, normalize_first=normalize_first, weighting=weighting)
    history, candidates, bias = 1 + normal(3, 5, 8), normal(3, 2, 8, seed=1), normal(3, 5, seed=2)
    real = np.arange(5) < np.array([[5], [2], [0]])
    block.build(history.shape)
    block.set_weights([normal(*w.shape, seed=n) for n, w in enumerate(block.weights)])

    def results(training):
        options = {"mask": real, "attention_bias": bias, "training": training}
        return block(history, candidates, return_attention_scores=True, **options)

    plain = results(False)
    shapes, project = [], block.key.call
    monkeypatch.setattr(block.key, "call", lambda x, **_: shapes.append(x.shape) or project(x))
    assert_close(results(True), plain)
    assert list(map(tuple, shapes)) == [candidates.shape]
