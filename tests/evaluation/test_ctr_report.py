"""A CTR report's numbers, against scikit-learn and plain loops."""

import numpy as np
import pytest
from scipy.special import expit
from sklearn.metrics import log_loss, roc_auc_score

import keras_interest as ki
from keras_interest.data.partitioning import TEST, VALIDATION
from keras_interest.evaluation.baselines import rate_logits
from keras_interest.models.parts.calibration import calibration_of
from keras_interest.training.calibrating import calibrate
from tests.helpers import SMALL, impressions, randomise, to_numpy

pytestmark = [pytest.mark.once, pytest.mark.usefixtures("untraced")]

LOG = impressions(600)
SORTED = LOG.astype({"user_id": str}).sort_values(["user_id", "time"], kind="stable")
SETTINGS = {"label_column": "click,buy", "context_features": ["device"], "position_column": "slot"}


@pytest.fixture(scope="module")
def data():
    return ki.data.split(ki.data.read_events(LOG, **SETTINGS, negatives_kept=0.5), max_history=4)


def build(data, **options):
    model = ki.models.Pooling(data.schema, **SMALL, **options)
    randomise(model, np.random.default_rng(0), 0.1)
    return model


def test_ranking_ignores_the_slot_and_log_loss_doesnt(data):
    model, rows = build(data, task_head="esmm"), SORTED.iloc[data.test.rows]
    report = ki.training.evaluate(model, data, by="device")
    logits, table = (
        model.predict(data.test, verbose=0)[:, 0],
        to_numpy(calibration_of(model).by_slot),
    )
    served, shown = expit(logits), expit(logits + 10 * (table - table[0])[rows["slot"] - 1])
    weights, clicked = np.where(rows["click"], 1, 2), rows["click"].to_numpy() > 0
    for name, count in {"click": 1, "buy": 2}.items():
        found, p = report["labels"][name], shown[:, :count].prod(axis=1)
        auc = roc_auc_score(rows[name], served[:, :count].prod(axis=1), sample_weight=weights)
        assert found["auc"] == pytest.approx(auc, abs=1e-3)
        assert found["log_loss"] == pytest.approx(
            log_loss(rows[name], p, sample_weight=weights), 1e-4
        )
        ratio = (weights @ p) / (weights @ rows[name])
        assert found["predicted_over_observed"] == pytest.approx(ratio, 1e-4)
    conditional = roc_auc_score(rows["buy"][clicked], served[clicked, 1])
    assert report["labels"]["buy_given_click"]["auc"] == pytest.approx(conditional)
    tv = (rows["device"] == "tv").to_numpy()
    expected = roc_auc_score(clicked[tv], served[tv, 0], sample_weight=weights[tv])
    assert report["slices"]["device=tv"]["auc"] == pytest.approx(expected)
    assert report["slices"]["device=tv"]["samples"] == tv.sum()
    assert "within each impression" in report["protocols"]["ndcg@10"]
    with pytest.raises(ki.InputError, match=r"sliced by 'slot'.*: device"):
        ki.training.evaluate(model, data, by="slot")


def test_the_baselines_count_earlier_rows_only():
    data = ki.data.split(ki.data.read_events(LOG, label_column="click"))
    rows, rate = data.rows(TEST), LOG["click"][:1920].mean()
    found = {name: expit(logits[:, 0]) for name, logits in rate_logits(data, rows).items()}
    np.testing.assert_allclose(found["chance"], rate, atol=1e-3)
    prior = 3 / (rate * (1 - rate))
    for owner in ("item", "user"):
        for row, value in zip(SORTED.iloc[rows].itertuples(), found[f"{owner}_rate"], strict=True):
            own = SORTED[f"{owner}_id"] == getattr(row, f"{owner}_id")
            earlier = SORTED["click"][own & (SORTED["time"] < row.time)]
            assert value == pytest.approx(
                (earlier.sum() + prior * rate) / (len(earlier) + prior), 1e-3
            )


def test_without_slates_there_is_no_ranking_metric():
    alone = LOG.eval("time = time + 10 * slot").drop(columns="impression_id")
    data = ki.data.split(ki.data.read_events(alone, label_column="click"), max_history=4)
    report = ki.training.evaluate(build(data), data)
    assert [report[name] for name in ("ndcg@10", "hr@5", "mrr", "coverage@10")] == [None] * 4
    assert "sampled" not in str(report["protocols"])
    assert report["slices"]["head"]["auc"] is not None


@pytest.mark.parametrize("head", ["shared", "esmm"])
def test_calibration_matches_validations_rates_and_keeps_the_order(data, head):
    model = build(data, task_head=head)
    calibration_of(model).offset.assign([1.5, 1.5])
    before = ki.training.evaluate(model, data, "validation")
    calibrate(model, data)
    after = ki.training.evaluate(model, data, "validation")
    assert after["auc"] == pytest.approx(before["auc"], abs=1e-3)
    assert after["samples"] == len(data.rows(VALIDATION))
    for name in ("click", "buy"):
        assert abs(before["labels"][name]["predicted_over_observed"] - 1) > 0.3
        assert after["labels"][name]["predicted_over_observed"] == pytest.approx(1, abs=0.1)


def test_frozen_gauc_scores_a_users_day_with_the_history_at_its_start(data):
    model, rows = build(data), SORTED.iloc[data.test.rows].reset_index()
    inputs = data.timeline.inputs(data.schema, data.test.rows, 4)
    inputs |= data.timeline.own_candidates(data.schema, data.test.rows)
    days = rows.groupby(["user_id", rows["time"] // 86_400]).indices.values()
    for name in (name for name in inputs if name.startswith("history")):
        for places in days:
            inputs[name][places] = inputs[name][places[0]]
    scores = model.predict_on_batch({name: inputs[name] for name in model.input})[:, 0, 0]
    mixed = [places for places in days if rows["click"][places].nunique() > 1]
    each = [roc_auc_score(rows["click"][places], scores[places]) for places in mixed]
    report = ki.training.evaluate(model, data)
    assert report["frozen_gauc"] == pytest.approx(np.average(each, weights=list(map(len, mixed))))
    assert report["frozen_gauc"] != pytest.approx(report["gauc"])
    assert report["user_rate"]["frozen_gauc"] == 0.5
