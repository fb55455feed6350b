"""The commands that read a log, and train and measure models."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, BadParameter, Option, Typer

import keras_interest as ki
from keras_interest.cli import arguments as args
from keras_interest.cli import output
from keras_interest.cli.backend import prepare_backend
from keras_interest.cli.demo import run_demo

app = Typer()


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
    from keras_interest.settings.declarations import settings_of
    from keras_interest.settings.resolving import refuse_unknown, resolve
    from keras_interest.settings.sections import Reading

    given, reading = args.given_settings(config, pairs), settings_of(Reading)
    if given.keys() - reading.keys():  # Only then is it worth importing Keras, to know the rest.
        prepare_backend()
        from keras_interest.models.builders import known_settings

        refuse_unknown(given, known_settings())
    log = ki.data.read_events(events, items, users, **resolve(reading, given))
    if as_json:
        output.show_json(log.summary())
    else:
        output.show(log.describe())


@app.command()
def train(
    events: args.Events,
    out: args.Out,
    model: Annotated[str | None, args.MODEL] = None,
    earlier: Annotated[
        Path | None,
        Option("--from", metavar="RUN", help="A run to go on from, with these new events."),
    ] = None,
    items: args.Items = None,
    users: args.Users = None,
    epochs: args.Epochs = None,
    seed: args.Seed = None,
    backend: args.Backend = None,
    refit: args.Refit = False,
    config: args.Config = None,
    pairs: args.Set = None,
    overwrite: args.Overwrite = False,
) -> None:
    """Train a model, evaluate it, and write a run folder. Run it again to resume."""
    settings = args.given_settings(config, pairs, epochs=epochs, seed=seed, refit=refit or None)
    options: dict[str, Any] = {"items": items, "users": users, "settings": settings}
    options |= {"overwrite": overwrite, "verbose": True}
    if earlier is None and model is None:
        raise BadParameter("Give a model, or --from to go on from a run.", param_hint="--model")
    prepare_backend(backend, model)
    if earlier is None:
        run = ki.training.train(events, str(model), out, **options)
    else:
        run = ki.training.continue_run(
            ki.training.Run(earlier), events, out, model=model, **options
        )
    if run is not None:
        output.show_evaluation(run.metrics["test"], run.info["model"])
        output.show(f"\nWrote {out}. {output.provenance(run)}")


@app.command()
def tune(
    events: args.Events,
    model: args.Model,
    out: args.Out,
    trials: Annotated[int, Option(min=1, metavar="N", help="How many trials in all.")] = 20,
    search: Annotated[
        list[str] | None,
        Option(metavar="KEY=VALUES", help="Values to try: A,B or A/B or LOW..HIGH. Repeatable."),
    ] = None,
    only: Annotated[bool, Option("--only", help="Search only what --search names.")] = False,
    method: Annotated[
        Literal["bayesian", "random"], Option(help="How trials are chosen.")
    ] = "bayesian",
    items: args.Items = None,
    users: args.Users = None,
    epochs: args.Epochs = None,
    seed: args.Seed = None,
    backend: args.Backend = None,
    refit: args.Refit = False,
    config: args.Config = None,
    pairs: args.Set = None,
    overwrite: args.Restart = False,
) -> None:
    """Search for settings, and write the best model as a run folder. Run it again to resume."""
    settings = args.given_settings(config, pairs, epochs=epochs, seed=seed, refit=refit or None)
    space = args.parse_pairs(search)
    prepare_backend(backend, model)
    run = ki.tuning.tune(
        events,
        model,
        out,
        trials=trials,
        items=items,
        users=users,
        settings=settings,
        space=space,
        default_space=not only,
        method=method,
        overwrite=overwrite,
        verbose=True,
    )
    if run is not None:
        output.show_search(json.loads((out / "search.json").read_bytes()))
        output.show_evaluation(run.metrics["test"], model)
        output.show(f"\nWrote {out}, with search.html, and best_settings.json for train --config.")


@app.command()
def compare(
    events: args.Events,
    models: Annotated[
        str,
        Option(metavar="NAME,NAME,...", help="A name may have its own settings: 'din KEY=VALUE'."),
    ],
    out: Annotated[Path, Option(metavar="DIR", help="The folder for the results and the runs.")],
    seeds: Annotated[int, Option(min=1, metavar="N", help="Runs of each model.")] = 3,
    baseline: Annotated[
        str, Option(metavar="NAME", help="What gains are measured over. It is trained too.")
    ] = "pooling",
    all_items: args.AllItems = False,
    items: args.Items = None,
    users: args.Users = None,
    epochs: args.Epochs = None,
    seed: args.Seed = None,
    backend: args.Backend = None,
    refit: args.Refit = False,
    config: args.Config = None,
    pairs: args.Set = None,
    overwrite: args.Restart = False,
    as_json: args.Json = False,
) -> None:
    """Train several models on equal terms, and compare them. Run it again to resume."""
    settings = args.given_settings(config, pairs, epochs=epochs, seed=seed, refit=refit or None)
    prepare_backend(backend, models)
    found = ki.comparing.compare(
        events,
        args.parse_models(models),
        out,
        items=items,
        users=users,
        settings=settings,
        seeds=seeds,
        baseline=baseline,
        all_items=all_items,
        overwrite=overwrite,
        verbose=True,
    )
    if as_json:
        output.show_json(found.report)
    else:
        output.show_comparison(found.report)
    output.note(f"Wrote {out / 'comparison.html'} and comparison.json.")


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
    run = ki.training.ensemble(
        list(map(ki.training.Run, folders)), out, overwrite=overwrite, verbose=True
    )
    output.show_evaluation(run.metrics["test"], "ensemble")
    output.show(f"\nWrote {out}.")


@app.command()
def evaluate(
    folder: args.RunFolder,
    on: Annotated[
        list[Path] | None,
        Option(metavar="EVENTS", help="A later log to measure the shipped model on. Repeatable."),
    ] = None,
    part: Annotated[Literal["test", "validation"], Option(help="The split to measure.")] = "test",
    all_items: args.AllItems = False,
    samples: Annotated[
        int | None, Option(min=1, metavar="N", help="Measure a seeded sample of N events.")
    ] = None,
    retriever: args.Retriever = None,
    shortlist: args.Shortlist = None,
    pairs: Annotated[
        list[str] | None,
        Option(
            "--set", metavar="KEY=VALUE", help="With --on: refresh_every, test_from, or reading."
        ),
    ] = None,
    backend: args.Backend = None,
    as_json: args.Json = False,
    by: Annotated[
        str | None, Option(metavar="COLUMN", help="A context feature to slice the metrics by.")
    ] = None,
    where: args.Where = None,
    at_most: args.AtMost = None,
) -> None:
    """Measure a run on its held-out events, or on a later log, beside simple baselines."""
    prepare_backend(backend)
    run = ki.training.Run(folder)
    stages = args.retrieving(run, retriever, shortlist)
    options: dict[str, Any] = {"samples": samples, "all_items": all_items or None, "verbose": True}
    options |= {"by": by, "where": where, "at_most": at_most}
    if on and (stages or part != "test"):
        raise ki.InputError("--on takes none of --part, --retriever and --shortlist.")
    if pairs and not on:
        raise ki.InputError("--set is for reading the log of --on. A run's own settings are fixed.")
    if on:
        report = ki.training.evaluate_on(run, on, settings=args.parse_pairs(pairs), **options)
    else:
        report = ki.training.evaluate(run.measured_model, run.data, part, **options, **stages)
    if as_json:
        output.show_json(report)
    else:
        output.show_evaluation(report, run.info["model"])
    if run.caught_up and not on:
        output.note(output.provenance(run))
