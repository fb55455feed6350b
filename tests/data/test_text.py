"""Text, reviews and vector files, from files to a schema."""

import sys

import numpy as np
import pandas as pd
import pytest

import keras_interest as ki
from keras_interest.data.catalogue import updated_catalogue
from keras_interest.data.partitioning import TRAIN
from keras_interest.settings.sections import Reading

pytestmark = pytest.mark.once

CORPUS = ["Great printer!", "great ink?", "printer ink, C++ café", "蓝牙耳机很好"] * 2
BERT = ["[PAD]", "[UNK]", "[CLS]", "!", "play", "##ing", "好"]


def words(feature, tokens):
    return [feature.vocabulary.values[t - 2] if t > 1 else "[UNK]" for t in tokens if t]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("**GREAT** <printer>, ink!? 😀", "great printer ink ! ?"),
        ("printers", "[UNK]"),
        ("printering", "printer ##i ##n ##g"),
        ("Caf\u00e9 cafe\u0301", "cafe cafe"),
        ("耳机很好\uff01", "耳 机 很 好 !"),
        ("(c++)ink c+", "c++ ink c"),
        ("好蓝牙耳机ink", "好 蓝 牙 耳 机 ink"),
        ("great  INK? great inkk", "great ink ? great ink ##k"),
        ("*** -- $$$", ""),
        ("", ""),
        (None, ""),
        (float("nan"), ""),
    ],
)
def test_cleaning_and_subwords(text, expected):
    feature = ki.Text.learn("title", CORPUS, protected=["C++"])
    assert words(feature, feature.encode([text])[0]) == expected.split()


def test_protected_terms_stay_whole_but_only_between_words():
    feature = ki.Text.learn("title", CORPUS, protected=["Great Ink", "蓝牙耳机", " "])
    tokens = feature.encode("好蓝牙耳机great  INK great inkk")
    assert words(feature, tokens) == ["好", "蓝 牙 耳 机", "great ink", "great", "ink", "##k"]


def test_a_learned_vocabulary_has_its_size_and_ignores_the_texts_order():
    texts = [f"word{n % 50} thing{n % 70}s" for n in range(300)]
    first, second = (ki.Text.learn("t", part, vocabulary=80) for part in (texts, texts[::-1]))
    assert first == second
    assert len(first.vocabulary) == 80
    assert (first.encode(texts) != 1).all()


def test_a_bert_vocabulary_from_a_folder(tmp_path):
    (tmp_path / "vocab.txt").write_text("\r\n".join(BERT), "utf-8-sig")
    feature = ki.Text.learn("title", [], vocabulary=str(tmp_path))
    assert words(feature, feature.encode("PLAYING 好!坏")) == ["play", "##ing", "好", "!", "[UNK]"]
    (tmp_path / "vocab.txt").write_text("a\nb\n")
    with pytest.raises(ki.InputError, match="WordPiece"):
        ki.Text.learn("title", [], vocabulary=str(tmp_path))
    (tmp_path / "vocab.txt").unlink()
    with pytest.raises(ki.InputError, match=r"vocab\.txt or tokenizer\.json"):
        ki.Text.learn("title", [], vocabulary=str(tmp_path))


def test_a_bert_vocabulary_by_hub_name(tmp_path, monkeypatch):
    import tokenizers

    indices = {token: n for n, token in enumerate([*BERT, "Play"])}
    made, asked = tokenizers.Tokenizer(tokenizers.models.WordPiece(indices)), []
    with monkeypatch.context() as patch:
        hub = type("Hub", (), {"from_pretrained": lambda name: asked.append(name) or made})
        patch.setattr(tokenizers, "Tokenizer", hub)
        feature = ki.Text.learn("title", [], vocabulary="someone/bert-cased")
    assert asked == ["someone/bert-cased"]
    assert words(feature, feature.encode("Playing")) == ["Play", "##ing"]


@pytest.mark.parametrize("name", ["bret", "./bret", "models/bret", "/models/bret", "~/a/bret"])
def test_a_mistyped_path_isnt_sent_to_the_hub(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "models").mkdir()
    monkeypatch.setattr("tokenizers.Tokenizer", None)
    with pytest.raises(ki.InputError, match="no such folder"):
        ki.Text.learn("title", [], vocabulary=name)


