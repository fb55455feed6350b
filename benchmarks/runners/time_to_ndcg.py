"""Trains a model with the default settings until its validation NDCG@10 reaches a goal.

The time runs from reading the files to the end of that epoch's validation.
"""

import json
import sys
import time

import keras
from harness import REPORT

import keras_interest as ki

folder, name, goal = sys.argv[1], sys.argv[2], float(sys.argv[3])


def stop_at_the_goal(epoch: int, logs: dict) -> None:
    if logs["val_ndcg@10"] >= goal:
        print(REPORT + json.dumps([epoch + 1, time.perf_counter() - started]))
        sys.exit()


started = time.perf_counter()
data = ki.data.split(ki.data.read_events(f"{folder}/events.csv", f"{folder}/items.csv"))
keras.utils.set_random_seed(0)
watching = keras.callbacks.LambdaCallback(on_epoch_end=stop_at_the_goal)
ki.training.fit(ki.models.MODELS[name](data.schema), data, callbacks=[watching])
sys.exit("Training ended short of the goal.")
