"""A new kind of input needs only its declaration: here, a price and tags for each candidate."""

import dataclasses

import numpy as np
import pytest

import keras_interest as ki
from keras_interest.schema.inputs import Axis, Input
from keras_interest.serving.fields import served_field
from tests.helpers import SMALL, assert_close, model_inputs, randomise

pytestmark = pytest.mark.once

# Their names would pass for inputs of the history.
PRICE, TAGS = ki.Numeric("history_price", 2.0), ki.MultiValued("tags", ki.Vocabulary("xy"), 2)
REQUEST = {"history": list("ab"), "candidates": list("cde" * 5)}
REQUEST |= {"history_price": np.arange(15.0).tolist(), "tags": ["x", "x|y", ""] * 5}


class WithOffers(ki.Schema):
    def _feature_inputs(self):
        offers = (Input(feature.name, Axis.CANDIDATE, feature) for feature in (PRICE, TAGS))
        return [*super()._feature_inputs(), *offers]


def build(schema):
    x = ki.models.Wiring(schema, **SMALL)
    model = x.model(x.pooled(), features=[x._encode(PRICE.name), x._encode(TAGS.name)])
    randomise(model, np.random.default_rng(0), 0.3)
    return model


@pytest.fixture(scope="module")
def model():
    return build(WithOffers(ki.Vocabulary("abcde")))


@pytest.fixture(scope="module")
def version(model, tmp_path_factory):
    """Its graph takes seven candidates in a step."""
    from keras_interest.serving.graph import chunks

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(chunks, "_BUDGET", 520)
        return ki.serving.export(model, tmp_path_factory.mktemp("repository") / "offers")


def scores(model, request):
    return model(model_inputs(model, {name: [values] for name, values in request.items()}))[0]


@pytest.mark.parametrize("way", ["rest", "grpc"])
def test_a_remote_client_pads_and_the_graph_chunks_by_the_axis(model, version, way):
    from tests.serving.model_server import serving

    short = {"history": list("abcd"), "candidates": ["e"]}
    with serving(version.parent.parent, False) as addresses:
        client = ki.serving.Client(addresses[way], "offers", timeout=60)
        assert client.inputs()["history_price"].axis is Axis.CANDIDATE
        for reply, request in zip(client.call([REQUEST, short]), [REQUEST, short], strict=True):
            assert_close(reply["scores"], scores(model, request), 1e-4)
        with pytest.raises(ki.InputError, match="15 candidates, and tags 2 values"):
            client.score(**REQUEST | {"tags": ["x", "y"]})


def test_examples_recommend_the_card_and_the_checks_follow(model, version):
    from keras_interest.serving.graph.examples import serialize_examples

    client, whole = ki.serving.Client(version), {name: [row] for name, row in REQUEST.items()}
    examples = {"examples": serialize_examples(whole, client.inputs())}
    found = client.predict(examples, "score_examples")["scores"][0]
    assert_close(found, scores(model, REQUEST), 1e-4)
    items, best = zip(*client.recommend(["a"], k=5), strict=True)
    assert_close(np.array(best), scores(model, {"history": ["a"], "candidates": items}), 1e-4)
    example = ki.serving.read_card(version)["example_request"]["inputs"]
    assert client.predict(example)["scores"].shape == (1, 3)
    with pytest.raises(ki.InputError, match="as many rows and candidates as candidates"):
        client.predict(whole | {"tags": [["x", "y"]]})
    assert all(finding.passed for finding in ki.serving.check(version))


def test_batches_hold_a_logged_candidates_values_and_none_beside_sampled_ones(write):
    rows = "".join(f"u{n % 3},i{n % 7},{n},{n % 2}\n" for n in range(60))
    data = ki.data.split(ki.data.read_events(write(f"user,item,time,label\n{rows}")))
    logged = {PRICE.name: np.arange(60, dtype="float32"), TAGS.name: TAGS.encode(["x"] * 60)}
    timeline = dataclasses.replace(data.timeline, features=logged)
    data = dataclasses.replace(data, schema=WithOffers(**vars(data.schema)), timeline=timeline)
    assert data.train[0][0][PRICE.name].tolist() == data.train.rows_in(0)[:, None].tolist()
    inputs, labels = data.fixed_batches(2, negatives=3)[0]
    np.testing.assert_array_equal(inputs[PRICE.name], np.full(labels.shape, 2.0))
    assert ki.training.evaluate(build(data.schema), data, all_items=True)["all_items"]["mrr"] > 0


def test_the_axes_of_a_version_that_names_none():
    grid = [(-1, ""), (-1, "")]
    found = {name: served_field(name, "string", grid).axis for name in ("candidates", "tags")}
    assert found == {"candidates": Axis.CANDIDATE, "tags": Axis.EVENT}
    assert served_field("picture", "float32", [(-1, ""), (3, "")]).axis is Axis.REQUEST
