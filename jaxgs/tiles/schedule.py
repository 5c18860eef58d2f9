"""Makes and reads schedules: tiles balanced over bins, followed by the tiles' list offsets."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxgs._common import checks
from jaxgs._common.checks import INT32_MAX, as_int32, is_concrete
from jaxgs._common.symbolic import naming_symbolic_sizes
from jaxgs._dispatch.batches import per_item
from jaxgs.tiles.indices import check_counts, saturating_total

if TYPE_CHECKING:
    from jaxtyping import Int

MAX_BINS = 2**20  # far more workers than any chip has


@naming_symbolic_sizes
def get_render_schedule(tile_counts: Int[Array, "*batch t"], num_bins: int) -> Int[Array, "*batch bins+2t"]:
    """Balances tiles over `num_bins` workers: heaviest first, each to the bin with the least load.

    Of equal tiles the higher id goes first, and of equal bins the lowest takes it. Kernels start every
    bin's first tile, then every bin's second, and so on. That order never changes a result.

    Args:
        tile_counts: The length of each tile's list. Each leading index is scheduled alone.
        num_bins: Static, from 1 to 2²⁰. On an accelerator take about as many as it has cores: the
            schedule is then made in about T / `num_bins` steps.

    Returns:
        int32 `[..., num_bins + 2T]`: the running total of tiles per bin, then the tile ids bin by bin,
        then the running total of `tile_counts`.

    Example:
        >>> import numpy as np
        >>> from jaxgs import tiles
        >>> schedule = tiles.get_render_schedule(np.array([5, 1, 9, 3, 7]), 2).tolist()
        >>> schedule[:2], schedule[2:7], schedule[7:]
        ([3, 5], [2, 3, 1, 4, 0], [5, 6, 15, 18, 25])
    """
    num_bins = checks.static_int("num_bins", num_bins, 1, MAX_BINS)
    leading = "".join(f"B{axis} " for axis in range(getattr(tile_counts, "ndim", 1) - 1))
    checks.Shapes().check("tile_counts", tile_counts, leading + "T")
    tile_counts = as_int32("tile_counts", tile_counts)
    check_counts("tile_counts", tile_counts)
    return _get_render_schedule(tile_counts, num_bins)


get_render_schedule_cpp = get_render_schedule


@functools.partial(jax.jit, static_argnames="num_bins")
def _get_render_schedule(counts: Array, num_bins: int) -> Array:
    *batch, tiles = counts.shape
    if counts.size == 0:
        return jnp.zeros((*batch, num_bins + 2 * tiles), jnp.int32)

    def schedule(counts: Array) -> Array:
        ids = jnp.arange(tiles, dtype=jnp.int32)
        weights, order = (x[::-1] for x in lax.sort_key_val(counts, ids))
        loads = jnp.zeros_like(counts, shape=min(num_bins, tiles))  # later bins stay empty
        bins = lax.platform_dependent(weights, loads, cpu=assign_in_turn, default=assign_in_rounds)
        sizes = jnp.zeros(num_bins, jnp.int32).at[bins].add(1)
        order = lax.sort_key_val(bins, order)[1]
        return jnp.concatenate([jnp.cumsum(sizes, dtype=jnp.int32), order, saturating_total(counts)])

    mapped: Callable[[Array], Array] = functools.partial(per_item, schedule)
    for _ in batch:
        mapped = jax.vmap(mapped)
    return mapped(jnp.maximum(counts, 0))


def assign_in_turn(weights: Array, loads: Array) -> Array:
    """The bin of each of the descending `weights`, one loop step a tile."""

    def step(loads: Array, weight: Array) -> tuple[Array, Array]:
        lightest = lax.argmin(loads, 0, jnp.int32)
        return loads.at[lightest].add(weight), lightest

    return lax.scan(step, loads, weights)[1]


def assign_in_rounds(weights: Array, loads: Array) -> Array:
    """As `assign_in_turn`, with up to one tile per bin in a step: steps are dear on an accelerator.

    The k-th next tile goes to the k-th lightest bin, for as long as that bin is lighter than all
    that were just served.
    """
    tiles = len(weights)
    slots = jnp.arange(len(loads), dtype=jnp.int32)
    weights = jnp.pad(weights, (0, len(loads)))

    def step(state: Any) -> Any:
        done, loads, names, bins = state
        dealt = lax.dynamic_slice_in_dim(weights, done, len(loads))
        overtaken = (loads >= jnp.roll(lax.cummin(loads + dealt), 1)) & (slots > 0)
        served = jnp.min(jnp.where(overtaken | (dealt == 0), slots, len(loads)))
        bins = lax.dynamic_update_slice_in_dim(bins, names, done, 0)
        loads, names = lax.sort((loads + jnp.where(slots < served, dealt, 0), names), num_keys=2)
        return done + served, loads, names, bins

    start = (jnp.zeros_like(weights[0]), loads, slots + jnp.zeros_like(loads), jnp.zeros_like(weights))
    done, _, names, bins = lax.while_loop(lambda state: weights[state[0]] > 0, step, start)
    # Empty tiles add no load, so the lightest bin takes them all.
    return jnp.where(lax.iota(jnp.int32, tiles) < done, bins[:tiles], names[0])


class Work(NamedTuple):
    """What a kernel needs of a schedule. Tile t owns the entries from `starts[t]` up to `ends[t]`."""

    order: Int[Array, "t"]
    starts: Int[Array, "t"]
    ends: Int[Array, "t"]


def check_schedule(lb_sched: Any, tiles: int, entries: int = INT32_MAX) -> Any:
    """Returns `lb_sched` as int32, if it is for `tiles` tiles with lists of at most `entries` in all.

    The offsets of a traced schedule cannot be checked. `split_schedule` makes them harmless.
    """
    length = lb_sched.shape[-1]
    if length <= 2 * tiles:
        raise ValueError(
            f"lb_sched must have length num_bins + 2T with T = {tiles} and num_bins at least 1, got {length}"
        )
    lb_sched = as_int32("lb_sched", lb_sched)
    if is_concrete(lb_sched):
        values = np.asarray(lb_sched).astype(np.int64)
        _check_tile_count(values.reshape(-1, length)[:1].ravel(), tiles)
        offsets = values[..., length - tiles :]
        if (np.diff(offsets, prepend=0) < 0).any():
            raise ValueError(
                f"lb_sched must end in the running total of T = {tiles} tile counts, but its last "
                f"{tiles} values fall or are negative: was it made for another number of tiles?"
            )
        if (needed := offsets.max(initial=0)) > entries:
            raise ValueError(f"lb_sched delimits {needed} list entries, but there are only {entries}")
    return lb_sched


def _check_tile_count(schedule: np.ndarray, tiles: int) -> None:
    """Raises if `schedule` was made for another number of tiles, which its length alone cannot show."""
    counts = np.arange(1, (len(schedule) + 1) // 2)
    fitting = [
        count
        for count in counts[schedule[len(schedule) - 2 * counts - 1] == counts]
        if np.array_equal(np.sort(schedule[-2 * count : -count]), np.arange(count))
    ]
    if fitting and tiles not in fitting:
        raise ValueError(f"lb_sched must be a schedule of T = {tiles} tiles, got one of {fitting[-1]}")


def split_schedule(lb_sched: Int[Array, "bins+2t"], tiles: int, entries: int = INT32_MAX) -> Work:
    """Reads an int32 schedule, whatever it holds.

    `order` is always a permutation: every bin's first tile, then every bin's second, and so on, as
    the workers would start them; or 0, 1, 2, ... if the schedule does not name each tile once. The
    lists lie end to end within `entries`: an offset past that is cut, and one that falls gives an
    empty list.
    """
    num_bins = len(lb_sched) - 2 * tiles
    bin_ends, named, offsets = jnp.split(lb_sched, [num_bins, num_bins + tiles])
    ids = jnp.arange(tiles, dtype=jnp.int32)
    bin_starts = jnp.zeros_like(named).at[bin_ends].max(bin_ends, mode="drop", wrap_negative_indices=False)
    order = lax.sort_key_val(ids - lax.cummax(bin_starts), named)[1]
    seen = jnp.zeros_like(named).at[named].add(1, mode="drop", wrap_negative_indices=False)
    ends = lax.cummax(jnp.clip(offsets, 0, entries))
    return Work(jnp.where(jnp.all(seen == 1), order, ids), jnp.pad(ends, (1, 0))[:-1], ends)
