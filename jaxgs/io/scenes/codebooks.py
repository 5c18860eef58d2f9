"""Vector quantization: a few entries that stand for many values, and the entry of each value."""

import heapq

import numpy as np

from jaxgs._common import extras

BRANCHES = 256  # the clusters of each of a palette's two levels
_SAMPLE = 64 * BRANCHES  # rows enough to place that many centroids
_BLOCK = 1 << 15  # rows whose distances to the centroids are in memory at once


def of_numbers(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """256 ascending levels, and the byte that picks each value's nearest.

    The group of values with the largest squared error is split at its mean, again and again. So an outlier
    costs one level, where evenly spaced levels would all be stretched by it.
    """
    ordered = np.sort(values, axis=None).astype(np.float64)

    def group(start: int, stop: int) -> tuple[float, int, int]:
        varies = ordered[start] < ordered[stop - 1]
        return -ordered[start:stop].var() * (stop - start) if varies else 0, start, stop

    groups = [group(0, len(ordered))]
    while len(groups) < 256 and groups[0][0] < 0:
        _, start, stop = heapq.heappop(groups)
        middle = start + int(np.searchsorted(ordered[start:stop], ordered[start:stop].mean()))
        middle = min(max(middle, start + 1), stop - 1)  # a rounded mean may lie on an end
        heapq.heappush(groups, group(start, middle))
        heapq.heappush(groups, group(middle, stop))
    levels = np.sort([ordered[start:stop].mean() for _, start, stop in groups])
    labels = np.searchsorted((levels[1:] + levels[:-1]) / 2, values).astype(np.uint8)
    return np.pad(levels, (0, 256 - len(levels)), "edge").astype(np.float32), labels


def of_rows(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A palette of at most `BRANCHES`² rows, and the index of each row's entry. Few enough are kept exactly.

    k-means runs on all rows and then within each cluster: over 100 times less work than one run for all entries.
    """
    # A scene that was read from a SOG has many rows, but few that differ. NumPy sorts them fastest as bytes.
    as_bytes = np.ascontiguousarray(rows).view(f"V{rows[0].nbytes}")[:, 0]
    _, firsts, labels = np.unique(as_bytes, return_index=True, return_inverse=True)
    if len(firsts) <= BRANCHES**2:
        return rows[firsts], labels
    coarse = _k_means(rows)[1]
    entries = []
    labels = np.empty(len(rows), int)
    start = 0
    for cluster in np.unique(coarse):
        (chosen,) = np.nonzero(coarse == cluster)
        centroids, fine = _k_means(rows[chosen])
        entries.append(centroids)
        labels[chosen] = start + fine
        start += len(centroids)
    return np.concatenate(entries), labels


def _k_means(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if len(rows) <= BRANCHES:
        return rows, np.arange(len(rows))
    vq = extras.require("scipy.cluster.vq")
    sample = rows[np.random.default_rng(0).choice(len(rows), min(len(rows), _SAMPLE), replace=False)]
    centroids, _ = vq.kmeans(sample, sample[:BRANCHES], thresh=1e-2 * sample.std())
    blocks = np.split(rows, range(_BLOCK, len(rows), _BLOCK))
    return centroids, np.concatenate([vq.vq(block, centroids)[0] for block in blocks])
