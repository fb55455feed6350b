"""Gives trained networks their signals, and fits the mixer on events that they haven't learned."""

import numpy as np
from keras import ops

from keras_interest.data.splitting import Split
from keras_interest.models import Recommender
from keras_interest.models.composed.recommender import outcome_of
from keras_interest.models.transforms.borrowing import with_borrowed_embeddings
from keras_interest.models.transforms.copying import with_signals
from keras_interest.progress import get_logger
from keras_interest.recommending.counting import count_signals, default_signals
from keras_interest.signals.signal import ItemSignal
from keras_interest.training.mixer_examples import examples_of
from keras_interest.training.mixer_fitting import best_weights

_logger = get_logger(__name__)


def with_fitted_signals(model: Recommender, data: Split, part: int) -> Recommender:
    """Return the model with its own signals or else the setting's, and a mixer fitted to `part`.

    The signals count the events before the test split, and cold-start items borrow their
    embeddings. The given model stays as it is.
    """
    size = data.schema.items.size
    signals = [signal.resized(size) for signal in model.signals] or default_signals(data)
    if data.schema.history_labels and outcome_of(model) is None:
        # Without the events' labels, a request doesn't tell what its user chose.
        signals = [signal for signal in signals if isinstance(signal, ItemSignal)]
    if not signals:
        return model
    model = with_signals(model, signals, model.mixer if model.signals else None)
    count_signals(model.signals, data)
    model = with_borrowed_embeddings(model)
    fit_mixer(model, data, part)
    return model


def with_signals_of(
    source: Recommender, model: Recommender, data: Split, before: str | None
) -> Recommender:
    """Return the model with the mixer of `source` and with its signals, counted anew on `data`."""
    if not source.signals:
        return model
    model = with_signals(
        model, [s.resized(data.schema.items.size) for s in source.signals], source.mixer
    )
    count_signals(model.signals, data, before)
    return with_borrowed_embeddings(model)


def fit_mixer(model: Recommender, data: Split, part: int) -> None:
    """Fit the mixer of a model whose signals have been counted."""
    assert model.mixer is not None
    if not len(data.rows(part)) or not len((examples := examples_of(model, data, part)).users):
        return
    weights, outcome = best_weights(list(map(ops.convert_to_numpy, model.mixer.network)), examples)
    for weight, values in zip(model.mixer.network, weights, strict=True):
        weight.assign(values.astype(np.float32))
    names = ", ".join(signal.name for signal in model.signals)
    _logger.info(
        f"Signals: {names}. The mixer has {len(examples.users):,} examples, and {outcome}."
    )
