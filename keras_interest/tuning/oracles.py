"""Adapts KerasTuner's oracles, which propose trials, to start at the defaults and survive kills."""

import sys
import warnings
from pathlib import Path
from typing import Any, Literal

import keras_tuner
from keras_tuner.engine.trial import Trial

from keras_interest._staging import write_json
from keras_interest.runs.plans import read_state
from keras_interest.tuning.hypermodel import HyperModel

Method = Literal["bayesian", "random"]

# KerasTuner would start with three random trials a setting, more than most searches have in all.
_TRIALS_BEFORE_MODELLING = 6


class _Oracle(keras_tuner.Oracle):
    """Tries the defaults first, repeats no trial, and replaces its one state file in one step."""

    end_order: list[str]
    _retry_queue: list[str]

    def populate_space(self, trial_id: str) -> dict[str, Any]:
        if not self.trials:
            defaults = {hp.name: hp.default for hp in self.hyperparameters.space}
            return {"status": "RUNNING", "values": defaults}
        with warnings.catch_warnings(action="ignore"):  # Fitting the Gaussian process warns.
            proposal = super().populate_space(trial_id)
        if proposal["values"] not in [t.hyperparameters.values for t in self.trials.values()]:
            return proposal
        # A Bayesian search repeats itself among discrete values, and the result would be the same.
        values = self._random_values()
        return {"status": "STOPPED" if values is None else "RUNNING", "values": values}

    def _save_trial(self, trial: Trial) -> None:
        """Do nothing, since KerasTuner calls `save` too whenever a trial begins or ends."""

    def save(self) -> None:
        trials = [trial.get_state() for trial in self.trials.values()]
        write_json(Path(self._get_oracle_fname()), {"trials": trials, "oracle": self.get_state()})

    def reload(self) -> None:
        saved = read_state(Path(self._get_oracle_fname()))
        self.trials.update((t["trial_id"], Trial.from_state(t)) for t in saved["trials"])
        self.set_state(saved["oracle"])
        self._retry_queue += [
            t.trial_id for t in self.ongoing_trials.values() if t.trial_id not in self.end_order
        ]
        self.ongoing_trials: dict[str, Trial] = {}

    def retry(self, trial_id: str) -> None:
        """Have a trial that has ended run again, before any new one."""
        self.trials[trial_id] = Trial(self.trials[trial_id].hyperparameters, trial_id)
        self.end_order = [other for other in self.end_order if other != trial_id]
        self._retry_queue = [trial_id, *(other for other in self._retry_queue if other != trial_id)]
        self.save()


class _Bayesian(_Oracle, keras_tuner.oracles.BayesianOptimizationOracle):
    pass


class _Random(_Oracle, keras_tuner.oracles.RandomSearchOracle):
    pass


def new_oracle(method: Method, source: HyperModel, trials: int, seed: int) -> keras_tuner.Oracle:
    """Return an oracle that prints nothing, and goes on however many trials fail."""
    space = keras_tuner.HyperParameters()
    source.space.declare(space)
    options = {
        "objective": source.objective,
        "max_trials": trials,
        "hyperparameters": space,
        "seed": seed + 1,  # KerasTuner takes 0 for no seed.
        "max_consecutive_failed_trials": sys.maxsize,
    }
    if method == "bayesian":
        oracle = _Bayesian(num_initial_points=_TRIALS_BEFORE_MODELLING, **options)
    else:
        oracle = _Random(**options)
    oracle.verbose = 0
    oracle._max_collisions = 1000  # At 20, a small space would be left with some values untried.
    return oracle
