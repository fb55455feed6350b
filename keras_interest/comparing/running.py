"""The whole way from a log to a comparison."""

import itertools
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import keras

from keras_interest._isolation import Failed, isolated
from keras_interest._staging import INCOMING, write_json
from keras_interest._staging import entries as names_in
from keras_interest.comparing import measuring
from keras_interest.comparing.comparison import PAGE, POPULARITY, REPORT, Comparison, summarise
from keras_interest.comparing.entries import Entry
from keras_interest.data.reading.events import read_events
from keras_interest.data.reading.files.sources import Source
from keras_interest.data.splitting import TRAINING_NEGATIVES, split
from keras_interest.errors import InputError
from keras_interest.progress import say
from keras_interest.reports.comparison_page import write_comparison_page
from keras_interest.settings.declarations import refuse_unknown, resolve, settings_of
from keras_interest.training import Run, fit
from keras_interest.training.building import known_settings, settings_for
from keras_interest.training.evaluation.objectives import objective_for
from keras_interest.training.evaluation.protocols import all_items_samples
from keras_interest.training.pipeline import plan_for
from keras_interest.training.preparing import input_files, prepare
from keras_interest.training.runs import ownership
from keras_interest.training.runs.job import begin, holding, place_of_work, refuse_changes
from keras_interest.training.runs.run import holds_finished_run


