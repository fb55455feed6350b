"""The whole way from a log, through a search, to a run folder."""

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

from keras_interest._staging import write_json
from keras_interest.data.reading.files.sources import Source
from keras_interest.errors import InputError
from keras_interest.models import Wiring
from keras_interest.progress import say
from keras_interest.reports.search_page import write_search_page
from keras_interest.settings.declarations import settings_of
from keras_interest.settings.spaces import Range
from keras_interest.training import Run, fit
from keras_interest.training.building import builder_of, settings_for, variable_settings
from keras_interest.training.callbacks.interrupting import deferring_ctrl_c, interrupted
from keras_interest.training.pipeline import finish_run, keep_interrupted, plan_for, refitted
from keras_interest.training.preparing import Prepared, input_files, prepare
from keras_interest.training.runs.job import (
    begin,
    check_plan,
    has_plan,
    holding,
    is_held,
    place_of_work,
)
from keras_interest.training.runs.ownership import (
    PLAN,
    REPLACING,
    SEARCH,
    UNFINISHED,
    discard_own,
    replace_own,
)
from keras_interest.training.runs.run import check_destination
from keras_interest.tuning.chief import own_port, serve
from keras_interest.tuning.hypermodel import HyperModel
from keras_interest.tuning.oracles import Method, new_oracle
from keras_interest.tuning.trials import MODEL, Trials, best_of, finished_trials

# What a search adds to its run folder.
REPORT, PAGE, BEST = "search.json", "search.html", "best_settings.json"


def tune(
    events: Source,
    model: str,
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
    verbose: bool = False,
) -> Run | None:
    """Search on the validation part, and write the best trial's model as a run folder.

    The first trial has the default settings. Called again, it resumes, and may add trials. After
    Ctrl-C, it first writes the best trial so far. Under KerasTuner's variables for a distributed
    search, the process is the chief or a worker.

    Args:
        events: The log.
        model: A name in `keras_interest.models.MODELS`.
        out: The run folder. It also gets `best_settings.json`, `search.json` and `search.html`.
        trials: How many in all. A search ends sooner if it has tried everything.
        items: The item table.
        users: The user table.
        settings: Those of `training.train`. They aren't searched, unless `space` names them.
        space: Values to try, which narrow or extend the default space; see `HyperModel`.
        default_space: With False, only what `space` names is searched.
        method: `"bayesian"` or `"random"`.
        overwrite: Whether to replace an earlier search or run, once the new one is finished.
        verbose: Whether to show progress.

    Returns:
        The run; in a worker, None.
    """
    if trials < 1 or method not in get_args(Method):
        raise InputError(f"Give 1 or more trials, and a method among {get_args(Method)}.")
    given, out = dict(settings or {}), Path(out)
    values, is_worker = settings_for(model, given, verbose), _role() == "worker"
    if not is_worker:
        inputs = input_files(events, items, users, values)
        check_destination(out, overwrite or (out / REPLACING).is_dir(), True, inputs)
    with ExitStack() as held:
        server = held.enter_context(own_port()) if _role() == "chief" else None
        if not is_worker:
            held.enter_context(holding(out))
        prepared = prepare(events, items, users, values, verbose)
        taken = variable_settings(Wiring, builder_of(model)) | settings_of(fit)
        fixed = {name: values[name] for name in given.keys() & taken.keys()}
        source = HyperModel(
            model, prepared.data, settings=fixed, space=space, default_space=default_space
        )
        if not source.space.searched:
            raise InputError("Every setting is fixed. Give one several values, with --search.")
        oracle = new_oracle(method, source, trials, values["seed"])
        plan = plan_for(prepared, values) | {"model": model, "method": method}
        plan["space"] = {
            name: dataclasses.asdict(entry) if isinstance(entry, Range) else entry
            for name, entry in source.space.values.items()
        }
        place = place_of_work(out, "run.json", plan, overwrite, SEARCH)
        folder = place / SEARCH
        if is_worker:
            _work(Trials(oracle, folder, source, model, values, lambda: None, verbose), out, plan)
            return None

        if place == out:
            check_destination(out, overwrite, search=True)
        # Where every trial failed there is nothing to lose, and the cause may be gone.
        if _all_failed(folder) or (overwrite and not has_plan(folder, plan)):
            for entry in (REPORT, PAGE, BEST, SEARCH):
                discard_own(place, entry)
        begin(place, plan, overwrite, SEARCH, SEARCH)
        report = functools.partial(_report, place, model, source, prepared.counts)
        finish = functools.partial(_write_best, place, prepared, model, source, values, given)
        try:
            _search(Trials(oracle, folder, source, model, values, report, verbose), server)
        except KeyboardInterrupt:
            if best_of(finished_trials(folder), source.objective.direction):
                finish(verbose, cut_short=True)
            raise
        report()
        finish(verbose, cut_short=False)
        if place != out:
            replace_own(place, out)
        return Run(out)


def _write_best(
    out: Path,
    prepared: Prepared,
    model: str,
    source: HyperModel,
    values: dict[str, Any],
    given: Collection[str],
    verbose: bool,
    cut_short: bool,
) -> None:
    """Write the best trial as a run, with its settings."""
    finished = finished_trials(out / SEARCH)
    best = best_of(finished, source.objective.direction)
    if best is None:
        raise InputError(f"Every trial failed. The first: {next(iter(finished.values()))['error']}")
    values = settings_for(model, values | finished[best]["settings"])
    with deferring_ctrl_c(verbose):
        network = keras.saving.load_model(best / MODEL, compile=False, safe_mode=True)
        fitted = network, finished[best]["history"]
        last = None if cut_short else refitted(prepared, model, values, fitted, verbose)
        if cut_short or interrupted():
            run = keep_interrupted(prepared, model, values, fitted, out, verbose)
        else:
            run = finish_run(prepared, model, values, fitted, last, out, verbose)
            discard_own(out, UNFINISHED)
        chosen = {*given, *source.space.values}
        write_json(run.folder / BEST, {n: value for n, value in values.items() if n in chosen})


def _all_failed(folder: Path) -> bool:
    trials = finished_trials(folder).values()
    return bool(trials) and all("error" in trial for trial in trials)


def _role() -> str | None:
    """`"chief"`, `"worker"` or None, by KerasTuner's own rules."""
    if "KERASTUNER_ORACLE_IP" not in os.environ:
        return None
    for name in ("KERASTUNER_ORACLE_PORT", "KERASTUNER_TUNER_ID"):
        if name not in os.environ:
            raise InputError(f"KERASTUNER_ORACLE_IP is set, so {name} must be too.")
    return "chief" if "chief" in os.environ["KERASTUNER_TUNER_ID"] else "worker"


def _work(tuner: Trials, out: Path, plan: dict[str, Any]) -> None:
    say("Waiting for the chief.", tuner.verbose)
    tuner.oracle.get_space()
    if not ((tuner.folder / PLAN).is_file() and is_held(out)):
        raise InputError(
            f"{out}: This isn't the folder of the chief at that port. A search's processes must "
            "share one folder, and have a port of their own."
        )
    check_plan(tuner.folder, plan)
    _search(tuner)


def _search(tuner: Trials, server: Any = None) -> None:
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "All-NaN")  # The oracle scoring a failed trial.
            if server is None:
                tuner.search()
            else:
                say(f"Serving {tuner.oracle.max_trials} trials to the workers.", tuner.verbose)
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
