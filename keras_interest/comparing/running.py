"""`compare`: from a log to a comparison of several models."""

import dataclasses
import itertools
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import keras

from keras_interest._environment import set_memory_options
from keras_interest._isolation import Failed, isolated
from keras_interest._staging import write_json
from keras_interest.comparing import measuring
from keras_interest.comparing.comparison import PAGE, REPORT, Comparison, summarise
from keras_interest.comparing.entries import Entry
from keras_interest.comparing.intervals import BASELINES
from keras_interest.data.reading.files.sources import Source
from keras_interest.data.splitting import Split
from keras_interest.errors import InputError, overwrite_argument
from keras_interest.evaluation.catalogue_chunks import default_samples
from keras_interest.evaluation.objectives import ALL_ITEMS, objective_for
from keras_interest.models.builders import Builder, known_settings, note_unused, settings_for
from keras_interest.progress import get_logger, shows_progress
from keras_interest.reports.comparison_page import write_comparison_page
from keras_interest.runs.job import ComparisonJob
from keras_interest.runs.plans import refuse_changes
from keras_interest.runs.run import Run, holds_finished_run
from keras_interest.settings.declarations import settings_of
from keras_interest.settings.resolving import Settings, refuse_unknown, resolve
from keras_interest.settings.sampling import Head, equal_negatives
from keras_interest.settings.sections import Fitting, Reading, Splitting
from keras_interest.training.pipeline import builder_facts, plan_for
from keras_interest.training.preparing import Prepared, input_files, prepare

_logger = get_logger(__name__)


@shows_progress
def compare(
    events: Source,
    models: Sequence[str | Builder],
    out: str | os.PathLike[str],
    *,
    items: Source | None = None,
    users: Source | None = None,
    settings: Mapping[str, Any] | None = None,
    seeds: int = 3,
    baseline: str = "pooling",
    all_items: bool = False,
    overwrite: bool = False,
    verbose: bool | None = None,
) -> Comparison:
    """Train each model with the same split, negatives and budget, and compare them.

    Called again, it trains only what is missing, so models and seeds may be added.

    Args:
        events: The log.
        models: Names in `keras_interest.models.MODELS`, or your own builders, as for `train`.
            A model's own settings may follow its name, as in `"dcgn bidirectional=true"`. The
            baseline and popularity are added.
        out: The folder for `comparison.json`, `comparison.html` and the runs.
        items: The item table.
        users: The user table.
        settings: Those of `training.train`, for every model. Negatives are shared within a batch
            only if every model can share them.
        seeds: How many runs of each model, with seeds that count up from the setting `seed`.
        baseline: The model, or `"popularity"`, that gains and RelaImpr are measured over.
        all_items: Whether to rank the same test events against all items in a log with labels too.
        overwrite: Whether to replace an earlier comparison, once the new one is finished.
        verbose: Whether to show progress. By default in a notebook.
    """
    set_memory_options()
    given, baseline = dict(settings or {}), " ".join(baseline.split())
    entries = _entries([baseline, *models], given)
    if seeds < 1:
        raise InputError(f"Give 1 or more seeds, not {seeds}.")
    shared = resolve(settings_of(Reading, Splitting, Fitting), given)
    declared = known_settings() | known_settings(*(entry.builder for entry in entries))
    refuse_unknown(given, declared)
    shared |= resolve({n: s for n, s in declared.items() if n in given}, given)
    numbers = list(range(shared["seed"], shared["seed"] + seeds))
    own = {entry.name: _settings_of(entry, given) for entry in entries}
    job = ComparisonJob(out, overwrite, [e.place(seed) for e in entries for seed in numbers])

    with job.locked([f for each in own.values() for f in input_files(events, items, users, each)]):
        reading = Reading.of(shared)
        # Text is read if any model wants it, and each of the others then leaves it out.
        if any(each.reading.text for each in own.values()):
            own = {n: each.updated({"text": bool(each.reading.text)}) for n, each in own.items()}
            reading = reading.updated({"text": True})
        prepared = prepare(events, items, users, reading, Splitting.of(shared))

        heads = _heads(prepared.data, list(own.values()))
        fittings = (each.fitting for each in own.values())
        shared["negatives"] = equal_negatives(
            shared["negatives"], zip(heads, fittings, strict=True)
        )
        own = {
            entry.name: _with_negatives(entry, own[entry.name], head, shared["negatives"], given)
            for entry, head in zip(entries, heads, strict=True)
        }
        # A model that must score each item would choose another objective for itself.
        objective = objective_for(prepared.data.schema, shared["objective"])
        own = {name: each.updated({"objective": objective}) for name, each in own.items()}
        quick = all(heads) and prepared.data.schema.task.implicit
        wanted = all_items or quick or objective.startswith(ALL_ITEMS)
        samples = default_samples(prepared.data, all(heads)) if wanted else None

        plan = plan_for(prepared, shared)
        if "negatives" not in given:
            plan["whether every model can share its negatives"] = plan.pop("negatives") is None
        job.begin(plan)
        errors = _train_each(job.folder, prepared, entries, own, numbers, samples)

        report: dict[str, Any] = {"objective": objective, "baseline": baseline, "seeds": numbers}
        report |= summarise(job.folder, entries, numbers, errors, baseline, objective)
        report |= {"request": {"candidates": measuring.CANDIDATES}, "settings": shared}
        report |= {"backend": keras.config.backend(), "log": prepared.counts}
        write_comparison_page(report, job.folder / PAGE)
        write_json(job.folder / REPORT, report)
        if job.folder != job.out and errors:
            raise InputError(
                f"{', '.join(errors)} failed, so the earlier comparison stays, and the new one is "
                f"in {job.folder}. Run again to retry, or without what failed."
            )
        job.finish()
    return Comparison(out)


