"""Generates a small shop's log, for the demo and the examples."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from keras_interest._staging import staged
from keras_interest.errors import InputError

_CATEGORIES = {
    "coffee": ("grinder", "kettle", "beans", "dripper"),
    "running": ("shoes", "socks", "vest", "watch"),
    "camping": ("tent", "stove", "lantern", "mat"),
    "baking": ("tin", "whisk", "flour", "scales"),
    "garden": ("trowel", "seeds", "hose", "planter"),
    "cycling": ("helmet", "pump", "lights", "saddle"),
    "painting": ("brushes", "easel", "canvas", "palette"),
    "guitar": ("strings", "capo", "tuner", "strap"),
    "photo": ("lens", "tripod", "flash", "bag"),
    "baby": ("bottle", "blanket", "rattle", "bib"),
    "yoga": ("block", "bolster", "towel", "leggings"),
    "chess": ("board", "clock", "pieces", "book"),
}
_STYLES = ("basic", "classic", "compact", "deluxe", "pro")
_INTERESTS = 3
START = 1_767_225_600  # 2026-01-01


def write_shop(
    folder: str | os.PathLike[str], users: int = 1500, items: int = 600, seed: int = 0
) -> tuple[Path, Path]:
    """Write `events.csv` and `items.csv`, and return their paths. No other file is replaced.

    Each user has a favourite style and three interests at a time. A visit stays with one
    interest, and between visits an interest may give way to a new one.
    """
    catalogue, events = _generate(np.random.default_rng(seed), users, items)
    tables = {
        Path(folder, "events.csv"): [("user_id", "item_id", "timestamp"), *events],
        Path(folder, "items.csv"): [("item_id", "title", "category", "style", "price"), *catalogue],
    }
    write_tables(tables)
    events_file, items_file = tables
    return events_file, items_file


def write_tables(tables: Mapping[Path, Iterable[Sequence[Any]]]) -> None:
    """Write CSV files of rows whose cells need no quotes. Raise if that would replace another."""
    contents = {
        file: "".join(",".join(map(str, row)) + "\n" for row in rows).encode()
        for file, rows in tables.items()
    }
    for file, content in contents.items():
        if file.exists() and file.read_bytes() != content:
            raise InputError(f"{file}: Another file is here. Choose another folder.")
    for file, content in contents.items():
        with staged(file) as draft:
            draft.write_bytes(content)


def _generate(random: np.random.Generator, users: int, items: int) -> tuple[list[Any], list[Any]]:
    """Return the rows of the item table, and those of the log in order of time."""
    names = list(_CATEGORIES)
    category = np.arange(items) % len(names)
    style = random.integers(len(_STYLES), size=items)
    appeal = random.lognormal(0, 0.7, items)
    catalogue = [
        (
            f"p{item:04}",
            f"{_STYLES[s].title()} {names[c]} {random.choice(_CATEGORIES[names[c]])} no. {item}",
            names[c],
            _STYLES[s],
            f"{random.lognormal(2.5 + 0.3 * s, 0.4):.2f}",
        )
        for item, (c, s) in enumerate(zip(category, style, strict=True))
    ]

    events = []
    for user in range(users):
        taste = appeal * np.where(style == random.integers(len(_STYLES)), 6, 1)
        interests = random.choice(len(names), _INTERESTS, replace=False)
        time = START + int(random.integers(30 * 86_400))
        for _visit in range(random.integers(3, 10)):
            if random.random() < 0.3:
                interests[random.integers(_INTERESTS)] = random.integers(len(names))
            focus = np.where(category == random.choice(interests), 1, 0.005)
            time += int(random.exponential(5 * 86_400))
            for _view in range(min(random.integers(1, 6), np.count_nonzero(taste))):
                item = random.choice(items, p=taste * focus / (taste @ focus))
                taste[item] = 0
                time += int(random.integers(20, 300))
                events.append((f"u{user:04}", catalogue[item][0], time))
    return catalogue, sorted(events, key=lambda event: event[2])
