"""Arrays whose rows, one for each Gaussian, are split over a mesh. Nothing here puts a whole one on a device."""

from __future__ import annotations

import contextlib
import functools
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import AbstractMesh, Mesh, NamedSharding

from jaxgs._dispatch.varying import vary_like
from jaxgs.scene import Gaussians
from jaxgs.scene.gaussians import check_gaussians
from jaxgs.splatting.sharded import AXES, ROWS

T = TypeVar("T")

_BLOCK = 1024  # a TPU's register; joining long shards that end inside one takes minutes to compile


def rounded(rows: int, mesh: Mesh | AbstractMesh | None) -> int:
    """A number of rows from `rows` on that the devices share evenly, and in whole blocks if there are many."""
    if mesh is None:
        return rows
    unit = mesh.size * (_BLOCK if rows >= 64 * _BLOCK * mesh.size else 1)
    return max(rows + -rows % unit, unit)


def place(tree: T, mesh: Mesh, spec: jax.P) -> T:
    """Puts arrays that every process has on the mesh. Each device is sent its own part alone."""
    sharding = NamedSharding(mesh, spec)
    return jax.tree.map(lambda x: jax.make_array_from_callback(np.shape(x), sharding, np.asarray(x).__getitem__), tree)


def spread(gaussians: Gaussians, mesh: Mesh, size: int | None = None) -> tuple[Gaussians, Array]:
    """Splits a scene over the devices of a mesh, for `render_sharded`.

    Args:
        gaussians: The scene. With several processes, each gives the same one.
        mesh: A result of `make_mesh`.
        size: The fewest rows that the result may have.

    Returns:
        The scene, padded with zeros until the devices share it evenly, and the mask of its own rows, for `active`.
    """
    check_gaussians(gaussians)
    size = rounded(max(size or 0, gaussians.count), mesh)

    def place_rows(array: np.ndarray) -> Array:
        def part(index: Any) -> np.ndarray:
            rows = array[index]
            wanted = len(range(size)[index[0]])
            return np.pad(rows, [(0, wanted - len(rows))] + [(0, 0)] * (array.ndim - 1))

        return jax.make_array_from_callback((size, *array.shape[1:]), NamedSharding(mesh, jax.P(ROWS)), part)

    return jax.tree.map(place_rows, (to_host(gaussians), np.ones(gaussians.count, bool)))


def to_host(tree: T) -> T:
    """NumPy copies of arrays that are whole or split by rows. With several processes, all must call it."""

    def fetch(array: Any) -> np.ndarray:
        if not isinstance(array, Array) or array.is_fully_addressable or array.is_fully_replicated:
            return np.asarray(array)
        mesh = array.sharding.mesh  # type: ignore[attr-defined]
        result = np.empty((mesh.size, len(array) // mesh.size, *array.shape[1:]), array.dtype)
        # Each turn brings a slice of every shard, and so about as much as one shard holds.
        step = -(-result.shape[1] // mesh.size)
        for start in range(0, result.shape[1], step):
            start = min(start, result.shape[1] - step)
            result[:, start : start + step] = _slices(mesh, step, array, start)
        return result.reshape(array.shape)

    return jax.tree.map(fetch, tree)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _slices(mesh: Mesh, size: int, array: Array, start: int) -> Array:
    def gather(shard: Array, start: Any) -> Array:
        return lax.all_gather(lax.dynamic_slice_in_dim(shard, start, size), ROWS, to="invarying")

    return jax.shard_map(gather, mesh=mesh, in_specs=(jax.P(ROWS), jax.P()), out_specs=jax.P())(array, start)


def using(mesh: Mesh | None) -> contextlib.AbstractContextManager[Any]:
    """Tells `take` and `padded`, and through them the strategies, that rows are split over `mesh`."""
    return contextlib.nullcontext() if mesh is None else jax.sharding.use_abstract_mesh(mesh.abstract_mesh)


def take(tree: T, rows: Array) -> T:
    """Those rows of every array, and zeros for a row past the end.

    XLA would gather each whole array on every device. So on a mesh the shards pass around a ring instead,
    and each device keeps what it wants of them.
    """
    mesh = jax.sharding.get_abstract_mesh()
    if mesh.axis_names != AXES:
        return jax.tree.map(lambda array: jnp.take(array, rows, axis=0, fill_value=0), tree)
    ring = [(device, (device + 1) % mesh.size) for device in range(mesh.size)]

    def on_device(shard: T, rows: Array) -> T:
        def keep(first: Array, taken: Array, visiting: Array) -> Array:
            here = jnp.expand_dims((rows >= first) & (rows < first + len(visiting)), range(1, visiting.ndim))
            return jnp.where(here, jnp.take(visiting, rows - first, axis=0, mode="clip"), taken)

        def turn(_: Array, state: tuple[T, T, Array]) -> tuple[T, T, Array]:
            taken, visiting, first = state
            taken = jax.tree.map(functools.partial(keep, first), taken, visiting)
            visiting, first = lax.ppermute((visiting, first), AXES, ring)
            return taken, visiting, first

        empty = jax.tree.map(lambda array: jnp.zeros((len(rows), *array.shape[1:]), array.dtype), shard)
        first = lax.axis_index(ROWS) * len(jax.tree.leaves(shard)[0])
        return lax.fori_loop(0, mesh.size, turn, vary_like((empty, shard, first)))[0]

    return jax.shard_map(on_device, in_specs=jax.P(ROWS), out_specs=jax.P(ROWS))(tree, rows)


def padded(tree: T, size: int) -> T:
    """Appends rows of zeros to every array."""
    if jax.sharding.get_abstract_mesh().axis_names == AXES and jax.tree.leaves(tree):
        return take(tree, jnp.arange(size, dtype=jnp.int32))
    return jax.tree.map(lambda rows: jnp.pad(rows, [(0, size - len(rows))] + [(0, 0)] * (rows.ndim - 1)), tree)
