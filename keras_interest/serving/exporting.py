"""Publishes a model as the next version in a model repository."""

import dataclasses
import importlib.util
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, get_args

import keras

from keras_interest._scratch import scratch_folder
from keras_interest.data.catalogue import updated_catalogue
from keras_interest.data.reading.files.sources import Source
from keras_interest.data.reading.vectors import ITEM_VECTORS
from keras_interest.errors import InputError
from keras_interest.evaluation.catalogue import ranks_all_by_default
from keras_interest.evaluation.objectives import objective_for, objectives_in
from keras_interest.evaluation.report import evaluate
from keras_interest.models import schema_of
from keras_interest.models.composed.ensemble import shortlist_of
from keras_interest.models.transforms.catalogue import with_catalogue
from keras_interest.models.transforms.freezing import Quantize, bytes_saved, frozen
from keras_interest.models.transforms.scores import checked_blend
from keras_interest.models.transforms.towers import Tower
from keras_interest.progress import get_logger, shows_progress
from keras_interest.recommending.two_stage import warn_if_idle
from keras_interest.runs.migrations.models import upgraded
from keras_interest.runs.run import Run
from keras_interest.serving import server_files, triton_files
from keras_interest.serving.added_items import read_added_items, with_added_items, write_added_items
from keras_interest.serving.card import counts_of, read_card, reference_to, write_card
from keras_interest.serving.checking import write_and_check
from keras_interest.serving.graph_reuse import graph_plan
from keras_interest.serving.indexing import write_index
from keras_interest.serving.repository import absolute, check_destination, is_repository, publish
from keras_interest.serving.spec import ExportSpec, Format
from keras_interest.settings.sections import Reading
from keras_interest.settings.types import File

_logger = get_logger(__name__)

_COMPARED_SAMPLES = 10_000


@shows_progress
def export(
    source: Run | keras.Model,
    folder: str | os.PathLike[str],
    *,
    quantize: Quantize | None = None,
    batching: bool = False,
    items: Source | None = None,
    item_vectors: File | None = None,
    retriever: Run | keras.Model | None = None,
    shortlist: int | None = None,
    tower: Tower | None = None,
    verbose: bool = False,
    blend: Mapping[str, float] | None = None,
    format: Format = "saved_model",
    xla: bool = False,
    keep_items: bool = True,
    exact: bool = False,
) -> Path:
    """Write the next numbered version in `folder`, and return that version's path.

    The model may be on any backend. The export is loaded again and its scores are compared
    with the model's; only then does the repository change. A refreshed run takes the graph of the
    folder's latest version where it can, which is much quicker than tracing one.

    Args:
        source: A run, whose metrics then go on the version's card. Or a model: from a builder,
            from `Wiring`, or any functional one that has an `ItemEncoder` and whose inputs are a
            dict named as in its schema.
        folder: The model's folder in the repository, such as `saved_models/movies`.
        quantize: `"int8"` or `"float16"`, to store the embedding tables in that type.
        batching: Whether a server may batch this version's requests. They then have the input
            `history_length`.
        items: A newer item table. Its new items are scored from their features, and the others
            get its values. Items that it lacks stay as they were.
        item_vectors: With `items`, a newer file of vectors, for a model that has that feature.
        retriever: A run or a model that has towers. `recommend` then ranks only the items whose
            vectors are closest to the user's, and takes that model's inputs too.
        shortlist: How many those are, or `k` if that is more. By default 300; without a retriever,
            the `Recommender`'s own number.
        tower: `"user"` or `"item"`, to export only that tower: its `serving_default` returns
            `vectors`.
        verbose: Whether to show progress and notes.
        blend: A weight for some of several labels. `recommend` then ranks by their probabilities'
            weighted sum, and the other signatures return it as `blend`.
        format: `"onnx"` writes files for ONNX Runtime and Triton, and Triton's configs.
        xla: Whether XLA compiles the scoring, if it makes such a model faster. The server then
            needs a flag, which the Compose file gets.
        keep_items: Whether the items that `items` added to earlier versions in `folder` stay in
            this one. They are left out anyway if the model has a different catalogue.
        exact: Whether `recommend` always searches every item. By default, a run with 100,000
            items or more gets an approximate index, if its measured recall is at least 0.98.

    Raises:
        ExportError: When the check fails. No version is published.
    """
    if quantize is not None and quantize not in get_args(Quantize):
        raise InputError(f"quantize must be int8 or float16, not {quantize!r}.")
    if tower is not None and tower not in get_args(Tower):
        raise InputError(f"tower must be user or item, not {tower!r}.")
    if item_vectors and items is None:
        raise InputError("Give the newer item table too, which says what the new items are.")
    given, folder = Path(folder), absolute(folder)
    onnx = format == "onnx"
    if onnx and not all(map(importlib.util.find_spec, ("tf2onnx", "onnxruntime"))):
        raise InputError("ONNX needs an extra. Run: pip install tf2onnx onnxruntime")
    check_destination(folder, onnx, xla)
    # Now, before an export beside this one adds its folder.
    listed = is_repository(folder) and not onnx
    run = source if isinstance(source, Run) else None
    sources = [source] if retriever is None else [source, retriever]
    models = [each.model if isinstance(each, Run) else upgraded(each) for each in sources]
    options: dict[str, Any] = {
        "quantize": quantize,
        "batching": batching,
        "shortlist": shortlist,
        "tower": tower,
        "blend": checked_blend(schema_of(models[0]).tasks, blend),
        "format": format,
        "xla": xla,
    }
    spec = ExportSpec(*models, **options)
    added = read_added_items(folder, schema_of(models[0])) if keep_items else None
    added_ids = list(added.ids) if added else []
    if items is not None:
        # The vectors go to each model that has them; if none does, the first one says so.
        takes = [ITEM_VECTORS in schema_of(model).item_table for model in models]
        models = [
            _with_newer_items(each, items, item_vectors if taken or not any(takes) else None)
            for each, taken in zip(sources, takes, strict=True)
        ]
        for before, after in zip(spec.models, models, strict=True):
            added_ids += schema_of(after).items.values[len(schema_of(before).items) :]
    if added:
        models = [with_added_items(model, added) for model in models]
    spec = ExportSpec(*models, **options)
    warn_if_idle(shortlist, spec.retriever or shortlist_of(spec.model) or None)
    if spec.retriever:
        _check_catalogues(spec.model, spec.retriever)

    with scratch_folder() as scratch:
        index, file = None, scratch / "index.npz"
        if isinstance(sources[-1], Run) and not exact:
            index = write_index(spec, sources[-1], file)
        if index and index["used"]:
            spec = dataclasses.replace(spec, index=str(file))
        graph, spec = graph_plan(run, spec, folder)
        version = write_and_check(spec, scratch)
        write_added_items(version, models, list(dict.fromkeys(added_ids)))
        facts = {
            "run": run and reference_to(run),
            "graph": graph,
            "exact": exact,
            "index": index,
            "quantization": read_card(spec.template)["quantization"]
            if spec.template
            else quantize and _quantization(spec.model, quantize, run),
            "metrics": run and _headline_metrics(run),
            "caught_up": run and run.caught_up,
            "data": run and counts_of(run.info["log"]),
        }
        write_card(version, spec, facts)
        if onnx:
            triton_files.write_configs(version, spec.signatures)
        if batching:
            parameters = server_files.text_of(folder.parent, server_files.BATCHING)
            (version / "batching_params.pbtxt").write_text(parameters, encoding="utf-8")
        restart = listed and spec.compiled and server_files.runs_without_xla(folder.parent)
        published = given / publish(version, folder, listed, spec.compiled).name
    if xla and not spec.compiled:
        _logger.info("Note: XLA makes such a model slower, so this version isn't compiled.")
    if restart:
        _logger.warning("The Compose file now enables XLA. Start the server again to load this.")
    if not (listed or onnx):
        _logger.info(
            f"Note: {folder.parent} holds other things than models, so it gets no models.config or "
            "compose.yaml. Export to saved_models/NAME for those."
        )
    elif listed and not batching and server_files.batches_every_version(folder.parent):
        _logger.warning(
            f"A service in {folder.parent / server_files.COMPOSE} batches every version, "
            f"and would give this one wrong scores. Add {server_files.PER_VERSION_FLAG}=true.",
        )
    return published


