"""Made-up work for a compositor, and what a plain loop in float64 makes of it."""

import numpy as np

from jaxgs.splatting.binning.bins import Lists
from jaxgs.splatting.compositing import GROUP, STRIP, Tiles
from jaxgs.splatting.primitives.gaussian import ALPHA_MAX, LN2, SPLAT


def make_work(lengths, side, channels, opaque=(), seed=0):
    """`(tiles, table, image, transmittance, cotangent, behind)`, as a second pass would meet them.

    Tiles share faint Gaussians, so that the last of a long list still show. `opaque` maps a tile to the
    position in its list from which on the Gaussians are wide and dense, so that it stops a little later.
    """
    rng, count, shared = np.random.default_rng(seed), len(lengths), 60
    pixel = np.arange(side * side)
    coords = np.stack([pixel % side, pixel // side]) + rng.uniform(-1, 1, (count, 2, 1))
    sigma = side * np.r_[rng.uniform(0.05, 0.4, shared), rng.uniform(2, 4, shared)]
    opacity = np.r_[rng.uniform(0.005, 0.06, shared), rng.uniform(0.4, 1.2, shared)]
    conic = np.stack([rng.uniform(0.7, 1.3, 2 * shared), rng.uniform(-1, 1, 2 * shared), np.ones(2 * shared)], 1)
    columns = [rng.uniform(0, side, (2 * shared, 2)), conic * (-0.5 / LN2 / sigma**2)[:, None], np.log2(opacity)]
    table = np.column_stack([*columns, rng.normal(size=(2 * shared, channels))])
    ends = np.cumsum(lengths)
    starts, ids = ends - lengths, rng.integers(0, shared, ends[-1] + 3)
    for tile, position in dict(opaque).items():
        ids[starts[tile] + position : ends[tile]] += shared
    tiles = Tiles(np.float32(coords), *map(np.int32, (ids, starts, ends, rng.permutation(count))))
    image, cotangent = rng.normal(size=(2, count, channels, side * side))
    transmittance, behind = rng.uniform(0.5, 1, (2, count, side * side))
    return tiles, *map(np.float32, (table, image, transmittance, cotangent, behind))


def there_and_back(thresholds, tiles, table, image, transmittance, cotangent, behind):
    """What `forward` returns, and then `backward`'s transmittance, `behind` and sums with absolute gradients."""
    table, image, after, behind = (np.array(x, np.float64) for x in (table, image, transmittance, behind))
    taken, sums = np.zeros(after.shape, np.int32), np.zeros((len(table), table.shape[1] + 2))
    for tile, (start, end) in enumerate(zip(tiles.starts, tiles.ends, strict=True)):
        steps = []
        for position, row in enumerate(tiles.ids[start:end]):
            tested = position % GROUP == 0 or position >= (end - start) // GROUP * GROUP
            if tested and after[tile].max() < thresholds.tile_stop:
                break
            dx, dy = tiles.coords[tile] - table[row, :2, None]
            xx, xy, yy, level = table[row, 2:SPLAT]
            alpha = np.minimum(2 ** (level + xx * dx * dx + xy * dx * dy + yy * dy * dy), ALPHA_MAX)
            live = after[tile] >= thresholds.pixel_stop
            strips = np.repeat(alpha.reshape(-1, STRIP).max(axis=1), STRIP)
            alpha *= live & (alpha >= thresholds.alpha_min) & (strips >= thresholds.strip_alpha_min)
            steps.append((row, dx, dy, alpha, alpha * after[tile]))
            image[tile] += table[row, SPLAT:, None] * alpha * after[tile]
            after[tile] *= 1 - alpha
            taken[tile] += live
        for row, dx, dy, alpha, weight in reversed(steps):
            shade = table[row, SPLAT:] @ cotangent[tile]
            d_log_alpha = weight * (shade - behind[tile]) * (alpha < ALPHA_MAX)
            xx, xy, yy = table[row, 2:5]
            absolute = LN2 * np.abs(d_log_alpha * np.array([2 * xx * dx + xy * dy, xy * dx + 2 * yy * dy]))
            moments = d_log_alpha * np.array([dx, dy, dx * dx, dx * dy, dy * dy, np.ones_like(dx)])
            sums[row] += np.concatenate([moments, weight * cotangent[tile], absolute]).sum(axis=1)
            behind[tile] += alpha * (shade - behind[tile])
    return image, after, taken, transmittance, behind, sums


def make_boxed_work(grid, count, channels, dense=False, seed=0):
    """`(lists, table, cotangent, behind)`. Tiles share parts of one list, as in the coarsest bin.

    The boxes are random, so most of them cut into their Gaussians, and a kernel that ignored them would
    draw too much. They cover whole tiles, since a kernel need not test any smaller part.
    """
    rng, size = np.random.default_rng(seed), np.array([grid.columns, grid.rows])
    sigma = rng.uniform(20, 60, count) if dense else rng.uniform(2, 15, count)
    opacity = rng.uniform(0.4, 1.2, count) if dense else rng.uniform(0.01, 0.2, count)
    conic = np.stack([rng.uniform(0.7, 1.3, count), rng.uniform(-1, 1, count), np.ones(count)], axis=1)
    columns = [rng.uniform(0, 16 * size, (count, 2)), conic * (-0.5 / LN2 / sigma**2)[:, None], np.log2(opacity)]
    table = np.column_stack([*columns, rng.normal(size=(count, channels))])
    first, last = np.sort(rng.integers(0, size, (2, count, 2)), axis=0)
    # A run of entries that only the first tile meets makes the others search past several tests in vain.
    first[count // 3 : 2 * count // 3] = last[count // 3 : 2 * count // 3] = 0
    starts, ends = rng.integers(0, 9, grid.tiles), count - rng.integers(0, 9, grid.tiles)
    starts[0], ends[0], ends[1], ends[2] = 0, count, starts[1], starts[2] + 32
    parts = (rng.permutation(count), pack_boxes(2 * first, 2 * last + 1), starts, ends, rng.permutation(grid.tiles))
    cotangent, behind = rng.normal(size=(grid.tiles, channels, 256)), rng.normal(size=(grid.tiles, 256))
    return Lists(*map(np.int32, parts)), *map(np.float32, (table, cotangent, behind))


def pack_boxes(first, last):
    """From the (x, y) of each box's first and last block."""
    return np.stack([corner[:, 0] | corner[:, 1] << 16 for corner in (first, last)], axis=1)


def boxed_there_and_back(thresholds, grid, lists, table, cotangent, behind):
    """The image, T and sums, from a plain loop over those entries of each list whose box meets the tile."""
    corners = np.stack(np.divmod(np.arange(grid.tiles), grid.columns)[::-1], axis=1)
    first, last = (np.stack([corner & 0xFFFF, corner >> 16], axis=1) // 2 for corner in lists.boxes.T)
    kept = [
        lists.ids[start:end][((first <= corner) & (corner <= last)).all(axis=1)[start:end]]
        for corner, start, end in zip(corners, lists.starts, lists.ends, strict=True)
    ]
    lengths = np.array([len(ids) for ids in kept])
    row, column, y, x = np.indices((2, 2, 8, 8)).reshape(4, -1)
    coords = 16 * corners[:, :, None] + np.stack([8 * column + x, 8 * row + y]) + 0.5
    tiles = Tiles(coords, np.concatenate(kept), np.cumsum(lengths) - lengths, np.cumsum(lengths), lists.order)
    inside = (coords[:, 0] < grid.width) & (coords[:, 1] < grid.height)
    image, after, *_, sums = there_and_back(
        thresholds, tiles, table, np.zeros(cotangent.shape), inside, cotangent, behind
    )
    return image, after, sums
