"""Drawing a view a slab at a time, so that no device of a mesh holds all of the view's splats.

The Gaussians that a view shows are ranked from near to far, with ties in the scene's order, as on one device. A *slab*
is a run of consecutive ranks, so its size does not depend on the scene. But any part of it may lie on any device.
The devices therefore send it in *parcels* of a fixed size, for as many turns as the fullest of them needs.

All functions here but `slab_size` run inside `shard_map`. The devices draw V views at once, and each owns n Gaussians.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_derivatives import custom_vjp_primal_tree_values

from jaxgs._common.ordering import depth_keys
from jaxgs._dispatch.varying import vary_like
from jaxgs.splatting.backends.record import MEDIAN, DepthStatistics, Pictures

if TYPE_CHECKING:
    from jaxtyping import Bool, Float, Int

_MOST_AT_ONCE = 2**22  # Gaussians; their splats and gradients take about 1.3 GB, which is not worth drawing twice
_SMALLEST_SLAB = 2**20  # Gaussians; each slab also costs a pass over the pixels, and keeps a number for each
_PARCELS = 4  # for a device's even share of a slab; more waste less on padding, but take more turns


def slab_size(count: int, devices: int) -> int | None:
    """How many of the `count` Gaussians a slab holds, or None if a device should draw them all at once."""
    if devices <= 2 or count <= _MOST_AT_ONCE:
        return None
    slabs = min(devices, count // _SMALLEST_SLAB)
    return -(-count // slabs)


def near_to_far(depths: Float[Array, "n"], shown: Bool[Array, "n"]) -> tuple[Int[Array, "n"], Int[Array, "n"]]:
    """Sorted keys of the depths, and the row of each. Rows that are not shown come last, with the largest key."""
    keys = depth_keys(depths)
    keys = jnp.where(shown, keys, jnp.iinfo(keys.dtype).max)
    return lax.sort_key_val(keys, vary_like(lax.iota(jnp.int32, len(keys)), keys))


def cut(keys: Int[Array, "v n"], size: int, axes: tuple[str, ...]) -> Int[Array, "slabs+1 devices v"]:
    """Where each slab begins and ends in each device's sorted keys. All devices along `axes` get the same result."""
    limits = jnp.iinfo(keys.dtype)
    slabs = -(-keys.shape[1] * lax.axis_size(axes) // size)

    def count_below(bounds: Array) -> Array:
        return jax.vmap(jnp.searchsorted)(keys, vary_like(bounds, keys)).astype(jnp.int32)

    shown = lax.psum(jnp.sum(keys < limits.max, axis=1, dtype=jnp.int32), axes)
    ranks = jnp.minimum(size * lax.iota(jnp.int32, slabs + 1)[None], shown[:, None])

    def halve(_: Array, interval: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = interval
        middle = (low & high) + ((low ^ high) >> 1)  # their mean, with no overflow
        is_enough = lax.psum(count_below(middle + 1), axes) >= ranks
        return jnp.where(is_enough, low, middle + 1), jnp.where(is_enough, middle, high)

    # A bisection finds the key of the last Gaussian before each cut.
    start = jnp.full(ranks.shape, limits.min, keys.dtype), jnp.full(ranks.shape, limits.max - 1, keys.dtype)
    _, last = lax.fori_loop(0, limits.bits, halve, start)
    nearer, through = lax.all_gather((count_below(last), count_below(last + 1)), axes, to="invarying")
    # Of the Gaussians with that very key, those of the first devices come before the cut.
    tied = through - nearer
    missing = ranks - nearer.sum(axis=0, dtype=jnp.int32)
    return jnp.moveaxis(nearer + jnp.clip(missing[None] - _sum_before(tied), 0, tied), 2, 0)


class Route(NamedTuple):
    """Which rows this device sends for one slab, and which it receives."""

    order: Int[Array, "v n"]  # its rows from near to far, in each view
    starts: Int[Array, "v"]  # the first position in `order` that belongs to the slab
    incoming: Int[Array, "devices"]  # how many rows each device has for the view that this one draws
    longest: Int[Array, ""]  # the most rows that any device has for any view


def route(order: Array, starts: Array, ends: Array, device: Array, view: Array) -> Route:
    """The route of the slab between two results of `cut`, for the device with this number, which draws this view."""
    counts = ends - starts
    return Route(order, starts[device], counts[:, view], counts.max())


def fetch(send: Callable[[Any, Array], Any], inputs: Any, route: Route, size: int, reverse: bool) -> Any:
    """The rows of a slab, device after device, and then zeros.

    Args:
        send: Takes `inputs` and `[V,K]` of this device's rows. It returns arrays with what all D devices have for the
            view of this one: D·K rows, or a multiple of that.
        inputs: The arrays that may need a gradient.
        route: The slab's.
        size: The most Gaussians that a slab holds.
        reverse: Whether to allow reverse-mode autodiff, and not forward mode.
    """
    devices = len(route.incoming)
    parcel = -(-size // (devices * _PARCELS))

    def deliver(inputs: Any, route: Route, turn: Array) -> Any:
        positions = turn * parcel + lax.iota(jnp.int32, parcel)[None]
        # A device that has run out sends other rows, which are dropped on arrival.
        ids = jnp.take_along_axis(route.order, route.starts[:, None] + positions, axis=1, mode="clip")
        places = jnp.where(positions < route.incoming[:, None], _sum_before(route.incoming)[:, None] + positions, size)

        def place(rows: Array) -> Array:
            copies = len(rows) // places.size  # a panorama has two rows for each Gaussian
            targets = copies * places.reshape(-1, 1) + lax.iota(jnp.int32, copies)[None]
            return jnp.zeros_like(rows, shape=(copies * size, rows.shape[1])).at[targets.ravel()].add(rows, mode="drop")

        return jax.tree.map(place, send(inputs, ids))

    turns = -(-route.longest // parcel)
    return (_sum_reversibly if reverse else _sum_of_turns)(deliver, inputs, route, turns)


def _sum_before(counts: Array) -> Array:
    return jnp.cumsum(counts, axis=0, dtype=counts.dtype) - counts


def _sum_of_turns(function: Callable[..., Any], inputs: Any, route: Route, turns: Array) -> Any:
    """Adds up `function(inputs, route, turn)`. Where that scatters into zeros, XLA scatters into the total instead."""
    function = jax.jit(function)  # so that it is traced only once
    first = jnp.zeros_like(turns)
    zeros = jax.tree.map(lambda like: jnp.zeros(like.shape, like.dtype), jax.eval_shape(function, inputs, route, first))

    def add(turn: Array, total: Any) -> Any:
        return jax.tree.map(jnp.add, total, function(inputs, route, turn))

    return lax.fori_loop(first, turns, add, vary_like(zeros, inputs))


def _forward_rule(function: Callable[..., Any], *primals: Any) -> tuple[Any, Any]:
    inputs, route, turns = custom_vjp_primal_tree_values(primals)
    moving = jax.tree.map(lambda leaf: leaf.value if leaf.perturbed else None, primals[0])
    return _sum_of_turns(function, inputs, route, turns), (moving, inputs, route, turns)


def _backward_rule(function: Callable[..., Any], residuals: Any, d_total: Any) -> tuple[Any, None, None]:
    """JAX cannot reverse a loop whose length it does not know. But the gradient of a sum is a sum too."""
    moving, inputs, route, turns = residuals
    d_total = jax.tree.map(lambda part: part if isinstance(part, Array) else jnp.zeros(part.shape, part.dtype), d_total)

    def gradient(moving: Any, route: Route, turn: Array) -> Any:
        def of_moving(moving: Any) -> Any:
            return function(jax.tree.map(lambda old, new: old if new is None else new, inputs, moving), route, turn)

        return jax.vjp(of_moving, moving)[1](vary_like(d_total, moving))[0]

    return _sum_of_turns(gradient, moving, route, turns), None, None


_sum_reversibly = jax.custom_vjp(_sum_of_turns, nondiff_argnums=(0,))
_sum_reversibly.defvjp(_forward_rule, _backward_rule, symbolic_zeros=True)


def add_behind(front: Pictures, back: Pictures) -> Pictures:
    """Joins two pictures. `back` was drawn from the transmittance that `front` leaves, as from a constant."""
    # This is 1. It carries the gradient of that transmittance, to which all weights behind it are proportional.
    factor = front.transmittance / lax.stop_gradient(front.transmittance)
    images = [near + factor * far for near, far in zip(front.images, back.images, strict=True)]
    added = factor * back.alpha
    alpha = front.alpha + added
    joined = Pictures(images, alpha, factor * back.transmittance)
    if front.statistics is None or back.statistics is None:
        return joined
    # Means and spreads are merged as in Chan et al. 1979. The scale keeps a faint pixel's gradient from overflowing.
    is_drawn = alpha >= jnp.finfo(alpha.dtype).tiny
    scale = lax.stop_gradient(jnp.where(is_drawn, 1 / alpha, 0.0))
    share = added * scale / jnp.where(is_drawn, alpha * scale, 1.0)
    step = back.statistics.mean - front.statistics.mean
    mean = front.statistics.mean + share * step
    spread = front.statistics.spread + factor * back.statistics.spread + front.alpha * share * step * step
    has_median = (front.transmittance > MEDIAN) & (back.alpha > 0)
    median = jnp.where(has_median, back.statistics.median, front.statistics.median)
    return joined._replace(statistics=DepthStatistics(mean, spread, median))
