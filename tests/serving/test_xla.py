"""Exports whose scoring XLA compiles."""

import numpy as np
import pytest

import keras_interest as ki
from keras_interest.serving import server_files
from keras_interest.serving.graph.compiling import SHAPES
from tests.helpers import (
    SMALL,
    assert_close,
    assert_fit_to_serve,
    ctr_schema,
    model_inputs,
    randomise,
    raw_request,
)

pytestmark = pytest.mark.once


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """Into a repository that has a Compose file already."""
    model, root = (
        ki.models.DIN(ctr_schema(), **SMALL, user_id=True, shortlist=0, position="time"),
        tmp_path_factory.mktemp("xla"),
    )
    randomise(model, np.random.default_rng(0), 0.2)
    (root / "models.config").touch()
    (root / "compose.yaml").write_text("# Mine.\ncommand:\n  - --model_config_file=/m\n")
    return model, ki.serving.export(model, root / "model", xla=True)


def test_any_request_has_the_models_scores_and_a_shape_that_was_warmed_up(exported, rng):
    import tensorflow as tf
    from tensorflow_serving.apis.prediction_log_pb2 import PredictionLog

    from keras_interest.serving.graph.compiling import _shape_for

    model, version = exported
    client, schema = ki.serving.Client(version, timeout=300), ki.models.schema_of(model)
    for lengths, candidates in ([9, 0, 2], 17), ([3] * 19, 5), ([1], 600):
        request = raw_request(schema, lengths, rng, 9, candidates)
        logits = model(model_inputs(model, request))
        assert_close(client.predict(request)["buy"], tf.sigmoid(logits[..., 1]), 1e-4)

    records = tf.data.TFRecordDataset(version / "assets.extra/tf_serving_warmup_requests")
    sent = (PredictionLog.FromString(r).predict_log.request for r in records.as_numpy_iterator())
    scored = (
        r.inputs["candidates"] for r in sent if r.model_spec.signature_name == "serving_default"
    )
    warmed = {tuple(map(int, _shape_for(*tf.make_ndarray(ids).shape))) for ids in scored}
    assert warmed == set(SHAPES)


def test_the_server_gets_its_flag(exported, replay):
    version = exported[1]
    assert b"_XlaMustCompile" in (version / "saved_model.pb").read_bytes()
    assert ki.serving.read_card(version)["server_flags"] == ["--xla_cpu_compilation_enabled=true"]
    assert (version.parent.parent / "compose.yaml").read_text().splitlines() == [
        "# Mine.",
        "command:",
        "  - --model_config_file=/m",
        "  - --xla_cpu_compilation_enabled=true",
        "  - --xla_gpu_compilation_enabled=true",
    ]
    assert_fit_to_serve(replay, version)


def test_a_model_that_xla_slows_down_isnt_compiled(tmp_path, capsys):
    model = ki.models.DIEN(ki.Schema(ki.Vocabulary("abc"), max_history=2), **SMALL, shortlist=0)
    version = ki.serving.export(model, tmp_path / "model", xla=True, verbose=True)
    assert "isn't compiled" in capsys.readouterr().err
    assert not ki.serving.read_card(version)["xla"]
    assert b"_XlaMustCompile" not in (version / "saved_model.pb").read_bytes()
    assert "xla" not in (tmp_path / "compose.yaml").read_text()


@pytest.mark.parametrize("flag", ["cpu_compilation_enabled=false", "gpu_compilation_enabled=true"])
def test_a_compose_file_that_leaves_xla_off_on_a_cpu_is_refused(flag, tmp_path):
    command = f"command:\n  - --model_config_file=/models/models.config\n  - --xla_{flag}\n"
    (tmp_path / "compose.yaml").write_text(command)
    with pytest.raises(ki.InputError, match="xla_cpu_compilation_enabled=true"):
        server_files.changes_for(tmp_path / "model", xla=True)
