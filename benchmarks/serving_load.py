"""Sends an export requests as fast as it answers, and reports latency and requests a second.

Usage: python benchmarks/serving_load.py saved_models/movies
       python benchmarks/serving_load.py grpc://localhost:8500 --model movies --threads 8
       python benchmarks/serving_load.py onnx_models/movies --ids-from saved_models/movies

Each thread waits for a reply before it sends its next request. Times include the client's work.
Ids are drawn from the model's own recommendations, so that it knows them.
"""

import argparse
import itertools
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import numpy as np

import keras_interest as ki

DISTINCT_REQUESTS = 64
WARM_UP_REQUESTS = 5


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be 1 or more")
    return int(text)


def requests_for(client: ki.serving.Client, options: argparse.Namespace) -> list[dict]:
    with ki.serving.Client(options.ids_from) if options.ids_from else nullcontext(client) as knower:
        ids = [item for item, _ in knower.recommend([], k=1000)]
    random, now = np.random.default_rng(0), int(time.time())

    def request() -> dict:
        pauses = random.choice([60, 60, 60, 86_400], options.history)
        history = {
            "history": random.choice(ids, options.history).tolist(),
            "history_time": (now - pauses.cumsum()[::-1]).tolist(),
        }
        for name, field in client.inputs().items():
            if field.axis == "event" and field.dtype == "float32":
                history[name] = [None] * options.history  # Outcomes must be given, if as unknown.
        if options.signature == "recommend":
            return history | {"k": options.k}
        return history | {"candidates": random.choice(ids, options.candidates).tolist()}

    return [request() for _ in range(DISTINCT_REQUESTS)]


def measure(client: ki.serving.Client, options: argparse.Namespace) -> str:
    requests = requests_for(client, options)
    for request in requests[:WARM_UP_REQUESTS]:
        client.call([request], options.signature)

    def work(_: int) -> tuple[list[float], list[Exception]]:
        latencies, errors = [], []
        for request in itertools.cycle(requests):
            sent = time.perf_counter()
            try:
                client.call([request], options.signature)
                latencies.append(time.perf_counter() - sent)
            except ki.ServingError as error:
                errors.append(error)
            if time.perf_counter() >= started + options.seconds:
                break
        return latencies, errors

    started = time.perf_counter()
    with ThreadPoolExecutor(options.threads) as pool:
        results = list(pool.map(work, range(options.threads)))
    elapsed = time.perf_counter() - started
    latencies, errors = (list(itertools.chain(*parts)) for parts in zip(*results, strict=True))
    if not latencies:
        raise errors[0]
    p50, p99 = 1000 * np.percentile(latencies, [50, 99])
    return (
        f"p50 {p50:.2f} ms, p99 {p99:.2f} ms, {len(latencies) / elapsed:.1f} requests a second "
        f"({len(latencies):,} answered, {len(errors):,} failed)"
    )


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("address", help="A model's or a version's folder, or a server's address.")
    parser.add_argument("--model", help="The model's name on the server.")
    parser.add_argument("--ids-from", help="A SavedModel of the same run, to time an ONNX file.")
    signatures = ["serving_default", "explain", "recommend"]
    parser.add_argument("--signature", choices=signatures, default=signatures[0])
    parser.add_argument("--history", type=positive, default=50, help="Events in a request.")
    parser.add_argument("--candidates", type=positive, default=500)
    parser.add_argument("-k", type=positive, default=10)
    parser.add_argument("--threads", type=positive, default=1)
    parser.add_argument("--seconds", type=float, default=10.0)
    parser.add_argument("--timeout", type=float, default=60.0)
    options = parser.parse_args(arguments)
    try:
        with ki.serving.Client(options.address, options.model, timeout=options.timeout) as client:
            print(measure(client, options))
    except (ki.InputError, ki.ServingError) as error:
        sys.exit(f"Error: {error}")


if __name__ == "__main__":
    main()
