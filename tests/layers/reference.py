"""The layers' equations in plain float64 NumPy, one pair of vectors at a time."""

import numpy as np

from tests.helpers import to_numpy


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def dice(x, alpha, mean, variance):
    p = sigmoid((x - mean) / np.sqrt(variance + 1e-8))
    return p * x + (1 - p) * alpha * x


def mlp(owner, rows, activation="dice", training=False):
    """The owner's MLP on a matrix of concatenated inputs, with no factoring."""
    x = np.array(rows) @ to_numpy(owner.kernel) + to_numpy(owner.bias)
    for layer, dense in zip(owner.tail.activations, owner.tail.denses, strict=True):
        if activation == "dice":
            moving = to_numpy(layer.moving_mean), to_numpy(layer.moving_variance)
            x = dice(x, to_numpy(layer.alpha), *((x.mean(0), x.var(0)) if training else moving))
        elif activation == "prelu":
            x = np.where(x > 0, x, to_numpy(layer.alpha) * x)
        else:
            x = {"sigmoid": sigmoid(x), "relu": np.maximum(x, 0), "swish": x * sigmoid(x)}[
                activation
            ]
        x = x @ to_numpy(dense.kernel) + (to_numpy(dense.bias) if dense.use_bias else 0)
    return x[:, 0]


def attention(layer, history, candidates, mask, training=False):
    places = [
        (b, c, t)
        for b, t in zip(*np.nonzero(mask), strict=True)
        for c in range(candidates.shape[1])
    ]
    pairs = [(history[b, t], candidates[b, c]) for b, c, t in places]
    if layer.score == "mlp":
        rows = [np.concatenate([e, q, e - q, e * q]) for e, q in pairs]
        scores = mlp(layer, rows, layer.activation, training)
    elif layer.score == "additive":
        w, b, v = map(to_numpy, (layer.kernel, layer.bias, layer.output_kernel))
        scores = [np.tanh(np.concatenate([e, q]) @ w + b) @ v[:, 0] for e, q in pairs]
    elif layer.score == "bilinear":
        scores = [e @ to_numpy(layer.kernel) @ q for e, q in pairs]
    else:
        scores = [e @ q / (np.sqrt(len(e)) if layer.score == "scaled_dot" else 1) for e, q in pairs]

    weights = np.zeros((*candidates.shape[:2], history.shape[1]))
    for place, score in zip(places, scores, strict=True):
        weights[place] = np.exp(score) if layer.softmax else score
    if layer.softmax:
        weights /= np.maximum(weights.sum(-1, keepdims=True), 1e-300)
    return weights @ history, weights


def gru_step(weights, x, a, h, variant):
    kernel, recurrent, bias = map(to_numpy, weights)
    gates = kernel.shape[1] // len(h)
    from_x = np.split((a * x if variant == "aigru" else x) @ kernel + bias[0], gates)
    from_h = np.split(h @ recurrent + bias[1], gates)
    c = np.tanh(from_x[-1] + sigmoid(from_x[-2] + from_h[-2]) * from_h[-1])
    if variant == "agru":
        return (1 - a) * h + a * c
    u = 1 - sigmoid(from_x[0] + from_h[0])
    return (1 - a * u) * h + a * u * c if variant == "augru" else (1 - u) * h + u * c


def augru(weights, sequence, scores, mask, variant):
    states = np.zeros((*scores.shape[:2], weights[1].shape[0]))
    for b, c, t in np.ndindex(scores.shape):
        if mask[b, t]:
            states[b, c] = gru_step(weights, sequence[b, t], scores[b, c, t], states[b, c], variant)
    return states


def lstm(weights, sequence):
    """The state after each vector of one sequence."""
    kernel, recurrent, bias = map(to_numpy, weights)
    h = c = np.zeros(len(recurrent))
    for x in sequence:
        i, f, g, o = np.split(x @ kernel + h @ recurrent + bias, 4)
        c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
        h = sigmoid(o) * np.tanh(c)
        yield h