def test_without_the_package(monkeypatch):
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    with pytest.raises(ki.InputError, match="pip install tokenizers"):
        ki.Text.learn("title", CORPUS).encode("ink")


@pytest.fixture
def events():
    """Eight users of eight events. Each review is one protected word, which names its row."""
    rows = [(f"u{user}", f"i{(user + step) % 10}") for user in range(8) for step in range(8)]
    frame = pd.DataFrame(rows, columns=["user_id", "item_id"])
    return frame.assign(review=[f"r{row}" for row in range(64)])


@pytest.fixture
def items():
    descriptions = ["ink " * 200_000, "", None, "$$$", *(f"good ink {n}" for n in range(7))]
    titles = [f"pen {n}" for n in range(11)]
    return pd.DataFrame({"item_id": [f"i{n}" for n in range(11)], "title": titles}).assign(
        description=descriptions
    )


def texts_of(schema):
    return [f.name for f in (*schema.item_features, *schema.user_texts) if f.kind == "text"]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, []),
        ({"text": True}, ["title", "description"]),
        ({"item_features": ["title"]}, ["title"]),
        ({"feature_kinds": {"description": "text"}}, ["description"]),
        ({"item_features": ["title"], "text": False}, []),
    ],
)
def test_text_is_read_where_it_is_asked_for(settings, expected, events, items):
    assert (
        texts_of(ki.data.split(ki.data.read_events(events, items, **settings)).schema) == expected
    )


def test_chinese_names_are_free_text(events):
    names = [f"蓝牙耳机{chr(0x4E00 + n)}" for n in range(40)]
    items = pd.DataFrame({"item_id": [f"i{n}" for n in range(40)], "名称": names})
    assert ki.data.read_events(events, items, text=True).item_table.roles.kinds["名称"] == "text"


def test_texts_are_cut_and_may_be_missing(events, items, tmp_path):
    items.to_csv(tmp_path / "items.csv", index=False)
    log = ki.data.read_events(
        events.assign(review="ink " * 999),
        tmp_path / "items.csv",
        text=True,
        review_column="review",
    )
    schema = ki.data.split(log).schema
    rows = schema.items.encode(["i0", "i1", "i2", "i3", "i4"]) - 2
    assert np.count_nonzero(schema.item_table["description"][rows], 1).tolist() == [256, 0, 0, 0, 3]
    for table in (schema.item_table, schema.user_table):
        assert np.count_nonzero(table["gathered_reviews"], axis=1).max() == 128


@pytest.mark.parametrize("refit", [False, True])
def test_no_targets_own_review_is_in_any_table(refit, events):
    log = ki.data.read_events(events, review_column="review")
    data = ki.data.split(log, protected_terms=list(events.review), refit=refit)
    schema, (feature,) = data.schema, data.schema.user_texts
    gathered = set()
    for column, ids, table in [
        ("item_id", schema.items, schema.item_table),
        ("user_id", schema.users, schema.user_table),
    ]:
        found = {}
        for id_, tokens in zip(ids.values, table["gathered_reviews"], strict=True):
            found |= {int(word[1:]): id_ for word in words(feature, tokens)}
        assert len(found) > 15
        assert found == events[column][list(found)].to_dict()
        gathered |= found.keys()
    assert (data.timeline.parts[list(gathered)] == TRAIN).all()
    assert set(np.flatnonzero(~data.timeline.is_sample)) == gathered
    assert len(data.timeline.history_rows) == 64


def test_users_without_events_are_known_by_their_text(events):
    users = pd.DataFrame({"user_id": ["new", "u1"], "summary": ["likes ink", "likes pens"]})
    schema = ki.data.split(ki.data.read_events(events, users=users, text=True)).schema
    assert (schema.users.values[-1], schema.user_counts[-1]) == ("new", 0)
    assert np.flatnonzero(schema.user_table["summary"].any(axis=1)).tolist() == [1, 8]


