"""The commands. Each reaches the library through `ki`, which imports a part when it is used."""

import dataclasses
import json
import os
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Exit, Option, Typer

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


def _show_version(asked: bool) -> None:
    if asked:
        output.show(version("keras_interest"))
        raise Exit


@app.callback()
def _options(
    _: Annotated[
        bool, Option("--version", callback=_show_version, help="Print the version.")
    ] = False,
) -> None:
    pass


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
        from keras_interest.training.building import known_settings

        refuse_unknown(given, known_settings())
    log = ki.data.read_events(events, items, users, **resolve(reading, given))
    if as_json:
        output.show_json(log.summary())
    else:
        output.show(log.describe())


@app.command()
def train(
    events: args.Events,
    model: args.Model,
    out: args.Out,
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
    prepare_backend(backend)
    run = ki.training.train(
        events,
        model,
        out,
        items=items,
        users=users,
        settings=settings,
        overwrite=overwrite,
        verbose=True,
    )
    if run is not None:
        epoch = run.metrics["history"]["best_epoch"]
        output.show_evaluation(run.metrics["test"], model)
        output.show(f"\nWrote {out}, with the weights of epoch {epoch}.")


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
    prepare_backend(backend)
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
    prepare_backend(backend)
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
    part: Annotated[Literal["test", "validation"], Option(help="The split to measure.")] = "test",
    all_items: args.AllItems = False,
    samples: Annotated[
        int | None, Option(min=1, metavar="N", help="Measure a seeded sample of N events.")
    ] = None,
    retriever: args.Retriever = None,
    shortlist: args.Shortlist = None,
    backend: args.Backend = None,
    as_json: args.Json = False,
) -> None:
    """Measure a run beside a ranking by popularity."""
    prepare_backend(backend)
    run = ki.training.Run(folder)
    stages = _retrieving(retriever, shortlist)
    report = ki.training.evaluate(
        run.model, run.data, part, samples=samples, all_items=all_items, verbose=True, **stages
    )
    if as_json:
        output.show_json(report)
    else:
        output.show_evaluation(report, run.info["model"])


@app.command()
def recommend(
    folder: args.RunFolder,
    history: args.History = None,
    times: args.Times = None,
    time: args.Time = None,
    user: args.User = None,
    feature: args.Feature = None,
    k: Annotated[int, Option("-k", min=1, metavar="N", help="How many items.")] = 10,
    backend: args.Backend = None,
    as_json: args.Json = False,
) -> None:
    """Rank the catalogue for one history."""
    query = args.given_query(history, times, time, user, feature)
    prepare_backend(backend)
    found = ki.training.recommend(ki.training.Run(folder), k=k, verbose=True, **query)
    if as_json:
        output.show_json([dataclasses.asdict(item) for item in found])
    else:
        output.show_items((item.item, item.score, item.title) for item in found)


@app.command()
def explain(
    folder: args.RunFolder,
    candidate: Annotated[
        list[str], Option(metavar="ID", help="The item to score. Repeatable, or ID,ID,...")
    ],
    history: args.History = None,
    times: args.Times = None,
    time: args.Time = None,
    user: args.User = None,
    feature: args.Feature = None,
    top: Annotated[int, Option(min=1, metavar="N", help="How many events to print.")] = 10,
    plot: Annotated[
        Path | None, Option(metavar="FILE", help="Save the heat map as .png, .svg or .pdf.")
    ] = None,
    backend: args.Backend = None,
    as_json: args.Json = False,
) -> None:
    """Show the past events that drove a score."""
    query = args.given_query(history, times, time, user, feature)
    prepare_backend(backend)
    candidates = args.parse_list(",".join(candidate))
    found = ki.training.explain(ki.training.Run(folder), candidates, verbose=True, **query)
    if plot is not None:
        ki.reports.draw_heat_map(found, plot)
    if as_json:
        arrays = {"scores": found.scores.tolist(), "weights": found.weights.tolist()}
        output.show_json(dataclasses.asdict(found) | arrays)
    else:
        output.show_explanation(found, top)
        output.note(
            f"Wrote {plot}." if plot else "For the heat map as a picture, add --plot FILE.png."
        )


@app.command()
def export(
    folder: args.RunFolder,
    destination: Annotated[
        Path, Argument(metavar="saved_models/NAME", help="The folder of the model's versions.")
    ],
    quantize: Annotated[
        Literal["int8", "float16"] | None, Option(help="Store the embedding tables in this type.")
    ] = None,
    batching: Annotated[
        bool, Option("--batching", help="Let a server batch it. Adds history_length.")
    ] = False,
    items: Annotated[
        Path | None, Option(metavar="FILE", help="A newer item table, whose new items to score.")
    ] = None,
    item_vectors: Annotated[
        Path | None, Option(metavar="FILE", help="With --items, those items' vectors.")
    ] = None,
    retriever: args.Retriever = None,
    shortlist: args.Shortlist = None,
    tower: Annotated[
        Literal["user", "item"] | None, Option(help="Export only this tower, which gives vectors.")
    ] = None,
) -> None:
    """Write a run's model as the next version for TF Serving."""
    os.environ["CUDA_VISIBLE_DEVICES"] = "-1"  # So that this process can write the graph itself.
    prepare_backend("tensorflow")
    run = ki.training.Run(folder)
    written = ki.serving.export(
        run,
        destination,
        quantize=quantize,
        batching=batching,
        items=items,
        item_vectors=item_vectors,
        tower=tower,
        verbose=True,
        **_retrieving(retriever, shortlist),
    )
    output.note_export(ki.serving.read_card(written))
    output.show(str(written))


@app.command()
def check(
    folder: Annotated[
        Path, Argument(metavar="VERSION_DIR", help="A version, such as saved_models/movies/3.")
    ],
    server: Annotated[
        str | None,
        Option(metavar="ADDRESS", help="http://HOST:8501 or grpc://HOST:8500. By default none."),
    ] = None,
    model: Annotated[
        str | None, Option(metavar="NAME", help="Its name on the server. By default its folder's.")
    ] = None,
) -> None:
    """Replay a version's requests, alone and many at once, and compare the scores with export's."""
    prepare_backend("tensorflow")
    findings = ki.serving.check(folder, server, model=model)
    output.show_findings(findings)
    if not all(finding.passed for finding in findings):
        raise Exit(1)


@app.command()
def retire(
    folder: Annotated[
        Path, Argument(metavar="saved_models/NAME", help="The folder of the model's versions.")
    ],
) -> None:
    """Take a model off the server's list. Its files stay."""
    prepare_backend("tensorflow")
    ki.serving.retire(folder)
    output.show(
        f"Took {folder.name} off the list. A server unloads it at its next poll, every ten seconds "
        "with the Compose file. After that you may delete the folder."
    )


def _retrieving(retriever: Path | None, shortlist: int | None) -> dict[str, Any]:
    if retriever is None:
        if shortlist is not None:
            raise ki.InputError("--shortlist needs --retriever, the run that picks those items.")
        return {}
    return {"retriever": ki.training.Run(retriever)} | (
        {"shortlist": shortlist} if shortlist else {}
    )
