"""The sentences that open a report: whether the model beats counting, and what would help it."""

from collections.abc import Mapping
from typing import Any

import keras
import numpy as np

from keras_interest.data.splitting import Split
from keras_interest.evaluation import catalogue
from keras_interest.evaluation.baselines import gain
from keras_interest.evaluation.ranking import Ranked
from keras_interest.evaluation.replay import is_refreshed
from keras_interest.models.composed.mixing import mixing_of
from keras_interest.settings.types import seconds_in

_NAMES = {
    "bestsellers": "the recent bestsellers",
    "covisitation": "co-visitation",
    "own_items": "the user's own most frequent items",
    "similar_text": "similar text",
    "popularity": "all-time popularity",
    "chance": "the constant rate",
    "item_rate": "the item's earlier rate",
    "user_rate": "the user's earlier rate",
}
# A refresh is compared with the next of these that is at least three times as frequent.
_FASTER = ("7d", "1d", "1h", "900s", "300s")
_FEWEST, _SAMPLES = 500, 3000


def verdict(report: Mapping[str, Any]) -> dict[str, Any]:
    """Return the `baseline` that does best, the `result` beside it, and a `sentence` on that."""
    is_ctr = "labels" in report
    results = report if is_ctr else report.get("all_items", report)
    if not results["gains"]:
        return {"baseline": None, "result": None, "sentence": "No event could be measured."}
    name, found = min(results["gains"].items(), key=lambda pair: pair[1]["mean"])
    result = "beats" if found["low"] > 0 else "loses to" if found["high"] < 0 else "ties with"
    key, metric = ("log_loss", "log loss") if is_ctr else ("ndcg@10", "NDCG@10")
    metric += " against sampled negatives" * (not is_ctr and results is report)
    sentence = (
        f"The model {result} the best baseline, {_NAMES[name]}: its {metric} is "
        f"{results[key]:.4f}, and the baseline's {results[name][key]:.4f}. The gain is "
        f"{interval(found)}."
    )
    return {"baseline": name, "result": result, "sentence": sentence}


def faster_refresh(model: keras.Model, data: Split, part: int, ours: Ranked) -> dict[str, Any]:
    """Replay a sample with more frequent refreshes, and return what they gain, if clearly any."""
    every, rows = data.settings.refresh_every, ours.column("row")
    faster = next((each for each in _FASTER if 3 * seconds_in(each) <= seconds_in(every)), None)
    if not (mixing_of(model) and is_refreshed(data) and faster and len(rows) >= _FEWEST):
        return {}
    # With fewer events than refreshes, each of those would have next to nothing to count.
    if np.ptp(data.timeline.seconds[rows]) / seconds_in(faster) > len(data.rows(part)) / 10:
        return {}
    sooner = Split(data.schema, data.timeline, data.settings.updated({"refresh_every": faster}))
    theirs = catalogue.against_all_items(model, sooner, part, min(len(rows), _SAMPLES)).ours
    rows, *places = np.intersect1d(theirs.column("row"), rows, return_indices=True)
    after, before = (x.column("ndcg@10")[p] for x, p in zip((theirs, ours), places, strict=True))
    found = gain(after, before, data.timeline.users_of(rows))
    if found["low"] <= 0.01 * before.mean():
        return {}
    sentence = (
        f"Refreshing every {faster}, and not every {every}, would change its NDCG@10 by "
        f"{interval(found)}, on {len(rows):,} of these events. The setting is refresh_every."
    )
    return {
        "faster_refresh": {"every": faster, "samples": len(rows), **found, "sentence": sentence}
    }


def interval(found: Mapping[str, float]) -> str:
    """Write a gain and its interval for a sentence."""
    return "{mean:+.4f}, with a 95% interval from {low:+.4f} to {high:+.4f}".format(**found)