def test_protected_terms_from_a_file(events, items, write):
    log = ki.data.read_events(events, items, text=True)
    terms = write("\ufeffGood ink\r\n\r\nC++\r\n", "terms.txt")
    assert ki.data.split(log, protected_terms=terms).schema.item_features[0].protected == [
        "c++",
        "good ink",
    ]
    with pytest.raises(ki.InputError, match="UTF-8 file"):
        ki.data.split(log, protected_terms=write("café".encode("latin-1"), "terms.txt"))


def vector_file(write, content):
    if isinstance(content, str):
        return write(content, "vectors.csv")
    np.savez(path := write("", "vectors.npz"), **content)
    return path


@pytest.mark.parametrize(
    "content",
    [
        "item_id,vector\ni1,0.5 -1\ni10,2 3\n",
        '\ufeffid,vector\r\ni1,"[0.5, -1]"\r\ni10,"[2, 3]"\r\n',
        ",item_id,x0,x1\n0,i1,0.5,-1\n1,i10,2,3\n",
        {"ids": ["i1", "i10"], "vectors": [[0.5, -1], [2, 3]]},
    ],
)
def test_vector_files(content, events, items, write):
    file = vector_file(write, content)
    log = ki.data.read_events(events, items, item_vectors=file, teacher_vectors=file)
    schema = ki.data.split(log).schema
    rows = schema.items.encode(["i1", "i10", "i2"]) - 2
    for name in ("item_vectors", "teacher_vectors"):
        assert schema.item_table[name][rows].tolist() == [[0.5, -1], [2, 3], [0, 0]]
    assert [f.name for f in schema.item_targets] == ["teacher_vectors"]
    assert "9 of its items have no vector" in log.warnings[-1]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("item_id,vector\ni1,1 2\ni2,1 2 3\n", "from 2 to 3 numbers"),
        ("item_id,x0,x1\ni1,1,2\ni2,1,\n", "1 rows don't have the 2 numbers"),
        ("item_id,vector\ni1,1 2\nx,1 2\n", "1 of its 2 ids, such as 'x'"),
        ("item_id,vector\ni1,1 2\ni1,1 2\n", "'i1' has several"),
        ("item_id,vector\ni1,red\n", "no numbers"),
        ({"ids": ["i1"], "vectors": [1.0, 2.0]}, "a row of numbers"),
        ({"ids": ["x"], "vectors": [[1.0]]}, "such as 'x'"),
        ({"ids": np.array(["i1"], object), "vectors": [[1.0]]}, "array of str"),
        ({"vectors": [[1.0]]}, "numpy.savez"),
    ],
)
def test_faulty_vector_files(content, message, events, items, write):
    with pytest.raises(ki.InputError, match=message):
        ki.data.read_events(events, items, item_vectors=vector_file(write, content))


def test_targets_need_text(events, write):
    log = ki.data.read_events(events, image_vectors=write("item_id,vector\ni1,1 2\n"))
    with pytest.raises(ki.InputError, match="no text was read"):
        ki.data.split(log)


def test_a_newer_catalogue_brings_text_and_vectors(events, items, write, caplog):
    file = write("item_id,vector\ni1,1 2\n", "vectors.csv")
    options = {"item_vectors": file, "image_vectors": file, "review_column": "review"}
    schema = ki.data.split(ki.data.read_events(events, items, **options)).schema
    newer = pd.DataFrame({"item_id": ["new"], "title": ["Pen 3"], "description": [None]})
    updated = updated_catalogue(
        schema, newer, reading=Reading(item_vectors=write("item_id,v\nnew,3 4\n"))
    )
    assert updated.item_table["item_vectors"][-1].tolist() == [3, 4]
    assert (updated.item_table["title"][-1] == schema.item_features[1].encode("pen 3")).all()
    for name, values in schema.item_table.items():
        np.testing.assert_array_equal(updated.item_table[name][:-1], values)
    updated_catalogue(schema, newer)
    assert "no vectors" in caplog.messages[-1]
    with pytest.raises(ki.InputError, match="have 3 numbers, and the model was trained on 2"):
        updated_catalogue(
            schema, newer, reading=Reading(item_vectors=write("item_id,v\nnew,3 4 5\n"))
        )
