"""Trains, evaluates and exports through the command line, and prints a Markdown table.

Usage: python tools/measure_quality.py DATA OUT --sets beauty --models din dien [train's flags]

A model is a name, then any settings of its own: "sim max_history=1000". Several with " + " between
them are an ensemble. DATA holds the public data sets as docs/results.md describes. Runs and exports
go to OUT, and those already there are reported without being repeated. Needs Linux or macOS.
"""

import argparse
import functools
import json
import multiprocessing
import os
import subprocess
import sys
import sysconfig
import time
from concurrent.futures import Executor, ProcessPoolExecutor
from pathlib import Path

from contenders.harness import peak_megabytes

COMMAND = str(Path(sysconfig.get_path("scripts")) / "keras-interest")
SETS = {
    "beauty": ("events.csv", "items.csv"),
    "ml-latest-small": ("ratings.csv", "movies.csv"),
    "digital-music": ("ratings.csv", None),
    "yoochoose": ("clicks.tsv", None),
    "ebnerd": ("impressions.csv", None),
}
METRICS = ("hr@10", "ndcg@10", "gauc", "coverage@10")
SLICES = ("head", "tail", "short", "long")


def timed(*arguments: object) -> dict[str, float]:
    """Run a command, and return its minutes and its peak resident memory in GB."""
    started = time.perf_counter()
    process = subprocess.Popen([COMMAND, *map(str, arguments)], stdout=sys.stderr)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"Failed: keras-interest {' '.join(map(str, arguments))}")
    return {"minutes": (time.perf_counter() - started) / 60, "gb": peak_megabytes(usage) / 1000}


def measure(data: Path, out: Path, name: str, model: str, flags: list[str]) -> tuple[Path, dict]:
    """The model's run folder and what is known of it, after training it if need be."""
    run = out / "-".join([name, *model.split()])
    record = out / f"{run.name}.json"
    if not record.exists():
        if " + " in model:
            members = [measure(data, out, name, member, flags)[0] for member in model.split(" + ")]
            cost = timed("ensemble", *members, "--out", run, "--overwrite")
        else:
            (events, items), (kind, *settings) = SETS[name], model.split()
            files = [data / name / events, *(["--items", data / name / items] if items else [])]
            given = [*flags, *(f"--set={setting}" for setting in settings)]
            cost = timed("train", *files, "--model", kind, "--out", run, "--overwrite", *given)
        test = json.loads(subprocess.check_output([COMMAND, "evaluate", run, "--json"]))
        timed("export", run, out / "saved_models" / run.name)
        metrics = json.loads((run / "metrics.json").read_text())
        record.write_text(json.dumps(metrics | {"test": test, "cost": cost, "flags": flags}))
    result = json.loads(record.read_text())
    if result["flags"] != flags:
        sys.exit(f"{run} was trained with other flags, {result['flags']}. Choose another OUT.")
    return run, result


@functools.cache
def event_results(folder: Path, part: str) -> dict:
    import keras_interest as ki

    run = ki.training.Run(folder)
    return ki.training.event_results(run.model, run.data, part)


def difference(run: Path, baseline: Path, part: str) -> str:
    """The gain in NDCG@10, with its 95% paired bootstrap interval over users."""
    import keras_interest as ki

    if run == baseline:
        return ""
    ours, theirs = event_results(run, part), event_results(baseline, part)
    gain = ki.metrics.paired_bootstrap(ours["ndcg@10"], theirs["ndcg@10"], ours["user"])
    return f"{gain.mean:+.3f} ({gain.low:+.3f}, {gain.high:+.3f})" + ", noise" * gain.within_noise


def figures(report: dict, slices: list[dict]) -> list[str]:
    values = [report[metric] for metric in METRICS] + [part["ndcg@10"] for part in slices]
    return ["" if value is None else f"{value:.3f}" for value in values]


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_table(options: argparse.Namespace, flags: list[str], pool: Executor) -> None:
    gains = [f"Gain over {baseline}" for baseline in options.against]
    headers = ["Data", "Model", *METRICS, *SLICES, *gains, "Best epoch", "Minutes", "GB"]
    row(*headers)
    row(*["---"] * len(headers))
    for name in options.sets:
        measured = functools.partial(measure, options.data, options.out, name, flags=flags)
        for model in options.models:
            run, result = measured(model)
            report, history, cost = result[options.part], result.get("history"), result["cost"]
            slices = [report["slices"][part] for part in SLICES]
            baselines = [measured(other)[0] for other in options.against]
            row(
                name,
                model,
                *figures(report, slices),
                *(pool.submit(difference, run, b, options.part).result() for b in baselines),
                f"{history['best_epoch']} of {len(history['epochs'])}" if history else "",
                f"{cost['minutes']:.1f}",
                f"{cost['gb']:.1f}",
            )
        floor = figures(report["popularity"], [part["popularity"] for part in slices])
        row(name, "popularity", *floor, *[""] * (len(gains) + 3))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0], allow_abbrev=False)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=list(SETS))
    parser.add_argument("--models", nargs="+", default=["pooling", "din", "dien"])
    parser.add_argument("--against", nargs="+", default=[], help="Baselines for paired intervals.")
    parser.add_argument("--part", choices=["test", "validation"], default="test")
    options, flags = parser.parse_known_args()
    # On Linux a command's peak memory starts from this process's, so models are loaded in another.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        print_table(options, flags, pool)


if __name__ == "__main__":
    main()
