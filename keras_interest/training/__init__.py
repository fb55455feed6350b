"""Fitting, evaluation, the run folder, and what is done with a run."""

from keras_interest.evaluation.backtesting import evaluate_on
from keras_interest.evaluation.report import evaluate, event_results
from keras_interest.recommending.bulk import predict, recommend_all, write_embeddings
from keras_interest.recommending.counting import count_signals, default_signals
from keras_interest.recommending.explaining import Explanation, explain
from keras_interest.recommending.recommending import Recommendation, recommend, similar
from keras_interest.runs.run import Run
from keras_interest.training.continuing import continue_run
from keras_interest.training.devices import hardware
from keras_interest.training.ensembling import ensemble
from keras_interest.training.fitting import fit
from keras_interest.training.pipeline import train
from keras_interest.training.refreshing import refresh

__all__ = [
    "Explanation",
    "Recommendation",
    "Run",
    "continue_run",
    "count_signals",
    "default_signals",
    "ensemble",
    "evaluate",
    "evaluate_on",
    "event_results",
    "explain",
    "fit",
    "hardware",
    "predict",
    "recommend",
    "recommend_all",
    "refresh",
    "similar",
    "train",
    "write_embeddings",
]
