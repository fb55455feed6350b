"""A table's column that was computed from the log's own events is left out. An honest one stays."""

import numpy as np
import pandas as pd
import pytest

from keras_interest.data import read_events

pytestmark = pytest.mark.once


def impressions(random, rates, shown):
    owners = np.repeat(np.arange(len(rates)), shown)
    return pd.DataFrame(
        {
            "owner": owners,
            "other": random.integers(500, size=len(owners)),
            "time": 1_700_000_000 + 60 * random.permutation(len(owners)),
            "label": random.random(len(owners)) < rates[owners],
        }
    )


def used(log, role, table, **settings):
    other = "item" if role == "user" else "user"
    tables = {f"{role}s": table.rename_axis(role).reset_index()}
    read = read_events(log.rename(columns={"owner": role, "other": other}), **tables, **settings)
    return [column.name for column in getattr(read, f"{role}_table").columns]


@pytest.mark.parametrize("role", ["user", "item"])
@pytest.mark.parametrize("spread", [0, 0.4])
@pytest.mark.parametrize("shown", [(1, 2), (1, 4), (5, 6), (2, 40)], ids=str)
def test_counts_and_rates_of_clicks(role, spread, shown):
    random = np.random.default_rng(0)
    rates, sizes = 0.3 + spread * (random.random(400) - 0.5), random.integers(*shown, 400)
    log, earlier = (impressions(random, rates, sizes) for _ in range(2))
    clicks = log.groupby("owner")["label"]
    honest = {
        "true_rate": rates,
        "shown": sizes,
        "earlier": earlier.groupby("owner")["label"].sum(),
    }
    leaks = {"total_clicks": clicks.sum(), "ctr": clicks.mean(), "log": np.log1p(clicks.sum())}
    table = pd.DataFrame(honest | leaks | {"ever_clicked": clicks.any()})
    assert used(log, role, table) == list(honest)
    assert used(log, role, table, **{f"{role}_features": ["ctr"]}) == ["ctr"]


def test_one_click_in_each_slate_is_no_leak():
    random = np.random.default_rng(0)
    sizes = np.repeat(2 + np.arange(200) % 3, 5)
    slates = np.repeat(np.arange(len(sizes)), sizes)
    log = pd.DataFrame({"owner": slates // 5, "other": random.permutation(len(slates))})
    log = log.assign(time=1_700_000_000 + 60 * slates, label=np.diff(slates, prepend=-1))
    assert used(log, "user", pd.DataFrame({"device": np.arange(200) % 3})) == ["device"]


@pytest.mark.parametrize(("items", "skew"), [(3000, 0), (300, 0), (300, 1.5)])
def test_an_items_count_of_events(items, skew):
    random = np.random.default_rng(0)
    appeal = random.lognormal(0, skew, items)
    now, earlier = random.choice(items, (2, 4000), p=appeal / appeal.sum())
    log = pd.DataFrame({"owner": now, "other": np.arange(4000) // 5})
    counts = (np.bincount(each, minlength=items) for each in (now, earlier))
    table = pd.DataFrame(dict(zip(["views", "earlier"], counts, strict=True)))
    table = table.assign(appeal=appeal, brand=np.arange(items) % 7)
    assert used(log, "item", table) == ["earlier", "appeal", "brand"]


def test_what_a_user_did_last():
    log = pd.DataFrame({"owner": np.arange(1500) // 5})
    log["other"] = np.random.default_rng(0).integers(60, size=len(log))
    items, catalogue = log.groupby("owner")["other"], pd.DataFrame({"item": range(60)})
    table = {"first": items.first(), "last": items.last(), "last_shelf": items.last() % 6}
    table["viewed"] = items.agg(lambda ids: "|".join(map(str, ids)))
    shelves = catalogue.assign(shelf=catalogue["item"] % 6)
    assert used(log, "user", pd.DataFrame(table), items=shelves) == ["first"]
