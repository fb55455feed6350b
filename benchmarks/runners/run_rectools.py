"""Trains RecTools' SASRec on a log, and writes every user's top ten after each epoch.

Usage: python run_rectools.py LOG.csv FOLDER SECONDS LOSS

The sizes are those that its authors publish for Amazon Beauty, in blondered/transformer_benchmark.
An epoch's time covers importing, reading, training so far, and recommending once.
"""

import json
import sys
import time
from pathlib import Path

STARTED = time.perf_counter()


def main(log: str, folder: str, limit: str, loss: str) -> None:
    import pandas as pd
    from pytorch_lightning import Trainer, seed_everything
    from rectools.dataset import Dataset
    from rectools.models import SASRecModel

    seed_everything(0)
    events = pd.read_csv(log, dtype=str)[["user_id", "item_id"]]
    events = events.assign(weight=1, datetime=pd.to_datetime(events.index, unit="s"))
    dataset = Dataset.construct(events)
    quiet = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar"], False)
    model = SASRecModel(
        n_factors=256,
        n_blocks=1,
        n_heads=1,
        session_max_len=50,
        loss=loss,
        n_negatives=256,
        get_trainer_func=lambda: Trainer(**quiet),
    )
    spent = time.perf_counter() - STARTED
    for epoch in range(1, 201):
        started = time.perf_counter()
        model.fit_partial(dataset, min_epochs=1, max_epochs=1)
        spent += (trained := time.perf_counter()) - started
        file = Path(folder, f"{loss}-{epoch}.csv")
        model.recommend(events.user_id.unique(), dataset, 10, filter_viewed=True).to_csv(file)
        print("Result:", json.dumps([str(file), spent + time.perf_counter() - trained]), flush=True)
        if spent > float(limit):
            return


if __name__ == "__main__":
    main(*sys.argv[1:])
