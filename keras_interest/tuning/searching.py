"""`tune`: from a log, through a search, to a run folder."""

import dataclasses
import functools
import os
import warnings
from collections.abc import Collection, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, get_args

import keras
import keras_tuner

from keras_interest._environment import set_memory_options
from keras_interest._staging import write_json
from keras_interest.data.reading.files.sources import Source
from keras_interest.errors import InputError, argument
from keras_interest.models.builders import Builder, note_unused, settings_for, variable_settings
from keras_interest.progress import get_logger, shows_progress
from keras_interest.reports.search_page import write_search_page
from keras_interest.runs.job import SearchJob
from keras_interest.runs.lock import is_held
from keras_interest.runs.ownership import (
    PLAN,
    SEARCH,
    SEARCH_REPORTS,
    UNFINISHED,
    discard_own,
)
from keras_interest.runs.plans import plan_in, refuse_changes
from keras_interest.runs.run import Run
from keras_interest.settings.declarations import settings_of
from keras_interest.settings.resolving import Settings
from keras_interest.settings.sections import Fitting
from keras_interest.settings.spaces import Range
from keras_interest.training.building import Fitted
from keras_interest.training.callbacks.interrupting import deferring_ctrl_c, interrupted
from keras_interest.training.pipeline import (
    LastFits,
    builder_facts,
    finish_run,
    keep_interrupted,
    last_fits,
    plan_for,
)
from keras_interest.training.preparing import Prepared, input_files, prepare
from keras_interest.tuning.chief import own_port, serve
from keras_interest.tuning.hypermodel import HyperModel
from keras_interest.tuning.oracles import Method, new_oracle
from keras_interest.tuning.trials import MODEL, Trials, best_of, finished_trials

REPORT, PAGE, BEST = SEARCH_REPORTS

_logger = get_logger(__name__)


@shows_progress
def tune(
    events: Source,
    model: str | Builder,
    out: str | os.PathLike[str],
    *,
    trials: int = 20,
    items: Source | None = None,
    users: Source | None = None,
    settings: Mapping[str, Any] | None = None,
    space: Mapping[str, Any] | None = None,
    default_space: bool = True,
    method: Method = "bayesian",
    overwrite: bool = False,
    verbose: bool | None = None,
) -> Run | None:
    """Search on the validation split, and write the best trial's model as a run folder.

    The first trial has the default settings. Called again, it resumes, and may add trials. After
    Ctrl-C, it first writes the best trial so far. Under KerasTuner's variables for a distributed
    search, the process is the chief or a worker.

    Args:
        events: The log.
        model: A name in `keras_interest.models.MODELS`, or your own builder, as for `train`.
        out: The run folder. It also gets `best_settings.json`, `search.json` and `search.html`.
        trials: How many in all. A search ends sooner if it has tried everything.
        items: The item table.
        users: The user table.
        settings: Those of `training.train`. They aren't searched, unless `space` names them.
        space: Values to try, which narrow or extend the default space; see `HyperModel`.
        default_space: With False, only what `space` names is searched.
        method: `"bayesian"` or `"random"`.
        overwrite: Whether to replace an earlier search or run, once the new one is finished.
        verbose: Whether to show progress. By default in a notebook.

    Returns:
        The run; in a worker, None.
    """
    set_memory_options()
    if trials < 1 or method not in get_args(Method):
        raise InputError(f"Give 1 or more trials, and a method among {get_args(Method)}.")
    given, job = dict(settings or {}), SearchJob(out, overwrite)
    resolved, is_worker = settings_for(model, given), _role() == "worker"
    note_unused(given, resolved.builder)
    with ExitStack() as held:
        server = held.enter_context(own_port()) if _role() == "chief" else None
        if not is_worker:
            held.enter_context(job.locked(input_files(events, items, users, resolved)))
        prepared = prepare(events, items, users, resolved.reading, resolved.splitting)
        taken = variable_settings(resolved.builder) | settings_of(Fitting)
        fixed = {n: value for n, value in resolved.flat().items() if n in given and n in taken}
        source = HyperModel(
            resolved.builder,
            prepared.data,
            settings=fixed,
            space=space,
            default_space=default_space,
        )
        # A trial that must score each item would choose another objective for itself.
        resolved = resolved.updated({"objective": source.objective.name.removeprefix("val_")})
        if not source.space.searched:
            raise InputError(
                "Every setting is fixed. Give one several values, with "
                f"{argument('--search', 'space=')}."
            )
        oracle = new_oracle(method, source, trials, resolved.splitting.seed)
        plan = plan_for(prepared, resolved.flat()) | builder_facts(resolved) | {"method": method}
        plan["space"] = {
            name: dataclasses.asdict(entry) if isinstance(entry, Range) else entry
            for name, entry in source.space.values.items()
        }
        job.locate(plan)
        folder = job.folder / SEARCH
        if is_worker:
            _work(Trials(oracle, folder, source, resolved, lambda: None), job.out, plan)
            return None

        # Where every trial failed there is nothing to lose, and the cause may be gone.
        job.begin(plan, anew=_all_failed(folder))
        report = functools.partial(_report, job.folder, resolved.model, source, prepared.counts)
        write_best = functools.partial(_write_best, job.folder, prepared, source, resolved, given)
        try:
            _search(Trials(oracle, folder, source, resolved, report), server)
        except KeyboardInterrupt:
            if best_of(finished_trials(folder), source.objective.direction):
                write_best(cut_short=True)
            raise
        report()
        write_best(cut_short=False)
        job.finish()
        return Run(out)