def compare(
    events: Source,
    models: Sequence[str],
    out: str | os.PathLike[str],
    *,
    items: Source | None = None,
    users: Source | None = None,
    settings: Mapping[str, Any] | None = None,
    seeds: int = 3,
    baseline: str = "pooling",
    all_items: bool = False,
    overwrite: bool = False,
    verbose: bool = False,
) -> Comparison:
    """Train each model with the same split, negatives and budget, and compare them.

    Called again, it trains only what is missing, so models and seeds may be added.

    Args:
        events: The log.
        models: Names in `keras_interest.models.MODELS`. Settings of a model's own may follow its
            name, as in `"dcgn bidirectional=true"`. The baseline and popularity are added.
        out: The folder for `comparison.json`, `comparison.html` and the runs.
        items: The item table.
        users: The user table.
        settings: Those of `training.train`, for every model. Negatives are shared within a batch
            only if every model can share them.
        seeds: How many runs of each model, with seeds that count up from the setting `seed`.
        baseline: The model, or `"popularity"`, that gains and RelaImpr are measured over.
        all_items: Whether to rank the same test events against all items too.
        overwrite: Whether to replace an earlier comparison, once the new one is finished.
        verbose: Whether to show progress.
    """
    given, out, baseline = dict(settings or {}), Path(out), " ".join(baseline.split())
    entries = _entries([baseline, *models], given, verbose)
    if seeds < 1:
        raise InputError(f"Give 1 or more seeds, not {seeds}.")
    if out.is_dir() and names_in(out) and not (out / ownership.PLAN).is_file():
        raise InputError(f"{out}: This holds other files. Choose another folder.")
    shared = resolve(settings_of(read_events, split, fit), given)
    shared |= resolve({n: s for n, s in known_settings().items() if n in given}, given)
    numbers = list(range(shared["seed"], shared["seed"] + seeds))
    places = [entry.place(seed) for entry in entries for seed in numbers]
    inputs = [input_files(events, items, users, shared | entry.settings) for entry in entries]
    _check_destination(out, places, overwrite, [file for files in inputs for file in files])
    # Text is read if any model wants it, and each of the others then leaves it out.
    texts = {e.name: settings_for(e.model, given | e.settings)["text"] for e in entries}
    if any(texts.values()):
        texts = {name: bool(wanted) for name, wanted in texts.items()}
    reading = shared | {"text": any(texts.values()) or shared["text"]}
    prepared = prepare(events, items, users, reading, verbose)

    def values(entry: Entry, seed: int) -> dict[str, Any]:
        own = entry.settings | {"seed": seed, "text": texts[entry.name]}
        return settings_for(entry.model, shared | own)

    try:
        built = [(entry.model, values(entry, shared["seed"])) for entry in entries]
        sharing = isolated(measuring.all_can_share, prepared.data, built)
    except Failed as error:
        raise InputError(str(error)) from error
    if not (sharing and all(own["loss"] in (None, "softmax") for _, own in built)):
        shared["negatives"] = shared["negatives"] or TRAINING_NEGATIVES
    for entry in entries:
        if "shared_negatives" in given | entry.settings and values(entry, 0)["negatives"]:
            raise InputError(
                f"The setting shared_negatives would have no effect on {entry.name!r}. Batches "
                "share negatives only if no number of negatives is set, and every model, the "
                "baseline too, ends in a dot product and has the softmax loss."
            )
    samples = all_items_samples(prepared.data, sharing) if all_items else None

    errors: dict[str, str] = {}
    plan = plan_for(prepared, shared)
    if "negatives" not in given:
        plan["whether every model can share its negatives"] = plan.pop("negatives") is None
    with holding(out):
        place = place_of_work(out, REPORT, plan, overwrite)
        begin(place, plan, overwrite, ownership.RUNS)
        ownership.record_runs(place, places)
        # Seed by seed, so that a comparison that is cut short has every model once.
        for number, (seed, entry) in enumerate(itertools.product(numbers, entries), 1):
            folder = place / entry.place(seed)
            if holds_finished_run(folder):  # An upgrade may have changed a default.
                refuse_changes(folder, Run(folder).settings, values(entry, seed))
            if entry.name in errors or _is_measured(folder, samples):
                continue
            say(f"\nRun {number} of {seeds * len(entries)}: {entry.name}, seed {seed}", verbose)
            job = prepared, entry.model, values(entry, seed), folder, samples, verbose
            try:
                isolated(measuring.train_and_measure, *job)
            except Failed as error:
                errors[entry.name] = str(error)
                say(f"{entry.name} failed: {error}", verbose)
            except KeyboardInterrupt:
                say("\nFinished epochs are kept. To go on, run again without --overwrite.", verbose)
                raise
        if len(errors) == len(entries):
            raise InputError(f"Every model failed. The first: {errors[entries[0].name]}")

        objective = objective_for(prepared.data.schema, shared["objective"])
        report: dict[str, Any] = {"objective": objective, "baseline": baseline, "seeds": numbers}
        report |= summarise(place, entries, numbers, errors, baseline, objective)
        report |= {"request": {"candidates": measuring.CANDIDATES}, "settings": shared}
        report |= {"backend": keras.config.backend(), "log": prepared.counts}
        write_comparison_page(report, place / PAGE)
        write_json(place / REPORT, report)
        if place != out and errors:
            raise InputError(
                f"{', '.join(errors)} failed, so the earlier comparison stays, and the new one is "
                f"in {place}. Run again to retry, or without what failed."
            )
        if place != out:
            ownership.replace_own(place, out)
    return Comparison(out)


def _check_destination(out: Path, places: list[str], overwrite: bool, inputs: list[Path]) -> None:
    touched = [f"{place}/{entry}" for place in places for entry in ownership.RUN_ENTRIES]
    touched += [f"{place}.npz" for place in places]
    if overwrite or any((out / name).exists() for name in (ownership.REPLACING, INCOMING)):
        touched = [ownership.RUNS]
    ownership.refuse_others(out, [*ownership.COMPARISON_ENTRIES, *touched], inputs)


def _entries(names: Sequence[str], given: Mapping[str, Any], verbose: bool) -> list[Entry]:
    parsed = (Entry.parse(name) for name in names if name.strip() != POPULARITY)
    entries = list({entry.name: entry for entry in parsed}.values())
    if not entries:
        raise InputError("Name at least one model to train.")
    refuse_unknown(given, known_settings())
    for name in sorted(given.keys() - known_settings(*(entry.model for entry in entries)).keys()):
        say(f"Note: the setting {name} has no effect on these models.", verbose)
    return entries


def _is_measured(folder: Path, all_items_samples: int | None) -> bool:
    if not (measuring.record_of(folder).is_file() and holds_finished_run(folder)):
        return False
    return measuring.read_record(folder)[0]["all_items_samples"] == all_items_samples
