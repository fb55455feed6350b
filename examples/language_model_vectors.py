"""Gives a two-tower model a language model's vectors: as a teacher, and as an item feature.

    pip install sentence-transformers
    python examples/language_model_vectors.py events.csv items.csv --columns title description

A tenth of the items is kept out of training, and each run is measured on those.
"""

import argparse
import csv
from pathlib import Path

import numpy as np

import keras_interest as ki

LANGUAGE_MODEL = "sentence-transformers/all-MiniLM-L6-v2"


def write_vectors(items: Path, id_column: str, columns: list[str], out: Path) -> None:
    from sentence_transformers import SentenceTransformer

    with items.open(newline="", encoding="utf-8-sig") as file:
        csv.field_size_limit(2**24)
        rows = list(csv.DictReader(file))
    texts = [". ".join(row[column] for column in columns) for row in rows]
    vectors = SentenceTransformer(LANGUAGE_MODEL).encode(texts)
    np.savez(out, ids=np.array([row[id_column] for row in rows]), vectors=vectors)


def main(arguments: list[str] | None = None) -> dict[str, dict]:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("events", type=Path)
    parser.add_argument("items", type=Path, help="A CSV file.")
    parser.add_argument("--id-column", default="item_id")
    parser.add_argument("--columns", nargs="+", default=["title"], help="The text to encode.")
    parser.add_argument("--out", type=Path, default=Path("runs/language"))
    parser.add_argument("--epochs", type=int, default=20)
    given = parser.parse_args(arguments)

    given.out.mkdir(parents=True, exist_ok=True)
    vectors = given.out / "vectors.npz"
    if not vectors.exists():
        write_vectors(given.items, given.id_column, given.columns, vectors)

    uses = {
        "teacher": {"teacher_vectors": vectors},
        "feature": {"item_vectors": vectors, "text": False},
    }
    results = {}
    for name, use in uses.items():
        run = ki.training.train(
            given.events,
            "two-tower",
            given.out / name,
            items=given.items,
            settings=use | {"new_items": 0.1, "epochs": given.epochs, "signals": "none"},
            overwrite=True,
            verbose=True,
        )
        new = results[name] = run.metrics["test"]["new_items"]
        print(f"As a {name}: HR@10 {new['hr@10']:.3f}; by chance {new['chance']['hr@10']:.3f}")
    return results


if __name__ == "__main__":
    main()
