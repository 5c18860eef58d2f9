"""`calc_render`: the library's compositor with two more clips, on lists that the caller brings."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxgs._common import checks
from jaxgs._common.checks import as_int32, is_concrete
from jaxgs._common.culling import finite_rows, keep_rows
from jaxgs._common.symbolic import naming_symbolic_sizes
from jaxgs._dispatch.meshes import on_any_mesh
from jaxgs._dispatch.registry import Choice, Plan
from jaxgs._dispatch.support import Implementation
from jaxgs._dispatch.varying import vary_like
from jaxgs.splatting.compositing import Thresholds, Tiles
from jaxgs.splatting.primitives import gaussian
from jaxgs.splatting.primitives.gaussian import SPLAT
from jaxgs.tiles.grid import TILE_SIZES
from jaxgs.tiles.render import reference
from jaxgs.tiles.render.backends import BACKENDS
from jaxgs.tiles.render.record import TileRenderer
from jaxgs.tiles.schedule import check_schedule, split_schedule

if TYPE_CHECKING:
    from jaxtyping import Float, Int

_CLIP = 0.01  # of alpha in a strip, and of the transmittance in a tile
_UNCLIPPED_PIXELS = 64 * 64  # such tiles have no transmittance clip


@naming_symbolic_sizes
def calc_render(
    means: Float[Array, "2 n"],
    conic0: Float[Array, "n"],
    conic1: Float[Array, "n"],
    conic2: Float[Array, "n"],
    opacities: Float[Array, "n"],
    colors: Float[Array, "3 n"],
    depths: Float[Array, "1 n"] | None,
    tile_coords: Float[Array, "t 2 p"],
    lb_sched: Int[Array, "bins+2t"],
    sorted_gs_ids: Int[Array, "m"],
    *,
    implementation: Implementation | None = None,
) -> Float[Array, "3 t p"] | tuple[Float[Array, "3 t p"], Float[Array, "1 t p"]]:
    """Composites sorted 2D Gaussians tile by tile, to colour and, if `depths` is given, summed depth.

    It is the compositor of `render`, with two clips in place of that one's thresholds. A Gaussian is left
    out of each strip of 64 consecutive pixels in which its alpha is all under 0.01. A tile stops before a
    group of four entries, or before one of the last n mod 4, once its transmittance is all under 0.01;
    tiles of 64×64 never stop.

    Gradients reach the first seven arguments, and treat both clips as constants. Where alpha is capped at
    0.999, nothing flows to opacity, mean or conic. A Gaussian with an opacity of 0 or less, or a value that
    is not finite, has alpha 0 and no gradient.

    Args:
        means: x and y in pixels.
        conic0, conic1, conic2: xx, xy and yy of the inverse covariance, which need not be positive definite.
        opacities: Each Gaussian's alpha at its mean.
        colors: Red, green and blue.
        depths: Values to composite like a colour, or None. They do not decide the order.
        tile_coords: x and y of each pixel of each tile, used as given. P is 64, 256, 1024 or 4096.
        lb_sched: From `get_render_schedule`. Its last T entries are where the tiles' lists end.
        sorted_gs_ids: The lists end to end, each from front to back; entries past the last one are padding.
            An id that is out of range has alpha 0, or raises if the ids and the schedule are concrete.
        implementation: The kernels to use; by default the platform's own.

    Returns:
        Colour `[3,T,P]` and the weighted sum of depth `[1,T,P]`, or colour alone if `depths` is None.

    Example:
        >>> import numpy as np
        >>> from jaxgs import tiles
        >>> means, conics = np.array([[2.0], [1.0]]), np.array([[1.0], [0.0], [1.0]])
        >>> opacities, red = np.array([0.5]), np.eye(3, 1)
        >>> coords, schedule = tiles.tile_coords(8, 8, 8), tiles.get_render_schedule(np.array([1]), 1)
        >>> color = tiles.calc_render(means, *conics, opacities, red, None, coords, schedule, np.array([0]))
        >>> np.round(tiles.to_image(color, 8, 8)[1, 2].tolist(), 2).tolist()
        [0.5, 0.0, 0.0]
    """
    shapes = checks.Shapes()
    shapes.check("means", means, "2 N")
    for name, array in {"conic0": conic0, "conic1": conic1, "conic2": conic2, "opacities": opacities}.items():
        shapes.check(name, array, "N")
    shapes.check("colors", colors, "3 N")
    if depths is not None:
        shapes.check("depths", depths, "1 N")
    shapes.check("tile_coords", tile_coords, "T 2 P")
    checks.one_of("the last axis of tile_coords", shapes["P"], [side * side for side in TILE_SIZES])
    shapes.check("lb_sched", lb_sched, "L")
    shapes.check("sorted_gs_ids", sorted_gs_ids, "M")
    lb_sched = check_schedule(lb_sched, shapes["T"], shapes["M"])
    sorted_gs_ids = as_int32("sorted_gs_ids", sorted_gs_ids)
    if shapes["T"] and is_concrete(lb_sched, sorted_gs_ids):
        listed = np.asarray(sorted_gs_ids)[: np.asarray(lb_sched)[-1]]
        if (wrong := listed[(listed < 0) | (listed >= shapes["N"])]).size:
            raise ValueError(f"sorted_gs_ids must be at least 0 and under N = {shapes['N']}, got {wrong[0]}")

    fields = (means, conic0, conic1, conic2, opacities, colors, depths)
    plan = BACKENDS.choose(implementation, checks.float_dtype(*fields))
    color, depth = _calc_render(plan, fields, tile_coords, lb_sched, sorted_gs_ids)
    return color if depths is None else (color, depth)


@functools.partial(jax.jit, static_argnums=0)
@on_any_mesh
def _calc_render(
    plan: Plan[TileRenderer], fields: tuple[Any, ...], coords: Array, lb_sched: Array, ids: Array
) -> list[Array]:
    dtype = checks.float_dtype(*fields)
    rows = jnp.vstack([field.astype(dtype) for field in fields if field is not None]).T
    count, _, pixels = coords.shape
    if not count:
        return jnp.split(jnp.zeros((rows.shape[1] - SPLAT, 0, pixels), dtype), [3])

    # A last row with no opacity stands in for ids that are out of range.
    work = split_schedule(lb_sched, count, len(ids))
    ids = jnp.pad(jnp.where((ids >= 0) & (ids < len(rows)), ids, len(rows)), (0, 1))
    rows = jnp.pad(keep_rows(finite_rows(rows), rows), ((0, 1), (0, 0)))
    tiles = Tiles(lax.stop_gradient(coords.astype(dtype)), ids, work.starts, work.ends, work.order)
    rows, tiles = vary_like((rows, tiles))
    thresholds = Thresholds(strip_alpha_min=_CLIP, tile_transmittance_min=0.0 if pixels == _UNCLIPPED_PIXELS else _CLIP)

    if plan.is_reference:
        image = reference.composite(thresholds, tiles, rows)
    else:
        splats = gaussian.splat_columns(rows[:, :2], rows[:, 2:5], rows[:, 5])
        image = _composite(plan, thresholds, tiles, jnp.concatenate([splats, rows[:, SPLAT:]], axis=1))
    return jnp.split(image.swapaxes(0, 1), [3])


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _composite(plan: Plan[TileRenderer], thresholds: Thresholds, tiles: Tiles, table: Array) -> Array:
    return _forward_rule(plan, thresholds, tiles, table)[0]


def _forward_rule(plan: Plan[TileRenderer], thresholds: Thresholds, tiles: Tiles, table: Array) -> tuple[Array, Any]:
    def run(choice: Choice[TileRenderer], *arrays: Any) -> tuple[Array, Array, Array]:
        return choice.functions.forward(choice.on_cpu, thresholds, *arrays)

    image, transmittance, taken = plan.dispatch(run, in_turn=True)(tiles, table)
    return image, (tiles, table, transmittance, taken)


def _backward_rule(
    plan: Plan[TileRenderer], thresholds: Thresholds, residuals: Any, d_image: Array
) -> tuple[None, Array]:
    def run(choice: Choice[TileRenderer], *arrays: Any) -> Array:
        return choice.functions.backward(choice.on_cpu, thresholds, *arrays)

    return None, plan.dispatch(run, in_turn=True)(*residuals, d_image)


_composite.defvjp(_forward_rule, _backward_rule)
