"""Reads and splits a log once, for any number of models."""

import dataclasses
import hashlib
from collections.abc import Mapping
from typing import Any

from keras_interest.data.reading import read_events
from keras_interest.data.splitting import Split, split
from keras_interest.data.tables import Source
from keras_interest.settings import pick
from keras_interest.training.progress import say


@dataclasses.dataclass(frozen=True)
class Prepared:
    """All that a run needs of its files.

    Attributes:
        data: The split on which models are chosen.
        refit: With the setting `refit`, the split whose training part includes validation.
        summary: How the log was read.
        titles: Each item's title, where there are any.
    """

    data: Split
    refit: Split | None
    summary: dict[str, Any]
    titles: dict[str, str]

    def fingerprint(self) -> str:
        """Changes with any event, feature or part, but not with a file's name or format."""
        schema = self.data.schema
        digest = hashlib.sha256(schema.get_config()["json"].encode())
        tables = (self.data.timeline.arrays(), schema.item_table, schema.user_table)
        for values in (values for table in tables for values in table.values()):
            digest.update(values.tobytes())
        return digest.hexdigest()


def prepare(
    events: Source,
    items: Source | None,
    users: Source | None,
    values: Mapping[str, Any],
    verbose: bool,
) -> Prepared:
    """Read and split the files as these settings say."""
    log = read_events(events, items, users, **pick(values, read_events))
    say(log.describe(), verbose)
    data = split(log, **pick({**values, "refit": False}, split))
    say(data.describe(), verbose)
    refit = split(log, **pick(values, split)) if values["refit"] else None
    return Prepared(data, refit, log.summary(), log.titles())
