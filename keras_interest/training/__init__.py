"""Fitting, evaluation, and the run folder."""

from keras_interest.training.evaluation import evaluate
from keras_interest.training.fitting import fit
from keras_interest.training.pipeline import known_settings, train
from keras_interest.training.recommending import Recommendation, recommend
from keras_interest.training.run import Run

__all__ = ["Recommendation", "Run", "evaluate", "fit", "known_settings", "recommend", "train"]
