"""Checks every model on this machine's GPU against its CPU, and measures training throughput.

Usage: python tools/check_gpu.py [--backend jax|torch] [--models din dien]

It needs NumPy, Keras, KerasRS, pydantic, lazy-loader and one backend: no TensorFlow and no DuckDB.
Run it in a clone. It ends with status 1 if a check fails, or if there is no GPU.
"""

import argparse
import importlib.util
import os
import sys
import time
from pathlib import Path
from unittest import mock

import numpy as np

sys.path.insert(0, str(Path(__file__).parent.parent))

# How far logits may differ from the CPU's, as a share of the largest. A GPU multiplies in TF32.
TOLERANCES = {"float32": 0.01, "mixed_float16": 0.05, "mixed_bfloat16": 0.1}
CATEGORIES, HISTORY, CANDIDATES = 800, 50, 4


def build(name: str, items: int, precision: str = "float32"):
    import keras

    import keras_interest as ki

    keras.config.set_dtype_policy(precision)
    kind = ki.Categorical("category", ki.Vocabulary(range(CATEGORIES)))
    table = {"category": 2 + np.arange(items, dtype=np.int32) % CATEGORIES}
    return ki.models.MODELS[name](
        ki.Schema(ki.Vocabulary(range(items)), [kind], table, has_times=True)
    )


def batch(model, items: int, rows: int, candidates: int, gaps: bool) -> tuple[dict, np.ndarray]:
    """With gaps, padding stands anywhere, and the first history is empty."""
    random = np.random.default_rng(0)
    history = random.integers(2, 2 + items, (rows, HISTORY), np.int32)
    if gaps:
        history *= random.random(history.shape) < np.linspace(0, 1, rows)[:, None]
    pauses = random.choice([60, 60, 60, 86_400], history.shape)
    given = {
        "history": history,
        "history_age": pauses.cumsum(1)[:, ::-1].astype(np.float32),
        "candidates": random.integers(2, 2 + items, (rows, candidates), np.int32),
    }
    labels = random.integers(0, 2, (rows, candidates)).astype(np.float32)
    return {name: given[name] for name in model.input}, labels


def check(name: str, precision: str, options: argparse.Namespace) -> tuple[float, bool]:
    """The logits' distance from the CPU's; and whether compiled steps lower the loss."""
    import keras

    import keras_interest as ki

    # With "cpu:0", PyTorch would copy each weight into a tensor that isn't a parameter.
    with keras.device("cpu"), mock.patch.dict(os.environ, KERAS_INTEREST_TRITON="0"):
        plain = build(name, options.items)
        inputs, labels = batch(plain, options.items, 32, CANDIDATES, gaps=True)
        expected, weights = plain.predict_on_batch(inputs), plain.get_weights()
    model = build(name, options.items, precision)
    model.set_weights(weights)
    model.compile(keras.optimizers.Adam(0.01), ki.losses.LogLoss())
    distance = np.abs(model.predict_on_batch(inputs) - expected).max() / np.abs(expected).max()
    losses = model.fit(inputs, labels, epochs=options.steps, verbose=0).history["loss"]
    return float(distance), bool(np.isfinite(losses).all() and losses[-1] < losses[0])


def throughput(name: str, precision: str, options: argparse.Namespace) -> float:
    """Samples a second through `fit`, with one candidate a row, after an epoch that compiles."""
    import keras

    import keras_interest as ki

    model, ends = build(name, options.items, precision), []
    model.compile("adam", ki.losses.LogLoss())
    inputs, labels = batch(model, options.items, options.batch * options.steps, 1, gaps=False)
    clock = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: ends.append(time.perf_counter()))
    model.fit(inputs, labels, options.batch, 3, verbose=0, callbacks=[clock], shuffle=False)
    return len(labels) / np.diff(ends).mean()


def gpu_name(backend: str) -> str | None:
    library = importlib.import_module(backend)
    if backend == "torch":
        return library.cuda.get_device_name() if library.cuda.is_available() else None
    return next((d.device_kind for d in library.devices() if d.platform == "gpu"), None)


def main() -> None:
    installed = [name for name in ("jax", "torch") if importlib.util.find_spec(name)]
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--backend", choices=installed, default=next(iter(installed), None))
    parser.add_argument("--models", nargs="+", help="By default all.")
    parser.add_argument("--timed", nargs="*", default=["din", "dien", "dsin", "bst"])
    parser.add_argument("--precisions", nargs="+", choices=TOLERANCES, default=list(TOLERANCES))
    parser.add_argument("--allow-cpu", action="store_true", help="To try this script itself.")
    for name, default in {"items": 60_000, "batch": 8192, "steps": 20}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    device = options.backend and gpu_name(options.backend)
    if not (device or (options.allow_cpu and options.backend)):
        sys.exit("No GPU was found. This needs JAX or PyTorch, built for one.")
    os.environ["KERAS_BACKEND"] = options.backend

    import keras_interest as ki

    print(f"{options.backend} on {device or 'the CPU'}, batches of {options.batch:,}\n")
    print("| Model | Precision | Distance from the CPU | Learns | Samples a second |")
    print("|---" * 5 + "|")
    fusing, failed = options.backend == "torch" and importlib.util.find_spec("triton"), []
    for name in options.models or ki.models.MODELS:
        for triton in "01" if fusing and name in ("dien", "dcgn", "gru4rec", "narm") else "0":
            os.environ["KERAS_INTEREST_TRITON"] = triton
            label = name + ", Triton" * int(triton)
            for precision in options.precisions:
                distance, learns = check(name, precision, options)
                rate = (
                    f"{throughput(name, precision, options):,.0f}" if name in options.timed else ""
                )
                print(f"| {label} | {precision} | {distance:.1e} | {learns} | {rate} |", flush=True)
                if not (distance <= TOLERANCES[precision] and learns):
                    failed.append(f"{label} in {precision}")
    if failed:
        sys.exit(f"Failed: {'; '.join(failed)}")


if __name__ == "__main__":
    main()
