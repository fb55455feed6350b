import numpy as np
import pytest


@pytest.fixture
def mask():
    """No padding, padding on the right, on the left with a gap, and all padding."""
    return np.array([[1, 1, 1, 1, 1], [1, 1, 0, 0, 0], [0, 1, 0, 1, 1], [0, 0, 0, 0, 0]], bool)


@pytest.fixture
def history(rng):
    return rng.normal(size=(4, 5, 6))


@pytest.fixture
def candidates(rng):
    return rng.normal(size=(4, 3, 6))
