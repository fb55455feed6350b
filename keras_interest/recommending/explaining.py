"""Shows why a run's model gives a candidate its score: the signals, and the past events."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np

from keras_interest.data.splitting import SCORING_BUDGET
from keras_interest.errors import InputError
from keras_interest.models.composed.mixing import Mixing, mixing_of
from keras_interest.models.composed.recommender import mixer_of
from keras_interest.models.composed.tracing import predicted
from keras_interest.models.transforms.attention import AttentionModel, scoring_attention
from keras_interest.models.transforms.scores import main_logits
from keras_interest.progress import shows_progress
from keras_interest.recommending.queries import (
    Time,
    by_input_name,
    encode_query,
    known_items,
    values_for,
)
from keras_interest.recommending.scoring import inputs_taken, served_outputs
from keras_interest.runs.run import Run
from keras_interest.schema.inputs import Axis, names_along
from keras_interest.schema.normalisation import flat_list, text_of
from keras_interest.schema.schema import Schema

MAX_CANDIDATES = 100


@dataclasses.dataclass(frozen=True)
class Explanation:
    """Each candidate's score, and the weight of each past event in it.

    Attributes:
        events: The ids that the model saw, oldest first; `""` for an unknown one in the log.
        candidates: The candidates' ids.
        scores: `(C,)`, as an export would give them.
        weights: `(C, T)`: each candidate's weight on each event.
        relative: Whether the weights are shares of a whole, as a softmax gives, or absolute.
        titles: The titles of those events and candidates that have one.
        ranker_weight: The ranker's weight in the score, of which its retriever has the rest; None
            where nothing is mixed. At 0, the attention is the retriever's.
        is_attention: Whether the weights are the model's attention. For a model that has none, a
            weight is how much the candidate's logit falls when that event is left out.
        reasons: For a model with signals, why each candidate scores as it does, such as
            `"often follows 260: Star Wars"`. The signal that adds most to its logit comes first.
            Where none adds anything, the reason is the event with the most weight.
    """

    events: list[str]
    candidates: list[str]
    scores: np.ndarray
    weights: np.ndarray
    relative: bool
    titles: dict[str, str]
    ranker_weight: float | None = None
    is_attention: bool = True
    reasons: Sequence[Sequence[str]] = ()

    @property
    def meaning(self) -> str:
        """How to read the weights, and whose they are where that isn't the whole model."""
        if not self.is_attention:
            return "A weight is how much the candidate's logit falls when that event is left out."
        if self.ranker_weight in (None, 1) or (self.reasons and self.ranker_weight):
            return self._scale
        if self.ranker_weight == 0:
            gives = "did better than the ranker" if self.reasons else "alone gives the score"
            return f"{self._scale}\nThey are the retriever's, which {gives}."
        share = f"{self.ranker_weight:.0%}"
        return f"{self._scale}\nThey are the ranker's, whose weight in the score is {share}."

    @property
    def _scale(self) -> str:
        if len(self.weights) > 1 and np.allclose(self.weights, self.weights[0], atol=1e-6):
            kind = "relative (softmax)" if self.relative else "absolute"
            return f"The weights are {kind}: here they don't depend on the candidate."
        if self.relative:
            return "The weights are relative (softmax): each is a share of a candidate's attention."
        return "The weights are absolute: they needn't sum to 1, and may be negative."

    def label(self, item: str) -> str:
        """Return an item's id, and its title if it has one."""
        return f"{item}: {self.titles[item]}" if item in self.titles else item or "(unknown item)"

    def strongest(self, count: int) -> np.ndarray:
        """Return the indices of `count` events: each candidate's strongest, then its next."""
        sizes = np.abs(self.weights)
        ranks = np.argsort(np.argsort(-sizes, kind="stable"))
        return np.lexsort((-sizes.max(axis=0), ranks.min(axis=0)))[:count]


