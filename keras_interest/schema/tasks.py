"""What a model learns to predict."""

from dataclasses import dataclass
from typing import Literal, get_args

Link = Literal["identity", "sigmoid"]


@dataclass(frozen=True)
class Task:
    """One thing to predict, and how its logit becomes the score that is served.

    Args:
        name: Such as `"click"`.
        label: The log's column that says whether a shown item had this outcome, as for a CTR
            model. Without one, the feedback is implicit: each event is a positive, and negatives
            are sampled.
        weight: Multiplies the task's loss.
        link: `"identity"` serves the logit itself, and `"sigmoid"` a probability.

    Examples:
        >>> Task("click", label="is_click", link="sigmoid").implicit
        False
    """

    name: str
    label: str | None = None
    weight: float = 1.0
    link: Link = "identity"

    def __post_init__(self) -> None:
        if self.link not in get_args(Link):
            raise ValueError(f"`link` must be one of {get_args(Link)}. Received: {self.link!r}")
        if not self.weight > 0:
            raise ValueError(f"`weight` must be positive. Received: {self.weight}")

    @property
    def implicit(self) -> bool:
        """Whether the log holds positives only."""
        return self.label is None


NEXT_ITEM = Task("next_item")


def ctr_task(label: str) -> Task:
    """The task of predicting this column's probability."""
    return Task(label, label, link="sigmoid")
