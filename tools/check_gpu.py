"""Checks training on this machine's GPU, and measures its throughput.

Usage: python tools/check_gpu.py [--backend tensorflow|jax|torch] [--models din dien] [--parts ...]

models   Each model trains, evaluates and predicts through the pipeline, compiled as it is by
         default on a GPU. Its logits match the CPU's, and a second epoch compiles nothing.
sharing  A second process trains while this one holds the GPU.
triton   On PyTorch, the fused recurrence fits this GPU, and matches the plain loop.
speed    Samples a second.

Run it in a clone. It ends with status 1 if a check fails, or if there is no GPU.
"""

import argparse
import importlib.util
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import numpy as np

sys.path.insert(0, str(Path(__file__).parent.parent))

# The precision, the builder's options, and how far logits may differ from the CPU's, as a share of
# the largest. A GPU multiplies in TF32.
VARIANTS = {
    "float32": ("float32", {}, 0.01),
    "float16-sparse": ("mixed_float16", {"sparse_rows": 10}, 0.05),
    "bfloat16-adversarial": ("mixed_bfloat16", {"adversarial_epsilon": 0.1}, 0.1),
    "sparse": ("float32", {"sparse_rows": 10}, 0.01),
    "adversarial": ("float32", {"adversarial_epsilon": 0.1}, 0.01),
}
CATEGORIES, HISTORY = 800, 50
RECURRENT = ("dien", "dcgn", "gru4rec", "narm")


def row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def table(*headers: str) -> None:
    print()
    row(*headers)
    print("|---" * len(headers) + "|")


def compilations(options: argparse.Namespace) -> int:
    """Of training and prediction steps so far. XLA writes a file for each."""
    return len(list(options.scratch.glob("xla/*before_optimizations.txt")))


def most_compilations(max_history: int) -> int:
    """Training and validation each have a shape for every width of history, and a short batch."""
    return 2 * (int(np.ceil(np.log2(max_history / 4))) + 2)


def check_models(options: argparse.Namespace) -> Iterator[str]:
    """Yields what failed."""
    import keras_interest as ki

    files = ki.data.write_shop(options.scratch / "shop", users=options.users, items=120)
    log = ki.data.read_events(*files, text=True)
    data = ki.data.split(log, max_history=options.history, batch_size=64, description_tokens=8)
    table("Model", "Variant", "Learns", "Distance from the CPU", "Compilations by epoch")
    for name in options.models or ki.models.MODELS:
        for variant in options.variants:
            try:
                learns, distance, counts = trained(name, variant, data, options)
            except Exception as error:
                row(name, variant, f"{type(error).__name__}: {' '.join(str(error).split())[-600:]}")
                yield f"{name} {variant}"
                continue
            row(name, variant, learns, f"{distance:.1e}", ", ".join(map(str, counts)))
            few = counts[0] <= most_compilations(options.history) and not any(counts[1:])
            if not (learns and distance <= VARIANTS[variant][2] and few):
                yield f"{name} {variant}"


def trained(name: str, variant: str, data, options: argparse.Namespace) -> tuple[bool, float, list]:
    """Whether the model learns; its logits' distance from the CPU's; each epoch's compilations."""
    import keras

    import keras_interest as ki

    precision, given, _ = VARIANTS[variant]
    keras.utils.set_random_seed(0)
    counts = [compilations(options)]
    count = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda *_: counts.append(compilations(options))
    )
    with ki.training.hardware(precision=precision):
        model = ki.models.MODELS[name](data.schema, embedding_dim=options.dim, **given)
        history = ki.training.fit(model, data, callbacks=[count], epochs=2, learning_rate=0.005)
    first, second = (epoch["loss"] for epoch in history["epochs"])
    measured = ki.training.evaluate(model, data, samples=64)["auc"]

    inputs = {key: values for key, values in data.test[0][0].items() if key in model.input}
    found, weights = model.predict_on_batch(inputs), model.get_weights()
    # With "cpu:0", PyTorch would copy each weight into a tensor that isn't a parameter.
    with keras.device("cpu"):
        plain = ki.models.MODELS[name](data.schema, embedding_dim=options.dim, **given)
        plain.set_weights(weights)
        plain.jit_compile = options.backend == "jax"
        expected = plain.predict_on_batch(inputs)
    distance = float(np.abs(found - expected).max() / np.abs(expected).max())
    return second < first and measured is not None, distance, np.diff(counts).tolist()


def check_sharing(options: argparse.Namespace) -> Iterator[str]:
    throughput("din", "float32", argparse.Namespace(items=1000, batch=64, steps=2))
    table("Share of the GPU's memory in use", "A second process trains")
    share = 0.0
    if options.device:
        query = ["nvidia-smi", "--query-gpu=memory.used,memory.total", "--format=csv,nounits"]
        used, total = subprocess.check_output(query, text=True).splitlines()[1].split(",")
        share = float(used) / float(total)
    flags = f"--backend {options.backend} --parts speed --timed din --batch 64 --steps 2"
    command = [sys.executable, __file__, *flags.split(), *["--allow-cpu"] * options.allow_cpu]
    trains = not subprocess.run(command, stdout=subprocess.DEVNULL, check=False).returncode
    row(f"{share:.1%}", trains)
    if share > 0.5 or not trains:
        yield "sharing"


