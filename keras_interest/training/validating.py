"""What training measures on the validation split, and the blend that it chooses there."""

import keras

from keras_interest.data.partitioning import VALIDATION
from keras_interest.data.splitting import Split
from keras_interest.evaluation import catalogue
from keras_interest.evaluation.objectives import ALL_ITEMS, objectives_in
from keras_interest.evaluation.report import evaluate
from keras_interest.models.transforms.freezing import with_cached_items
from keras_interest.models.transforms.graph import blend_of
from keras_interest.progress import get_logger
from keras_interest.recommending.searching import has_quick_search
from keras_interest.training.devices import OneDevice, on_host

_logger = get_logger(__name__)

# Where all items decide, sampled negatives are only for the record.
_SECONDARY_SAMPLES = 2_000


def validate(
    model: keras.Model, data: Split, objective: str, samples: int
) -> dict[str, float | None]:
    """Each objective's value after an epoch. A model that blends gets its best weight first."""
    model, against_all = with_cached_items(model), {}
    events = min(samples, catalogue.default_samples(data, has_quick_search(model)))
    if _blends(model, data):
        ranked = catalogue.choose_blend(model, data, VALIDATION, events, _metric(objective))
        against_all = ranked.means()
    elif objective.startswith(ALL_ITEMS):
        against_all = catalogue.against_all_items(model, data, VALIDATION, events).ours.means()
    if objective.startswith(ALL_ITEMS):
        samples = min(samples, _SECONDARY_SAMPLES)
    report = evaluate(model, data, "validation", samples=samples, all_items=False)
    return objectives_in(report | {"all_items": against_all})


def settle_blend(model: keras.Model, data: Split, objective: str, samples: int) -> float | None:
    """The ranker's weight, chosen anew if `evaluate` measures more events than each epoch did."""
    blend = blend_of(model)
    if blend is None or not _blends(model, data) or data.validation is None:
        return None
    if min(len(data.rows(VALIDATION)), catalogue.default_samples(data, quick=True)) > samples:
        with OneDevice(model).model() as plain:
            metric = _metric(objective)
            catalogue.choose_blend(with_cached_items(plain), data, VALIDATION, None, metric)
        carry_blend(plain, model)
    weight = round(float(on_host(blend.ranker_weight)), 6)
    _logger.info(f"Scores are {weight:g} of the ranker's and {1 - weight:g} of its shortlist's.")
    return weight


def carry_blend(source: keras.Model, target: keras.Model) -> None:
    """Give `target` the weight of a model like it."""
    if (theirs := blend_of(source)) and (ours := blend_of(target)):
        ours.ranker_weight.assign(on_host(theirs.ranker_weight))


def _blends(model: keras.Model, data: Split) -> bool:
    """A CTR model's probabilities stay its ranker's."""
    return data.schema.task.implicit and blend_of(model) is not None


def _metric(objective: str) -> str:
    return objective.removeprefix(ALL_ITEMS) if objective.startswith(ALL_ITEMS) else "ndcg@10"
