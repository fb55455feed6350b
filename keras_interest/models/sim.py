from typing import Any, Literal

import keras
from keras import ops

from keras_interest import layers
from keras_interest.layers._common import check_choice
from keras_interest.layers._mlp_tail import Activation
from keras_interest.layers.activation_unit import Score
from keras_interest.models.dien import evolve
from keras_interest.models.parts.attention import SpreadAttention
from keras_interest.models.wiring import HEAD_SPACE, Wiring
from keras_interest.schema.schema import Schema
from keras_interest.settings.spaces import searches
from keras_interest.settings.types import Dimensions, NonNegativeFloat, PositiveInt

Branch = Literal["din", "dien"]


@searches(
    search_events=[10, 20, 50],
    recent_events=[10, 20, 50],
    recent_branch=["din", "dien"],
    **HEAD_SPACE,
)
def SIM(
    schema: Schema,
    *,
    search_events: PositiveInt = 20,
    recent_events: PositiveInt = 20,
    recent_branch: Branch = "din",
    attention_score: Score = "mlp",
    attention_units: Dimensions = (80, 40),
    attention_activation: Activation = "dice",
    auxiliary_weight: NonNegativeFloat = 0.1,
    **shared: Any,
) -> keras.Model:
    """Search-based Interest Model: attends to the few events of a long history that match.

    Args:
        schema: The features. Its `max_history` is how far back the search reaches.
        search_events: How many of the events that the search finds each candidate attends to.
        recent_events: How many of the latest events the second branch sees.
        recent_branch: Whether that branch is `"din"` or `"dien"`.
        attention_score: The score function of both activation units.
        attention_units: Hidden dimensions of their MLP, where the score has one.
        attention_activation: That MLP's activation.
        auxiliary_weight: Weight of the `"dien"` branch's `AuxiliaryLoss`.
        **shared: The options of `Wiring`. An event must share its `category_feature` with the
            candidate.

    Returns:
        A functional model from the schema's inputs to logits `(B, C)`.

    References:
        Pi et al., 2020: https://arxiv.org/abs/2006.05639
    """
    check_choice("recent_branch", recent_branch, Branch)
    x = Wiring(schema, **shared)
    feature = schema.category(x.category_feature, "SIM")
    options = attention_score, True, attention_units, attention_activation

    keys = [x.item_encoder(ids, feature=feature.name) for ids in (x.history.ids, x.candidate_ids)]
    matches = layers.HardSearch(search_events, feature.vocabulary.size, trim=True)(*keys)
    found = x.history.at(matches)
    lasting, first = x.attend(
        layers.ActivationUnit(*options), found.vectors, found.mask, found.bias
    )

    latest = x.latest(min(recent_events, schema.max_history), trim=True)
    recent, unit = x.history.at(latest), layers.ActivationUnit(*options)
    if recent_branch == "din":
        current, second = x.attend(unit, recent.vectors, recent.mask, recent.bias)
    else:
        current, second = evolve(x, recent, unit, auxiliary_weight)

    first = SpreadAttention()(first, ops.expand_dims(matches, 3), x.history.ids)
    second = SpreadAttention()(second, ops.expand_dims(latest, (1, 3)), x.history.ids)
    return x.model(lasting, current, attention=(first + second) / 2, name="sim")