def _write_best(
    out: Path,
    prepared: Prepared,
    source: HyperModel,
    settings: Settings,
    given: Collection[str],
    cut_short: bool,
) -> None:
    """Write the best trial as a run, with its settings."""
    finished = finished_trials(out / SEARCH)
    best = best_of(finished, source.objective.direction)
    if best is None:
        raise InputError(f"Every trial failed. The first: {next(iter(finished.values()))['error']}")
    settings = settings_for(settings.builder, settings.flat() | finished[best]["settings"])
    with deferring_ctrl_c():
        network = keras.saving.load_model(best / MODEL, compile=False, safe_mode=True)
        fitted = Fitted(network, finished[best]["history"])
        last = LastFits(fitted) if cut_short else last_fits(prepared, settings, fitted)
        if cut_short or interrupted():
            run = keep_interrupted(prepared, settings, fitted, out)
        else:
            run = finish_run(prepared, settings, last, out)
            discard_own(out, UNFINISHED)
        chosen = {*given, *source.space.values, "objective"}
        write_json(run.folder / BEST, {n: v for n, v in settings.flat().items() if n in chosen})


def _all_failed(folder: Path) -> bool:
    trials = finished_trials(folder).values()
    return bool(trials) and all("error" in trial for trial in trials)


def _role() -> str | None:
    """Return `"chief"`, `"worker"` or None, by KerasTuner's own rules."""
    if "KERASTUNER_ORACLE_IP" not in os.environ:
        return None
    for name in ("KERASTUNER_ORACLE_PORT", "KERASTUNER_TUNER_ID"):
        if name not in os.environ:
            raise InputError(f"KERASTUNER_ORACLE_IP is set, so {name} must be too.")
    return "chief" if "chief" in os.environ["KERASTUNER_TUNER_ID"] else "worker"


def _work(tuner: Trials, out: Path, plan: dict[str, Any]) -> None:
    _logger.info("Waiting for the chief.")
    tuner.oracle.get_space()
    if not ((tuner.folder / PLAN).is_file() and is_held(out)):
        raise InputError(
            f"{out}: This isn't the folder of the chief at that port. A search's processes must "
            "share one folder, and have a port of their own."
        )
    refuse_changes(tuner.folder, plan_in(tuner.folder), plan)
    _search(tuner)


def _search(tuner: Trials, server: Any = None) -> None:
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "All-NaN")  # The oracle scoring a failed trial.
            if server is None:
                tuner.search()
            else:
                _logger.info(f"Serving {tuner.oracle.max_trials} trials to the workers.")
                serve(server, tuner.oracle)
    except keras_tuner.errors.FatalError as error:
        raise error.__cause__ or error from None


def _report(out: Path, model: str, source: HyperModel, log: dict[str, Any]) -> None:
    trials, space = finished_trials(out / SEARCH), source.space.searched
    best = best_of(trials, source.objective.direction)
    report = {
        "model": model,
        "objective": source.objective.name.removeprefix("val_"),
        "direction": source.objective.direction,
        "searched": list(space),
        "logarithmic": [name for name, v in space.items() if isinstance(v, Range) and v.log],
        "best": best and trials[best]["number"],
        "trials": list(trials.values()),
        "log": log,
    }
    write_json(out / REPORT, report)
    write_search_page(report, out / PAGE)
