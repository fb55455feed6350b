import pytest


@pytest.fixture(scope="module")
def shop(small_shop, untraced, undrawn):
    """These tests are about files, so they train as little as they can."""
    return small_shop
