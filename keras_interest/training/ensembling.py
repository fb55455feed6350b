"""Averages several runs into one."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from keras_interest.errors import InputError
from keras_interest.evaluation.report import Part, evaluate
from keras_interest.models import Ensemble
from keras_interest.progress import shows_progress
from keras_interest.runs.job import check_run_folder
from keras_interest.runs.lock import holding
from keras_interest.runs.run import Learned, Run, write_run
from keras_interest.settings.declarations import settings_of
from keras_interest.settings.sections import Reading, Splitting


@shows_progress
def ensemble(
    runs: Sequence[Run],
    out: str | os.PathLike[str],
    *,
    overwrite: bool = False,
    verbose: bool | None = None,
) -> Run:
    """Write a run whose model averages the logits of these runs' models, and evaluate it.

    Args:
        runs: Two or more runs that were trained on the same split of one log.
        out: The run folder to write. It needs none of the others afterwards.
        overwrite: Whether an earlier run in `out` may be replaced.
        verbose: Whether to show progress. By default in a notebook.
    """
    out = Path(out)
    for run in runs:
        if run.folder.resolve() == out.resolve():
            raise InputError(f"{out}: This is one of the members. Choose another folder.")
        if run.refreshed:
            raise InputError(
                f"{run.folder}: Average the runs as they were trained, and refresh that."
            )
    check_run_folder(out, overwrite)
    if len({run.caught_up for run in runs}) > 1:
        raise InputError(
            "Some of the runs have learned their held-out events, and some haven't. Train the "
            "members with the same settings split and catch_up."
        )
    model = measured = Ensemble([run.model for run in runs])
    if runs[0].caught_up:
        measured = Ensemble([run.measured_model for run in runs])
    # Only a member that reads user ids keeps them in its schema, and the ensemble needs them too.
    first = max(runs, key=lambda run: run.data.schema.users is not None)
    data = first.data
    for run in runs:
        # Otherwise one member could have trained on what the other holds out.
        if not run.latest_data.timeline.equals(first.latest_data.timeline):
            raise InputError(
                f"{run.folder}: This run's events or split differ from those of {first.folder}. "
                "Train the members on the same files, with the same settings for splitting."
            )

    parts: tuple[Part, ...] = ("test",) if data.validation is None else ("validation", "test")
    metrics: dict[str, Any] = {part: evaluate(measured, data, part) for part in parts}
    members = [{"model": run.info["model"], "settings": run.settings} for run in runs]
    info = {"model": "ensemble", "members": members, "log": first.info["log"]}
    info |= {name: first.info[name] for name in first.info.keys() & {"forgotten_until"}}
    settings = {n: v for n, v in first.settings.items() if n in settings_of(Reading, Splitting)}
    learned = Learned(
        model, first.latest_data.timeline, measured=measured if first.caught_up else None
    )
    with holding(out):
        check_run_folder(out, overwrite)
        return write_run(out, learned, info, settings, metrics, first.titles)
