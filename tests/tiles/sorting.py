"""Inputs for the tile sorts, and their answers by NumPy."""

import numpy as np

ODD_DEPTHS = np.array([0, -0.0, np.inf, -np.inf, np.nan, -np.nan, 1e-45, -1e-45, 3e38, -3e38], np.float32)


def random_rows(counts, columns, seed=0):
    """Counts, depths and ids. Half of the depths are ties or odd values, and garbage fills each row."""
    rng = np.random.default_rng(seed)
    shape = (*counts.shape, columns)
    depths = np.where(rng.random(shape) < 0.5, rng.normal(size=shape), rng.choice(ODD_DEPTHS, shape))
    return counts.astype(np.int32), depths.astype(np.float32), rng.integers(0, 2**31, shape, np.int32)


def arguments(counts, depths, ids):
    """The array arguments of `gaussian_sort`, with a schedule of one bin."""
    tiles = np.full((*counts.shape[:2], 1), counts.shape[2])
    schedule = np.concatenate([tiles, np.argsort(-counts), np.cumsum(counts, -1)], axis=-1, dtype=np.int32)
    return schedule, counts, depths, ids, np.cumsum(counts.sum(-1), dtype=np.int32)


def expected(counts, depths, ids):
    rows = ((depths[row][:count], ids[row]) for row, count in np.ndenumerate(counts))
    return np.concatenate([ids[np.argsort(depths, kind="stable")] for depths, ids in rows]).astype(np.int32)


def padded(ids, size):
    return np.pad(ids[:size], (0, max(size - len(ids), 0)), constant_values=-1)
