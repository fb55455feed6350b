"""A model meets data that another schema encoded."""

import dataclasses

import pytest

import keras_interest as ki
from tests.helpers import rich_schema, text_schema

pytestmark = pytest.mark.once


def changed(group, index, **changes):
    features = list(getattr(rich_schema(), group))
    features[index] = dataclasses.replace(features[index], **changes)
    return {group: features}


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"items": ki.Vocabulary(rich_schema().items.values[::-1])}, "item ids"),
        ({"users": ki.Vocabulary(["u1", "u0", "u2"])}, "user ids"),
        ({"users": None, "user_counts": None}, "user ids"),
        (changed("user_features", 0, vocabulary=ki.Vocabulary("bcd")), "userKind"),
        (changed("event_features", 1, vocabulary=ki.Vocabulary("abdc")), "history_event_tags"),
        (changed("context_features", 1, max_values=2), "context_tags"),
        (changed("context_features", 2, mean=5.0), "context_size"),
        ({"context_features": ()}, "context_vector"),
    ],
)
def test_another_encoding_is_refused(changes, named):
    with pytest.raises(ki.InputError, match=f"differ in .*{named}"):
        rich_schema().require_same_encoding(rich_schema(**changes))


def test_what_changes_no_input_may_differ():
    schema = rich_schema()
    grown = rich_schema(items=ki.Vocabulary([*schema.items.values, "new"]), item_counts=None)
    for other in (grown, text_schema(), rich_schema(max_history=99)):
        schema.require_same_encoding(other)
        other.require_same_encoding(schema)
    rich_schema(users=None, user_counts=None, user_features=()).require_same_encoding(schema)


@pytest.mark.parametrize("step", [ki.training.fit, ki.training.evaluate, ki.training.event_results])
def test_a_split_that_numbers_items_otherwise_is_refused(shop, step):
    log = ki.data.read_events(shop[0])
    model = ki.models.STAMP(ki.data.split(log).schema, embedding_dim=4)
    with pytest.raises(ki.InputError, match="differ in item ids"):
        step(model, ki.data.split(log, refit=True))
