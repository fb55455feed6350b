import pytest

import keras_interest as ki
from keras_interest.schema.tasks import NEXT_ITEM, ctr_task
from keras_interest.settings.sampling import Sampling, equal_negatives, training_sampling
from keras_interest.settings.sections import Fitting, Splitting

pytestmark = pytest.mark.once

CLICK = ctr_task("click")


def sampling(task, head, given):
    schema = ki.Schema(ki.Vocabulary(range(5000)), tasks=[task])
    return training_sampling(schema, Splitting.of(given), Fitting.of(given), head)


@pytest.mark.parametrize(
    ("task", "head", "given", "expected"),
    [
        (NEXT_ITEM, None, {}, ("event", 15, "softmax")),
        (NEXT_ITEM, "dot", {"shared_negatives": 9}, ("shared", 9, "softmax")),
        (NEXT_ITEM, "dot", {"in_batch_negatives": True}, ("in-batch", 1024, "softmax")),
        (NEXT_ITEM, "cosine", {}, ("in-batch", 1024, "softmax")),
        (NEXT_ITEM, "cosine", {"in_batch_negatives": False}, ("shared", 1024, "softmax")),
        (NEXT_ITEM, "cosine", {"negative_power": 0.5}, ("shared", 1024, "softmax")),
        (NEXT_ITEM, "cosine", {"negatives": 3}, ("event", 3, "softmax")),
        (NEXT_ITEM, "dot", {"loss": "pairwise"}, ("event", 15, "pairwise")),
        (NEXT_ITEM, "dot", {"teacher": "run"}, ("event", 15, "softmax")),
        (NEXT_ITEM, "cosine", {"shared_negatives": 5000}, ("shared", 5000, "softmax")),
        (NEXT_ITEM, "shortlist", {}, ("in-batch", 1024, "softmax", 7)),
        (NEXT_ITEM, "shortlist", {"negatives": 3}, ("in-batch", 1024, "softmax", 3)),
        (NEXT_ITEM, "shortlist", {"negative_power": 0.5}, ("event", 15, "softmax")),
        (NEXT_ITEM, "shortlist", {"hard_negatives": 2}, ("event", 15, "softmax")),
        (NEXT_ITEM, "shortlist", {"loss": "log", "negatives": 1}, ("event", 1, "log")),
        (CLICK, "shortlist", {}, ("log", 0, "log")),
        (CLICK, "cosine", {"negatives": 3}, ("log", 0, "log")),
    ],
)
def test_where_negatives_come_from(task, head, given, expected):
    assert sampling(task, head, given) == Sampling(*expected)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"loss": "softmax"}, "labels of its own"),
        ({"hard_negatives": 2}, "Leave hard_negatives out"),
        ({"in_batch_negatives": True}, "in_batch_negatives needs"),
    ],
)
def test_a_ctr_task_samples_nothing(given, message):
    with pytest.raises(ki.InputError, match=message):
        sampling(CLICK, "dot", given)


def test_compared_models_all_share_or_none_does():
    sharing = [("dot", Fitting()), ("cosine", Fitting(loss="softmax"))]
    assert equal_negatives(None, sharing) is None
    assert equal_negatives(None, [*sharing, (None, Fitting())]) == 15
    assert equal_negatives(None, [*sharing, ("dot", Fitting(loss="log"))]) == 15
    assert equal_negatives(4, sharing) == 4
