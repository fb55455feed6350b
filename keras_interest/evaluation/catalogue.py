"""Ranks events against a whole catalogue, as `recommend` does."""

import collections
import dataclasses
from collections.abc import Iterable

import keras
import numpy as np

from keras_interest.data.splitting import Split
from keras_interest.evaluation.baselines import popularity_scores
from keras_interest.evaluation.catalogue_chunks import (
    chunks_of,
    cold_start_events,
    default_samples,
    events_to_rank,
    mixed_order,
    ordered,
    replay_for,
    shortlists_for,
)
from keras_interest.evaluation.pairing import PairedRun
from keras_interest.evaluation.pool_scores import FixedOrder, PoolScores
from keras_interest.evaluation.protocols import sample
from keras_interest.evaluation.ranking import COVERED, Places, Ranked, Rankings
from keras_interest.evaluation.replay import BASELINES, Replay, is_refreshed
from keras_interest.models.composed.mixer import mixed
from keras_interest.models.composed.recommender import mixer_of
from keras_interest.recommending.searching import (
    Search,
    has_quick_search,
)
from keras_interest.recommending.two_stage import RETRIEVED, Ranking
from keras_interest.schema.features import PADDING

# Fewer events than this are too noisy to choose an epoch by.
_ENOUGH = 10_000
_RANKER_WEIGHTS = (1.0, 0.8, 0.6, 0.5, 0.4, 0.2, 0.0)


def ranks_all_by_default(model: keras.Model, data: Split) -> bool:
    """Return whether the log has no labels, and the model can afford to rank enough events."""
    if not isinstance(model, keras.Function):
        return False
    affordable = default_samples(data, quick=False) >= _ENOUGH or has_quick_search(model)
    return data.schema.task.implicit and affordable


def against_all_items(
    model: keras.Model,
    data: Split,
    part: int,
    samples: int | None,
    retriever: PairedRun | None = None,
    shortlist: int | None = None,
    rivals: bool = False,
    events: tuple[np.ndarray, str] | None = None,
) -> Rankings:
    """Rank events among the whole catalogue. A `retriever` takes the place of the model's own.

    With `rivals`, the counting baselines and the model's parts rank the same events. Other
    `events` than the part's samples are given as their rows, and a phrase for them.
    """
    pool, (rows, which) = data.schema.listed, events or events_to_rank(model, data, part, samples)
    search = Search(model, data.schema, pool, exact=bool(retriever))
    first, size = search, search.shortlist and (shortlist or search.shortlist)
    if retriever:
        first = Search(retriever.model, retriever.schema, retriever.indices[pool], bare=True)
        size = shortlist or RETRIEVED
    unseen = " but those seen" if data.schema.exclude_seen else ""
    description = f"{which} against all {len(pool):,} items{unseen}"
    if search.mixing:
        description += f", of which the model ranks a shortlist of {size:,}"
    elif size:
        whose = "the retriever's" if retriever else "its retriever's"
        description += f", of which the model ranks {whose} first {size:,}"
    replay = replay_for(search, data, part, rivals and data.schema.task.implicit)
    if replay and is_refreshed(data):
        description += f"; counts are refreshed every {data.settings.refresh_every}"
    ranker = ChunkRanker(search, size, replay, bool(retriever) or search.retrieves, rivals)
    return ranker.rankings(chunks_of(first, data, rows, replay, retriever, pool), data, description)


def best_mix(
    model: keras.Model, data: Split, part: int, samples: int | None, metric: str
) -> tuple[float, Ranked]:
    """Return the ranker's weight in the bare model that ranks these events best, and that ranking.

    0 and 1 are among the choices, so the mix is no worse here than either of its parts.
    """
    search = Search(model, data.schema, data.schema.listed, bare=True)
    by_weight = {weight: Ranked() for weight in _RANKER_WEIGHTS}
    for chunk in chunks_of(search, data, events_to_rank(model, data, part, samples)[0], None):
        first = chunk.best(max(search.shortlist, COVERED))
        places, ranker = chunk.places(first), chunk.scored(search, first.items, every=False)[1]
        for weight, ranked in by_weight.items():
            logits = mixed(np.float32(weight), ranker, np.nan_to_num(first.logits, neginf=0))
            ranked.place(chunk.reranked(places, ordered(first.items, logits)))
    best = max(by_weight, key=lambda weight: by_weight[weight].means([metric])[metric] or 0)
    return best, by_weight[best]


