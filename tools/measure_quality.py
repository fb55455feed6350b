"""Trains, evaluates and exports through the command line, and prints a Markdown table.

Usage: python tools/measure_quality.py DATA OUT --sets beauty --models din dien [train's flags]

DATA holds the public data sets as docs/results.md describes. Runs and exports go to OUT, and
those already there are reported without being repeated. Needs Linux or macOS.
"""

import argparse
import json
import os
import subprocess
import sys
import sysconfig
import time
from pathlib import Path

COMMAND = str(Path(sysconfig.get_path("scripts")) / "keras-interest")
SETS = {
    "beauty": ("events.csv", "items.csv"),
    "ml-latest-small": ("ratings.csv", "movies.csv"),
    "digital-music": ("ratings.csv", None),
    "yoochoose": ("clicks.tsv", None),
    "ebnerd": ("impressions.csv", None),
}
METRICS = ("hr@10", "ndcg@10", "auc", "gauc")


def timed(*arguments: object) -> dict[str, float]:
    """Run a command, and return its minutes and its peak resident memory in GB."""
    started = time.perf_counter()
    process = subprocess.Popen([COMMAND, *map(str, arguments)], stdout=sys.stderr)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"Failed: keras-interest {' '.join(map(str, arguments))}")
    unit = 1 if sys.platform == "darwin" else 1024
    return {"minutes": (time.perf_counter() - started) / 60, "gb": usage.ru_maxrss * unit / 1e9}


def measure(data: Path, out: Path, name: str, model: str, flags: list[str]) -> dict:
    run, record = out / f"{name}-{model}", out / f"{name}-{model}.json"
    if not record.exists():
        events, items = SETS[name]
        files = [data / name / events, *(["--items", data / name / items] if items else [])]
        cost = timed("train", *files, "--model", model, "--out", run, "--overwrite", *flags)
        test = json.loads(subprocess.check_output([COMMAND, "evaluate", run, "--json"]))
        timed("export", run, out / "saved_models" / run.name)
        metrics = json.loads((run / "metrics.json").read_text())
        record.write_text(json.dumps(metrics | {"test": test, "cost": cost, "flags": flags}))
    result = json.loads(record.read_text())
    if result["flags"] != flags:
        sys.exit(f"{run} was trained with other flags, {result['flags']}. Choose another OUT.")
    return result


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0], allow_abbrev=False)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=list(SETS))
    parser.add_argument("--models", nargs="+", default=["pooling", "din", "dien"])
    options, flags = parser.parse_known_args()

    headers = ["Data", "Model", *METRICS, "Validation ndcg@10", "Best epoch", "Minutes", "GB"]
    row(*headers)
    row(*["---"] * len(headers))
    for name in options.sets:
        for model in options.models:
            result = measure(options.data, options.out, name, model, flags)
            history, cost = result["history"], result["cost"]
            row(
                name,
                model,
                *(f"{result['test'][metric]:.3f}" for metric in METRICS),
                f"{result['validation']['ndcg@10']:.3f}",
                f"{history['best_epoch']} of {len(history['epochs'])}",
                f"{cost['minutes']:.1f}",
                f"{cost['gb']:.1f}",
            )
        floor = result["test"]["popularity"]
        row(name, "popularity", *(f"{floor[metric]:.3f}" for metric in METRICS), *[""] * 4)


if __name__ == "__main__":
    main()
