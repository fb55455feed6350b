"""Exports a run only if it is fit to go live."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from keras_interest.data.reading.files.sources import Source
from keras_interest.errors import InputError, PromotionError, argument
from keras_interest.evaluation.gating import check_run
from keras_interest.progress import shows_progress
from keras_interest.runs.run import Run
from keras_interest.serving.card import read_card
from keras_interest.serving.exporting import export
from keras_interest.serving.repository import absolute, check_destination
from keras_interest.serving.versions import versions_in


@shows_progress
def promote(
    run: Run,
    folder: str | os.PathLike[str],
    *,
    on: Source | None = None,
    live: Run | None = None,
    settings: Mapping[str, Any] | None = None,
    verbose: bool = False,
    **options: Any,
) -> Path:
    """Export the run as the next version in `folder` if it passes, and return that version's path.

    A next-item model must beat popularity. A CTR model must beat a constant rate, and be
    calibrated. With later events, the run also must not be clearly worse than the run of the
    folder's latest version.

    Args:
        run: The run to export.
        folder: The model's folder in the repository, such as `saved_models/shop`.
        on: Events that neither run has learned. Without them, the run's test metrics decide.
        live: The run to compare with. By default the latest version's, which is looked for among
            the runs that this one continues, and beside it.
        settings: How to read those events, as for `evaluate_on`.
        verbose: Whether to show progress, and each measurement.
        **options: Those of `export`, such as `batching`.

    Raises:
        PromotionError: When the run doesn't pass. The message gives the reason.
    """
    if (settings or live) and on is None:
        raise InputError("Settings and a live run are for later events, and none were given.")
    check_destination(absolute(folder), options.get("format") == "onnx", bool(options.get("xla")))
    try:
        live = live or (None if on is None else live_run(folder, run))
    except InputError as error:
        remedy = f"You can also name that run with {argument('--live')}, or give no later events."
        raise PromotionError(f"{error} {remedy}") from error
    check_run(run, live, on, settings)
    return export(run, folder, verbose=verbose, **options)


def live_run(folder: str | os.PathLike[str], near: Run) -> Run | None:
    """Return the run that the latest version in `folder` was exported from, or None if it is empty.

    The card has no path, so this looks beside `near` and among the runs that it continues.

    Raises:
        InputError: When that version's card names no run, or the run isn't in those places.
    """
    if not versions_in(Path(folder)):
        return None
    named = read_card(folder).get("run")
    if not named:
        raise InputError(
            f"{folder}: The card of the latest version names no run. Export the live run again."
        )
    places, tried = [near.folder, near.folder.parent / named["name"]], set()
    for place in (place for place in places if place not in tried):
        tried.add(place)
        with suppress(InputError):
            run = Run(place)
            if run.info["sha256"]["model.keras"] == named["sha256"]:
                return run
            places += [
                Path(run.info.get(key, place)) for key in ("refreshed_from", "continued_from")
            ]
    raise InputError(f"{folder}: The latest version's run, {named['name']}, isn't beside this one.")
