"""Finds what a refreshed run's export can take from the version before it."""

import hashlib
import json
from contextlib import suppress
from dataclasses import replace
from importlib.metadata import version as version_of
from pathlib import Path
from typing import Any

import numpy as np

from keras_interest.errors import InputError
from keras_interest.models import schema_of
from keras_interest.runs.run import Run
from keras_interest.serving.card import read_card
from keras_interest.serving.spec import ExportSpec
from keras_interest.serving.versions import version_folder, versions_in

# A graph has room for half as many items again, within these bounds.
_FEWEST_SPARE, _MOST_SPARE = 32, 20_000


def graph_plan(
    run: Run | None, spec: ExportSpec, folder: Path
) -> tuple[dict[str, Any] | None, ExportSpec]:
    """Return what the card records of the graph, and the spec with its `spare` and `template`.

    A refresh changes only variables. So the latest version's graph still serves, if it was made of
    the same trained model with the same options, and has room for the catalogue.
    """
    schema = schema_of(spec.model)
    if not (run and schema.has_times) or spec.retriever or spec.tower or spec.format == "onnx":
        return None, spec
    versions = [version_of(name) for name in ("keras_interest", "keras")]
    options = spec.options | {"shortlist": spec.shortlisted, "xla": spec.compiled}
    options["index"] = bool(spec.index)
    facts = json.dumps(
        [run.trained_digest, options, versions, [*schema.rule_columns]], sort_keys=True
    )
    key, size = hashlib.sha256(facts.encode()).hexdigest(), schema.items.size
    with suppress(InputError, ValueError):
        earlier = read_card(latest := version_folder(folder)).get("graph")
        if run.refreshed and earlier and earlier["key"] == key and earlier["room"] >= size:
            return earlier, replace(spec, spare=earlier["room"] - size, template=str(latest))
    spare = int(np.clip(size // 2, _FEWEST_SPARE, _MOST_SPARE))
    return {"key": key, "room": size + spare}, replace(spec, spare=spare)


def options_like(folder: Path) -> dict[str, Any]:
    """Return the options of `export` that the folder's latest version has, or none if it is empty.

    Raises:
        InputError: When that version is a tower, or has another run as its retriever.
    """
    if not versions_in(folder):
        return {}
    card = read_card(folder)
    if card["tower"] or card["retriever"]:
        raise InputError(f"{folder}: Its latest version needs --tower or --retriever. Use export.")
    options = {
        name: card[name]
        for name in ("batching", "shortlist", "blend", "format", "xla", "exact")
        if name in card
    }
    return options | {"quantize": card["quantization"] and card["quantization"]["type"]}
