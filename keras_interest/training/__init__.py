"""Fitting, evaluation, and the run folder."""

from keras_interest.training.devices import hardware
from keras_interest.training.ensembling import ensemble
from keras_interest.training.evaluation.report import evaluate, event_results
from keras_interest.training.fitting import fit
from keras_interest.training.inference.explaining import Explanation, explain
from keras_interest.training.inference.recommending import Recommendation, recommend
from keras_interest.training.pipeline import train
from keras_interest.training.runs.run import Run

__all__ = [
    "Explanation",
    "Recommendation",
    "Run",
    "ensemble",
    "evaluate",
    "event_results",
    "explain",
    "fit",
    "hardware",
    "recommend",
    "train",
]
