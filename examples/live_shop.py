"""From a shop's log to a live page: Triton serves the model, and Redis holds the histories.

    pip install ".[onnx,redis,tritonclient,serving]"
    docker run -d -p 127.0.0.1:6379:6379 redis
    python examples/live_shop.py until-september.parquet october.parquet items.csv --customer 12347

Once the first version is exported, start Triton with `docker compose up cpu` in `onnx_models`. The
item table needs a column `price`. The script asks for a customer's top ten under a price limit,
records a purchase, refreshes the model with the later events, and rolls that back.
"""

import argparse
import time
from pathlib import Path

import keras_interest as ki

PATIENCE = 600


def wait_for(version: Path, server: str) -> None:
    """Wait until the server has loaded this version."""
    print(f"Waiting for {server} to serve {version}.")
    deadline = time.monotonic() + PATIENCE
    while True:
        try:
            with ki.serving.Client(server, version.parent.name, version=int(version.name)) as probe:
                probe.recommend([], k=1)
            return
        except (ki.ServingError, ki.InputError):
            if time.monotonic() > deadline:
                raise
            time.sleep(0.5)


def main(arguments: list[str] | None = None) -> dict[str, list[tuple[str, float]]]:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("events", type=Path)
    parser.add_argument("later", type=Path, help="The events since then.")
    parser.add_argument("items", type=Path)
    parser.add_argument("--customer", required=True)
    parser.add_argument("--where", default="price<3")
    parser.add_argument("--server", default="grpc://localhost:8001")
    parser.add_argument("--redis", default="redis://localhost:6379")
    parser.add_argument("--runs", type=Path, default=Path("runs/live"))
    parser.add_argument("--models", type=Path, default=Path("onnx_models/shop"))
    parser.add_argument("--epochs", type=int, default=20)
    given = parser.parse_args(arguments)

    first, settings = given.runs / "trained", {"epochs": given.epochs, "refresh_every": "7d"}
    if not (first / "run.json").exists():
        ki.training.train(
            given.events, "din", first, items=given.items, settings=settings, verbose=True
        )
    run, lists = ki.training.Run(first), {}
    wait_for(ki.serving.export(run, given.models, format="onnx"), given.server)
    ki.serving.write_histories(run, given.redis)
    client = ki.serving.Client(given.server, given.models.name, histories=given.redis)

    def show(moment: str) -> None:
        lists[moment] = client.recommend(user=given.customer, k=10, where=given.where)
        print(f"\nThe top ten with {given.where}, {moment}:")
        for item, score in lists[moment]:
            print(f"  {score:7.3f}  {item:8}  {run.titles.get(item, '')}")

    show("at first")
    client.record(given.customer, lists["at first"][-1][0])
    show("after buying the last of those")

    refreshed = ki.training.refresh(
        run, given.later, given.runs / "refreshed", items=given.items, overwrite=True
    )
    wait_for(ki.serving.export(refreshed, given.models, format="onnx"), given.server)
    show("after a refresh")

    wait_for(ki.serving.roll_back(given.models), given.server)
    show("after rolling back")
    client.close()
    return lists


if __name__ == "__main__":
    main()
