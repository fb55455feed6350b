"""The validation metrics that can pick an epoch or a trial."""

from typing import Literal, get_args

from keras_interest.schema import Schema

Objective = Literal[
    "ndcg@10",
    "ndcg@5",
    "hr@10",
    "hr@5",
    "precision@10",
    "precision@5",
    "mrr",
    "auc",
    "gauc",
    "log_loss",
]
OBJECTIVES: tuple[Objective, ...] = get_args(Objective)


def objective_for(schema: Schema, objective: Objective | None) -> Objective:
    """The given one; by default NDCG@10, and AUC for impressions."""
    return objective or ("auc" if schema.has_labels else "ndcg@10")


def direction_of(objective: str) -> Literal["min", "max"]:
    """Which end is better."""
    return "min" if objective == "log_loss" else "max"
