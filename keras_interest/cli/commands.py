"""The commands. Each reaches the library through `ki`, which imports a part when it is used."""

import dataclasses
import os
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option, Typer

import keras_interest as ki
from keras_interest.cli import arguments as args
from keras_interest.cli import output
from keras_interest.cli.backend import prepare_backend
from keras_interest.cli.demo import run_demo

app = Typer(
    help="Rank items from behaviour histories: from a log to a served model.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


@app.command()
def demo(
    out: Annotated[
        Path | None,
        Option(metavar="DIR", help="Where to write. By default a new temporary folder."),
    ] = None,
    backend: args.Backend = None,
) -> None:
    """Generate a shop's log, then train, export and recommend."""
    prepare_backend(backend)
    run_demo(out)


@app.command()
def inspect(
    events: args.Events,
    items: args.Items = None,
    users: args.Users = None,
    config: args.Config = None,
    pairs: args.Set = None,
    as_json: args.Json = False,
) -> None:
    """Show how a log is read: columns, counts and dropped rows."""
    from keras_interest.settings import refuse_unknown, resolve, settings_of

    given, reading = args.given_settings(config, pairs), settings_of(ki.data.read_events)
    if given.keys() - reading.keys():  # Only then is it worth importing Keras, to know the rest.
        prepare_backend()
        refuse_unknown(given, ki.training.known_settings())
    log = ki.data.read_events(events, items, users, **resolve(reading, given))
    if as_json:
        output.show_json(log.summary())
    else:
        output.show(log.describe())


@app.command()
def train(
    events: args.Events,
    model: Annotated[
        str, Option(metavar="NAME", help="Such as pooling, din, dien, dsin, bst or sim.")
    ],
    out: args.Out,
    items: args.Items = None,
    users: args.Users = None,
    epochs: Annotated[int | None, Option(metavar="N", help="The most epochs to train.")] = None,
    seed: Annotated[int | None, Option(metavar="N", help="Seed of weights and sampling.")] = None,
    backend: args.Backend = None,
    refit: Annotated[
        bool, Option("--refit", help="Then train again with the validation part included.")
    ] = False,
    config: args.Config = None,
    pairs: args.Set = None,
    overwrite: args.Overwrite = False,
) -> None:
    """Train a model, evaluate it, and write a run folder."""
    settings = args.given_settings(config, pairs, epochs=epochs, seed=seed, refit=refit or None)
    prepare_backend(backend)
    run = ki.training.train(events, model, out, items, users, settings, overwrite, verbose=True)
    output.show_evaluation(run.metrics["test"], model)
    output.show(f"\nWrote {out}, with the weights of epoch {run.metrics['history']['best_epoch']}.")


@app.command()
def ensemble(
    folders: Annotated[
        list[Path], Argument(metavar="RUN RUN...", help="Runs that were trained on the same data.")
    ],
    out: args.Out,
    backend: args.Backend = None,
    overwrite: args.Overwrite = False,
) -> None:
    """Average several runs into one, which evaluates and exports like any other."""
    prepare_backend(backend)
    run = ki.training.ensemble(list(map(ki.training.Run, folders)), out, overwrite, verbose=True)
    output.show_evaluation(run.metrics["test"], "ensemble")
    output.show(f"\nWrote {out}.")


@app.command()
def evaluate(
    folder: args.RunFolder,
    part: Annotated[Literal["test", "validation"], Option(help="The part to measure.")] = "test",
    all_items: Annotated[bool, Option("--all-items", help="Rank against all items too.")] = False,
    samples: Annotated[
        int | None, Option(min=1, metavar="N", help="Measure a seeded sample of N events.")
    ] = None,
    backend: args.Backend = None,
    as_json: args.Json = False,
) -> None:
    """Measure a run beside a ranking by popularity."""
    prepare_backend(backend)
    run = ki.training.Run(folder)
    report = ki.training.evaluate(run.model, run.data, part, samples, all_items, verbose=True)
    if as_json:
        output.show_json(report)
    else:
        output.show_evaluation(report, run.info["model"])


@app.command()
def recommend(
    folder: args.RunFolder,
    history: Annotated[
        str | None,
        Option(metavar="ID,ID,...", help="Oldest first. By default the user's events in the log."),
    ] = None,
    times: Annotated[
        str | None, Option(metavar="T,T,...", help="The events' times: Unix seconds or ISO 8601.")
    ] = None,
    time: Annotated[
        str | None, Option(metavar="T", help="The request's time. By default the last event's.")
    ] = None,
    user: Annotated[str | None, Option(metavar="ID", help="Whose profile to use.")] = None,
    feature: Annotated[
        list[str] | None,
        Option(metavar="KEY=VALUE", help="A profile or context value. Repeatable."),
    ] = None,
    k: Annotated[int, Option("-k", min=1, metavar="N", help="How many items.")] = 10,
    backend: args.Backend = None,
    as_json: args.Json = False,
) -> None:
    """Rank the catalogue for one history."""
    ids = None if history is None else args.parse_list(history)
    request: dict[str, Any] = {
        "times": None if times is None else [args.parse_time(t) for t in args.parse_list(times)],
        "time": None if time is None else args.parse_time(time),
        "features": args.parse_pairs(feature),
    }
    prepare_backend(backend)
    run = ki.training.Run(folder)
    found = ki.training.recommend(run, ids, user=user, k=k, verbose=True, **request)
    if as_json:
        output.show_json([dataclasses.asdict(item) for item in found])
    else:
        output.show_items((item.item, item.score, item.title) for item in found)


@app.command()
def export(
    folder: args.RunFolder,
    destination: Annotated[
        Path, Argument(metavar="saved_models/NAME", help="The folder of the model's versions.")
    ],
) -> None:
    """Write a run's model as the next version for TF Serving."""
    os.environ["CUDA_VISIBLE_DEVICES"] = "-1"  # So that this process can write the graph itself.
    prepare_backend("tensorflow")
    version = ki.serving.export(ki.training.Run(folder).model, destination)
    output.note("Loaded the SavedModel again; its scores match the model's.")
    output.show(str(version))
