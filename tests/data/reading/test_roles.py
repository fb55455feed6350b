"""The reader takes a column by its values where only one fits, and otherwise stops."""

import re

import numpy as np
import pandas as pd
import pytest

from keras_interest import InputError
from keras_interest.data import read_events

pytestmark = pytest.mark.once

RANDOM = np.random.default_rng(0)
ROWS = 200
IDS = pd.DataFrame(
    {"user": RANDOM.integers(10, size=ROWS), "item": 100 + RANDOM.permutation(ROWS) % 40}
)
SECONDS = 1_700_000_000 + 9973 * RANDOM.permutation(ROWS)
MOMENTS = pd.Series(pd.to_datetime(SECONDS, unit="s"))
CLICKS = (RANDOM.random(ROWS) < 0.3).astype(int)
LOG = IDS.assign(time=SECONDS)
EXPECTED = read_events(LOG)


def written(form):
    return MOMENTS.dt.strftime(form)


DAYS = written("%Y-%m-%d").to_frame()


@pytest.mark.parametrize(
    "columns",
    [
        {"showTime": 1000 * SECONDS},
        {"x": SECONDS},
        {"when": written("%d %b %Y %H:%M:%S")},
        {"stamp": written("%Y%m%d%H%M%S")},
        {"date": written("%Y%m%d"), "time_ms": 1000 * SECONDS},
        {"t_dat": written("%Y-%m-%d"), "logged": MOMENTS},
        {"day": written("%Y-%m-%d"), "time_of_day": written("%H:%M:%S")},
        {"seen": MOMENTS, "signed_up": 1_600_000_000 + IDS["user"], "out": 10**9 + IDS["item"]},
        {"seen": MOMENTS, "loaded_at": MOMENTS + pd.Timedelta(hours=9)},
        {"date_key": written("%Y%m%d"), "hour_key": written("%Y%m%d%H%M%S")},
        {"seen": MOMENTS, "order_id": 1_500_000_000 + RANDOM.permutation(ROWS)},
        {"seen": MOMENTS, "bought": MOMENTS.where(CLICKS == 1) + pd.Timedelta(days=9)},
    ],
    ids=lambda columns: ",".join(columns),
)
def test_the_time_is_found_by_its_values(columns):
    assert read_events(IDS.assign(**columns)).times.tolist() == EXPECTED.times.tolist()