def _check_catalogues(ranker: keras.Model, retriever: keras.Model) -> None:
    items = schema_of(ranker).items.values
    unknown = sorted(set(items) - set(schema_of(retriever).items.values))
    if not unknown:
        return
    cause = (
        f"The retriever doesn't know {len(unknown):,} of the ranker's {len(items):,} items, such "
        f"as {unknown[0]!r}"
    )
    if len(unknown) > len(items) / 2:
        raise InputError(f"{cause}. Train both on the same log and item table.")
    _logger.warning(f"{cause}. It retrieves them as it would any unknown item.")


def _with_newer_items(
    source: Run | keras.Model, items: Source, item_vectors: File | None
) -> keras.Model:
    run, model = (source, source.model) if isinstance(source, Run) else (None, upgraded(source))
    reading, id_column = Reading(), "item_id"
    if run is not None:
        reading = run.later_reading({"separator": None})
        id_column = run.column_roles["item"].column_of.get("item", id_column)
    reading = reading.updated({"item_vectors": item_vectors})
    return with_catalogue(model, updated_catalogue(schema_of(model), items, id_column, reading))


def _quantization(model: keras.Model, quantize: Quantize, run: Run | None) -> dict[str, Any]:
    """Measure what quantising saves and, where there is data, what it does to the run's metric."""
    quantized = frozen(model, quantize)
    facts = {"type": quantize, "bytes_saved": bytes_saved(quantized)}
    if run is None:
        return facts
    if run.caught_up:
        model, quantized = run.measured_model, frozen(run.measured_model, quantize)
    # A refit has no validation split, and a choice mustn't rest on the test split.
    part: Any = "training" if run.data.validation is None else "validation"
    metric = objective_for(run.data.schema, None, ranks_all_by_default(model, run.data))
    before, after = (
        evaluate(each, run.data, part, samples=_COMPARED_SAMPLES) for each in (model, quantized)
    )
    measured = {"metric": metric, "part": part, "samples": before["samples"]}
    values = {"before": objectives_in(before)[metric], "after": objectives_in(after)[metric]}
    return facts | measured | values


def _headline_metrics(run: Run) -> dict[str, Any]:
    return {
        part: _of_protocol(report)
        | ({"all_items": _of_protocol(report["all_items"])} if "all_items" in report else {})
        | ({"labels": _of_labels(report)} if "labels" in report else {})
        for part, report in run.metrics.items()
        if part in ("validation", "test")
    }


def _of_protocol(report: Mapping[str, Any]) -> dict[str, Any]:
    facts = {"samples": report["samples"], "protocol": report["protocols"]["ndcg@10"]}
    return {name: report[name] for name in report["protocols"]} | facts


def _of_labels(report: Mapping[str, Any]) -> dict[str, Any]:
    return {
        label: {name: value for name, value in metrics.items() if not isinstance(value, dict)}
        for label, metrics in report["labels"].items()
    }
