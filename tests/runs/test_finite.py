"""Training never leaves a model whose weights aren't finite."""

import numpy as np
import pytest

import keras_interest as ki
from keras_interest.runs.run import Learned, write_run
from keras_interest.training.callbacks.epochs import EpochLog
from tests.helpers import SMALL


def pooling(schema, bad=None):
    model = ki.models.Pooling(schema, **SMALL, shortlist=0)
    if bad is not None:
        model.weights[-1].assign(np.full(model.weights[-1].shape, bad))
    return model


def test_a_run_is_not_written(small_shop, tmp_path):
    data = ki.data.split(ki.data.read_events(small_shop[0]))
    for shipped, measured in (np.nan, None), (None, np.inf):
        models = [pooling(data.schema, bad) for bad in (shipped, measured)]
        learned = Learned(models[0], data.timeline, None, models[1])
        with pytest.raises(ki.InputError, match="isn't finite, so the model wasn't saved"):
            write_run(tmp_path, learned, {}, {}, {"test": {}}, {})
        assert list(tmp_path.iterdir()) == []


def test_an_epoch_whose_loss_is_finite_stops_before_its_checkpoint():
    log = EpochLog(None, None, 0)
    log.set_model(pooling(ki.Schema(ki.Vocabulary("abc")), np.nan))
    with pytest.raises(ki.InputError, match="stopped being finite in epoch 1"):
        log.on_epoch_end(0, {"loss": 0.5})