def test_an_hour_beside_a_date():
    log = read_events(IDS.assign(date=written("%Y-%m-%d"), hour=MOMENTS.dt.hour))
    assert log.times.tolist() == (EXPECTED.times // 3600 * 3600).tolist()


@pytest.mark.parametrize(
    "columns",
    [
        {"shown": SECONDS, "stored": SECONDS[::-1]},
        {"shown": SECONDS, "stored": SECONDS + 500},
        {"timestamp": SECONDS, "created_at": SECONDS[::-1]},
        {"time": RANDOM.integers(300, size=ROWS), "shown": MOMENTS},
        {"viewed_at": SECONDS, "created_at": SECONDS + 800_000},
        {"step": RANDOM.permutation(ROWS)},
        {"elapsed_seconds": RANDOM.permutation(ROWS)},
    ],
    ids=lambda columns: ",".join(columns),
)
def test_a_time_that_is_in_doubt_is_asked_for(columns):
    name = next(iter(columns))
    with pytest.raises(InputError, match=f"'{name}'.* be the time.*time_column"):
        read_events(IDS.assign(**columns))
    assert read_events(IDS.assign(**columns), time_column=name).has_times
    assert not read_events(IDS.assign(**columns), time_column="").has_times


@pytest.mark.parametrize("name", ["target", "y", "labels", "clicks", "was_clicked"])
@pytest.mark.parametrize("no", [0, -1, None, "false"])
def test_the_label_is_found_by_its_values_and_name(name, no):
    log = read_events(LOG.assign(**{name: ["1" if click else no for click in CLICKS]}))
    assert (log.kind, log.labels.sum(), len(log)) == ("impressions", CLICKS.sum(), ROWS)


@pytest.mark.parametrize("name", ["outcome", "is_first_click", "rating", "点击"])
def test_a_flag_that_could_be_the_label_is_asked_about(name):
    # The one class comes only after the rows that the reader samples.
    log = pd.concat([LOG.assign(**{name: 0})] * 6 + [LOG.assign(**{name: CLICKS})])
    with pytest.raises(InputError, match=f"'{name}' could be labels.*label_column"):
        read_events(log)
    for settings in ({"label_column": ""}, {"event_features": [name]}, {"ignored_columns": [name]}):
        assert read_events(log, **settings).kind == "events"


@pytest.mark.parametrize("name", ["hour", "dt"])
@pytest.mark.parametrize("order", [np.arange(ROWS), np.argsort(SECONDS)], ids=["mixed", "sorted"])
def test_a_packed_date_without_its_century_is_asked_about(name, order):
    log = IDS.assign(**{name: written("%y%m%d%H")}).iloc[order]
    with pytest.raises(InputError, match=f"'{name}' could be the time.*time_format"):
        read_events(log)
    times = read_events(log, time_column=name, time_format="%y%m%d%H").times
    assert times.tolist() == (EXPECTED.times // 3600 * 3600).tolist()


def test_steps_that_follow_the_files_order_need_no_answer():
    assert len(read_events(IDS.assign(step=np.arange(ROWS) // 7))) == ROWS


def test_an_hour_is_not_added_to_times_that_have_it():
    log = read_events(IDS.assign(time=written("%Y-%m-%d %H"), hour=MOMENTS.dt.hour))
    assert log.times.tolist() == (EXPECTED.times // 3600 * 3600).tolist()


def test_a_date_in_parts_is_asked_about():
    parts = {part: getattr(MOMENTS.dt, part) for part in ("year", "month", "day")}
    with pytest.raises(InputError, match=r"'month', 'day' could be the time.*must be joined"):
        read_events(IDS.assign(**parts))
    cyclic = IDS.assign(hour=MOMENTS.dt.hour, day_of_week=MOMENTS.dt.day_of_week)
    assert not read_events(cyclic).has_times
    with pytest.raises(InputError, match="'time' could be the time of day"):
        read_events(IDS.assign(date=written("%Y-%m-%d"), time=written("%H%M%S")))


def test_shown_items_without_a_label_arent_taken_for_events():
    slates = LOG.assign(impression_id=np.arange(ROWS) // 4, response=CLICKS + 1)
    with pytest.raises(InputError, match=r"'impression_id' groups rows.*label_column"):
        read_events(slates)
    typed = LOG.assign(event_type=np.where(CLICKS, "click", "impression"))
    with pytest.raises(InputError, match=r"type 'impression'.*target_events"):
        read_events(typed)
    assert read_events(typed, target_events=["click"]).labels.sum() == CLICKS.sum()
    assert (
        len(read_events(slates, label_column="")) == len(read_events(typed, type_column="")) == ROWS
    )


def test_flags_of_a_user_an_item_or_a_review_are_no_labels():
    assert read_events(LOG.assign(vip=IDS["user"] % 2, sale=IDS["item"] % 2)).kind == "events"
    assert read_events(LOG.assign(rating=4.5, verified=CLICKS)).kind == "events"


def test_two_columns_named_like_the_label():
    with pytest.raises(InputError, match="'label', 'click' could each be the label"):
        read_events(LOG.assign(label=CLICKS, click=1 - CLICKS))


@pytest.mark.parametrize("folder", ["date=%Y-%m-%d", "dt=%Y%m%d", "year=%Y/month=%m/day=%d"])
def test_folders_give_the_date_and_the_label(tmp_path, folder):
    for (day, clicked), rows in IDS.groupby([written(folder), CLICKS]):
        (place := tmp_path / "run=7" / day / f"clicked={clicked}").mkdir(parents=True)
        rows.to_csv(place / "part-0.csv", index=False)
    expected = IDS.assign(date=written("%Y-%m-%d"), clicked=CLICKS)
    for source in (tmp_path, tmp_path / "**" / "*.csv"):
        found, wanted = (read_events(each, tie_order="random") for each in (source, expected))
        assert "run" not in found.roles.columns
        for name in ("times", "items"):
            assert getattr(found, name).tolist() == getattr(wanted, name).tolist()
        assert found.labels.sum() == CLICKS.sum()


@pytest.mark.parametrize("later", [{"clicked": CLICKS}, {"z": CLICKS}, {"time": SECONDS}])
def test_a_column_that_only_a_later_file_has(tmp_path, later):
    IDS.to_csv(tmp_path / "1.csv", index=False)
    IDS.assign(**later).to_csv(tmp_path / "2.csv", index=False)
    with pytest.raises(
        InputError, match=rf"1\.csv: It has no column '{next(iter(later))}', as .*2"
    ):
        read_events(tmp_path)


def lists(separator, suffix=""):
    some = (RANDOM.choice(IDS["item"], RANDOM.integers(2, 6)) for _ in range(ROWS))
    return [separator.join(f"{item}{suffix}" for item in items) for items in some]


@pytest.mark.parametrize(
    "cells",
    [
        *map(lists, ["|", "^", "\x02", " ", ",", ";"]),
        lists(" ", "-0"),
        [list(map(int, cell.split())) for cell in lists(" ")],
    ],
    ids=lambda cells: repr(cells[0]),
)
def test_lists_of_items_are_unnested_or_asked_about(cells, write):
    if str(cells[0]).endswith("-0"):
        cells = [f"{cell[:-1]}1" for cell in cells]
    count = sum(len(re.findall(r"\d{3}", str(cell))) for cell in cells)
    log = read_events(LOG.assign(item=cells), drop_duplicates=False)
    assert (len(log), set(log.item_ids)) == (count, set(EXPECTED.item_ids))
    with pytest.raises(InputError, match=r"'past' hold lists of items.*ignored_columns"):
        read_events(LOG.assign(past=cells))
    assert len(read_events(LOG.assign(past=cells), ignored_columns=["past"])) == ROWS
    with pytest.raises(InputError, match="role of 'column3' is unclear"):
        read_events(write(LOG.assign(past=cells).to_csv(sep="\t", header=False, index=False)))


@pytest.mark.parametrize("form", ["The Film {}", "shop|{}", "Portland {}, OR", "{} 2023"])
def test_ids_of_several_words_are_no_lists(form):
    assert len(read_events(LOG.assign(item=IDS["item"].map(form.format))).item_ids) == 40


def test_an_id_of_two_numbers_is_no_list():
    ids = [f"{item}|{139 - item % 7}" for item in IDS["item"]]
    assert len(read_events(LOG.assign(item=ids)).item_ids) == 40


def test_an_items_own_tags_are_no_history():
    assert len(read_events(LOG.assign(tags=[f"{i}|{i + 1}|{i + 2}" for i in IDS["item"]]))) == ROWS


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (LOG.assign(y=CLICKS)[["y", "item"]], "column0, .* only 0 and 1"),
        (LOG.reset_index()[["index", "item"]], "column0, .* differs in every row"),
        (LOG[["time", "user", "item"]], "column0, .* holds times"),
        (LOG.assign(y=CLICKS)[["y", "user", "item"]], "role of 'column2' is unclear"),
        (DAYS.assign(clock=written("%H:%M:%S"), item=IDS["user"]), "column1, .* holds times"),
        (DAYS.assign(shop=IDS["user"], basket=IDS["item"], item="Fig"), "'column3' is unclear"),
        (IDS.assign(item=IDS["item"] / 7, stars=4), "column1, .* or fractions"),
        (LOG.assign(y=CLICKS), "'column3' could be labels"),
    ],
)
def test_without_a_header_other_columns_dont_become_ids(write, table, message):
    with pytest.raises(InputError, match=message):
        read_events(write(table.to_csv(header=False, index=False)))


@pytest.mark.parametrize(
    ("names", "index"), [(["11", "21", "click"], False), ([0, 1, 2], False), ([0, 1, 2], True)]
)
def test_a_header_with_numbers_is_asked_about_and_never_becomes_a_row(write, names, index):
    path = write(IDS.assign(y=CLICKS).set_axis(names, axis=1).to_csv(index=index))
    with pytest.raises(InputError, match=r"doesn't look like an event.*column_names.*user_column"):
        read_events(path)
    user, item, label = map(str, names)
    log = read_events(path, user_column=user, item_column=item, label_column=label)
    assert (len(log), len(log.user_ids), len(log.item_ids)) == (ROWS, 10, 40)
    assert (log.labels.sum(), log.dropped) == (CLICKS.sum(), {})


def test_a_header_with_a_number_above_ids_that_have_letters(write):
    log = pd.DataFrame({"buyer": "u" + IDS["user"].astype(str), "code": "tea", "2023": 4})
    with pytest.raises(InputError, match="doesn't look like an event"):
        read_events(write(log.to_csv(index=False)))


def test_a_first_id_of_digits_above_ids_that_have_letters_is_no_header(write):
    log = LOG.assign(item=["5555991584", *("B00" + IDS["item"][1:].astype(str))])
    assert len(read_events(write(log.to_csv(header=False, index=False)))) == ROWS


@pytest.mark.parametrize("ratings", [["n/a", *["4"] * (ROWS - 1)], "4.5E+00"], ids=["n/a", "E"])
def test_without_a_header_a_rating_may_be_missing_or_have_an_exponent(write, ratings):
    path = write(LOG.assign(rating=ratings).to_csv(header=False, index=False))
    assert read_events(path).times.tolist() == EXPECTED.times.tolist()


def test_without_a_header_further_columns_pass_once_they_are_accounted_for(write):
    path = write(LOG.assign(price=IDS["item"] + 0.5, empty=None).to_csv(header=False, index=False))
    for settings in (
        {"ignored_columns": ["column3"]},
        {"event_features": ["column3"]},
        {"user_column": "column0", "item_column": "column1"},
    ):
        assert read_events(path, **settings).times.tolist() == EXPECTED.times.tolist()


@pytest.mark.parametrize("role", ["user", "item"])
@pytest.mark.parametrize("cell", ["NULL", None])
def test_an_empty_column_of_ids_is_named(role, cell):
    with pytest.raises(InputError, match=f"'{role}' is empty. Name another with {role}_column"):
        read_events(LOG.assign(**{role: cell}))


def test_telephone_numbers_are_no_lists():
    phones = [f"+00 0{user} 00 0{9 - user} 0000" for user in IDS["user"]]
    log = pd.DataFrame({"buyer": IDS["user"], "code": IDS["item"], "phone": phones})
    with pytest.raises(InputError, match=r"no item or user column.*item_column and user_column"):
        read_events(log)
    with pytest.raises(InputError, match="no item column"):
        read_events(IDS[["user"]].assign(phone=phones))
    assert set(read_events(log, user_column="phone", item_column="code").user_ids) == set(phones)


@pytest.mark.parametrize("separator", [" ", ",", "\t"])
def test_a_line_for_each_user(write, separator):
    lines = [f"{user}{separator}{items}" for user, items in enumerate(lists(separator))]
    log = read_events(write("\n".join(lines)))
    assert log.item_ids[log.items[log.users == 0]].tolist() == lines[0].split(separator)[1:]
    assert (len(log.user_ids), len(log)) == (ROWS, "".join(lines).count(separator))
    # The first cells could as well be items.
    with pytest.raises(InputError, match="column_names=user,items"):
        read_events(write("\n".join(lines[::-1])))
    assert len(read_events(write("\n".join(lines[::-1])), column_names=["user", "items"])) == len(
        log
    )
