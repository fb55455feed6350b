"""A run answers with DataFrames that merge with the user's own, and shows itself in a notebook."""

import base64
import sys
import types

import pandas as pd
import polars as pl
import pytest

import keras_interest as ki
from keras_interest.progress import progress
from keras_interest.recommending.frames import _typed
from tests.helpers import assert_close

pytestmark = [pytest.mark.once, pytest.mark.usefixtures("untraced")]


def test_recommendations_merge_with_the_log_and_the_item_table(store, caplog):
    found = store.run.recommend(users=[7, "2", None, 7.0, pd.NA, 999], k=3)
    assert found.dtypes.astype(str).to_dict() == {
        "customer": "int32",
        "sku": "int64",
        "rank": "int64",
        "score": "float32",
    }
    assert found["customer"].tolist() == [7] * 3 + [2] * 3 + [999] * 3
    assert found["rank"].tolist() == [1, 2, 3] * 3
    assert len(found.merge(store.items)) == 9
    assert "2 of the users have no id" in caplog.text
    assert "1 of the users, such as '999'" in caplog.text
    for user in ("7", "999"):
        alone = ki.training.recommend(store.run, user=user, k=3)
        assert found.query(f"customer == {user}")["sku"].tolist() == [int(x.item) for x in alone]
    assert len(store.run.recommend(k=2)) == 60
    assert store.run.recommend([]).dtypes.equals(found.dtypes)
    assert store.run.recommend([7], among=[]).empty


def test_polars_comes_back_as_polars(store):
    log = pl.from_pandas(store.log)
    found = store.run.recommend(log["customer"].head(3), k=2)
    assert found.equals(store.run.recommend([log["customer"][0]], k=2, library="polars"))
    assert found.join(log, on=["customer", "sku"], how="left").height >= 2
    scored = store.run.predict(log.head(4))
    assert scored.drop("score").equals(log.head(4))
    assert_close(scored["score"].to_numpy(), store.run.predict(store.log[:4])["score"].to_numpy())
    assert store.run.similar(log["sku"].head(1)).schema["similar_sku"] == pl.Int64


def test_predict_keeps_the_rows_and_their_index(store, tmp_path):
    rows = store.log.iloc[[700, 3, 500]].assign(score="theirs").astype({"sku": float})
    rows.loc[3] = None
    found = store.run.predict(rows)
    assert found.columns.tolist() == [*store.log.columns, "input_score", "score"]
    assert found.index.tolist() == [700, 3, 500]
    assert found["score"].isna().tolist() == [False, True, False]
    written = ki.training.predict(store.run, rows.dropna(), tmp_path / "scores.parquet")
    assert_close(found["score"].dropna().to_numpy(), pd.read_parquet(written)["score"].to_numpy())
    with pytest.raises(ki.InputError, match="Give a pandas or Polars DataFrame"):
        store.run.predict("rows.csv")


def test_similar_gives_a_list_for_each_item(store):
    found = store.run.similar(pd.Series([103, 110]), k=4)
    assert found.columns.tolist() == ["sku", "similar_sku", "rank", "score"]
    alone = [x.item for item in ("103", "110") for x in ki.training.similar(store.run, item, k=4)]
    assert found["similar_sku"].astype(str).tolist() == alone
    with pytest.raises(ki.InputError, match="doesn't know the item '7'"):
        store.run.similar([103, 7])


@pytest.mark.parametrize(
    ("ids", "file", "expected"),
    [
        ([1, 20], "log.csv", [1]),
        (["1", "020"], "log.csv", ["1"]),
        (["1", "2A"], "log.csv", ["1"]),
        (["1", str(2**64)], "log.csv", ["1"]),
        (["1", "20"], "log.parquet", ["1"]),
        ([1, 2**62 + 1], "log.parquet", [1]),
    ],
)
def test_ids_keep_the_type_that_the_log_gave_them(ids, file, expected, tmp_path):
    log = pd.DataFrame({"user_id": ["a", "b"], "item_id": ids})
    getattr(log, f"to_{file[4:]}")(tmp_path / file, index=False)
    read = ki.data.read_events(tmp_path / file)
    run = types.SimpleNamespace(column_roles={"log": read.roles})
    assert _typed(run, "item", ["1"], list(read.item_ids)).tolist() == expected


def test_a_run_shows_its_summary_and_its_learning_curve(store, tmp_path):
    (tmp_path / "<b>run").symlink_to(store.run.folder)
    page = ki.training.Run(tmp_path / "<b>run")._repr_html_()
    assert "&lt;b&gt;run" in page
    assert "780 events, 30 users" in page
    assert f"{store.run.metrics['test']['all_items']['ndcg@10']:.4f}" in page
    assert base64.b64encode((store.run.folder / "learning_curve.png").read_bytes()).decode() in page


def test_a_notebook_shows_progress_unless_told_not_to(store, monkeypatch, capsys):
    import IPython.display

    shown = []
    monkeypatch.setattr(IPython.display.DisplayHandle, "display", lambda _, x, raw: shown.append(x))
    monkeypatch.setattr(IPython.display.DisplayHandle, "update", lambda _, x, raw: shown.append(x))
    monkeypatch.setattr(sys.modules[progress.__module__], "_SECONDS_BETWEEN_BARS", 0)
    store.run.predict(store.log[:4])
    monkeypatch.setattr(IPython, "get_ipython", lambda: types.SimpleNamespace(kernel=object()))
    store.run.predict(store.log[:4], verbose=False)
    assert (shown, capsys.readouterr().out) == ([], "")
    store.run.predict(store.log[:4])
    assert shown == [{"text/plain": f"Scoring {'█' * 30} 4 of 4"}, {}]
    assert "4 rows" in capsys.readouterr().out


def test_errors_name_the_arguments_of_their_interface(store, cli):
    with pytest.raises(ki.InputError, match="pass `overwrite=True`"):
        ki.training.train(store.log, "din", store.run.folder)
    (file := store.run.folder.with_name("taken.csv")).touch()
    assert "pass --overwrite." in cli("embeddings", store.run.folder, "--out", file)[2]
