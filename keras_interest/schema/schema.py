"""Describes a model's inputs once, for the log, the model and the server."""

import base64
import io
import json
import re
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np

from keras_interest.errors import InputError
from keras_interest.schema.features import (
    FIRST_ID,
    Categorical,
    Feature,
    HashedVocabulary,
    MultiValued,
    Numeric,
    Text,
    Vector,
    Vocabulary,
    feature_from_dict,
    feature_to_dict,
)
from keras_interest.schema.inputs import (
    AGE,
    HISTORY_LENGTH,
    SERIALIZED,
    Axis,
    Input,
    K,
    candidate_input,
    event_input,
    outcomes_input,
)
from keras_interest.schema.tasks import NEXT_ITEM, OTHER_OUTPUTS, Task, ctr_task

_GROUPS = (
    "item_features",
    "user_features",
    "context_features",
    "event_features",
    "item_targets",
    "user_texts",
    "candidate_features",
    "history_labels",
    "rule_features",
)
_ARRAYS = ("item_counts", "user_counts", "item_rows")
_SCALARS = (
    "max_history",
    "has_times",
    "exclude_seen",
    "positions",
    "ready_histories",
    "min_count",
    "item_buckets",
    "delisted",
)
_CATEGORY_LIKE = re.compile("categor|(?<![a-z])cate?(?![a-z])|genre|topic|department|class|type")


