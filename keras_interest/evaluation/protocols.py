"""The ways to give each event rivals: sampled items, or its impression's."""

import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import keras
import numpy as np

from keras_interest.data.batching.batches import Batches
from keras_interest.data.splitting import Split
from keras_interest.evaluation.replay import Replay
from keras_interest.models.composed.mixing import mixing_of
from keras_interest.models.composed.recommender import mixer_of
from keras_interest.models.composed.tracing import predicted
from keras_interest.progress import progress
from keras_interest.recommending.scoring import inputs_taken, networks_of
from keras_interest.schema.features import UNKNOWN
from keras_interest.settings.sampling import EVALUATION_NEGATIVES

_RANKED_AT_ONCE, _REPLAYED_AT_ONCE = 200_000, 512
# More would only cost memory. They are rows of a CTR model, and events that have 99 negatives each.
_MOST = 4_000_000, 200_000


class Scored(NamedTuple):
    """Slates `(N, C)`: each candidate's row in the timeline, item, label and score."""

    rows: np.ndarray
    items: np.ndarray
    labels: np.ndarray
    scores: np.ndarray

    def at(self, *index: Any) -> "Scored":
        """Select the same part of each array."""
        return Scored(*(values[index] for values in self))


class Protocol(NamedTuple):
    """Slates to rank, in chunks of bounded size; how they were made; and from how many items."""

    chunks: Iterable[Scored]
    description: str
    items: int


def sample(data: Split, rows: np.ndarray, size: int | None) -> np.ndarray:
    """Return a fixed random sample of about `size` rows, which keeps impressions whole."""
    size = _MOST[data.schema.task.implicit] if size is None else size
    if size >= len(rows):
        return rows
    groups, group = np.unique(data.timeline.groups[rows], return_inverse=True)
    ranks = np.random.default_rng(0).permutation(len(groups))
    return rows[ranks[group] < math.ceil(size * len(groups) / len(rows))]


def logits_of(model: keras.Model, batches: Batches) -> list[np.ndarray]:
    """Return each of the model's outputs for the batches' own candidates."""
    found = []
    with progress.bar("Scoring", len(batches)) as show:
        for number, (inputs, *_) in enumerate(batches, 1):
            taken = inputs_taken(model, inputs) if isinstance(model, keras.Function) else inputs
            found.append(keras.tree.flatten(predicted(model, taken)))
            show(number)
    return [np.concatenate(logits, dtype=np.float32) for logits in zip(*found, strict=True)]


def against_samples(
    model: keras.Model, batches: Batches, replay: Replay | None = None
) -> dict[str, Scored]:
    """Score each event that has sampled negatives: as `ours`, and by each of the model's parts.

    A model's signals count only with their `replay`. The parts are then `bare` and `ranker`.
    """
    outputs = logits_of(networks_of(model), batches)
    slates = ((x["candidates"], y) for x, y, *_ in batches)
    items, labels = map(np.concatenate, zip(*slates, strict=True))
    rows, stages = batches.rows, {"ours": outputs[0]}
    if mixer_of(model):
        stages["ranker"] = outputs[1]
    if replay and (mixing := mixing_of(model)):
        stages |= {"ours": np.zeros_like(outputs[0]), "bare": outputs[0]}
        for places, features in replay.features_in_groups(rows, items, _REPLAYED_AT_ONCE):
            logits = mixing.mixed([x[places] for x in outputs], features)
            stages["ours"][places] = keras.ops.convert_to_numpy(logits)
    rows = np.broadcast_to(rows[:, None], items.shape)
    # Unknown items tie, though rounding may differ from one column to the next.
    tied, kept = (items == UNKNOWN) & (items[:, :1] == UNKNOWN), (labels == 0).any(axis=1)
    return {
        name: Scored(rows, items, labels, np.where(tied, x[:, :1], x)).at(kept)
        for name, x in stages.items()
    }


def sampled_protocol(data: Split, part: int, scored: Scored) -> Protocol:
    """Return the protocol for the slates that `against_samples` has scored."""
    fewer = ", or all there are" if (scored.labels < 0).any() else ""
    description = f"each event against {EVALUATION_NEGATIVES} sampled negatives{fewer}"
    return Protocol(_in_chunks(scored), description, len(data.sampler(part).pool))


def slate_protocol(data: Split, part: int, rows: np.ndarray, scores: np.ndarray) -> Protocol:
    """Put each click among the items shown with it, unless most were shown alone."""
    timeline, items = data.timeline, len(data.sampler(part).pool)
    _, group, sizes = np.unique(timeline.groups[rows], return_inverse=True, return_counts=True)
    clicked = timeline.labels[rows]
    if not clicked.any() or np.median(sizes[group[clicked]]) <= 1:
        return Protocol((), "none, since most items were shown alone", items)
    columns = rows, timeline.items[rows], timeline.outcomes(rows)[:, 0], scores.astype(np.float32)
    chunks = _by_impression(Scored(*(values[:, None] for values in columns)), group, sizes)
    return Protocol(chunks, "within each impression that has a click and a non-click", items)


def _by_impression(scored: Scored, group: np.ndarray, sizes: np.ndarray) -> Iterator[Scored]:
    """Regroup rows of one candidate each into a padded row for each impression."""
    order, starts = np.argsort(group, kind="stable"), np.cumsum(sizes) - sizes
    widths = 2 ** np.ceil(np.log2(sizes)).astype(int)
    for width in np.unique(widths):
        chosen = widths == width
        real = np.arange(width) < sizes[chosen, None]
        slates = scored.at(order[np.where(real, starts[chosen, None] + np.arange(width), 0)], 0)
        yield from _in_chunks(slates._replace(labels=np.where(real, slates.labels, -1)))


def _in_chunks(scored: Scored) -> Iterator[Scored]:
    rows, width = scored.labels.shape
    step = max(1, _RANKED_AT_ONCE // width)
    return (scored.at(slice(start, start + step)) for start in range(0, rows, step))
