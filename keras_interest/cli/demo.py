"""Runs the demo, which trains, exports and queries a model on a generated log."""

import tempfile
from pathlib import Path

import keras_interest as ki
from keras_interest.cli import output
from keras_interest.errors import InputError

_SETTINGS = {"epochs": 4, "embedding_dim": 32, "max_history": 16, "learning_rate": 3e-3}
_SHOWN = 5


def run_demo(folder: Path | None) -> None:
    """Write a log, a run and a SavedModel into `folder`, and show what each gives."""
    if folder is None:
        folder = Path(tempfile.mkdtemp(prefix="keras-interest-demo-"))
    elif folder.exists() and any(folder.iterdir()):
        raise InputError(f"{folder}: The folder isn't empty. Choose another one with --out.")

    events, items = ki.data.write_shop(folder / "shop")
    run = ki.training.train(
        events, "dien", folder / "run", items=items, settings=_SETTINGS, verbose=True
    )
    assert run is not None  # This is the only process.
    output.show_evaluation(run.metrics["test"], "dien")

    output.note("\nExporting.")
    version = ki.serving.export(run, folder / "saved_models" / "shop")
    client = ki.serving.Client(version)
    titles = run.titles
    coffee, camping = ([i for i in titles if word in titles[i]] for word in ("coffee", "camping"))
    for history in (coffee[:3], coffee[:3] + camping[:2]):
        output.show("\nA visitor has viewed:\n" + "\n".join(f"  {titles[i]}" for i in history))
        output.show("The SavedModel recommends:")
        best = client.recommend(history, _SHOWN, exclude=history)
        output.show_items((item, score, titles[item]) for item, score in best)
    output.show(f"\nThe log, the run and the SavedModel are in {folder}")
