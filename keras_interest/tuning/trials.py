"""Runs a search's trials, each in a process of its own, and keeps their results."""

import math
import re
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import keras_tuner
from keras_tuner.engine.base_tuner import BaseTuner

from keras_interest._isolation import Failed, isolated
from keras_interest._staging import write_json
from keras_interest.data.splitting import Split
from keras_interest.progress import get_logger
from keras_interest.runs.plans import read_state
from keras_interest.runs.run import save_model
from keras_interest.settings.resolving import Settings
from keras_interest.settings.text import spell_all
from keras_interest.training.building import fit_new
from keras_interest.tuning.hypermodel import HyperModel

_logger = get_logger(__name__)

RESULT, MODEL = "result.json", "model.keras"

_STARVED = re.compile(
    "(?i)out.of.memory|lack of memory|MemoryError|resource.?exhausted|alloc.*fail"
)

# A finished trial: its `number`, `settings` and `seconds`; and `score` and `history`, or `error`.
Trial = dict[str, Any]


def finished_trials(folder: Path) -> dict[Path, Trial]:
    """Return each finished trial by its folder, in order."""
    trials = {p.parent: read_state(p) for p in folder.glob(f"trial_*/{RESULT}")}
    return dict(sorted(trials.items(), key=lambda entry: entry[1]["number"]))


def best_of(trials: Mapping[Path, Trial], direction: str) -> Path | None:
    """Return the best trial's folder; of equal ones, the earliest's."""
    scored = [folder for folder, trial in trials.items() if "score" in trial]
    best = max if direction == "max" else min
    return best(scored, key=lambda folder: trials[folder]["score"], default=None)


class Trials(BaseTuner):
    """A tuner that builds no model in its own process, which so stays small and off the GPU.

    Args:
        oracle: Proposes the trials.
        folder: Holds the oracle's state and the trials.
        source: Gives each trial's settings.
        settings: Every setting; a trial's own replace them.
        on_result: Called after each trial.
    """

    def __init__(
        self,
        oracle: keras_tuner.Oracle,
        folder: Path,
        source: HyperModel,
        settings: Settings,
        on_result: Callable[[], None],
    ) -> None:
        super().__init__(oracle, directory=str(folder.parent), project_name=folder.name)
        if self.oracle is oracle and (folder / "oracle.json").is_file():
            oracle.reload()
            # The memory that they lacked may have been another process's.
            for place, trial in finished_trials(folder).items():
                if _STARVED.search(trial.get("error", "")):
                    oracle.retry(place.name.removeprefix("trial_"))
                    (place / RESULT).unlink()
            _logger.info(f"Resuming after {len(finished_trials(folder))} trials.")
        self.folder = folder
        self.source = source
        self.settings = settings
        self.on_result = on_result

    def save(self) -> None:
        """Do nothing: the oracle has saved itself, and this tuner has no state of its own."""

    def run_trial(self, trial: Any) -> float:
        folder = Path(self.get_trial_dir(trial.trial_id))
        try:
            if not (folder / RESULT).is_file():  # A kill may have come before the oracle knew.
                write_json(folder / RESULT, self._train(trial, folder))
            result = self._take_stock(folder)
        except OSError as error:  # KerasTuner would blame the trial, and never try it again.
            raise keras_tuner.errors.FatalError from error
        return result.get("score", math.nan)  # The oracle marks a NaN as failed.

    def _train(self, trial: Any, folder: Path) -> Trial:
        number, started = int(trial.trial_id) + 1, time.perf_counter()
        own = self.source.space.read(trial.hyperparameters)
        searched = {name: own[name] for name in self.source.space.searched}
        _logger.info(f"\nTrial {number} of {self.oracle.max_trials}: {spell_all(searched)}")
        result: Trial = {"number": number, "settings": own}
        try:
            job = self.source.data, self.settings.updated(own), folder / MODEL
            history = isolated(_fit_and_save, *job)
            best_epoch = history["epochs"][history["best_epoch"] - 1]
            result |= {"score": best_epoch[self.oracle.objective.name], "history": history}
        except Failed as error:
            result["error"] = str(error)
        return result | {"seconds": round(time.perf_counter() - started, 1)}

    def _take_stock(self, folder: Path) -> Trial:
        """Report the trial, and delete every model but the best."""
        trials, objective = finished_trials(self.folder), self.oracle.objective
        best, result = best_of(trials, objective.direction), trials[folder]
        for other in trials.keys() - {best}:
            (other / MODEL).unlink(missing_ok=True)
        line = f"Trial {result['number']} "
        if "error" in result or best is None:
            line += f"failed: {result['error']}"
        else:
            line += f"has {objective.name} {result['score']:.4f}. "
            line += f"The best is trial {trials[best]['number']}, with {trials[best]['score']:.4f}."
        _logger.info(line)
        self.on_result()
        return result


def _fit_and_save(data: Split, settings: Settings, path: Path) -> dict[str, Any]:
    network, history, _ = fit_new(data, settings)
    save_model(network, path)
    return history
