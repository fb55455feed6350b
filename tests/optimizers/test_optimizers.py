import keras
import numpy as np

import keras_interest as ki
from tests.helpers import assert_close, to_numpy


def line(optimizer):
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, None, False, "zeros")])
    model.compile(optimizer, "mse")
    return model


def test_averaged_adam_ends_with_the_growing_average_of_adams_steps(tmp_path):
    x, plain, average = np.ones((6, 1)), line(keras.optimizers.Adam(0.1)), 0
    for t in range(6):
        plain.train_on_batch(x[:1], x[:1])
        average = (t * average + 4 * to_numpy(plain.weights[0])) / (t + 4)
    model = line(ki.optimizers.AveragedAdam(0.1))
    model.fit(x, x, batch_size=1, verbose=0)
    assert_close(model.weights[0], average)

    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras").optimizer
    assert_close(loaded.ema_momentum, np.array(0.6))


def test_averaged_adam_still_saves_after_its_model_predicts(tmp_path):
    x, model = np.ones((6, 1)), line(ki.optimizers.AveragedAdam(0.1))
    model.fit(x, x, batch_size=1, verbose=0)
    scores = model.predict_on_batch(x)
    model.save(tmp_path / "model.keras")
    assert_close(keras.saving.load_model(tmp_path / "model.keras").predict_on_batch(x), scores)
