"""KerasTuner's oracles, made to start at the default settings."""

import sys
import warnings
from typing import Any, Literal

import keras_tuner

Method = Literal["bayesian", "random"]

# KerasTuner would draw three for each setting, which is more than most searches have in all.
_TRIALS_BEFORE_MODELLING = 6


class _DefaultsFirst(keras_tuner.Oracle):
    def populate_space(self, trial_id: str) -> dict[str, Any]:
        if not self.trials:
            defaults = {hp.name: hp.default for hp in self.hyperparameters.space}
            return {"status": "RUNNING", "values": defaults}
        with warnings.catch_warnings(action="ignore"):  # Of the Gaussian process's fit.
            proposal = super().populate_space(trial_id)
        if proposal["values"] not in [t.hyperparameters.values for t in self.trials.values()]:
            return proposal
        # A Bayesian search repeats itself among discrete values, and the result would be the same.
        values = self._random_values()
        return {"status": "STOPPED" if values is None else "RUNNING", "values": values}


class _Bayesian(_DefaultsFirst, keras_tuner.oracles.BayesianOptimizationOracle):
    pass


class _Random(_DefaultsFirst, keras_tuner.oracles.RandomSearchOracle):
    pass


def new_oracle(
    method: Method,
    objective: keras_tuner.Objective,
    space: keras_tuner.HyperParameters,
    trials: int,
    seed: int,
) -> keras_tuner.Oracle:
    """An oracle that prints nothing, and goes on however many trials fail."""
    options = {
        "objective": objective,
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
