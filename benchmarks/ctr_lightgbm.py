"""Measures LightGBM with as-of counts on KuaiRand's last day, beside a run on the days before.

Usage: python benchmarks/ctr_lightgbm.py KUAIRAND_DIR [RUN]

It needs `pip install lightgbm pandas`. LightGBM is trained twice. First it has the run's own
signals, refreshed daily, and each user's counts of earlier seconds, which stand for a history. Then
it also has each video's and author's counts of earlier seconds, which are fresher than the run's.
Its size is chosen on the last day but one, which it then learns too. All have the same test rows.
"""

import argparse
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd

import keras_interest as ki
from keras_interest.evaluation.replay import Replay, in_order

LABELS = ["is_click", "long_view"]
# What the neural model's histories hold besides the labels.
OUTCOMES = [*LABELS, "is_like", "play_time_ms", "duration_ms"]
USERS = [["user_id"], ["user_id", "tag"], ["user_id", "tab"]]
ITEMS = [["video_id"], ["author_id"]]
CATEGORIES = ["tab", "tag", "video_type", "upload_type", "music_type"]
SETTINGS = {"objective": "binary", "metric": "auc", "learning_rate": 0.03, "verbosity": -1}
SETTINGS |= {"min_data_in_leaf": 100, "feature_fraction": 0.7}


def samples(folder: Path) -> pd.DataFrame:
    """The rows that the package would predict, with the number of each one's day."""
    files = sorted((folder / "days").glob("*.csv"))
    rows = pd.concat(pd.read_csv(file).assign(day=n) for n, file in enumerate(files))
    log = ki.data.read_events(files, label_column=LABELS)
    kept = pd.DataFrame(
        {
            "user_id": log.user_ids[log.users].astype(int),
            "video_id": log.item_ids[log.items].astype(int),
            "time_ms": log.nanoseconds // 10**6,
            "is_click": log.labels.astype(int),
        }
    )[~log.repeats]
    rows = rows.drop_duplicates(list(kept)).merge(kept)
    return rows.merge(pd.read_csv(folder / "videos.csv"), how="left", on="video_id")


def signals(folder: Path, rows: pd.DataFrame) -> pd.DataFrame:
    """The features that a mixer gets, as of the last midnight UTC before each row."""
    files = sorted((folder / "days").glob("*.csv"))
    data = ki.data.split(ki.data.read_events(files, folder / "videos.csv", label_column=LABELS))
    layers, found = ki.training.default_signals(data), []
    for part in range(3):
        replay = Replay(layers, data, part)
        timeline, ids = replay.timeline, [0, 0, *data.schema.items.values]
        ids = np.array([*ids, *timeline.later_ids], int)
        for some in in_order(timeline, data.rows(part), replay, 4096):
            own = replay.features(some, timeline.items[some, None])
            # The last two of an item's age count the training events, whatever the row's time.
            table = np.hstack([x[:, 0, : -2 if name == "age" else None] for name, x in own.items()])
            users = np.array(timeline.user_ids, int)[timeline.users_of(some)]
            keys = {"user_id": users, "video_id": ids[timeline.items[some]]}
            keys |= {"second": timeline.seconds[some]}
            found.append(pd.DataFrame(table).add_prefix("signal_").assign(**keys))
    wanted = rows.assign(second=rows["time_ms"] // 1000)[list(keys)]
    table = wanted.merge(pd.concat(found).drop_duplicates(list(keys)), how="left")
    assert table["signal_0"].notna().all()
    return table.drop(columns=list(keys))


def counts(rows: pd.DataFrame, owners: list[list[str]]) -> pd.DataFrame:
    table = pd.DataFrame(index=rows.index)
    rows = rows.assign(second=rows["time_ms"] // 1000, shown=1).fillna({"tag": ""})
    for owner in owners:
        keys, name = [*owner, "second"], "_".join(owner)
        sums = rows.groupby(keys)[["shown", *OUTCOMES]].sum()
        earlier = rows[keys].join(sums.groupby(owner).cumsum() - sums, on=keys)
        table[f"{name}_shown"] = earlier["shown"]
        for outcome in OUTCOMES:
            prior = rows.loc[rows["day"] == 0, outcome].mean()
            table[f"{name}_{outcome}"] = (earlier[outcome] + 5 * prior) / (earlier["shown"] + 5)
    return table


def predictions(table: pd.DataFrame, labels: pd.Series, days_left: pd.Series) -> np.ndarray:
    def of(chosen: pd.Series) -> lightgbm.Dataset:
        return lightgbm.Dataset(table[chosen], labels[chosen])

    def stopped(leaves: int) -> lightgbm.Booster:
        stop = lightgbm.early_stopping(50, verbose=False)
        settings = SETTINGS | {"num_leaves": leaves}
        return lightgbm.train(
            settings, of(days_left > 1), 2000, [of(days_left == 1)], callbacks=[stop]
        )

    best = max(map(stopped, (15, 31, 63)), key=lambda model: model.best_score["valid_0"]["auc"])
    settings = SETTINGS | {"num_leaves": best.params["num_leaves"]}
    model = lightgbm.train(settings, of(days_left > 0), best.best_iteration)
    return model.predict(table[days_left == 0])


def main(folder: Path, run: Path | None) -> None:
    rows = samples(folder)
    table = rows[CATEGORIES].astype("category").join(rows[["video_duration", "server_height"]])
    table = table.join([counts(rows, USERS), signals(folder, rows)])
    tables = {"LightGBM": table, "LightGBM, with live counts": table.join(counts(rows, ITEMS))}
    days_left = rows["day"].max() - rows["day"]
    # The last file begins before the one before it ends, so the day is taken from the next hour.
    start = (rows["time_ms"][days_left > 0].max() // 3_600_000 + 1) * 3600
    days_left[(days_left == 0) & (rows["time_ms"] < 1000 * start)] = -1
    last, since = sorted((folder / "days").glob("*.csv"))[-1], {"test_from": start}
    report = run and ki.training.evaluate_on(ki.training.Run(run), last, settings=since)["labels"]
    print("| Label | Model | Rows | AUC | Predicted / observed |\n|---|---|---|---|---|")
    for label in LABELS:
        results, truth = {}, rows[label][days_left == 0]
        for name, table in tables.items():
            found = predictions(table, rows[label], days_left)
            results[name] = len(truth), ki.metrics.auc(truth, found), found.sum() / truth.sum()
        if report:
            results["The run"] = [
                report[label][n] for n in ("samples", "auc", "predicted_over_observed")
            ]
        for model, (count, auc, ratio) in results.items():
            print(f"| {label} | {model} | {count:,} | {auc:.4f} | {ratio:.3f} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path, help="It holds days/ and videos.csv.")
    parser.add_argument("run", type=Path, nargs="?", help="One on all days but the last.")
    main(**vars(parser.parse_args()))
