"""Made-up work for a compositor, and what a plain loop in float64 makes of it."""

import numpy as np

from jaxgs.kernels.blend import ALPHA_MAX, GROUP, LN2, SPLAT, STRIP, Tiles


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


def there_and_back(rule, tiles, table, image, transmittance, cotangent, behind):
    """What `forward` returns, and then `backward`'s transmittance, `behind` and sums with absolute pulls."""
    table, image, after, behind = (np.array(x, np.float64) for x in (table, image, transmittance, behind))
    taken, sums = np.zeros(after.shape, np.int32), np.zeros((len(table), table.shape[1] + 2))
    for tile, (start, end) in enumerate(zip(tiles.starts, tiles.ends, strict=True)):
        steps = []
        for position, row in enumerate(tiles.ids[start:end]):
            tested = position % GROUP == 0 or position >= (end - start) // GROUP * GROUP
            if tested and after[tile].max() < rule.tile_stop:
                break
            dx, dy = tiles.coords[tile] - table[row, :2, None]
            xx, xy, yy, level = table[row, 2:SPLAT]
            alpha = np.minimum(2 ** (level + xx * dx * dx + xy * dx * dy + yy * dy * dy), ALPHA_MAX)
            live = after[tile] >= rule.pixel_stop
            strips = np.repeat(alpha.reshape(-1, STRIP).max(axis=1), STRIP)
            alpha *= live & (alpha >= rule.alpha_min) & (strips >= rule.strip_alpha_min)
            steps.append((row, dx, dy, alpha, alpha * after[tile]))
            image[tile] += table[row, SPLAT:, None] * alpha * after[tile]
            after[tile] *= 1 - alpha
            taken[tile] += live
        for row, dx, dy, alpha, weight in reversed(steps):
            shade = table[row, SPLAT:] @ cotangent[tile]
            pull = weight * (shade - behind[tile]) * (alpha < ALPHA_MAX)
            xx, xy, yy = table[row, 2:5]
            absolute = LN2 * np.abs(pull * np.array([2 * xx * dx + xy * dy, xy * dx + 2 * yy * dy]))
            moments = pull * np.array([dx, dy, dx * dx, dx * dy, dy * dy, np.ones_like(dx)])
            sums[row] += np.concatenate([moments, weight * cotangent[tile], absolute]).sum(axis=1)
            behind[tile] += alpha * (shade - behind[tile])
    return image, after, taken, transmittance, behind, sums
