"""Measures the input pipeline on a generated log: time, peak memory, and samples a second.

Usage: python benchmarks/input_pipeline.py [--events 2000000 20000000]

Each log has a user for every 40 events, an item for every 100, skewed popularity, and rows in no
order. Each measurement has a process of its own, which has imported Keras before the clock starts.
"""

import argparse
import itertools
import os
import tempfile
import time

from runners.harness import in_new_process, peak_megabytes

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("TF_CPU_ALLOCATOR_USE_BFC", "true")

BATCHES, STEPS, RANKED = 1000, 20, 16


def generate(path: str, events: int) -> None:
    import duckdb

    rows = f"""SELECT 'u' || hash(n, 1) % {events // 40} AS user_id,
        'i' || floor({events // 100} * (hash(n, 2) / 2 ** 64) ** 2)::INTEGER AS item_id,
        1700000000 + hash(n, 3) % 31536000 AS timestamp FROM range({events}) t(n)"""
    duckdb.sql("SET enable_progress_bar = false")
    duckdb.sql(rows).write_csv(path)


def prepared(path: str):
    """The split and its seconds, through the commands' cache, which has no public entry."""
    from keras_interest.settings.sections import Reading, Splitting
    from keras_interest.training.preparing import prepare

    started = time.perf_counter()
    data = prepare(path, None, None, Reading(), Splitting(exclude_seen=True)).data
    return data, time.perf_counter() - started


def preparing(path: str) -> list[str]:
    return [f"{prepared(path)[1]:.1f}", f"{peak_megabytes() / 1000:.1f}"]


def feeding(path: str) -> list[str]:
    """The batches alone, and DIN's training steps on them. Each sample has 15 negatives."""
    import keras_interest as ki

    data, _ = prepared(path)
    batches, model = data.train, ki.models.DIN(data.schema)
    model.compile("adam", ki.losses.SampledSoftmax())

    def rate(use, count: int) -> float:
        started, samples = time.perf_counter(), 0
        for inputs, *rest in itertools.islice(batches, count):
            use(inputs, *rest)
            samples += len(inputs["history"])
        return samples / (time.perf_counter() - started)

    rate(model.train_on_batch, STEPS)  # It compiles.
    produced, consumed = rate(lambda *_: None, BATCHES), rate(model.train_on_batch, STEPS)
    return [f"{produced:,.0f}", f"{consumed:,.0f}", f"{produced / consumed:.0f}"]


def ranking(path: str) -> list[str]:
    import keras_interest as ki

    data, _ = prepared(path)
    ki.training.evaluate(
        ki.models.Pooling(data.schema), data, "test", samples=RANKED, all_items=True
    )
    return [f"{peak_megabytes() / 1000:.1f}"]


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--events", type=int, nargs="+", default=[2_000_000, 20_000_000])
    options = parser.parse_args(arguments)

    print(
        "| Events | Preparing, s | GB | From the cache, s | GB | Samples a second | DIN consumes "
        "| Ratio | Ranking all items, GB |\n" + "|---" * 9 + "|"
    )
    with tempfile.TemporaryDirectory() as folder:
        os.environ["KERAS_INTEREST_CACHE"], path = folder, f"{folder}/log.csv"
        for events in options.events:
            in_new_process(generate, path, events)
            steps = (preparing, preparing, feeding, ranking)
            cells = [cell for step in steps for cell in in_new_process(step, path)]
            print("|", " | ".join([f"{events:,}", *cells]), "|", flush=True)


if __name__ == "__main__":
    main()
