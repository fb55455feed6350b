import numpy as np
import pytest

from keras_interest import layers
from tests.helpers import assert_close, randomise, to_numpy
from tests.layers import reference


def unit(x):
    return x / np.linalg.norm(x, axis=-1, keepdims=True)


def attention_rows(pooling, states):
    hidden = np.tanh(states @ to_numpy(pooling.kernel))
    scores = np.exp(hidden @ to_numpy(pooling.output_kernel)).T
    return scores / scores.sum(axis=1, keepdims=True)


def test_structured_pooling_and_its_penalty(history, mask, rng):
    pooling = layers.StructuredPooling(hops=3, units=4, penalty_weight=0.5)
    pooling.build(history.shape)
    randomise(pooling, rng)
    expected, penalties = np.zeros((4, 18)), []
    for b in range(3):
        rows = attention_rows(pooling, history[b, mask[b]])
        expected[b] = (rows @ history[b, mask[b]]).ravel()
        penalties.append(np.square(rows @ rows.T - np.eye(3)).sum())
    history[~mask] = np.nan
    assert_close(pooling(history, mask=mask), expected)
    assert pooling.losses == []
    pooling(history, mask=mask, training=True)
    assert_close(sum(pooling.losses), 0.5 * np.mean(penalties))


@pytest.mark.parametrize("hops", [0, 2])
def test_sentence_encoder(hops, mask, rng):
    pooling = layers.StructuredPooling(hops) if hops else None
    encoder = layers.SentenceEncoder(9, 3, 4, [layers.TransformerBlock(2)], pooling)
    tokens = rng.integers(1, 9, mask.shape) * mask
    encoder.build(tokens.shape)
    randomise(encoder, rng)
    encoder.tokens.table.embeddings.assign(rng.normal(0, 0.03, (9, 4)))
    vectors, shares = np.zeros((4, 3)), np.zeros((4, 5))
    for b in range(3):
        t = np.arange(mask[b].sum())
        waves = np.stack([np.sin(t), np.cos(t), np.sin(t / 100), np.cos(t / 100)], axis=1)
        states = 32 * to_numpy(encoder.tokens.table.embeddings)[tokens[b, mask[b]]] + waves
        states, _ = reference.transformer(encoder.blocks[0], states)
        rows = attention_rows(pooling, states) if hops else np.full((1, len(t)), 1 / len(t))
        vectors[b] = (rows @ states).ravel() @ to_numpy(encoder.projection.kernel)
        shares[b, mask[b]] = rows.mean(axis=0)
    actual = encoder(tokens, return_token_weights=True)
    assert_close(actual[0], vectors, 1e-4)
    assert_close(actual[1], shares, 1e-4)


def test_cosine_head(history, candidates, rng):
    head = layers.CosineHead(0.25)
    head(history[:, 0], candidates)
    randomise(head, rng)
    requests = unit(history[:, 0] + to_numpy(head.bias))
    expected = 4 * np.einsum("bd,bcd->bc", requests, unit(candidates))
    candidates[0, 0] = expected[0, 0] = 0
    assert_close(head(history[:, 0], candidates), expected)


def test_similarity_bias(history, candidates):
    expected = 0.5 * unit(candidates) @ unit(history).swapaxes(1, 2)
    history[1, 2] = expected[1, :, 2] = 0
    assert_close(layers.SimilarityBias(0.5)(candidates, history), expected)


def test_vector_alignment_leaves_out_what_is_missing(rng):
    layer, x, targets = (
        layers.VectorAlignment(3.0),
        rng.normal(size=(5, 4)),
        rng.normal(size=(5, 7)),
    )
    x[3] = targets[4] = 0
    assert_close(layer(x, targets), x)
    assert layer.losses == []
    layer(x, targets, training=True)
    cosines = (unit(x[:3] @ to_numpy(layer.kernel)) * unit(targets[:3])).sum(axis=1)
    assert_close(sum(layer.losses), 3 * np.mean(1 - cosines))
