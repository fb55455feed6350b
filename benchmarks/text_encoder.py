"""Times a training step of each kind of sentence encoder on long texts, and measures its memory.

Usage: python benchmarks/text_encoder.py [--tokens 512 2048] [--kinds full window]

Each case has a process of its own. Memory is how far its peak rises above what the process held
once the model was built, so it includes compiling the step.
"""

import argparse
import statistics
import time

from runners.harness import in_new_process, peak_megabytes

KINDS = {
    "full": {},
    "window": {"block": "WindowTransformerBlock"},
    "low-rank": {"block": "LowRankTransformerBlock"},
    "relu": {"weighting": "relu"},
    "reduced-init": {"reduced_init": True},
    "attention-pooling": {"pooled": True},
    "full-remat": {"remat": True},
    "window-remat": {"block": "WindowTransformerBlock", "remat": True},
}
VOCABULARY = 8000


def build(options, block="TransformerBlock", remat=False, pooled=False, **block_options):
    import keras
    from gradient_checkpointing import Checkpointed

    from keras_interest import layers

    blocks = [getattr(layers, block)(options.heads, **block_options) for _ in range(options.blocks)]
    blocks = list(map(Checkpointed, blocks)) if remat else blocks
    pooling = layers.StructuredPooling() if pooled else None
    encoder = layers.SentenceEncoder(VOCABULARY, 64, options.dim, blocks, pooling)
    return keras.Sequential([keras.Input((None,), dtype="int32"), encoder])


def measure(kind: str, tokens: int, options: argparse.Namespace) -> tuple[float, float]:
    """The median step in milliseconds, and the memory in MB."""
    import numpy as np

    model, random = build(options, **KINDS[kind]), np.random.default_rng(0)
    model.compile("sgd", "mse")
    texts = random.integers(2, VOCABULARY, (options.batch, tokens))
    targets = random.normal(size=(options.batch, 64)).astype("float32")
    before, seconds = peak_megabytes(), []
    for _ in range(1 + options.steps):
        started = time.perf_counter()
        model.train_on_batch(texts, targets)
        seconds.append(time.perf_counter() - started)
    return 1000 * statistics.median(seconds[1:]), peak_megabytes() - before


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--tokens", type=int, nargs="+", default=[512, 2048])
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=list(KINDS))
    for name, default in {"batch": 2, "dim": 256, "heads": 4, "blocks": 4, "steps": 3}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args(arguments)

    print("| Kind |", *(f"{n:,} tokens, ms | MB |" for n in options.tokens))
    print("|---" * (1 + 2 * len(options.tokens)) + "|")
    for kind in options.kinds:
        cells = (in_new_process(measure, kind, n, options) for n in options.tokens)
        print(f"| {kind} |", *(f"{ms:,.0f} | {mb:,.0f} |" for ms, mb in cells), flush=True)


if __name__ == "__main__":
    main()