def shortlists_of(model: keras.Model, data: Split, part: int, most: int) -> list[np.ndarray]:
    """Replay up to about `most` of a part's events, and return those that are on their shortlists.

    Returns:
        Their rows; the mixer's inputs `(N, C, F)`; and labels `(N, C)`, in which −1 is padding.
    """
    search = Search(model, data.schema, data.schema.listed)
    assert search.mixing is not None
    replay, (member,) = Replay(search.mixing.signals, data, part), search.mixing.members
    rows = events_to_rank(
        model, data, part, min(most, default_samples(data, has_quick_search(model)))
    )[0]
    if share := data.settings.new_items:
        # Those items' events are no samples. Without them, the mixer would learn to shun the items.
        held_out = cold_start_events(data, part)
        held_out = held_out[~data.timeline.is_sample[held_out]]
        rows = np.union1d(rows, sample(data, held_out, round(len(rows) * share / (1 - share))))
    parts = []
    for chunk in chunks_of(search, data, rows, replay):
        found = shortlists_for(replay, chunk, chunk.best(search.shortlist), search.shortlist)
        is_own, logits = chunk.is_own(found["items"]), chunk.scored(search, found["items"], False)
        inputs = keras.ops.convert_to_numpy(member.inputs(logits, found["features"]))
        labels = np.where(found["items"] == PADDING, -1, is_own).astype(np.float32)
        parts.append([x[is_own.any(axis=1)] for x in (chunk.rows, inputs, labels)])
    return list(map(np.concatenate, zip(*parts, strict=True)))


@dataclasses.dataclass
class ChunkRanker:
    """Ranks one chunk of events after another, by the model and by whatever stands beside it.

    Attributes:
        shortlist: How many items are reranked, or 0.
        retrieves: Whether the chunks' scores are a retriever's, and not the bare model's.
        rivals: Whether the parts of a model with signals are measured too.
        allowed: The only item indices that signals may propose. By default they may propose any.
    """

    search: Search
    shortlist: int
    replay: Replay | None
    retrieves: bool = False
    rivals: bool = False
    allowed: np.ndarray | None = None

    def rankings(self, chunks: Iterable[PoolScores], data: Split, description: str) -> Rankings:
        counts = popularity_scores(data)[self.search.items]
        fixed = {"popularity": FixedOrder(counts), "chance": FixedOrder(0 * counts)}
        ranked = collections.defaultdict(Ranked, {name: Ranked() for name in ("ours", *fixed)})
        for chunk in chunks:
            found = self._places(chunk) | {name: chunk.by(order) for name, order in fixed.items()}
            for name, places in found.items():
                ranked[name].place(places)
        ours, popular, chance = (ranked.pop(name) for name in ("ours", *fixed))
        baselines = {name: ranked.pop(name) for name in BASELINES if name in ranked}
        return Rankings(ours, popular, chance, description, len(counts), dict(ranked), baselines)

    def _places(self, chunk: PoolScores) -> dict[str, Places]:
        size, mixing = max(self.shortlist, COVERED), self.search.mixing
        first = chunk.best(size)
        unranked, places, found = chunk.places(first), {}, {}
        if self.rivals or not mixing:
            places = self._of_bare_model(chunk, first, unranked)
        if self.replay:
            allowed = self.allowed
            each = None if allowed is None else np.tile(allowed, (len(chunk.rows), 1))
            found = shortlists_for(self.replay, chunk, first, size, each)
            places |= {name: chunk.listed(x) for name, x in found.get("baselines", {}).items()}
        if not mixing:
            return {"ours": places.pop("bare")} | places
        return {"ours": chunk.reranked(unranked, mixed_order(self.search, chunk, found))} | places

    def _of_bare_model(
        self, chunk: PoolScores, first: Ranking, unranked: Places
    ) -> dict[str, Places]:
        """Return the places by the `bare` model, and by any `shortlist` and `ranker` alone."""
        if not self.retrieves:
            return {"bare": unranked}
        # Beside a model with signals, their coverage isn't worth scoring every list for.
        covers, places = not self.search.mixing, {"shortlist": unranked}
        stages = ["bare", "ranker"] if mixer_of(self.search.model) else ["bare"]
        for name, logits in zip(
            stages, chunk.scored(self.search, first.items, covers), strict=False
        ):
            own = chunk.reranked(unranked, ordered(first.items, logits))
            places[name] = own if covers else own._replace(first=own.first[:0])
        return places