def transformer(block, x, bias=0.0, visible=True):
    """The block's outputs for one unpadded sequence `(T, D)`, and the heads' mean weights."""

    def dense(layer, x):
        return x @ to_numpy(layer.kernel) + (to_numpy(layer.bias) if layer.use_bias else 0)

    def norm(layer, x):
        x = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + layer.epsilon)
        return x * to_numpy(layer.gamma) + to_numpy(layer.beta)

    def feed_forward(x):
        hidden = dense(block.expand, x)
        slope = {"relu": 0, "leaky_relu": 0.2}[block.activation]
        return dense(block.contract, np.maximum(hidden, slope * hidden))

    seen = norm(block.first_norm, x) if block.normalize_first else x
    queries = np.split(dense(block.query, seen), block.heads, 1)
    # A low-rank block's heads share their keys and values.
    keys, values = (
        [y] * block.heads if hasattr(block, "rank") else np.split(y, block.heads, 1)
        for y in (dense(block.key, seen), dense(block.value, seen))
    )
    heads, weights, visible = [], [], np.broadcast_to(visible, (len(x), len(x)))
    for q, k, v in zip(queries, keys, values, strict=True):
        scores = q @ k.T / np.sqrt(q.shape[1])
        if block.weighting == "relu":
            shares = np.maximum(scores, 0) * np.exp(bias) / visible.sum(1, keepdims=True)
            weights.append(shares * visible)
        else:
            scores = np.exp(scores + bias) * visible
            weights.append(scores / scores.sum(1, keepdims=True))
        heads.append(weights[-1] @ v)
    x = x + dense(block.merge, np.hstack(heads))
    if block.normalize_first:
        return x + feed_forward(norm(block.second_norm, x)), np.mean(weights, axis=0)
    x = norm(block.first_norm, x)
    return norm(block.second_norm, x + feed_forward(x)), np.mean(weights, axis=0)


def latest(places, count):
    return ([-1] * count + list(places))[-count:]


def sessions(ages, real, gap, count, length):
    found, previous = [], None
    for place in np.flatnonzero(real):
        if previous is None or abs(ages[place] - previous) > gap:
            found.append([])
        found[-1].append(place)
        previous = ages[place]
    return [latest(session, length) for session in ([[]] * count + found)[-count:]]


def search(history, candidate, real, k):
    wanted = set(np.ravel(candidate)) - {0, 1}
    return latest([t for t in np.flatnonzero(real) if wanted & set(np.ravel(history[t]))], k)


def hstu(block, x, times=None, now=None, bias=0.0):
    """The block's outputs for one unpadded sequence `(T, D)`, and the heads' mean weights."""

    def norm(x):
        return (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-6)

    def silu(x):
        return x * sigmoid(x)

    u, *others = np.split(silu(norm(x) @ to_numpy(block.project.kernel)), 4, 1)
    v, q, k = (np.split(part, block.heads, 1) for part in others)
    by_distance = to_numpy(block.position_bias)
    by_time = None if times is None else to_numpy(block.time_bias)
    weights = np.zeros((block.heads, len(x), len(x)))
    for i, j in zip(*np.tril_indices(len(x)), strict=True):
        b = by_distance[min(i - j, block.max_history)]
        if times is not None:
            gap = abs([*times, now][i + 1] - times[j])
            b += by_time[min(128, int(np.log(max(gap, 1)) / 0.301))]
        for h in range(block.heads):
            weights[h, i, j] = silu(q[h][i] @ k[h][j] + b) / block.max_history
    weights *= np.exp(bias)
    gated = u * norm(np.hstack([a @ values for a, values in zip(weights, v, strict=True)]))
    return x + gated @ to_numpy(block.merge.kernel) + to_numpy(block.merge.bias), weights.mean(0)


def twin(layer, history, candidate, features=None, values=None, bias=0.0):
    """One candidate's interest in one unpadded history `(T, D)`, and the heads' mean weights."""
    values = history if values is None else values
    w_q, w_h, w_v = (
        np.split(to_numpy(kernel), layer.heads, 1)
        for kernel in (layer.query.kernel, layer.key.kernel, layer.value_kernel)
    )
    scores = np.zeros((layer.heads, len(history))) + bias
    if features is not None:
        w, beta = to_numpy(layer.feature_kernel), to_numpy(layer.feature_gains)
    for h, j in np.ndindex(scores.shape):
        scores[h, j] += (history[j] @ w_h[h]) @ (candidate @ w_q[h]) / np.sqrt(w_h[h].shape[1])
        for m, c in enumerate(() if features is None else features[j]):
            scores[h, j] += beta[m, h] * (c @ w[m, :, h])

    rankings = [sorted(range(len(history)), key=lambda j: (-row[j], -j)) for row in scores]
    found = list(dict.fromkeys(j for turn in zip(*rankings, strict=True) for j in turn))[: layer.k]
    weights = np.zeros_like(scores)
    weights[:, found] = np.exp(scores[:, found]) / np.exp(scores[:, found]).sum(1, keepdims=True)
    heads = [a @ (values @ kernel) for a, kernel in zip(weights, w_v, strict=True)]
    return np.hstack(heads) @ to_numpy(layer.merge.kernel), weights.mean(0)
