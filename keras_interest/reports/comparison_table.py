"""A comparison as cells of text, for the terminal and for the page."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from keras_interest.settings.text import brief

_SHORT = {"predicted_over_observed": "Predicted / observed"}
_SHORT |= {f"all_items_{name}": f"{name}, all items" for name in ("ndcg@10", "hr@10", "mrr")}


class Table(NamedTuple):
    """The headers, a row of cells for each model that was measured, and notes on the columns."""

    headers: list[str]
    rows: list[list[str]]
    notes: list[str]


def comparison_table(report: Mapping[str, Any]) -> Table:
    """Lay out the content of a `comparison.json` as a table."""
    measured = [row for row in report["models"] if "error" not in row]
    rows = [_cells(report, row) for row in measured]
    failures = [f"{r['name']} failed: {r['error']}" for r in report["models"] if "error" in r]
    headers = list(rows[0]) if rows else ["Model"]
    return Table(headers, [list(row.values()) for row in rows], failures + _notes(report))


def _cells(report: Mapping[str, Any], row: Mapping[str, Any]) -> dict[str, str]:
    metric, test, gain = report["metric"], row["test"], row["gain"]
    cells = {
        "Model": row["name"],
        f"Validation {_name(report['objective'])}": _number(
            row["validation"].get(report["objective"])
        ),
        _name(metric): _number(test[metric]) + _number(row["spread"], " ± {:.4f}", ""),
        "Gain (95%)": _interval(gain),
    }
    if _has(report, "without_signals"):
        cells["No signals"] = _number(row["without_signals"])
    if _has(report, "ranker_alone"):
        cells["Ranker alone"] = _number(row["ranker_alone"])
    others = ["ndcg@10", "hr@10", "gauc"]
    if row["all_items"] and not report["labels"]:
        others = ["all_items_ndcg@10", "all_items_hr@10", "ndcg@10", "gauc"]
    if report["labels"]:
        ranked = any(each["test"]["ndcg@10"] for each in report["models"] if "error" not in each)
        others = ["auc", "log_loss", "predicted_over_observed", "gauc", *["ndcg@10"] * ranked]
    sampled = {} if report["labels"] else {n: f"{n}, sampled" for n in ("ndcg@10", "hr@10")}
    cells |= {sampled.get(n, _name(n)): _number(test[n]) for n in others if n != metric}
    for label, own in row["label_gains"].items():
        cells[f"{label} auc"] = _number(test[f"{label}/auc"])
        cells[f"{label} gain"] = _interval(own)
    cells["RelaImpr"] = _number(row["relaimpr"], "{:+.1%}")
    if row["all_items"] and report["labels"]:
        cells["hr@10, all items"] = _number(row["all_items"]["hr@10"])
    return cells | {
        "Parameters": _number(row["parameters"], "{:,.0f}"),
        "Training, s": _number(row["training_seconds"], "{:,.0f}"),
        "Request, ms": _number(row["latency_ms"], "{:.1f}"),
    }


def _has(report: Mapping[str, Any], part: str) -> bool:
    return any(row.get(part) is not None for row in report["models"])


def _name(metric: str) -> str:
    return _SHORT.get(metric, metric)


def _interval(gain: Mapping[str, float] | None) -> str:
    return "{mean:+.4f} ({low:+.4f}, {high:+.4f})".format(**gain) if gain else "-"


def _number(value: float | None, form: str = "{:.4f}", missing: str = "-") -> str:
    return missing if value is None else form.format(value)


def _notes(report: Mapping[str, Any]) -> list[str]:
    seeds, shared, request = report["seeds"], report["settings"], report["request"]
    of_seeds = f"seed {seeds[0]} alone"
    if len(seeds) > 1:
        of_seeds = f"means over {len(seeds)} seeds; ± is their standard deviation"
    negatives = "the log's own negatives"
    if report["log"]["kind"] != "impressions":
        negatives = f"{shared['negatives']} negatives for each event"
        if shared["negatives"] is None:
            negatives = f"up to {shared['shared_negatives']:,} negatives that a batch shares"
            negatives += ", of which a ranker draws its own"
    bare = (
        'Each model has the same signals. "No signals" is the same metric for the bare model, as '
        "the setting signals=none gives it. Compare architectures by that."
    )
    mixing = (
        "A ranker's scores are mixed with its retriever's. \"Ranker alone\" is the same metric "
        "without that, although against all items it still orders the retriever's shortlist."
    )
    return [
        f"Rows are in order of validation: choose by that. The other metrics are {of_seeds}, on "
        f"the test split: {'; '.join(report['protocols'])}.",
        f"The gain is in {report['metric']} over {report['baseline']}. Its interval comes from "
        "resampling users, and doesn't cover the choice of seeds. Where it holds 0, the gap is "
        "within noise. RelaImpr is of gAUC, over the same baseline.",
        *[bare] * _has(report, "without_signals"),
        *[mixing] * _has(report, "ranker_alone"),
        f"Unless its name says otherwise, each model had {negatives}, an epoch limit of "
        f"{shared['epochs']}, and a learning rate of {brief(shared['learning_rate'])}.",
        f"A request is one history of max_history events with {request['candidates']} candidates, "
        f"scored by Keras on {report['backend']}; an export's latency differs.",
    ]
