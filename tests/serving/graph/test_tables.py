"""Cached item vectors, quantised tables, and a newer item table."""

import numpy as np
import pytest

import keras_interest as ki
from keras_interest.data.catalogue import updated_catalogue
from keras_interest.models.transforms.catalogue import with_catalogue
from keras_interest.models.transforms.freezing import StoredTable, frozen
from tests.helpers import SMALL, assert_close, randomise, to_numpy

BRAND, PRICE = ki.Categorical("brand", ki.Vocabulary("xy")), ki.Numeric("price", 2.0)
SCHEMA = ki.Schema(
    ki.Vocabulary("abc"),
    [BRAND, PRICE],
    {"brand": BRAND.encode(list("xyx")), "price": PRICE.encode([1, 2, 3])},
)


def test_int8_rounds_each_row_by_its_own_scale():
    table = StoredTable(np.array([[0, 0], [1.27, -0.504], [-254, 3.1]]), "int8")
    assert_close(table(np.array([2, 0, 1])), np.array([[-254, 4], [0, 0], [1.27, -0.5]]))


@pytest.mark.once
def test_the_export_holds_and_gathers_only_small_tables(tmp_path, rng):
    import tensorflow as tf
    from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

    ids, values = ki.Vocabulary(range(998)), BRAND.encode(["x"] * 998)
    schema = ki.Schema(ids, [BRAND], {"brand": values}, users=ki.Vocabulary(range(1998)))
    model = ki.models.Pooling(schema, **SMALL, user_id=True)
    version = ki.serving.export(model, tmp_path, quantize="int8")

    reader = tf.train.load_checkpoint(str(version / "variables" / "variables"))
    dtypes, shapes = reader.get_variable_to_dtype_map(), reader.get_variable_to_shape_map()
    large = sorted((shapes[k], dtypes[k].name) for k in shapes if max(shapes[k], default=0) > 500)
    assert large == [
        ([999], "string"),  # The items' ids, and which of them are listed, and described.
        ([1000], "float32"),
        ([1000], "float32"),
        ([1000], "int8"),  # The brands, for layers that compare them.
        ([1000, 1], "float32"),
        ([1000, 2], "int16"),  # The brands and any numbers, for rules.
        ([1000, 3], "float32"),
        ([1000, 8], "int8"),
        ([2000, 1], "float32"),
        ([2000, 8], "int8"),
    ]
    assert ki.serving.read_card(version)["quantization"]["bytes_saved"] == 3000 * (8 * 3 - 4)

    graph = SavedModel.FromString((version / "saved_model.pb").read_bytes()).meta_graphs[0]
    nodes = [node for function in graph.graph_def.library.function for node in function.node_def]
    shapes = [s for n in nodes if n.op == "Cast" for s in n.attr["_output_shapes"].list.shape]
    assert shapes
    assert not any(axis.size >= 1000 for shape in shapes for axis in shape.dim)


def scores(model, *candidates):
    inputs = {"history": np.array([[2]]), "candidates": np.array([candidates])}
    return to_numpy(model(inputs))[0]


def test_a_newer_table_adds_items_and_updates_known_ones(write, rng, caplog):
    caplog.set_level("INFO", "keras_interest")
    model = ki.models.Pooling(SCHEMA, **SMALL)
    randomise(model, rng, 0.2)
    before = scores(model, 1, 2, 3, 4)
    table = write("Price,item_id,Brand,extra\n9,c,x,1\n2,b,y,1\n2,e,,1\n5,d,y,1\n5,f,z,1\n")
    schema, notes = updated_catalogue(SCHEMA, table), caplog.messages
    assert schema.items.values == tuple("abcdef")
    assert "3 new items and 2 of the model's 3" in notes[0]
    assert "1 items have a value of 'brand' that training didn't see" in notes[1]

    unknown, a, b, c, d, e = scores(frozen(with_catalogue(model, schema)), 1, 2, 3, 4, 5, 6)
    assert_close(np.array([unknown, a, b, e]), before[[0, 1, 2, 0]])
    assert min(abs(c - before[3]), abs(d - unknown)) > 1e-3
    assert_close(scores(model, 1, 2, 3, 4), before)


@pytest.mark.once
def test_a_newer_table_with_prices_that_arent_numbers(write, caplog):
    updated_catalogue(SCHEMA, write("item_id,brand,price\na,x,ten\nb,y,NA\nc,x,3\n"))
    assert "1 values of 'price', such as 'ten', aren't numbers" in caplog.text


@pytest.mark.once
def test_tables_that_cant_update_a_model(write):
    with pytest.raises(ki.InputError, match="no column 'price'"):
        updated_catalogue(SCHEMA, write("item_id,brand\nd,x\n"))
    with pytest.raises(ki.InputError, match="no item features"):
        updated_catalogue(ki.Schema(SCHEMA.items), write("item_id,brand\nd,x\n"))
    schema = ki.Schema(SCHEMA.items, [ki.Vector("image", 3)], {"image": np.ones((3, 3))})
    with pytest.raises(ki.InputError, match="have 2 numbers, and the model was trained on 3"):
        updated_catalogue(schema, write("item_id,image\nd,0.5 0.1\n"))
