import hashlib
import json
import os
import signal
import sys

import keras
import numpy as np
import pytest

import keras_interest as ki
from keras_interest.runs.migrations import format_1_files
from keras_interest.serving import checking
from keras_interest.serving.spec import ExportSpec
from tests.forking import Forked
from tests.helpers import SMALL, assert_close, model_inputs, randomise, rich_schema

PLAIN = ki.Schema(ki.Vocabulary("abcdef"))


@keras.saving.register_keras_serializable("tests")
class Double(keras.layers.Layer):
    def call(self, x):
        return 2 * x


@pytest.mark.every_case("tensorflow", "torch")
def test_any_backend_exports_a_users_own_layer_through_another_process(tmp_path, monkeypatch, rng):
    monkeypatch.setattr(checking, "_can_convert_here", lambda: False)
    schema = ki.Schema(PLAIN.items, users=ki.Vocabulary("u"), has_labels=True)
    x = ki.models.Wiring(schema, **SMALL, user_id=True)
    model = x.model(Double()(x.pooled()))
    randomise(model, rng, 0.2)
    version = ki.serving.export(model, tmp_path / "own", quantize="float16", batching=True)

    request = {"history": [["a"]], "candidates": [["b", "c"]], "user": ["u"]}
    reply = ki.serving.Client(version).predict(request | {"history_length": [1]})
    assert_close(reply["scores"], keras.ops.sigmoid(model(model_inputs(model, request))), 2e-3)
    card = ki.serving.read_card(version)
    assert (card["scores"], card["quantization"]["type"]) == ("probabilities", "float16")


@pytest.mark.once
def test_the_cards_example_is_a_request(tmp_path):
    version = ki.serving.export(
        ki.models.Pooling(rich_schema(), **SMALL, shortlist=0), tmp_path / "rich"
    )
    card = json.loads((version / "card.json").read_bytes(), parse_constant=pytest.fail)
    inputs = card["example_request"]["inputs"]
    assert inputs.keys() == card["signatures"]["serving_default"]["inputs"].keys()
    assert ki.serving.Client(version).predict(inputs)["scores"].shape == (1, 3)


@pytest.mark.once
def test_an_export_that_scores_differently_is_not_published(tmp_path, monkeypatch):
    from keras_interest.serving.graph import encoding

    # A graph that cuts histories too short.
    places = encoding._latest_indices
    monkeypatch.setattr(encoding, "_latest_indices", lambda history, limit: places(history, 1))
    with pytest.raises(ki.ExportError, match="nothing was published"):
        ki.serving.export(
            ki.models.Pooling(PLAIN, **SMALL, shortlist=0), tmp_path / "saved_models" / "a"
        )
    assert list(tmp_path.iterdir()) == []


@pytest.mark.once
def test_small_probabilities_are_compared_by_their_ratio(tmp_path, monkeypatch):
    from keras_interest.serving import convert

    model = ki.models.Pooling(ki.Schema(PLAIN.items, has_labels=True), **SMALL)
    monkeypatch.setattr(ExportSpec, "expected", lambda *_: {"scores": np.array([[0.02, 0.04]])})
    monkeypatch.setattr(convert, "convert", lambda *_: np.array([[[[0.04, 0.02]]]]))
    with pytest.raises(ki.ExportError, match="quantise less"):
        ki.serving.export(model, tmp_path, quantize="int8")


@pytest.mark.once
def test_a_compose_file_that_batches_every_version_is_renewed_or_named(
    tmp_path, caplog, monkeypatch
):
    from keras_interest.serving import server_files

    compose, model = tmp_path / "compose.yaml", ki.models.Pooling(PLAIN, **SMALL, shortlist=0)
    compose.write_text("command: [--enable_batching=true]")
    (tmp_path / "models.config").touch()
    ki.serving.export(model, tmp_path / "shop")
    assert "Add --enable_per_model" in caplog.text
    digest = hashlib.sha256(compose.read_bytes()).hexdigest()
    monkeypatch.setattr(format_1_files, "_COMPOSE_SHA256", digest)
    assert "--enable_per_model" in server_files.changes_for(tmp_path / "shop")["compose.yaml"]


def export_until_killed():
    from keras_interest.serving import convert

    convert.write_warm_up = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
    ki.serving.export(ki.models.Pooling(PLAIN, **SMALL, shortlist=0), sys.argv[1])


@pytest.mark.once
@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_a_killed_export_leaves_nothing_in_the_repository(tmp_path):
    (repository := tmp_path / "saved_models").mkdir()
    with Forked(repository / "a", function=export_until_killed, TMPDIR=str(tmp_path)) as process:
        _, errors = process.communicate(timeout=300)
    assert process.returncode == -signal.SIGKILL, errors
    assert list(tmp_path.glob("keras-interest-*/version/saved_model.pb"))
    assert list(repository.iterdir()) == []


@pytest.mark.once
def test_what_cant_be_exported(tmp_path):
    with pytest.raises(ValueError, match="holds no schema"):
        ki.serving.export(keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)]), tmp_path)
    x = ki.models.Wiring(PLAIN)
    with pytest.raises(ValueError, match="must be a dict"):
        ki.serving.export(keras.Model(list(x.inputs.values()), x.candidates), tmp_path)
    with pytest.raises(ValueError, match="one logit for each candidate"):
        ki.serving.export(keras.Model(x.inputs, x.candidates), tmp_path)

    model = ki.models.DCGN(PLAIN, **SMALL, cross_partners="candidates")
    with pytest.raises(ki.InputError, match="without batching"):
        ki.serving.export(model, tmp_path, batching=True)
    with pytest.raises(ki.InputError, match="int8 or float16"):
        ki.serving.export(model, tmp_path, quantize="int4")
    model.trainable_weights[-1].assign(model.trainable_weights[-1] * np.nan)
    with pytest.raises(ki.ExportError, match="aren't all finite"):
        ki.serving.export(model, tmp_path)
    # No request of the check reads this row.
    model = ki.models.Pooling(ki.Schema(PLAIN.items, users=ki.Vocabulary(range(99))), user_id=True)
    (table,) = (weight for weight in model.weights if weight.shape[:1] == (101,))
    table.assign(
        np.where(np.arange(101)[:, None] == 100, np.inf, keras.ops.convert_to_numpy(table))
    )
    with pytest.raises(ki.ExportError, match="weights aren't all finite"):
        ki.serving.export(model, tmp_path)
    assert list(tmp_path.iterdir()) == []
