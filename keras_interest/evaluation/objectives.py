"""The validation metrics that can pick an epoch or a trial."""

from collections.abc import Mapping
from typing import Any, Literal, get_args

from keras_interest.schema.schema import Schema
from keras_interest.settings.types import Objective

ALL_ITEMS = "all_items_"
OBJECTIVES: tuple[Objective, ...] = get_args(Objective)


def objective_for(schema: Schema, objective: Objective | None, all_items: bool = True) -> Objective:
    """Return the given objective, or by default NDCG@10, and for a CTR model AUC.

    NDCG is against all items if they can be ranked. With positions, a CTR model's is log loss:
    AUC would favour a model that mistakes slots for items.
    """
    if objective or schema.task.implicit:
        return objective or ("all_items_ndcg@10" if all_items else "ndcg@10")
    return "log_loss" if schema.positions else "auc"


def objectives_in(report: Mapping[str, Any]) -> dict[str, float | None]:
    """Return each objective's value in a report of `evaluate`."""
    flat = {**report, **{ALL_ITEMS + name: v for name, v in report.get("all_items", {}).items()}}
    return {name: flat.get(name) for name in OBJECTIVES}


def direction_of(objective: str) -> Literal["min", "max"]:
    """Return whether the objective is to be minimised or maximised."""
    return "min" if objective == "log_loss" else "max"
