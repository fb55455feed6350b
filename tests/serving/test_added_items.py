"""Items that `export --items` added stay in later versions."""

import numpy as np
import pandas as pd
import pytest

import keras_interest as ki
from keras_interest.recommending.filters import Filters
from keras_interest.serving import added_items, exporting
from tests.helpers import SMALL

pytestmark = pytest.mark.once

NEW = pd.DataFrame({"item_id": ["new", "newer"], "tags": ["y|x", "x"], "price": [3.5, 4.5]})


def model_of(items="abc", tags="xy", price="price"):
    features = [ki.MultiValued("tags", ki.Vocabulary(tags), len(tags)), ki.Numeric(price)]
    table = {"tags": features[0].encode(["x"] * len(items)), price: np.ones(len(items), "float32")}
    schema = ki.Schema(ki.Vocabulary(items), features, table)
    return ki.models.Pooling(schema, **SMALL, shortlist=0)


@pytest.fixture
def export(tmp_path, monkeypatch):
    """Exports without writing a graph, and returns each item's tags and price in the version."""
    schemas = []

    def write(spec, scratch):
        schemas.append(ki.models.schema_of(spec.model))
        (scratch / "version").mkdir()
        return scratch / "version"

    def export(model, **options):
        ki.serving.export(model, tmp_path / "shop", **options)
        schema = schemas[-1]
        tags, prices = schema.item_table.values()
        tags = ("".join(schema.item_features[0].vocabulary.decode(row)) for row in tags)
        return dict(zip(schema.items.values, zip(tags, prices, strict=True), strict=True))

    monkeypatch.setattr(exporting, "write_and_check", write)
    return export


def test_they_stay_through_later_runs_and_roll_backs(export):
    first = model_of()
    live = export(first, items=NEW)
    assert (live["new"], live["newer"]) == (("yx", 3.5), ("x", 4.5))
    assert export(first) == live
    # This one numbers the tags otherwise, and has values of its own for one of the items.
    live |= {"new": ("x", 1)}
    assert export(model_of([*"abc", "new"], "zyx")) == live
    assert export(first) == live
    assert export(first, items=NEW[:1].assign(item_id="newest")) == live | {"newest": ("yx", 3.5)}
    assert export(first, keep_items=False).keys() == export(first).keys() == set("abc")


def test_their_values_for_rules_stay_too(tmp_path):
    newer = NEW.assign(tags=["unheard of|x", ""], price=[None, 4.5])
    model = exporting._with_newer_items(model_of(), newer, None)
    added_items.write_added_items(tmp_path, [model], ["new", "newer"])
    added = added_items.read_added_items(tmp_path, ki.models.schema_of(model_of()))
    schema = ki.models.schema_of(added_items.with_added_items(model_of(), added))
    for where, expected in {"tags=unheard of": ["new"], "price<5": [*"abc", "newer"]}.items():
        assert schema.items.decode(Filters(schema, where=where).items) == expected


def test_a_model_of_other_features_needs_their_table(export):
    export(model_of(), items=NEW)
    other = model_of(price="cost")
    with pytest.raises(ki.InputError, match=r"2 added items .* `items=`, or .* `keep_items=False`"):
        export(other)
    assert export(other, items=NEW.rename(columns={"price": "cost"}))["new"] == ("yx", 3.5)


def test_a_model_of_another_catalogue_goes_without(export, caplog):
    export(model_of(), items=NEW)
    assert export(model_of("def")).keys() == set("def")
    assert "the 2 items that were added to that version are left out" in caplog.text