@shows_progress
def explain(
    run: Run,
    candidates: Sequence[str],
    history: Sequence[str] | None = None,
    *,
    times: Sequence[Time] | None = None,
    user: str | None = None,
    time: Time | None = None,
    features: Mapping[str, Any] | None = None,
    verbose: bool = False,
) -> Explanation:
    """Score some candidates for one request, and say how much each past event counts for each.

    A weight is the model's attention on the event. For a model without attention, it is how much
    the candidate's logit falls when that event is left out.

    Args:
        run: A trained `Run`.
        candidates: The ids of 1 to 100 items.
        history: Item ids, oldest first. By default the user's events in the log.
        times: The history's times, for a model that uses them.
        user: One user's id.
        time: The request's time. By default that of the latest event.
        features: As for `recommend`, and a list for each candidate feature, like `candidate_price`.
        verbose: Whether to say which ids are unknown.

    Returns:
        An `Explanation`, with the `scores` `(C,)`, the `weights` `(C, T)` on its `events`, and any
        signals' `reasons`.
    """
    ids = list(map(text_of, flat_list("candidates", candidates)))
    if not 1 <= len(ids) <= MAX_CANDIDATES:
        raise InputError(f"Give a list of 1 to {MAX_CANDIDATES} candidates.")
    schema, features = run.latest_data.schema, by_input_name(run, features)
    own = {}
    for name, feature in schema.candidate_inputs.items():
        if name not in features:
            raise InputError(
                f"The model needs the feature {name}, with a value for each candidate."
            )
        values = values_for(name, feature, features.pop(name), len(ids), "candidate")
        try:
            own[name] = feature.encode([values])
        except ValueError as error:
            raise InputError(f"The feature {name} takes numbers ({error}).") from error
        if own[name].shape != (1, len(ids), *feature.shape):
            raise InputError(f"The feature {name} takes one value for each candidate.")
    query = encode_query(run, history, times, user, time, features)
    if not query.events:
        raise InputError("There are no events to show. Give a history, or a user who has one.")
    inputs = query.inputs | own | {"candidates": known_items(run, ids)[None]}
    logits = predicted(run.model, inputs_taken(run.model, inputs))
    cut = {name: inputs[name] for name in run.model.input}
    if attention := scoring_attention(run.model):
        weights = AttentionModel(run.model.input, attention.weights).predict_on_batch(cut)
    else:
        weights = _effects(run.model, schema, cut, len(query.events))
    mixer = mixer_of(run.model)
    found = Explanation(
        query.events,
        ids,
        served_outputs(schema, logits)["scores"][0],
        np.asarray(weights, np.float32)[0, :, : len(query.events)],
        bool(attention and attention.relative),
        {item: run.titles[item] for item in (*query.events, *ids) if item in run.titles},
        mixer and mixer.weight,
        is_attention=attention is not None,
    )
    if mixing := mixing_of(run.model):
        found = dataclasses.replace(found, reasons=_reasons(found, mixing, schema, inputs))
    return found


def _reasons(
    found: Explanation, mixing: Mixing, schema: Schema, inputs: Mapping[str, np.ndarray]
) -> list[list[str]]:
    logits = predicted(mixing.networks, inputs_taken(mixing.networks, inputs))
    history = mixing.history_in(inputs)
    given = keras.tree.map_structure(
        keras.ops.convert_to_tensor, [keras.tree.flatten(logits), history, inputs["candidates"]]
    )
    gains, causes = (keras.ops.convert_to_numpy(x)[0] for x in mixing.reasons(*given))
    weighs = "attention to" if found.is_attention else "follows from"
    reasons = []
    for own, items, weights in zip(gains, causes, found.weights, strict=True):
        labels = [found.label(id_) for id_ in schema.items.decode(items)]
        order = (n for n in np.argsort(-own, kind="stable") if own[n] > 0)
        said = [mixing.signals[n].reason.format(labels[n]) for n in order]
        reasons.append(said or [f"{weighs} {found.label(found.events[weights.argmax()])}"])
    return reasons


def _effects(
    model: keras.Model, schema: Schema, inputs: dict[str, np.ndarray], events: int
) -> np.ndarray:
    """Return by how much each candidate's logit falls without each event, as `(1, C, T)`."""
    width = inputs["history"].shape[1]
    # An event is left out by moving the later ones up, and this step of padding comes last.
    by_event = {
        name: np.concatenate([inputs[name][0], np.zeros_like(inputs[name][0, :1])])
        for name in inputs.keys() & names_along(Axis.EVENT, schema.inputs)
    }

    def without(left_out: np.ndarray) -> np.ndarray:
        places = np.arange(width) + (np.arange(width) >= left_out[:, None])
        rows = {name: np.repeat(values, len(places), axis=0) for name, values in inputs.items()}
        rows |= {name: values[places] for name, values in by_event.items()}
        return main_logits(np.asarray(predicted(model, rows), np.float32))

    size = max(1, SCORING_BUDGET // (inputs["candidates"].size * width))
    parts = np.split(np.r_[width, :events], range(size, 1 + events, size))
    whole, *others = np.concatenate(list(map(without, parts)))
    return (whole - np.array(others)).T[None]
