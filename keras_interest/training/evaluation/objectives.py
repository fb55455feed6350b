"""The validation metrics that can pick an epoch or a trial."""

from typing import Literal, get_args

from keras_interest.schema.tasks import Task
from keras_interest.settings.types import Objective

OBJECTIVES: tuple[Objective, ...] = get_args(Objective)


def objective_for(task: Task, objective: Objective | None) -> Objective:
    """The given one; by default NDCG@10, and AUC for a CTR model."""
    return objective or ("ndcg@10" if task.implicit else "auc")


def direction_of(objective: str) -> Literal["min", "max"]:
    """Which end is better."""
    return "min" if objective == "log_loss" else "max"
