"""Defines the commands that publish and check versions of a model, and fill a history store."""

import os
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Exit, Option, Typer

import keras_interest as ki
from keras_interest.cli import arguments as args
from keras_interest.cli import output
from keras_interest.cli.backend import prepare_backend

app = Typer()

Destination = Annotated[
    Path, Argument(metavar="saved_models/NAME", help="The folder of the model's versions.")
]
Quantize = Annotated[
    Literal["int8", "float16"] | None, Option(help="Store the embedding tables in this type.")
]
Batching = Annotated[bool, Option("--batching", help="Let a server batch it. Adds history_length.")]
NewerItems = Annotated[
    Path | None, Option(metavar="FILE", help="A newer item table, whose new items to score.")
]
ItemVectors = Annotated[
    Path | None, Option(metavar="FILE", help="With --items, those items' vectors.")
]
Format = Annotated[
    Literal["saved_model", "onnx"], Option(help="onnx is for ONNX Runtime and Triton.")
]
KeepItems = Annotated[bool, Option(help="Keep the items that --items added to earlier versions.")]
Exact = Annotated[bool, Option("--exact", help="Search every item, even in a large catalogue.")]
Xla = Annotated[bool, Option("--xla", help="Compile the scoring, for a few shapes.")]


@app.command()
def export(
    folder: args.RunFolder,
    destination: Destination,
    quantize: Quantize = None,
    batching: Batching = False,
    items: NewerItems = None,
    item_vectors: ItemVectors = None,
    retriever: args.Retriever = None,
    shortlist: args.Shortlist = None,
    tower: Annotated[
        Literal["user", "item"] | None, Option(help="Export only this tower, which gives vectors.")
    ] = None,
    blend: args.Blend = None,
    format: Format = "saved_model",
    xla: Xla = False,
    exact: Exact = False,
    keep_items: KeepItems = True,
) -> None:
    """Write a run's model as the next version for TF Serving, or as ONNX."""
    run = _open_for_export(folder)
    written = ki.serving.export(
        run,
        destination,
        quantize=quantize,
        batching=batching,
        items=items,
        item_vectors=item_vectors,
        tower=tower,
        blend=args.given_blend(blend),
        format=format,
        xla=xla,
        exact=exact,
        keep_items=keep_items,
        verbose=True,
        **args.retrieving(run, retriever, shortlist),
    )
    output.note_export(ki.serving.read_card(written))
    output.show(str(written))


@app.command()
def promote(
    folder: args.RunFolder,
    destination: Destination,
    on: Annotated[
        list[Path] | None,
        Option(metavar="EVENTS", help="Later events, to compare with the live run on. Repeatable."),
    ] = None,
    live: Annotated[
        Path | None, Option(metavar="RUN", help="The live run, if it isn't beside this one.")
    ] = None,
    pairs: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="With --on: test_from, or a setting of reading."),
    ] = None,
    quantize: Quantize = None,
    batching: Batching = False,
    items: NewerItems = None,
    item_vectors: ItemVectors = None,
    shortlist: args.Shortlist = None,
    blend: args.Blend = None,
    format: Format = "saved_model",
    xla: Xla = False,
    exact: Exact = False,
    keep_items: KeepItems = True,
) -> None:
    """Export a run if it beats the baseline and doesn't lose to the live run. Otherwise exit 1."""
    run = _open_for_export(folder)
    written = ki.serving.promote(
        run,
        destination,
        on=on or None,
        live=ki.training.Run(live) if live else None,
        settings=args.parse_pairs(pairs),
        verbose=True,
        quantize=quantize,
        batching=batching,
        items=items,
        item_vectors=item_vectors,
        shortlist=shortlist,
        blend=args.given_blend(blend),
        format=format,
        xla=xla,
        exact=exact,
        keep_items=keep_items,
    )
    output.note_export(ki.serving.read_card(written))
    output.show(str(written))


@app.command()
def refresh(
    folder: args.RunFolder,
    events: Annotated[
        list[Path], Argument(metavar="NEW_EVENTS", help="A later log, with the same columns.")
    ],
    out: args.Out,
    items: Annotated[Path | None, Option(metavar="FILE", help="A newer item table.")] = None,
    delist: Annotated[
        list[str] | None, Option(metavar="ID,ID,...", help="Items to recommend no longer.")
    ] = None,
    delist_file: args.IdFile = None,
    relist: Annotated[
        list[str] | None, Option(metavar="ID,ID,...", help="Delisted items to recommend again.")
    ] = None,
    relist_file: args.IdFile = None,
    pairs: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="A setting of reading, such as separator."),
    ] = None,
    destination: Annotated[
        Path | None,
        Option("--export", metavar="saved_models/NAME", help="Export it too, as the latest there."),
    ] = None,
    overwrite: args.Overwrite = False,
) -> None:
    """Take new events and items into a run's counts, catalogue and histories, without training."""
    out_of, back = args.given_ids(delist, delist_file), args.given_ids(relist, relist_file)
    run = _open_for_export(folder)
    if destination:
        from keras_interest.serving.graph_reuse import options_like

        options = options_like(destination)
    run = ki.training.refresh(
        run,
        events,
        out,
        items=items,
        delist=out_of,
        relist=back,
        settings=args.parse_pairs(pairs),
        overwrite=overwrite,
        verbose=True,
    )
    output.note(f"Wrote {out}.")
    if destination:
        output.show(str(ki.serving.export(run, destination, verbose=True, **options)))


def _open_for_export(folder: Path) -> "ki.training.Run":
    os.environ["CUDA_VISIBLE_DEVICES"] = "-1"  # So that this process can write the graph itself.
    prepare_backend("tensorflow")
    return ki.training.Run(folder)


@app.command()
def check(
    folder: Annotated[
        Path, Argument(metavar="VERSION_DIR", help="A version, such as saved_models/movies/3.")
    ],
    server: Annotated[
        str | None,
        Option(
            metavar="ADDRESS", help="TF Serving or Triton, as http://HOST:PORT or grpc://HOST:PORT."
        ),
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
def rollback(
    folder: Destination,
    to: Annotated[
        int | None, Option(metavar="N", help="The version. By default the one before the live one.")
    ] = None,
) -> None:
    """Publish a copy of an earlier version as the next one, to which the server then swaps."""
    prepare_backend("tensorflow")
    output.show(str(ki.serving.roll_back(folder, to)))


@app.command()
def histories(
    folder: args.RunFolder,
    to: Annotated[
        str, Argument(metavar="STORE", help="Such as redis://localhost:6379/0; or a .parquet file.")
    ],
    prefix: Annotated[str, Option(metavar="TEXT", help="Starts every key.")] = "keras_interest",
    max_events: Annotated[
        int | None,
        Option(min=1, metavar="N", help="Events to keep of each user. By default 2,048."),
    ] = None,
    overwrite: args.Replace = False,
) -> None:
    """Fill a history store with a run's histories, so that clients can recommend by user id."""
    prepare_backend()
    store = ki.serving.RedisHistories(to, prefix) if "://" in to else to
    run = ki.training.Run(folder)
    ki.serving.write_histories(run, store, max_events=max_events, overwrite=overwrite, verbose=True)
    output.note(f"Wrote the histories of {len(run.kept.timeline.user_ids):,} users.")


@app.command()
def retire(folder: Destination) -> None:
    """Take a model off the server's list. Its files stay."""
    prepare_backend("tensorflow")
    ki.serving.retire(folder)
    output.show(
        f"Took {folder.name} off the list. A server unloads it at its next poll, every ten seconds "
        "with the Compose file. After that you may delete the folder."
    )
