"""A daily job: continue the run that is live, compare the two, and export the better one.

    python examples/daily_job.py runs/first --name 0505 --events days/ --later this-morning.csv
    python examples/daily_job.py runs/first --roll-back

The runs are kept beside the first one, and `shipped.json` there lists those that went live.
`--events` should hold the last several days: a run leaves out what it has learned, and so makes up
for a day that was rejected or rolled back. `--later` holds events since then, to compare on.
"""

import argparse
import json
from pathlib import Path

import keras_interest as ki

MODELS = Path("saved_models/daily")
# A loss of a smaller share than this is taken for noise.
TOLERANCE = 0.02


def shipped_runs(first: Path) -> list[str]:
    record = first.with_name("shipped.json")
    return json.loads(record.read_text()) if record.exists() else [first.name]


def ship(first: Path, names: list[str]) -> None:
    """Export the last of these runs as the next version, which a server picks up by itself."""
    version = ki.serving.export(ki.training.Run(first.with_name(names[-1])), MODELS)
    draft = first.with_name("shipped.draft")
    draft.write_text(json.dumps(names))
    draft.replace(first.with_name("shipped.json"))
    print(f"{names[-1]} is live, as {version}.")


def run_day(first: Path, name: str, events: Path, later: Path) -> bool:
    """Returns whether the day's model is live."""
    names = shipped_runs(first)
    if name in names:
        print(f"{name} has been shipped already.")
        return True
    yesterday = ki.training.Run(first.with_name(names[-1]))
    today = ki.training.continue_run(yesterday, events, first.with_name(name), overwrite=True)
    before, after = (quality(run, later) for run in (yesterday, today))
    print(f"On {later}: {before:.4f} for {names[-1]}, and {after:.4f} for {name}.")
    if after < before * (1 - TOLERANCE):
        return False
    ship(first, [*names, name])
    return True


def quality(run: ki.training.Run, events: Path) -> float:
    """A CTR model's AUC, or a next-item model's NDCG@10 against all items."""
    if ki.models.schema_of(run.model).has_labels:
        return ki.training.evaluate_on(run, events)["auc"]
    return ki.training.evaluate_on(run, events, all_items=True)["all_items"]["ndcg@10"]


def roll_back(first: Path) -> None:
    """Serve the run before the live one. Tomorrow's job goes on from that one."""
    names = shipped_runs(first)
    ship(first, names[:-1] or names)


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("first", type=Path)
    parser.add_argument("--name")
    parser.add_argument("--events", type=Path)
    parser.add_argument("--later", type=Path)
    parser.add_argument("--roll-back", action="store_true")
    options = parser.parse_args(arguments)
    day = options.name, options.events, options.later
    if options.roll_back:
        roll_back(options.first)
        return 0
    if not all(day):
        parser.error("give --name, --events and --later; or --roll-back")
    return 0 if run_day(options.first, *day) else 1


if __name__ == "__main__":
    raise SystemExit(main())
