"""The settings of each stage of the pipeline. A model's are its builder's arguments.

A field here is the only declaration of its setting: the `--set` key, the keyword argument, the
check of its value, its row on the settings page and its search space all come from it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from keras_interest.settings import types as t
from keras_interest.settings.declarations import Section, setting
from keras_interest.settings.spaces import Range


@dataclass(frozen=True, kw_only=True)
class Reading(Section):
    """How the log and its tables are read."""

    scope = "log"

    user_column: str | None = setting(
        None, "Who acted. For each `_column`, an empty value means that there is none."
    )
    item_column: str | None = setting(None, "On what.")
    time_column: str | None = setting(None, "When. Without one, events are in file order.")
    offset_column: str | None = setting(
        None, "A time of day, hours or milliseconds, to add to each time."
    )
    session_column: str | None = setting(None, "Takes the user's place in a log without one.")
    label_column: str | Sequence[str] | None = setting(
        None,
        "Whether a shown item was clicked. Makes this a log of impressions, for a CTR model. Of "
        "several, the first is the main one.",
    )
    impression_column: str | None = setting(None, "Which rows were shown together.")
    order_column: str | None = setting(None, "Which rows were bought together.")
    request_gap: t.NonNegativeFloat | None = setting(
        None,
        "A user's rows that are fewer seconds apart are one request, and stay out of each other's "
        "histories. By default 1, or 3 where rows come in bursts, and 0 where times are dates.",
    )
    position_column: str | None = setting(
        None, "The slot that a row was shown in, to learn position bias. By default none."
    )
    weight_column: str | None = setting(None, "Each row's weight. By default none.")
    history_column: str | None = setting(None, "Each row's ready-made history, oldest first.")
    negatives_kept: t.PositiveShare = setting(
        1.0, "The share of the main label's negatives that the log kept, if it was down-sampled."
    )
    rating_column: str | None = setting(None, "Read only with `like_threshold`.")
    like_threshold: float | None = setting(
        None, "Ratings from this value up are the events to predict. By default all events are."
    )
    type_column: str | None = setting(
        None, "What kind of event each row is. Read only with `target_events`."
    )
    target_events: Sequence[str] = setting(
        (), "The types of event to predict. Histories keep all events, with their type."
    )
    event_features: Sequence[str] = setting((), "Columns of the log that describe past events.")
    context_features: Sequence[str] = setting((), "Columns of the log that describe the request.")
    candidate_features: Sequence[str] = setting(
        (), "Columns of a log of impressions that describe each candidate in its request."
    )
    known_features: Sequence[str] = setting(
        (), "Context and candidate features that look like outcomes, but are known beforehand."
    )
    item_features: Sequence[str] | None = setting(
        None,
        "The item table's columns to use. By default all but free text, and those that were "
        "computed from the log's own events.",
    )
    rule_columns: Sequence[str] = setting(
        (),
        "More columns of the item table for `where` and `at_most`, beside the model's features. "
        "Exports hold their values.",
    )
    user_features: Sequence[str] | None = setting(
        None, "The same for the user table, less those that nearly identify a user."
    )
    feature_kinds: Mapping[str, t.Kind] | None = setting(
        None, "A column's kind: `categorical`, `multi-valued`, `numeric`, `vector` or `text`."
    )
    text: bool | None = setting(
        None,
        "Whether the tables' free text is a feature. By default only where a setting names it, or "
        "for `teacher_vectors` or `image_vectors`.",
    )
    review_column: str | None = setting(
        None, "Text in the log, to gather by item and by user. By default none."
    )
    item_vectors: t.File | None = setting(
        None,
        "A file with a vector for each item, to use as a feature: an `.npz` with `ids` and "
        "`vectors`, or a table of ids and their numbers.",
        names_file=True,
    )
    teacher_vectors: t.File | None = setting(
        None, "Such a file from a language model, for the text encoder to imitate.", names_file=True
    )
    image_vectors: t.File | None = setting(
        None, "Such a file of the items' pictures, to align their text with.", names_file=True
    )
    min_user_events: t.PositiveInt = setting(1, "Users with fewer events are dropped.")
    min_item_events: t.PositiveInt = setting(
        1,
        "Items with fewer events are dropped. Both filters repeat until both hold (k-core). Under "
        "a split by time, they count and drop the training period's events alone.",
    )
    drop_duplicates: bool | None = setting(
        None,
        "By default a row that repeats another's user, item and time is dropped, and one that may "
        "be a copy isn't predicted. True drops both, and false keeps both.",
    )
    tie_order: t.TieOrder | None = setting(
        None,
        "The order of a user's events of equal time. By default the file's, unless that runs "
        "backwards or isn't one of time.",
    )
    ignored_columns: Sequence[str] = setting((), "Columns that can't be taken for any role.")
    time_format: str | None = setting(None, "A `strptime` format, for times that need one.")
    day_first: bool | None = setting(
        None, "Whether 01/02/2024 is in February. Needed only where both orders fit all dates."
    )
    header: bool | None = setting(None, "Whether the log's first line names its columns.")
    column_names: Sequence[str] = setting(
        (), "A name for each of the log's columns, in order, in place of any header."
    )
    separator: str | None = setting(
        None, "Between cells. Commas, tabs, semicolons, bars, `::` and spaces are found."
    )
    quoted: bool | None = setting(
        None,
        'Whether `"` quotes a cell. By default it does, and reading stops where a quoted cell '
        "seems to hold whole rows.",
    )
    encoding: str = setting("utf-8", "Any that Python knows, such as `utf-16` or `cp1252`.")


@dataclass(frozen=True, kw_only=True)
class Splitting(Section):
    """How the log is split and encoded, and how batches and signals are made from it."""

    scope = "log"

    max_history: t.HistoryLength = setting(
        50, "How many of the latest events a model sees.", search=[10, 20, 50, 100], scope="model"
    )
    history_events: t.HistoryEvents | None = setting(
        None,
        "Whether a CTR model's history has the `positives`, or `all` impressions with their "
        "labels. By default `all`, unless the log can't give those as a live request would.",
    )
    label_weights: Mapping[str, t.PositiveFloat] | None = setting(
        None, "Each label's weight in the loss, as in `long_view:0.5`. By default 1.", scope="model"
    )
    negatives: t.Candidates | None = setting(
        None,
        "Negatives for each training event. By default a ranker draws 7 from its shortlist, a "
        "dot-product model has a pool that its batch shares, and any other model has 15 uniform "
        "ones. Impressions bring their own.",
        search=[None, 15, 31],
        scope="model",
    )
    negative_power: t.Power = setting(
        0.0,
        "Training negatives are drawn by their count to this power: 0 is uniform, up to 1 favours "
        "popular items, and down to −1 the tail.",
        scope="model",
    )
    inverse_frequency: t.Share = setting(
        0.0,
        "An event's loss is divided by its item's count to this power. The weights have mean 1.",
        scope="model",
    )
    hard_negatives: t.NonNegativeInt = setting(
        0, "More negatives for each training event, from its item's own category.", scope="model"
    )
    category_feature: str | None = setting(
        None,
        "The item feature that counts as the category. By default the first that is named like "
        "one, or else the first.",
        scope="model",
    )
    batch_size: t.PositiveInt = setting(256, "Training samples in a batch.", scope="model")
    exclude_seen: bool | None = setting(
        None,
        "Whether a user's earlier items are kept out of negatives, full ranking and "
        "recommendations. By default on where that hides under 1% of the training targets.",
    )
    split: t.SplitKind | None = setting(
        None, "By default `time`, but `leave-one-out` for users' events that have no times."
    )
    validation_from: t.Moment | None = setting(
        None, "When the validation period begins: a date, an ISO 8601 time or a Unix time."
    )
    test_from: t.Moment | None = setting(None, "When the test period begins.")
    validation_fraction: t.Fraction = setting(
        0.1, "Without `validation_from`: that period's share of targets, sessions or impressions."
    )
    test_fraction: t.Fraction = setting(0.1, "Without `test_from`: the test period's share.")
    new_items: t.SmallShare = setting(
        0.0,
        "To measure cold start: the share of items to keep out of training and of every history, "
        "half for validation and half for test.",
    )
    min_count: t.PositiveInt = setting(
        1,
        "An item, a user or a request's category with fewer training events shares the unknown "
        "row. Its events stay, and such an item is still recommended.",
    )
    hash_buckets: Mapping[str, t.Buckets] | None = setting(
        None,
        "How many rows to hash `item`, `user` or a categorical column into, as in "
        "`item:500000,query:10000`. By default each value has its own.",
    )
    vocabulary_size: t.PositiveInt = setting(
        8000, "Subwords to learn from the text. Every character is kept, even past it."
    )
    bert_vocabulary: t.File | None = setting(
        None, "A BERT model's folder or hub name, whose subwords to use instead.", names_file=True
    )
    protected_terms: t.File | list[str] | None = setting(
        None, "Terms that stay one token: a list, or a file with one on each line.", names_file=True
    )
    description_tokens: t.PositiveInt = setting(256, "Each text of a table is cut to this many.")
    review_tokens: t.PositiveInt = setting(128, "Gathered reviews are cut to this many.")
    group_by_length: bool = setting(
        True, "Whether a batch holds histories of like length, which is faster.", scope="model"
    )
    signals: Literal["none"] | Sequence[t.SignalName] | None = setting(
        None,
        "What a model counts beside its networks: any of `trend`, `age`, `covisitation`, "
        "`together`, `own`, `text`, `vectors` and `rates`. By default all that the log allows; "
        "`none` gives the bare model.",
        scope="model",
    )
    refresh_every: t.Duration = setting(
        "1d",
        "How often you will refresh the counts, such as `900s`, `1h` or `7d`. The mixer's fit and "
        "evaluation see counts that are as stale as that makes them.",
        scope="protocol",
    )
    refit: bool = setting(False, "Whether validation joins training, for a last fit.")
    seed: t.Seed = setting(
        0,
        "Of the weights, and of training's order and negatives. Evaluation's never change.",
        scope="protocol",
    )


@dataclass(frozen=True, kw_only=True)
class Fitting(Section):
    """The loss, the optimizer and early stopping."""

    scope = "model"

    epochs: t.PositiveInt = setting(20, "The most passes over the training split.")
    patience: t.PositiveInt = setting(2, "Early stopping waits this many epochs for a gain.")
    min_gain: t.NonNegativeFloat | None = setting(
        None,
        "A smaller gain doesn't count for that. By default 0.001, or 2% of the metric if that is "
        "less.",
    )
    loss: t.Loss | None = setting(
        None, "By default `softmax` over sampled negatives. A CTR model needs `log`."
    )
    shared_negatives: t.PositiveInt = setting(
        1024,
        "How many negatives a batch shares, for a dot-product model or a ranker's shortlist. As "
        "many as there are items give a full softmax.",
    )
    in_batch_negatives: bool | None = setting(
        None,
        "Whether such a batch also counts its other events' items, with the logQ correction. By "
        "default for a cosine or a shortlist, unless the softmax is a full one or `negative_power` "
        "is set.",
    )
    teacher: t.File | None = setting(
        None, "A run on the same events, to distil. Each event then has negatives of its own."
    )
    teacher_weight: t.Share = setting(0.5, "The teacher's share of the loss.")
    teacher_temperature: t.PositiveFloat = setting(
        1.0, "A higher one heeds the teacher's low scores more."
    )
    label_smoothing: t.Rate = setting(0.0, "The share of each label that is spread evenly.")
    learning_rate: t.PositiveFloat = setting(2e-3, "Adam's.", search=Range(3e-4, 1e-2, log=True))
    weight_decay: t.NonNegativeFloat = setting(
        0.6,
        "AdamW's, on the embedding tables. Where an epoch has over 600 steps, it is divided by "
        "their ratio to 600.",
        search=Range(0.0, 1.5),
    )
    clip_norm: t.NonNegativeFloat = setting(
        5.0, "The gradient's largest global norm; 0 turns clipping off."
    )
    average_weights: bool = setting(
        True, "Whether to keep a moving average of the weights, over the latest quarter of steps."
    )
    objective: t.Objective | None = setting(
        None,
        "The validation metric of early stopping and searches. By default `all_items_ndcg@10`; "
        "`auc` for a CTR model, or `log_loss` with `position_column`.",
        scope="protocol",
    )
    validation_samples: t.PositiveInt = setting(
        10_000, "Each epoch is validated on a fixed sample of at most this size.", scope="protocol"
    )


@dataclass(frozen=True, kw_only=True)
class FinalFit(Section):
    """How a model that has been measured learns the latest events, in a new or a continued run."""

    scope = "protocol"

    catch_up: bool = setting(True, "Whether a run ends by learning its held-out events.")
    catch_up_epochs: t.PositiveInt | None = setting(
        None,
        "Passes over the events that are new to the model. By default half as many as early "
        "stopping chose; for a CTR model, one.",
    )
    keep_days: t.PositiveFloat | None = setting(
        None,
        "A continued run keeps all events of this many days, and forgets older ones. By default "
        "it keeps two weeks, and all that histories need.",
    )
    skip_days: Sequence[t.Day] = setting(
        (), "Days of its input that a continued run leaves out, as UTC dates such as `2024-05-04`."
    )
    accept_days: Sequence[t.Day] = setting(
        (), "Days that it learns although they are far from what it expected."
    )


@dataclass(frozen=True, kw_only=True)
class Hardware(Section):
    """The precision and the devices to train with."""

    scope = "protocol"

    precision: t.Precision | None = setting(
        None, "Keras's dtype policy. By default the global one, which is usually `float32`."
    )
    distribute: t.Distribute = setting(
        "none",
        "On JAX, `data` gives each device a share of every batch. `tables` gives it a share of "
        "the rows of every id table too.",
    )
