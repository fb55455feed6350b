"""A version's card: what it takes, what it was trained on, and how well it did."""

import json
import os
from datetime import UTC, datetime
from importlib.metadata import version as version_of
from pathlib import Path
from typing import Any

import numpy as np

from keras_interest.errors import InputError
from keras_interest.models import schema_of
from keras_interest.models.composed.mixing import mixing_of
from keras_interest.models.transforms.attention import scoring_attention
from keras_interest.runs.run import Run
from keras_interest.schema.features import Categorical, MultiValued
from keras_interest.schema.inputs import (
    IDS,
    Fields,
)
from keras_interest.schema.schema import Schema
from keras_interest.serving.client.padding import pad
from keras_interest.serving.client.transports import Arrays
from keras_interest.serving.fields import SCORE, TRITON_TYPES
from keras_interest.serving.server_files import XLA_FLAGS
from keras_interest.serving.signature import LIMITS, ONNX_LIMITS
from keras_interest.serving.spec import ExportSpec
from keras_interest.serving.versions import ONNX, version_folder

_FILE = "card.json"
# The rest of a log's summary may quote its rows, or name its files.
_COUNTS = ("kind", "events", "users", "items", "dropped")


def read_card(folder: str | os.PathLike[str]) -> dict[str, Any]:
    """Return the card of a version, or of a model's latest version."""
    path = version_folder(Path(folder)) / _FILE
    if not path.is_file():
        raise InputError(f"{folder}: There is no card here. Give a folder that export wrote.")
    return json.loads(path.read_bytes())


def counts_of(summary: dict[str, Any]) -> dict[str, Any]:
    """Return what a card may say of the log that has this summary."""
    return {name: summary[name] for name in _COUNTS}


def reference_to(run: Run) -> dict[str, str]:
    """Name the run for a card: by its folder's name, without the path, and its model's digest."""
    return {"name": run.folder.resolve().name, "sha256": run.info["sha256"]["model.keras"]}


def write_card(version: Path, spec: ExportSpec, facts: dict[str, Any]) -> None:
    """Describe the model's export, and add the `facts` that the model doesn't hold."""
    model, signatures = spec.model, spec.signatures
    schema, attention = schema_of(model), scoring_attention(model)
    weights = [*version.glob("variables/*"), *version.glob(ONNX)]
    card = {
        "model": model.name,
        "exported": datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
        "versions": {name: version_of(name) for name in ("keras_interest", "keras")},
        "items": len(schema.items),
        "max_history": schema.max_history,
        "exclude_seen": schema.exclude_seen,
        "scores": "logits" if schema.task.link == "identity" else "probabilities",
        "labels": {task.name: task.label for task in schema.tasks if not task.implicit},
        "history_events": "all" if schema.history_labels or schema.task.implicit else "positives",
        "blend": spec.blend,
        "attention": attention and ("relative" if attention.relative else "absolute"),
        "format": spec.format,
        "xla": spec.compiled,
        "server_flags": [f"{XLA_FLAGS[0]}=true"] if spec.compiled else [],
        "batching": spec.batching,
        "half_precision": spec.half_precision,
        "tower": spec.tower,
        "retriever": spec.retriever
        and {"model": spec.retriever.name, "shortlist": spec.shortlisted},
        "shortlist": spec.shortlisted,
        "signals": [each.name for each in mixing.signals] if (mixing := mixing_of(model)) else [],
        "delisted": len(schema.delisted),
        "variable_bytes": sum(file.stat().st_size for file in weights),
        "limits": ONNX_LIMITS if spec.format == "onnx" else LIMITS,
        "signatures": {
            name: {
                side: {key: f"{f.dtype} {json.dumps(f.shape)}" for key, f in fields.items()}
                for side, fields in signature._asdict().items()
            }
            for name, signature in signatures.items()
        },
        "rule_columns": list(schema.rule_columns),
        "example_request": _as_sent(_example(schema, signatures[SCORE].inputs), spec),
        **facts,
    }
    _write(version, card)


def restore_card(copy: Path, original: int) -> None:
    """Record on the card of a version's copy which version it `restores`."""
    _write(copy, {"restores": original} | read_card(copy))


def _write(version: Path, card: dict[str, Any]) -> None:
    text = json.dumps(card, indent=2, ensure_ascii=False)
    (version / _FILE).write_text(text + "\n", encoding="utf-8")


def _as_sent(request: Arrays, spec: ExportSpec) -> dict[str, Any]:
    """Return the body of a REST request: for TF Serving, or for an ONNX export's Triton."""
    if spec.format != "onnx":
        return {"inputs": {name: values.tolist() for name, values in request.items()}}
    fields = spec.signatures[SCORE].inputs
    inputs = [
        {
            "name": name,
            "datatype": TRITON_TYPES[fields[name].dtype],
            "shape": x.shape,
            "data": x.ravel().tolist(),
        }
        for name, x in request.items()
    ]
    return {"inputs": inputs}


def _example(schema: Schema, fields: Fields) -> Arrays:
    """Make up a small request, with items that the model knows, and no user's values."""
    now, ids = int(datetime.now(UTC).timestamp()), schema.items.values
    if "history" not in fields:
        return {"items": np.array(ids[:2], object)}
    request: dict[str, Any] = {
        "history": ids[:2],
        "candidates": ids[2:5] or ids,
        "history_time": [now - 3600, now - 60],
        "time": now,
        "user": "",
    }
    for name, feature in schema.feature_inputs.items():
        value: Any = feature.missing
        if isinstance(feature, Categorical | MultiValued):
            value = ""
        elif feature.shape:
            value = [value] * feature.shape[0]
        ids_along = IDS.get(schema.inputs[name].axis)
        request[name] = [value] * len(request[ids_along]) if ids_along else value
    request = {name: value for name, value in request.items() if name in fields}
    return pad([request], fields)
