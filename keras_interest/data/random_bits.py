"""Makes random numbers that depend on a row and a seed alone."""

import numpy as np


def random_bits(seed: int, rows: np.ndarray, count: int) -> np.ndarray:
    """Return `(B, count)` random 64-bit numbers, from a SplitMix64 stream for each row."""
    step = np.uint64(0x9E3779B97F4A7C15)
    starts = _mix(_mix(np.array([seed], np.uint64) + step) + rows.astype(np.uint64) * step)
    return _mix(starts[:, None] + np.arange(1, count + 1, dtype=np.uint64) * step)


def fractions(bits: np.ndarray) -> np.ndarray:
    """Turn random bits into uniform numbers in (0, 1)."""
    return ((bits >> np.uint64(12)) + 0.5) / 2**52


def _mix(x: np.ndarray) -> np.ndarray:
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))