def check_triton(options: argparse.Namespace) -> Iterator[str]:
    if not options.fusing:
        return
    import keras
    import torch

    import keras_interest as ki
    from keras_interest.layers._fast.recurrence import uses_triton

    table("Dimension", "Precision", "Fused", "Distance from the loop, with gradients")
    for width in (64, 128):
        for precision, tolerance in {"float32": 1e-3, "mixed_bfloat16": 0.1}.items():
            layer, random = ki.layers.AUGRU(width, dtype=precision), np.random.default_rng(0)
            given = random.normal(size=(33, HISTORY, width)), random.random((33, 5, HISTORY)) / 5
            inputs = [keras.ops.convert_to_tensor(x, "float32").requires_grad_() for x in given]
            results = []
            for triton in "01":
                with mock.patch.dict(os.environ, KERAS_INTEREST_TRITON=triton):
                    output, fused = layer(*inputs).float(), uses_triton(width, layer.compute_dtype)
                sources = inputs + [weight.value for weight in layer.weights]
                results.append([output, *torch.autograd.grad(output.sin().sum(), sources)])
            distance = max(
                ((a - b).abs().max() / a.abs().max()).item() for a, b in zip(*results, strict=True)
            )
            row(width, precision, fused, f"{distance:.1e}")
            if not distance <= tolerance:
                yield f"Triton at {width} in {precision}"


def check_speed(options: argparse.Namespace) -> Iterator[str]:
    precisions = ("float32", "mixed_bfloat16")
    table(f"Samples a second, in batches of {options.batch:,}", *precisions)
    for name in options.timed:
        for triton in "01" if options.fusing and name in RECURRENT else "0":
            with mock.patch.dict(os.environ, KERAS_INTEREST_TRITON=triton):
                rates = [f"{throughput(name, each, options):,.0f}" for each in precisions]
            row(name + ", Triton" * int(triton), *rates)
    yield from ()


def throughput(name: str, precision: str, options: argparse.Namespace) -> float:
    """Samples a second through `fit`, with one candidate a row, after an epoch that compiles."""
    import keras

    import keras_interest as ki

    kind = ki.Categorical("category", ki.Vocabulary(range(CATEGORIES)))
    categories = {"category": 2 + np.arange(options.items, dtype=np.int32) % CATEGORIES}
    schema = ki.Schema(ki.Vocabulary(range(options.items)), [kind], categories, has_times=True)
    with ki.training.hardware(precision=precision):
        model = ki.models.MODELS[name](schema)
        model.compile("adam", ki.losses.LogLoss())

    random, rows, ends = np.random.default_rng(0), options.batch * options.steps, []
    pauses = random.choice([60, 60, 60, 86_400], (rows, HISTORY))
    given = {
        "history": random.integers(2, 2 + options.items, (rows, HISTORY), np.int32),
        "history_age": pauses.cumsum(1)[:, ::-1].astype(np.float32),
        "candidates": random.integers(2, 2 + options.items, (rows, 1), np.int32),
    }
    inputs = {name: given[name] for name in model.input}
    labels = random.integers(0, 2, (rows, 1)).astype(np.float32)
    # Reading the loss waits for the GPU to finish.
    clock = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda _, logs: (float(logs["loss"]), ends.append(time.perf_counter()))
    )
    model.fit(inputs, labels, options.batch, 4, verbose=0, callbacks=[clock], shuffle=False)
    return rows / np.median(np.diff(ends))


def gpu_name(backend: str) -> str | None:
    library = importlib.import_module(backend)
    if backend == "torch":
        return library.cuda.get_device_name() if library.cuda.is_available() else None
    if backend == "jax":
        return next((d.device_kind for d in library.devices() if d.platform == "gpu"), None)
    details = map(
        library.config.experimental.get_device_details, library.config.list_physical_devices("GPU")
    )
    return next((each["device_name"] for each in details), None)


PARTS = {
    "sharing": check_sharing,
    "models": check_models,
    "triton": check_triton,
    "speed": check_speed,
}


def parsed() -> argparse.Namespace:
    installed = [name for name in ("jax", "torch", "tensorflow") if importlib.util.find_spec(name)]
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--backend", choices=installed, default=installed[0])
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--models", nargs="+", help="By default all.")
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=list(VARIANTS)[:3])
    parser.add_argument("--timed", nargs="*", default=["din", "dien", "dsin", "bst"])
    parser.add_argument(
        "--allow-cpu", action="store_true", help="Compile as on a GPU, without one."
    )
    sizes = {"users": 100, "history": 16, "dim": 32, "items": 60_000, "batch": 8192, "steps": 20}
    for name, default in sizes.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    return parser.parse_args()


def main(options: argparse.Namespace) -> None:
    os.environ["KERAS_BACKEND"] = options.backend
    if "models" in options.parts:
        dump = f"--xla_dump_to={options.scratch / 'xla'} --xla_dump_hlo_as_text"
        dump += " --xla_dump_hlo_module_re=(train|predict|one)_step"
        os.environ["XLA_FLAGS"] = f"{os.environ.get('XLA_FLAGS', '')} {dump}".strip()
    import keras

    import keras_interest  # noqa: F401 (sets how a backend takes the GPU's memory)

    options.device = gpu_name(options.backend)
    if not (options.device or options.allow_cpu):
        sys.exit(f"No GPU was found. This needs {options.backend}, built for one.")
    if options.backend == "tensorflow" and not options.device:
        keras.Model._resolve_auto_jit_compile = lambda _: True
    options.fusing = (
        options.backend == "torch" and options.device and importlib.util.find_spec("triton")
    )

    print(f"{options.backend} on {options.device or 'the CPU'}")
    if failed := [fault for part in options.parts for fault in PARTS[part](options)]:
        sys.exit(f"Failed: {'; '.join(failed)}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(argparse.Namespace(**vars(parsed()), scratch=Path(scratch)))
