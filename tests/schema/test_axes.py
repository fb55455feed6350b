"""All that handles an input goes by its axis: here, a price and tags for each candidate."""

import numpy as np
import pytest

import keras_interest as ki
from keras_interest.schema.inputs import Axis
from keras_interest.serving.fields import served_field
from tests.helpers import SMALL, assert_close, model_inputs, randomise

pytestmark = pytest.mark.once

PRICE, TAGS = ki.Numeric("price", 2.0), ki.MultiValued("tags", ki.Vocabulary("xy"), 2)
REQUEST = {"history": list("ab"), "candidates": list("cde" * 5)}
REQUEST |= {"candidate_price": np.arange(15.0).tolist(), "candidate_tags": ["x", "x|y", ""] * 5}


def unknown(count):
    return {"candidate_price": [np.nan] * count, "candidate_tags": [""] * count}


@pytest.fixture(scope="module")
def model():
    schema = ki.Schema(ki.Vocabulary("abcde"), candidate_features=[PRICE, TAGS])
    model = ki.models.Pooling(schema, **SMALL)
    randomise(model, np.random.default_rng(0), 0.3)
    return model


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

    short = {"history": list("abcd"), "candidates": ["e"]} | unknown(1)
    with serving(version.parent.parent, False) as addresses:
        client = ki.serving.Client(addresses[way], "offers", timeout=60)
        assert client.inputs()["candidate_price"].axis is Axis.CANDIDATE
        for reply, request in zip(client.call([REQUEST, short]), [REQUEST, short], strict=True):
            assert_close(reply["scores"], scores(model, request), 1e-4)
        with pytest.raises(ki.InputError, match="15 candidates, and candidate_tags 2 values"):
            client.score(**REQUEST | {"candidate_tags": ["x", "y"]})
        with pytest.raises(ki.InputError, match="needs 'candidate_tags'"):
            client.score(**REQUEST | {"candidate_tags": None})


def test_examples_recommend_the_card_and_the_checks_follow(model, version):
    from keras_interest.serving.graph.examples import serialize_examples

    client, whole = ki.serving.Client(version), {name: [row] for name, row in REQUEST.items()}
    examples = {"examples": serialize_examples(whole, client.inputs())}
    found = client.predict(examples, "score_examples")["scores"][0]
    assert_close(found, scores(model, REQUEST), 1e-4)
    items, best = zip(*client.recommend(["a"], k=5), strict=True)
    asked = {"history": ["a"], "candidates": items} | unknown(5)
    assert_close(np.array(best), scores(model, asked), 1e-4)
    fields = {name: field for name, field in client.inputs().items() if name != "candidate_price"}
    with pytest.raises(ki.InputError, match="candidate_price must have 1 value for each candidate"):
        client.predict({"examples": serialize_examples(whole, fields)}, "score_examples")
    example = ki.serving.read_card(version)["example_request"]["inputs"]
    assert client.predict(example)["scores"].shape == (1, 3)
    with pytest.raises(ki.InputError, match="as many rows and candidates as candidates"):
        client.predict(whole | {"candidate_tags": [["x", "y"]]})
    assert all(finding.passed for finding in ki.serving.check(version))


def test_the_axes_of_a_version_that_names_none():
    grid = [(-1, ""), (-1, "")]
    found = {name: served_field(name, "string", grid).axis for name in ("candidates", "tags")}
    assert found == {"candidates": Axis.CANDIDATE, "tags": Axis.EVENT}
    assert served_field("picture", "float32", [(-1, ""), (3, "")]).axis is Axis.REQUEST