@dataclass(frozen=True, eq=False)
class Schema:
    """The features of items, users, events and context, with their vocabularies.

    `keras_interest.data.split` makes one from a log. Write one by hand to bring your own arrays.

    Args:
        items: The catalogue.
        item_features: Joined by id inside the model, so a request carries ids only.
        item_table: For each item feature and target, its encoded values, in the order of `items`.
        item_counts: Training events of each item, in the order of `items`. Items after the last
            one that has any share the unknown item's id embedding.
        users: User ids, for models that embed them.
        user_counts: Training events of each user, in the order of `users`.
        user_features: The user's profile. Each is an input `(B,)` of its own name.
        context_features: Facts about the request. Each is an input `(B,)` of its own name.
        event_features: Facts about each past event. Each is an input `history_<name>` `(B, T)`.
        max_history: How many of the latest events a model sees.
        has_times: Whether events have times, and so the input `history_age` `(B, T)`, in seconds.
        has_labels: Short for a CTR task in `tasks`: real labels, and scores that are probabilities.
        exclude_seen: Whether a user's earlier items are kept out of recommendations.
        item_targets: Vectors that training pulls the items' text towards. No score reads them.
        user_texts: Joined by the user's id inside the model, since a server can't split text.
        user_table: For each of `user_texts`, its encoded values, in the order of `users`.
        tasks: What the model predicts: by default the next item, or else a `Task` for each label.
            With several, logits and labels are `(B, C, K)`, and the first is the main one.
        candidate_features: Facts about each candidate in this request. Each is an input
            `candidate_<name>` `(B, C)`.
        history_labels: Where a history has every impression: each event's outcomes, with their
            rates as the means. Each is an input `history_<name>` `(B, T)`.
        positions: The slots that items were shown in, rising. Training learns a bias for each.
        ready_histories: Whether each logged row came with its history, whose events have no times.
        min_count: The training events that an id needs for a row of its own, when the schema grows.
        item_buckets: Above 0, new items get one of this many rows, by the hash of their ids.
        item_rows: Each item's row of the id embedding, in the order of `items`: from 2 up, or 1 for
            the unknown item's. By default an item's row is its index.
        delisted: The indices of the items that are never recommended.
        rule_features: The item table's columns that business rules read, and the model doesn't. A
            `Numeric` one has the mean NaN, so that a missing number stays missing.
        rule_table: For each of those, its encoded values, in the order of `items`.

    Examples:
        >>> from keras_interest import Categorical
        >>> brand = Categorical("brand", Vocabulary(["acme", "zenith"]))
        >>> schema = Schema(
        ...     items=Vocabulary(["a", "b", "c"]),
        ...     item_features=[brand],
        ...     item_table={"brand": brand.encode(["acme", "acme", "zenith"])},
        ... )
        >>> schema.items.encode([["c", "a", ""]]).tolist()
        [[4, 2, 0]]
    """

    items: Vocabulary
    item_features: Sequence[Feature] = ()
    item_table: Mapping[str, np.ndarray] = field(default_factory=dict, repr=False)
    item_counts: np.ndarray | None = field(default=None, repr=False)
    users: Vocabulary | None = None
    user_counts: np.ndarray | None = field(default=None, repr=False)
    user_features: Sequence[Feature] = ()
    context_features: Sequence[Feature] = ()
    event_features: Sequence[Feature] = ()
    max_history: int = 50
    has_times: bool = False
    has_labels: bool = False
    exclude_seen: bool = False
    item_targets: Sequence[Vector] = ()
    user_texts: Sequence[Text] = ()
    user_table: Mapping[str, np.ndarray] = field(default_factory=dict, repr=False)
    tasks: Sequence[Task] = (NEXT_ITEM,)
    candidate_features: Sequence[Feature] = ()
    history_labels: Sequence[Numeric] = ()
    positions: Sequence[int] = ()
    ready_histories: bool = False
    min_count: int = 1
    item_buckets: int = 0
    item_rows: np.ndarray | None = field(default=None, repr=False)
    delisted: Sequence[int] = field(default=(), repr=False)
    rule_features: Sequence[Feature] = ()
    rule_table: Mapping[str, np.ndarray] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        self._check_tasks()
        if self.has_labels and self.task.implicit:
            if self.task != NEXT_ITEM:
                raise ValueError(
                    f"With `has_labels`, the task needs a label. Received: {self.task}"
                )
            object.__setattr__(self, "tasks", (ctr_task("label"),))
        object.__setattr__(self, "has_labels", not self.task.implicit)
        if not isinstance(self.items, Vocabulary) or len(self.items.values) < 2:
            raise ValueError("`items` must be a `Vocabulary` of two or more item ids.")
        if self.max_history < 1:
            raise ValueError(f"`max_history` must be positive. Received: {self.max_history}")
        for name in ("item_counts", "item_rows"):
            if (given := getattr(self, name)) is not None and len(given) != len(self.items):
                raise ValueError(f"`{name}` must have one {name[5:-1]} for each item.")
        if self.user_counts is not None and len(self.user_counts) != len(self.users or ()):
            raise ValueError("`user_counts` must have one count for each user.")
        self._check_text()
        self._check_names()

    def _check_tasks(self) -> None:
        names = [task.name for task in self.tasks]
        if len(names) == 1:
            return
        apart = len({*names, *OTHER_OUTPUTS}) == len(names) + len(OTHER_OUTPUTS)
        if not (names and apart) or any(t.implicit or t.link != "sigmoid" for t in self.tasks):
            raise ValueError(
                "Give one task, or several that each have a label, the sigmoid link, and a name of "
                f"their own that isn't among {OTHER_OUTPUTS}. Received: {self.tasks}"
            )

    def _check_names(self) -> None:
        names = [each.name for each in self._feature_inputs()]
        for name in names:
            if name in taken_names() or names.count(name) > 1:
                raise ValueError(f"The input name {name!r} is taken. Rename the feature.")
            if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name):
                raise ValueError(
                    "An input's name must start with a letter, and hold only ASCII letters, "
                    f"digits and underscores. Received: {name!r}"
                )

    def _check_text(self) -> None:
        if any(isinstance(feature, Text) for feature in self.feature_inputs.values()):
            raise ValueError(
                "A request can't carry `Text`. Put it in `item_features` or `user_texts`."
            )
        texts = [feature for feature in self.item_features if isinstance(feature, Text)]
        if any(len({f.vocabulary for f in group}) > 1 for group in (texts, self.user_texts)):
            raise ValueError("An item's `Text` features, or a user's, must share one vocabulary.")
        if self.item_targets and not texts:
            raise ValueError("`item_targets` are for the items' text, and they have no `Text`.")
        if self.user_texts and len(self.users.values if self.users else ()) < 2:
            raise ValueError("`user_texts` are joined by id, so they need two or more `users`.")

    def require_same_encoding(self, other: "Schema") -> None:
        """Raise unless inputs that `other` encoded mean the same to a model of this schema.

        A vocabulary may have grown at its end. What a model doesn't take from its inputs may
        differ: the item table, text, counts and `max_history`.

        Raises:
            InputError: Names what is encoded differently.
        """
        differing = [] if _agree(self.items, other.items) else ["item ids"]
        if self.users is not None and not (other.users and _agree(self.users, other.users)):
            differing.append("user ids")
        theirs = other.feature_inputs
        for name, feature in self.feature_inputs.items():
            if name not in theirs or not _encode_alike(feature, theirs[name]):
                differing.append(f"the feature {name}")
        if differing:
            raise InputError(
                "The model was built on another schema than this data's: they differ in "
                f"{', '.join(differing)}, so the model would misread the data. Use the split that "
                "it was built on, such as `run.data`, or build a model on this `data.schema`."
            )

    def without_text(self) -> "Schema":
        """Return the schema without its text features, and without the vectors that train them."""
        kept = [feature for feature in self.item_features if not isinstance(feature, Text)]
        table = {f.name: self.item_table[f.name] for f in kept if f.name in self.item_table}
        return replace(
            self,
            item_features=kept,
            item_table=table,
            item_targets=(),
            user_texts=(),
            user_table={},
        )

    def category(
        self, name: str | None = None, needed_by: str = "This"
    ) -> Categorical | MultiValued:
        """Return the item feature of this name, or by default the likeliest category."""
        usable = self.item_categories
        if not usable:
            raise InputError(
                f"{needed_by} needs each item's category, and the items have no categorical or "
                "multi-valued feature. Give an item table that has one."
            )
        if name is None:
            name = min(usable, key=lambda name: not _CATEGORY_LIKE.search(name.lower()))
        if name not in usable:
            raise InputError(
                f"The setting category_feature can't be {name!r}. The items' categorical and "
                f"multi-valued features are: {', '.join(usable)}."
            )
        return usable[name]

    @property
    def item_categories(self) -> dict[str, Categorical | MultiValued]:
        """The items' categorical and multi-valued features, by name."""
        return {f.name: f for f in self.item_features if isinstance(f, Categorical | MultiValued)}

    @property
    def item_filters(self) -> dict[str, Categorical | MultiValued]:
        """The categories that can filter items. A hashed one would let other values through."""
        categories = self.item_categories.items()
        return {n: f for n, f in categories if not isinstance(f.vocabulary, HashedVocabulary)}

    @property
    def rule_columns(self) -> dict[str, tuple[Feature, np.ndarray]]:
        """Each column that a rule can name, with its values: the `rule_table`'s, or a feature's."""
        columns: dict[str, tuple[Feature, np.ndarray]] = {}
        for feature in self.item_features:
            name, cells = feature.name, self.item_table[feature.name]
            if isinstance(feature, Numeric):  # As a feature, it has its mean for a missing number.
                own = np.where(cells == np.float32(feature.mean), np.float32(np.nan), cells)
                columns[name] = Numeric(name, np.nan), own
            elif name in self.item_filters:
                columns[name] = feature, cells
        return columns | {f.name: (f, self.rule_table[f.name]) for f in self.rule_features}

    @property
    def listed(self) -> np.ndarray:
        """The sorted indices of the items that may be recommended."""
        every = np.arange(FIRST_ID, self.items.size, dtype=np.int32)
        return every[~np.isin(every, self.delisted)]

    @property
    def blank(self) -> np.ndarray:
        """Whether each item index has neither learned events nor features, and so is as unknown."""
        counts = np.ones(len(self.items)) if self.item_counts is None else self.item_counts
        blank = np.asarray(counts) == 0
        for feature in self.item_features:
            cells = self.item_table[feature.name].reshape(len(blank), -1)
            blank[blank] = (cells[blank] == np.asarray(feature.missing, cells.dtype)).all(axis=1)
        return np.pad(blank, (FIRST_ID, 0))

    @property
    def task(self) -> Task:
        """The main task, whose scores rank the candidates."""
        return self.tasks[0]

    @property
    def has_ages(self) -> bool:
        """Whether the events of a history have times."""
        return self.has_times and not self.ready_histories

    @property
    def inputs(self) -> dict[str, Input]:
        """Every input that a model of this schema may take, with its axis."""
        declared = [*_id_inputs(self.items, self.users), AGE, *self._feature_inputs()]
        return {each.name: each for each in declared}

    def _feature_inputs(self) -> list[Input]:
        """Return an input for each feature. This is where each group of features gets its axis."""
        return [
            *(Input(f.name, Axis.REQUEST, f) for f in self.user_features),
            *(Input(f.name, Axis.REQUEST, f) for f in self.context_features),
            *(Input(event_input(f.name), Axis.EVENT, f) for f in self.event_features),
            *map(outcomes_input, self.history_labels),
            *(Input(candidate_input(f.name), Axis.CANDIDATE, f) for f in self.candidate_features),
        ]

    @property
    def feature_inputs(self) -> dict[str, Feature]:
        """The features that a request carries, by the name of their input."""
        return {each.name: each.feature for each in self._feature_inputs()}

    @property
    def event_inputs(self) -> dict[str, Feature]:
        """The features that have a value for each past event, by the name of their input."""
        return {i.name: i.feature for i in self._feature_inputs() if i.axis is Axis.EVENT}

    @property
    def candidate_inputs(self) -> dict[str, Feature]:
        """The features that have a value for each candidate, by the name of their input."""
        return {i.name: i.feature for i in self._feature_inputs() if i.axis is Axis.CANDIDATE}

    def get_config(self) -> dict[str, str]:
        """Return the schema without the two tables that a model keeps among its weights."""
        fields: dict[str, Any] = {name: getattr(self, name) for name in _SCALARS}
        fields |= {group: [feature_to_dict(f) for f in getattr(self, group)] for group in _GROUPS}
        fields["tasks"], fields["items"] = list(map(asdict, self.tasks)), self.items.values
        if self.users is not None:
            fields["users"] = self.users.to_plain()
        for name in _ARRAYS:
            if getattr(self, name) is not None:
                fields[name] = np.asarray(getattr(self, name)).tolist()
        fields["rule_table"] = {name: _packed(cells) for name, cells in self.rule_table.items()}
        # One string, because Keras walks a config value by value, and vocabularies are long.
        return {"json": json.dumps(fields)}

    @classmethod
    def from_config(cls, config: dict[str, str]) -> "Schema":
        fields = json.loads(config["json"])
        # A file lacks any group that was added after it.
        fields |= {g: tuple(map(feature_from_dict, fields.get(g, ()))) for g in _GROUPS}
        fields |= {n: Vocabulary.from_plain(fields[n]) for n in ("items", "users") if n in fields}
        fields |= {name: np.array(fields[name]) for name in _ARRAYS if name in fields}
        fields["rule_table"] = {n: _unpacked(x) for n, x in fields.get("rule_table", {}).items()}
        if "tasks" in fields:  # Format 1 has `has_labels` instead.
            fields["tasks"] = tuple(Task(**task) for task in fields["tasks"])
        return cls(**fields)


