"""Publishes a model as the next version in a TF Serving model repository."""

import os
import tempfile
from pathlib import Path
from typing import Any, get_args

import keras

from keras_interest.data.catalogue import updated_catalogue
from keras_interest.data.tables import Source
from keras_interest.errors import InputError
from keras_interest.models import schema_of
from keras_interest.models.encoders import with_catalogue
from keras_interest.serving.card import read_card, write_card
from keras_interest.serving.checking import write_and_check
from keras_interest.serving.freezing import Quantize, bytes_saved, frozen
from keras_interest.serving.repository import check_destination, is_repository, publish
from keras_interest.serving.signature import depends_on_the_slate
from keras_interest.training.evaluation import evaluate
from keras_interest.training.progress import say
from keras_interest.training.run import Run

_COMPARED_SAMPLES = 10_000


def export(
    source: Run | keras.Model,
    folder: str | os.PathLike[str],
    quantize: Quantize | None = None,
    batching: bool = False,
    items: Source | None = None,
    verbose: bool = False,
) -> Path:
    """Write the next numbered version in `folder`, and return that version's path.

    The model may be on any backend. The SavedModel is loaded again and its scores are compared
    with the model's; only then does the repository change.

    Args:
        source: A run, whose metrics then go on the version's card. Or a model: from a builder,
            from `Wiring`, or any functional one that has an `ItemEncoder` and whose inputs are a
            dict named as in its schema.
        folder: The model's folder in the repository, such as `saved_models/movies`.
        quantize: `"int8"` or `"float16"`, to store the embedding tables in that type.
        batching: Whether to add the input `history_length`, which a server that batches needs.
        items: A newer item table. Its new items are scored from their features, and the others
            get its values. Items that it lacks stay as they were.
        verbose: Whether to show progress and notes.

    Raises:
        ExportError: When the check fails. No version is published.
    """
    if quantize is not None and quantize not in get_args(Quantize):
        raise InputError(f"quantize must be int8 or float16, not {quantize!r}.")
    given, folder = Path(folder), Path(os.path.abspath(folder))  # noqa: PTH100 (keeps symlinks)
    check_destination(folder)
    server_files = is_repository(folder)  # Now, before an export beside this one adds its folder.
    run, model = (source, source.model) if isinstance(source, Run) else (None, source)
    if batching and depends_on_the_slate(model):
        raise InputError(
            "With cross_partners=candidates a score depends on the other candidates, and a server "
            "that batches adds some as padding. Export without batching."
        )
    if not batching and _is_batched(folder):
        say(
            f"Warning: The latest version in {given} is for a server that batches, and this one "
            "isn't: there, its scores would be wrong. For such a server, export with --batching.",
            verbose=True,
        )
    if items is not None:
        model = _restocked(model, items, run, verbose)

    with tempfile.TemporaryDirectory(prefix="keras-interest-") as scratch:
        version = write_and_check(model, Path(scratch), quantize, batching)
        facts = {
            "quantization": quantize and _quantization(model, quantize, run, verbose),
            "metrics": run and _headline_metrics(run),
            "data": run and run.info["log"],
        }
        write_card(version, model, batching, facts)
        if not server_files:
            say(
                f"Note: {folder.parent} holds other things than models, so it gets no "
                "models.config or compose.yaml. Export to saved_models/NAME for those.",
                verbose,
            )
        return given / publish(version, folder, server_files).name


def _is_batched(folder: Path) -> bool:
    try:
        return read_card(folder)["batching"]
    except InputError:
        return False


def _restocked(model: keras.Model, items: Source, run: Run | None, verbose: bool) -> keras.Model:
    schema, reading = schema_of(model), {}
    if run is not None:
        roles = run.info["log"]["item_columns"]
        reading = {
            "id_column": next((name for name, role in roles.items() if role == "item"), "item_id"),
            "encoding": run.settings["encoding"],
            "quoted": run.settings["quoted"],
        }
    updated, notes = updated_catalogue(schema, items, **reading)
    for note in notes:
        say(note, verbose)
    return with_catalogue(model, updated)


def _quantization(
    model: keras.Model, quantize: Quantize, run: Run | None, verbose: bool
) -> dict[str, Any]:
    """What quantising saves and, where there is data, what it does to the run's metric."""
    quantized = frozen(model, quantize)
    facts = {"type": quantize, "bytes_saved": bytes_saved(quantized)}
    if run is None:
        return facts
    # A refit has no validation part, and a choice mustn't rest on the test part.
    part: Any = "training" if run.data.validation is None else "validation"
    metric = "auc" if run.data.schema.has_labels else "ndcg@10"
    before, after = (
        evaluate(each, run.data, part, _COMPARED_SAMPLES, verbose=verbose)
        for each in (model, quantized)
    )
    measured = {"metric": metric, "part": part, "samples": before["samples"]}
    return facts | measured | {"before": before[metric], "after": after[metric]}


def _headline_metrics(run: Run) -> dict[str, Any]:
    return {
        part: {name: report[name] for name in report["protocols"]}
        | {"samples": report["samples"], "protocol": report["protocols"]["ndcg@10"]}
        for part, report in run.metrics.items()
        if part in ("validation", "test")
    }