def _entries(models: Sequence[str | Builder], given: Mapping[str, Any]) -> list[Entry]:
    entries: dict[str, Entry] = {}
    for entry in (
        Entry.parse(m) for m in models if not (isinstance(m, str) and m.strip() in BASELINES)
    ):
        # Lambdas, and the functions that one factory makes, share a name.
        while entries.get(entry.name, entry).builder is not entry.builder:
            entry = dataclasses.replace(entry, name=f"{entry.name}'")
        entries[entry.name] = entry
    if not entries:
        raise InputError("Name at least one model to train.")
    note_unused(given, *(entry.builder for entry in entries.values()))
    return list(entries.values())


def _settings_of(entry: Entry, given: Mapping[str, Any]) -> Settings:
    declared = known_settings(entry.builder)
    own = {name: value for name, value in given.items() if name in declared}
    return settings_for(entry.builder, own | entry.settings)


def _heads(data: Split, models: list[Settings]) -> list[Head]:
    try:
        return isolated(measuring.heads_of, data, models)
    except Failed as error:
        raise InputError(str(error)) from error


def _with_negatives(
    entry: Entry, settings: Settings, head: Head, negatives: int | None, given: Mapping[str, Any]
) -> Settings:
    settings = settings.updated({"negatives": entry.settings.get("negatives", negatives)})
    unshared = settings.splitting.negatives and head != "shortlist"
    if "shared_negatives" in {*given, *entry.settings} and unshared:
        raise InputError(
            f"The setting shared_negatives would have no effect on {entry.name!r}. Batches "
            "share negatives only if no number of negatives is set, and every model, the "
            "baseline too, has a shortlist or ends in a dot product, and has the softmax loss."
        )
    return settings


def _train_each(
    folder: Path,
    prepared: Prepared,
    entries: list[Entry],
    own: Mapping[str, Settings],
    seeds: list[int],
    samples: int | None,
) -> dict[str, str]:
    """Train and measure the runs that are missing. Returns the error of each entry that failed."""
    errors: dict[str, str] = {}
    # Seed by seed, so that a comparison that is cut short has every model once.
    for number, (seed, entry) in enumerate(itertools.product(seeds, entries), 1):
        run, settings = folder / entry.place(seed), own[entry.name].updated({"seed": seed})
        if holds_finished_run(run):  # A default, or the builder, may have changed since.
            earlier, facts = Run(run), builder_facts(settings)
            then = earlier.settings | {name: earlier.info.get(name) for name in facts}
            refuse_changes(run, then, settings.flat() | facts)
        if entry.name in errors or _is_measured(run, samples):
            continue
        _logger.info(f"\nRun {number} of {len(seeds) * len(entries)}: {entry.name}, seed {seed}")
        try:
            isolated(measuring.train_and_measure, prepared, settings, run, samples)
        except Failed as error:
            errors[entry.name] = str(error)
            _logger.info(f"{entry.name} failed: {error}")
        except KeyboardInterrupt:
            _logger.info(
                f"\nFinished epochs are kept. To go on, run again without {overwrite_argument()}."
            )
            raise
    if len(errors) == len(entries):
        raise InputError(f"Every model failed. The first: {errors[entries[0].name]}")
    return errors


def _is_measured(folder: Path, all_items_samples: int | None) -> bool:
    if not (measuring.record_of(folder).is_file() and holds_finished_run(folder)):
        return False
    return measuring.read_record(folder)[0]["all_items_samples"] == all_items_samples
