"""Generates a news site's clicks, in which the articles that are read change by the hour."""

import os
from pathlib import Path

import numpy as np

from keras_interest.data.synthetic import START, write_tables

_HOUR, _DAY = 3600, 86_400
_SECTIONS, _ARTICLES_A_DAY, _APPEAL_SPREAD = 12, 8000, 4.0
# The chance that a reader's next click stays in the section of the last.
_STAYING = 0.45


def write_news(
    folder: str | os.PathLike[str], clicks: int = 130_000, days: int = 6, seed: int = 0
) -> Path:
    """Write `clicks.csv`, with about so many clicks of anonymous sessions, and return its path.

    Articles appear all day, and a few get most of the clicks. Each rises for an hour or two, and
    then fades within hours. A session has two or three clicks, tends to stay in one section, and
    repeats nothing.
    """
    random, count = np.random.default_rng(seed), _ARTICLES_A_DAY * (days + 2)
    published = np.sort(random.uniform(-2 * _DAY, days * _DAY, count))
    appeal = np.minimum(random.lognormal(0, _APPEAL_SPREAD, count), np.exp(3.5 * _APPEAL_SPREAD))
    half_lives, names = random.uniform(3, 7, count) * _HOUR, random.permutation(count)
    sections = random.choice(_SECTIONS, count, p=(w := 1 / np.arange(2, _SECTIONS + 2)) / w.sum())

    rows: list[tuple[str, str, int]] = []
    starts = np.sort(random.uniform(0, days * _DAY, round(clicks / 2.5)))
    for session, time in enumerate(starts):
        if session % 20 == 0:  # Appeal changes little from one session to the next.
            live = np.arange(*published.searchsorted([time - 2 * _DAY, time]))
            ages = time - published[live]
            weights = appeal[live] * np.exp2(-ages / half_lives[live]) * -np.expm1(-ages / _HOUR)
        unread, offered = weights.copy(), weights
        for _ in range(random.integers(2, 4)):
            totals = np.cumsum(offered)
            place = totals.searchsorted(random.random() * totals[-1])
            rows.append((f"s{session}", f"a{names[live[place]]}", START + int(time)))
            time, unread[place] = time + random.uniform(20, 240), 0
            stays = random.random() < _STAYING
            offered = unread * (sections[live] == sections[live[place]]) if stays else unread
    file, rows = Path(folder, "clicks.csv"), sorted(rows, key=lambda row: row[2])
    write_tables({file: [("session_id", "item_id", "timestamp"), *rows]})
    return file
