"""Defines the commands that ask a run for items, scores or vectors."""

import dataclasses
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option, Typer

import keras_interest as ki
from keras_interest.cli import arguments as args
from keras_interest.cli import output
from keras_interest.cli.backend import prepare_backend

app = Typer()


@app.command()
def recommend(
    folder: args.RunFolder,
    history: args.History = None,
    times: args.Times = None,
    time: args.Time = None,
    user: args.User = None,
    feature: args.Feature = None,
    k: args.K = 10,
    exclude: args.Exclude = None,
    exclude_file: args.IdFile = None,
    among: args.Among = None,
    among_file: args.IdFile = None,
    where: args.Where = None,
    at_most: args.AtMost = None,
    all_users: Annotated[
        bool, Option("--all-users", help="Write every user's items to --out.")
    ] = False,
    out: Annotated[Path | None, args.TABLE] = None,
    overwrite: args.Replace = False,
    backend: args.Backend = None,
    as_json: args.Json = False,
    blend: args.Blend = None,
) -> None:
    """Rank the catalogue for one history, or for all users."""
    query = args.given_query(history, times, time, user, feature)
    query |= {
        "k": k,
        "verbose": True,
        "exclude": args.given_ids(exclude, exclude_file),
        "among": args.given_ids(among, among_file),
        "where": where,
        "at_most": at_most,
        "blend": args.given_blend(blend),
    }
    if all_users != (out is not None):
        raise ki.InputError("--all-users and --out go together.")
    of_one = [query.pop(name) for name in ("history", "times", "user")] if out else []
    if out and (as_json or of_one != [None] * 3):
        raise ki.InputError("--all-users takes none of --history, --times, --user and --json.")
    if out and out.resolve() in [file.resolve() for file in (exclude_file, among_file) if file]:
        raise ki.InputError(f"{out}: This is an input. Choose another place.")
    prepare_backend(backend)
    run = ki.training.Run(folder)
    if out:
        ki.training.recommend_all(run, out, overwrite=overwrite, **query)
        output.note(f"Wrote {out}.")
    else:
        _show(ki.training.recommend(run, **query), as_json)


@app.command()
def similar(
    folder: args.RunFolder,
    item: Annotated[str, Argument(metavar="ITEM", help="An item's id.")],
    k: args.K = 10,
    exclude: args.Exclude = None,
    among: args.Among = None,
    where: args.Where = None,
    at_most: args.AtMost = None,
    backend: args.Backend = None,
    as_json: args.Json = False,
) -> None:
    """List the items that are most like one, by their vectors and by the orders that they share."""
    filters: dict[str, Any] = {"where": where, "at_most": at_most}
    filters |= {"exclude": args.given_ids(exclude, None), "among": args.given_ids(among, None)}
    prepare_backend(backend)
    _show(ki.training.similar(ki.training.Run(folder), item, k=k, **filters), as_json)


@app.command()
def predict(
    folder: args.RunFolder,
    rows: Annotated[
        list[Path],
        Argument(metavar="ROWS", help="A table of users and items, with the log's columns."),
    ],
    out: Annotated[Path, args.TABLE],
    pairs: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="A setting of reading, such as separator."),
    ] = None,
    overwrite: args.Replace = False,
    backend: args.Backend = None,
    blend: args.Blend = None,
) -> None:
    """Write the rows again, each with its score."""
    settings, weights = args.parse_pairs(pairs), args.given_blend(blend)
    prepare_backend(backend)
    run = ki.training.Run(folder)
    ki.training.predict(
        run, rows, out, settings=settings, blend=weights, overwrite=overwrite, verbose=True
    )
    output.note(f"Wrote {out}.")


@app.command()
def embeddings(
    folder: args.RunFolder,
    out: Annotated[Path, args.TABLE],
    tower: Annotated[
        Literal["item", "user"],
        Option(help="Whose vectors. Users have them in a model with towers."),
    ] = "item",
    overwrite: args.Replace = False,
    backend: args.Backend = None,
) -> None:
    """Write a vector for each item, or for each user."""
    prepare_backend(backend)
    run = ki.training.Run(folder)
    ki.training.write_embeddings(run, out, tower=tower, overwrite=overwrite, verbose=True)
    output.note(f"Wrote {out}.")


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


def _show(found: "list[ki.training.Recommendation]", as_json: bool) -> None:
    if as_json:
        output.show_json([dataclasses.asdict(item) for item in found])
    else:
        output.show_items((item.item, item.score, item.title) for item in found)
