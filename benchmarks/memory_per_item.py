"""Measures what each item of a catalogue costs in bytes, in training and in an export.

Usage: python benchmarks/memory_per_item.py [--items 1000000]

The model is model_speed.py's DIN, with ids of ten characters. A result is the difference between
this catalogue and one a tenth its size, divided by the difference in items.
"""

import argparse
import math
import os
import tempfile
import tracemalloc
from pathlib import Path

import numpy as np
from runners.harness import CATEGORIES, category, in_new_process, peak_megabytes

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")


def sizes(items: int, folder: Path) -> dict[str, float]:
    import keras_interest as ki

    def held(variables: list) -> int:
        return sum(math.prod(v.shape) * np.dtype(v.dtype).itemsize for v in variables)

    tracemalloc.start()
    ids = ki.Vocabulary(f"{number:010}" for number in range(items))
    ids.encode([])
    found = {"Ids, in each Python process": tracemalloc.get_traced_memory()[0]}
    tracemalloc.stop()

    kind = ki.Categorical("category", ki.Vocabulary(range(CATEGORIES)))
    schema = ki.Schema(ids, [kind], {"category": category(np.arange(items))})
    model = ki.models.Recommender(ki.models.DIN(schema))
    for quantize in (None, "int8"):
        version = ki.serving.export(model, folder / str(quantize), quantize=quantize)
        files = (version / "variables").iterdir()
        found[f"Exported variables, {quantize or 'float32'}"] = sum(f.stat().st_size for f in files)
    found["Exported graph"] = (version / "saved_model.pb").stat().st_size

    model.compile(ki.optimizers.AveragedAdam(), "mse")
    model.optimizer.build(model.trainable_variables)
    return found | {"Weights": held(model.weights), "Optimizer": held(model.optimizer.variables)}


def loading(folder: Path) -> dict[str, float]:
    import tensorflow as tf

    tf.saved_model.load(folder / "int8" / "1")
    return {"Peak while loading the int8 export": 1e6 * peak_megabytes()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--items", type=int, default=1_000_000)
    most = parser.parse_args().items

    def measure(items: int) -> dict[str, float]:
        with tempfile.TemporaryDirectory() as folder:
            found = in_new_process(sizes, items, Path(folder))
            return found | in_new_process(loading, Path(folder))

    small, large = measure(most // 10), measure(most)
    print("| What | Bytes an item |\n|---|---|")
    for name in large:
        print(f"| {name} | {(large[name] - small[name]) / (most - most // 10):,.0f} |")


if __name__ == "__main__":
    main()
