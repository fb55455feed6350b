import inspect

import pytest

import keras_interest as ki
from keras_interest.models.builders import settings_for

pytestmark = pytest.mark.once


def test_a_key_of_two_sections_reaches_both():
    settings = settings_for("two-tower", {"category_feature": "brand", "epochs": "3"})
    assert (settings.reading.text, settings.options["text"]) == (True, True)
    assert settings.splitting.category_feature == settings.options["category_feature"] == "brand"
    changed = settings.updated({"text": False})
    assert (changed.reading.text, changed.options["text"]) == (False, False)
    assert changed.flat() == settings.flat() | {"text": False, "epochs": 3}


def test_a_function_shows_its_settings_and_refuses_others(shop):
    assert inspect.signature(ki.training.fit).parameters["patience"].default == 2
    assert "patience: Early stopping" in ki.training.fit.__doc__
    with pytest.raises(TypeError, match="item_colum"):
        ki.data.read_events(shop[0], item_colum="sku")
