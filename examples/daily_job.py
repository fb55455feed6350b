"""A daily job: continue the run that is live, compare the two, and export the better one.

    python examples/daily_job.py FIRST_RUN DAY_FILE LATER_FILE
    python examples/daily_job.py FIRST_RUN --roll-back

LATER_FILE holds the events since the end of that day, which neither run has learned. The runs are
kept beside FIRST_RUN, and `shipped.json` there lists those that went live.
"""

import argparse
import json
from pathlib import Path

import keras_interest as ki

MODELS = Path("saved_models/daily")
# A smaller loss than this is taken for noise.
TOLERANCE = 0.01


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


def run_day(first: Path, day: Path, later: Path) -> bool:
    """Returns whether a new model went live."""
    names = shipped_runs(first)
    if day.stem in names:
        return True
    yesterday = ki.training.Run(first.with_name(names[-1]))
    today = ki.training.continue_run(yesterday, day, first.with_name(day.stem), overwrite=True)
    metric = "auc" if today.data.schema.has_labels else "ndcg@10"
    before, after = (ki.training.evaluate_on(run, later)[metric] for run in (yesterday, today))
    print(f"{metric} on {later.name}: {before:.4f} for {names[-1]}, {after:.4f} for {day.stem}.")
    if after < before - TOLERANCE:
        return False
    ship(first, [*names, day.stem])
    return True


def roll_back(first: Path) -> None:
    """Serve the run before the live one. Tomorrow's job goes on from that one."""
    names = shipped_runs(first)
    ship(first, names[:-1] or names)


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("first", type=Path)
    parser.add_argument("files", type=Path, nargs="*", metavar="DAY_FILE LATER_FILE")
    parser.add_argument("--roll-back", action="store_true")
    options = parser.parse_args(arguments)
    if len(options.files) != (0 if options.roll_back else 2):
        parser.error("give the two files, or --roll-back")
    if options.roll_back:
        roll_back(options.first)
        return 0
    return 0 if run_day(options.first, *options.files) else 1


if __name__ == "__main__":
    raise SystemExit(main())
