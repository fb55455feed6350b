"""A daily job: continue the run that is live, and promote the result if it is fit to serve.

    python examples/daily_job.py runs/first --name 0505 --events days/ --later this-morning.csv
    python examples/daily_job.py runs/first --roll-back

The runs are kept beside the first one. The card of the latest version says which of them is live.
`--events` should hold the last several days: a run leaves out what it has learned, and so makes up
for a day that was rejected or rolled back. `--later` holds events since then, to compare on.
"""

import argparse
from pathlib import Path

import keras_interest as ki

MODELS = Path("saved_models/daily")


def live_run(first: Path) -> ki.training.Run:
    """Return the run of the latest version, or the first run if nothing has been exported."""
    run = ki.training.Run(first)
    return ki.serving.live_run(MODELS, near=run) or run


def run_day(first: Path, name: str, events: Path, later: Path, **settings: str) -> bool:
    """Return whether the day's model is live. The settings are those of `continue_run`."""
    live = live_run(first)
    if live.folder.name == name:
        print(f"{name} is live already.")
        return True
    try:
        out = first.with_name(name)
        today = ki.training.continue_run(live, events, out, settings=settings, overwrite=True)
        version = ki.serving.promote(today, MODELS, on=later)
    except (ki.InputError, ki.PromotionError) as reason:
        print(f"{name} stays offline. {reason}")
        return False
    print(f"{name} is live, as {version}.")
    return True


def roll_back(first: Path) -> None:
    """Serve the run that the live one was continued from. Tomorrow's job goes on from that one."""
    live = live_run(first)
    is_first = live.folder.name == first.name
    earlier = first if is_first else first.with_name(Path(live.info["continued_from"]).name)
    print(f"{earlier.name} is live, as {ki.serving.export(ki.training.Run(earlier), MODELS)}.")


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("first", type=Path)
    parser.add_argument("--name")
    parser.add_argument("--events", type=Path)
    parser.add_argument("--later", type=Path)
    parser.add_argument("--skip-days", default="", help="Dates to leave out, with commas.")
    parser.add_argument("--accept-days", default="", help="Dates that are unusual, but right.")
    parser.add_argument("--roll-back", action="store_true")
    options = parser.parse_args(arguments)
    day = options.name, options.events, options.later
    if not (options.roll_back or all(day)):
        parser.error("give --name, --events and --later; or --roll-back")
    days = {"skip_days": options.skip_days, "accept_days": options.accept_days}
    try:
        if options.roll_back:
            roll_back(options.first)
            return 0
        return 0 if run_day(options.first, *day, **days) else 1
    except ki.InputError as error:
        print(error)
        return 1


if __name__ == "__main__":
    raise SystemExit(main())