def _packed(cells: np.ndarray) -> str:
    np.save(file := io.BytesIO(), cells, allow_pickle=False)
    return base64.b64encode(zlib.compress(file.getbuffer(), 1)).decode()


def _unpacked(text: str) -> np.ndarray:
    return np.load(io.BytesIO(zlib.decompress(base64.b64decode(text))), allow_pickle=False)


def taken_names() -> set[str]:
    """Return the names of the inputs and fields that exist without any feature."""
    inputs = [*_id_inputs(Vocabulary(()), Vocabulary(())), AGE]
    own = (name for each in inputs for name in (each.name, *each.fields))
    return {*own, *HISTORY_LENGTH, *K, *SERIALIZED}


def _id_inputs(items: Vocabulary, users: Vocabulary | None) -> list[Input]:
    item = Categorical("item", items)
    user = [] if users is None else [Input("user", Axis.REQUEST, Categorical("user", users))]
    return [Input("history", Axis.EVENT, item), Input("candidates", Axis.CANDIDATE, item), *user]


def _agree(first: Vocabulary, second: Vocabulary) -> bool:
    """Return whether each index that both vocabularies have stands for the same value."""
    if isinstance(first, HashedVocabulary) or isinstance(second, HashedVocabulary):
        return first == second
    shared = min(len(first), len(second))
    return first is second or first.values[:shared] == second.values[:shared]


def _encode_alike(first: Feature, second: Feature) -> bool:
    # A missing number is encoded as its feature's mean. The scale is the model's own.
    if (first.kind, first.shape, first.missing) != (second.kind, second.shape, second.missing):
        return False
    if isinstance(first, Categorical | MultiValued):
        assert isinstance(second, Categorical | MultiValued)
        return _agree(first.vocabulary, second.vocabulary)
    return True
