"""The validation metrics that can pick an epoch or a trial."""

from typing import Literal, get_args

from keras_interest.schema.schema import Schema
from keras_interest.settings.types import Objective

OBJECTIVES: tuple[Objective, ...] = get_args(Objective)


def objective_for(schema: Schema, objective: Objective | None) -> Objective:
    """The given one; by default NDCG@10, and AUC for a CTR model.

    With positions it is log loss: AUC would favour a model that mistakes slots for items.
    """
    if objective or schema.task.implicit:
        return objective or "ndcg@10"
    return "log_loss" if schema.positions else "auc"


def direction_of(objective: str) -> Literal["min", "max"]:
    """Which end is better."""
    return "min" if objective == "log_loss" else "max"
