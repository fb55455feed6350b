"""What training measures on the validation split, and the mixer's weight that it chooses there."""

import keras

from keras_interest.data.partitioning import VALIDATION
from keras_interest.data.splitting import Split
from keras_interest.evaluation import catalogue
from keras_interest.evaluation.catalogue_chunks import default_samples
from keras_interest.evaluation.objectives import ALL_ITEMS, objectives_in
from keras_interest.evaluation.report import against_candidates
from keras_interest.models.composed.recommender import mixer_of
from keras_interest.models.transforms.copying import without_signals
from keras_interest.models.transforms.freezing import with_cached_items
from keras_interest.progress import get_logger
from keras_interest.recommending.searching import has_quick_search
from keras_interest.training.devices import OneDevice, on_host

_logger = get_logger(__name__)

# Where all items decide, sampled negatives are only for the record.
_SECONDARY_SAMPLES = 500


def validate(
    model: keras.Model, data: Split, objective: str, samples: int
) -> dict[str, float | None]:
    """Return each objective's value for the bare model, once its ranker has its best weight."""
    model, against_all = with_cached_items(without_signals(model)), {}
    events = min(samples, default_samples(data, has_quick_search(model)))
    if mixer_of(model):
        against_all = _fit_mixer(model, data, objective, events)
    elif objective.startswith(ALL_ITEMS):
        against_all = catalogue.against_all_items(model, data, VALIDATION, events).ours.means()
    if objective.startswith(ALL_ITEMS):
        samples = min(samples, _SECONDARY_SAMPLES)
    report = against_candidates(model, data, VALIDATION, samples)
    return objectives_in(report | {"all_items": against_all})


def settle_mixer(model: keras.Model, data: Split, objective: str, samples: int) -> float | None:
    """Return the ranker's weight, chosen anew if `evaluate` has more events than each epoch had."""
    mixer = mixer_of(model)
    if mixer is None or data.validation is None:
        return None
    if min(len(data.rows(VALIDATION)), default_samples(data, quick=True)) > samples:
        with OneDevice(model).model() as plain:
            _fit_mixer(with_cached_items(plain), data, objective, None)
        carry_mixer(plain, model)
    weight = round(float(on_host(mixer.ranker_weight)), 6)
    _logger.info(f"Validation chose the mix: {weight:.0%} ranker and {1 - weight:.0%} retriever.")
    return weight


def carry_mixer(source: keras.Model, target: keras.Model) -> None:
    """Give the mixer of `target` the weight of that of `source`, where they have one."""
    if (theirs := mixer_of(source)) and (ours := mixer_of(target)):
        ours.ranker_weight.assign(on_host(theirs.ranker_weight))


def _fit_mixer(
    model: keras.Model, data: Split, objective: str, samples: int | None
) -> dict[str, float | None]:
    metric = objective.removeprefix(ALL_ITEMS) if objective.startswith(ALL_ITEMS) else "ndcg@10"
    weight, ranked = catalogue.best_mix(model, data, VALIDATION, samples, metric)
    model.mixer.ranker_weight.assign(weight)
    return ranked.means()
