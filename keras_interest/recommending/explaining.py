"""Shows which past events a run's model attends to when it scores a candidate."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from keras_interest.errors import InputError
from keras_interest.models.parts.attention import AttentionModel, scoring_attention
from keras_interest.models.transforms.graph import blend_of
from keras_interest.progress import shows_progress
from keras_interest.recommending.queries import (
    Time,
    by_input_name,
    encode_query,
    known_items,
    values_for,
)
from keras_interest.recommending.scoring import served_outputs
from keras_interest.runs.run import Run
from keras_interest.schema.normalisation import flat_list, text_of

MAX_CANDIDATES = 100


@dataclasses.dataclass(frozen=True)
class Explanation:
    """Each candidate's score, and its attention on each event.

    Attributes:
        events: The ids that the model saw, oldest first; `""` for an unknown one in the log.
        candidates: Their ids.
        scores: `(C,)`, as an export would give them.
        weights: `(C, T)`.
        relative: Whether the weights are shares of a whole, as a softmax gives, or absolute.
        titles: Of those events and candidates that have one.
        ranker_weight: The ranker's weight in the score, of which its shortlist has the rest; None
            for an ensemble, or without a shortlist. At 0, the attention is the shortlist's.
    """

    events: list[str]
    candidates: list[str]
    scores: np.ndarray
    weights: np.ndarray
    relative: bool
    titles: dict[str, str]
    ranker_weight: float | None = None

    @property
    def meaning(self) -> str:
        """How to read the weights, and whose they are where that isn't the whole model."""
        if self.ranker_weight in (None, 1):
            return self._scale
        if self.ranker_weight == 0:
            return f"{self._scale}\nThey are the shortlist's, which alone gives the score."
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
        """An item's id, and its title if it has one."""
        return f"{item}: {self.titles[item]}" if item in self.titles else item or "(unknown item)"

    def strongest(self, count: int) -> np.ndarray:
        """The indices of `count` events: each candidate's strongest, then each one's next."""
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
    """Score up to 100 candidates, with their attention. The other arguments are `recommend`'s.

    `features` also holds a list for each candidate feature, such as `candidate_price`.
    """
    ids = list(map(text_of, flat_list("candidates", candidates)))
    if not 1 <= len(ids) <= MAX_CANDIDATES:
        raise InputError(f"Give a list of 1 to {MAX_CANDIDATES} candidates.")
    attention = scoring_attention(run.model)
    if attention is None:
        raise InputError(
            f"This {run.info['model']} model has no attention over the history, so no event can "
            "be singled out. Train one that has, such as din."
        )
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
    inputs = {name: inputs[name] for name in run.model.input}
    logits, weights = (
        np.asarray(model.predict_on_batch(inputs), np.float32)
        for model in (run.model, AttentionModel(run.model.input, attention.weights))
    )
    blend = blend_of(run.model)
    return Explanation(
        query.events,
        ids,
        served_outputs(schema, logits)["scores"][0],
        weights[0, :, : len(query.events)],
        attention.relative,
        {item: run.titles[item] for item in (*query.events, *ids) if item in run.titles},
        blend and round(float(blend.ranker_weight), 6),
    )
