"""Arguments that several commands share, and the parsing of their values."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import keras_interest as ki
from keras_interest.errors import InputError
from keras_interest.schema.normalisation import parse_time

Events = Annotated[
    list[Path],
    Argument(
        metavar="EVENTS",
        help="The log: CSV, TSV, Parquet or JSON Lines, or gzipped. Files, a folder or a glob.",
    ),
]
RunFolder = Annotated[Path, Argument(metavar="RUN", help="A folder that `train` wrote.")]
MODEL = Option(
    metavar="NAME",
    help="Such as pooling, din, bst or two-tower; or your own package.module:function.",
)
Model = Annotated[str, MODEL]
Epochs = Annotated[int | None, Option(metavar="N", help="The most epochs to train.")]
Seed = Annotated[int | None, Option(metavar="N", help="Seed of weights and sampling.")]
Refit = Annotated[
    bool, Option("--refit", help="Then train again with the validation split included.")
]
Out = Annotated[Path, Option(metavar="RUN", help="The run folder to write.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace an earlier run.")]
Restart = Annotated[
    bool, Option("--overwrite", help="Replace earlier results, once the new ones are done.")
]
AllItems = Annotated[
    bool, Option("--all-items", help="Rank against all items, whatever the log and the model.")
]
Retriever = Annotated[
    Path | None, Option(metavar="RUN", help="A run with towers, whose shortlist the model ranks.")
]
Shortlist = Annotated[
    int | None,
    Option(min=1, metavar="N", help="How many items to rerank. With --retriever, by default 300."),
]
Items = Annotated[Path | None, Option(metavar="FILE", help="A table of items and their features.")]
Users = Annotated[Path | None, Option(metavar="FILE", help="A table of users and their features.")]
Config = Annotated[
    Path | None,
    Option(metavar="FILE", help="Settings as a JSON object, such as a run's settings.json."),
]
Set = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="A setting, such as item_column=sku. Repeatable."),
]
Backend = Annotated[str | None, Option(metavar="NAME", help="tensorflow, jax or torch.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
History = Annotated[
    str | None,
    Option(metavar="ID,ID,...", help="Oldest first. By default the user's events in the log."),
]
Times = Annotated[
    str | None, Option(metavar="T,T,...", help="The events' times: Unix seconds or ISO 8601.")
]
Time = Annotated[
    str | None, Option(metavar="T", help="The request's time. By default the last event's.")
]
User = Annotated[str | None, Option(metavar="ID", help="Whose profile to use.")]
Feature = Annotated[
    list[str] | None, Option(metavar="KEY=VALUE", help="A feature's value, or values. Repeatable.")
]
Blend = Annotated[
    str | None,
    Option(metavar="LABEL=WEIGHT,...", help="Rank by a weighted sum of several labels' scores."),
]
K = Annotated[int, Option("-k", min=1, metavar="N", help="How many items.")]
IdFile = Annotated[Path | None, Option(metavar="FILE", help="More of those, one on each line.")]
Exclude = Annotated[list[str] | None, Option(metavar="ID,ID,...", help="Items to leave out.")]
Among = Annotated[
    list[str] | None, Option(metavar="ID,ID,...", help="The only items to choose from.")
]
Where = Annotated[
    list[str] | None,
    Option(
        metavar="RULE", help="Such as 'price<30', genres=Drama or 'genres!=Horror'. Repeatable."
    ),
]
AtMost = Annotated[
    list[str] | None,
    Option(metavar="COLUMN:N", help="How many items may share a value, as in brand:2. Repeatable."),
]
TABLE = Option(metavar="FILE", help="The .csv or .parquet file to write.")
Replace = Annotated[bool, Option("--overwrite", help="Replace that file.")]


def given_settings(
    config: Path | None, pairs: Sequence[str] | None, **flags: Any
) -> dict[str, Any]:
    """Merge the user's settings. Flags outrank `--set`, which outranks the file."""
    settings: Any = {}
    if config is not None:
        try:
            settings = json.loads(config.read_bytes())
        except ValueError as error:
            raise InputError(f"{config}: This isn't JSON ({error}). Correct the file.") from error
        if not isinstance(settings, dict):
            raise InputError(f'{config}: Write settings as one object, such as {{"epochs": 3}}.')
    given_flags = {name: value for name, value in flags.items() if value is not None}
    return settings | parse_pairs(pairs) | given_flags


def given_query(
    history: str | None,
    times: str | None,
    time: str | None,
    user: str | None,
    features: Sequence[str] | None,
) -> dict[str, Any]:
    """Parse the arguments that describe a request to `recommend` or `explain`."""
    return {
        "history": None if history is None else parse_list(history),
        "times": None if times is None else [parse_time(t) for t in parse_list(times)],
        "time": None if time is None else parse_time(time),
        "user": user,
        "features": parse_pairs(features),
    }


def given_ids(lists: Sequence[str] | None, file: Path | None) -> list[str] | None:
    """Gather the ids of `ID,ID,...` arguments and of a file's lines, or None if neither."""
    if not lists and file is None:
        return None
    try:
        lines = file.read_text("utf-8-sig").splitlines() if file else []
    except UnicodeDecodeError as error:
        raise InputError(f"{file}: This isn't UTF-8 ({error}). Save it so.") from error
    return [*parse_list(",".join(lists or ())), *filter(None, map(str.strip, lines))]


def given_blend(text: str | None) -> dict[str, Any]:
    """Parse `LABEL=WEIGHT` pairs between commas. A colon may stand for the equals sign."""
    return parse_pairs(parse_list((text or "").replace(":", "=")))


def parse_pairs(pairs: Sequence[str] | None) -> dict[str, str]:
    """Turn command-line arguments of the form `KEY=VALUE` into a dictionary of strings."""
    for pair in pairs or ():
        if "=" not in pair:
            raise InputError(f"{pair!r} has no value. Write it as KEY=VALUE.")
    return {key.strip(): value for key, _, value in (pair.partition("=") for pair in pairs or ())}


def parse_list(text: str) -> list[str]:
    """Split a text at its commas."""
    return [part.strip() for part in text.split(",") if part.strip()]


def parse_models(text: str) -> list[str]:
    """Split names at commas. A comma before a digit belongs to a setting, as in `200,80`."""
    return [part.strip() for part in re.split(r",(?!\d)", text) if part.strip()]


def retrieving(
    run: "ki.training.Run", retriever: Path | None, shortlist: int | None
) -> dict[str, Any]:
    """Return the keyword arguments that choose a retriever and its shortlist."""
    from keras_interest.models.composed.ensemble import shortlist_of

    if shortlist and not (retriever or shortlist_of(run.model)):
        raise InputError("--shortlist needs a ranker that has one, or else --retriever.")
    given = {"retriever": retriever and ki.training.Run(retriever), "shortlist": shortlist}
    return {name: value for name, value in given.items() if value}
