"""Jobs that are large enough for every kernel to split them among threads."""

import functools
import hashlib
import os
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxgs
from jaxgs import perception, tiles
from jaxgs.splatting.compositing import PixelState, Thresholds
from jaxgs.tiles.render import native as composite
from tests.splatting.lists import make_work
from tests.splatting.scenes import odd_camera, random_gaussians

# conftest.py runs such a test on each variant.
each_variant = pytest.mark.parametrize("implementation", ["native"])

CLIPPED = Thresholds(strip_alpha_min=0.01, tile_transmittance_min=0.01)
VOXELS = (0.5, 0.25, 1.0), (-8, -8, -2, 8, 8, 2), 3, 4000


@functools.partial(jax.jit, static_argnames="capacity")
def render(gaussians, camera, probe, capacity=None):
    def loss(gaussians, camera, probe):
        out = jaxgs.render(gaussians, camera, probe=probe, capacity=capacity, implementation="native")
        return jnp.sin(9 * out.image).sum() + (out.alpha * out.depth).sum(), out

    return jax.grad(loss, (0, 1, 2), has_aux=True)(gaussians, camera, probe)


def scene(count=9001):
    gaussians = random_gaussians(count)
    gaussians = gaussians.replace(log_scales=gaussians.log_scales - 1.5)
    return gaussians, odd_camera(width=150, height=101), np.zeros((count, 4), np.float32)


@functools.partial(jax.jit, static_argnums=0)
def there_and_back(thresholds, lists, table, image, transmittance, cotangent, behind):
    image, after, taken = composite.forward(None, thresholds, lists, table, image, transmittance)
    sums = jnp.ones((len(table), table.shape[1] + 2))
    trail, sums = composite.backward(None, thresholds, lists, table, cotangent, PixelState(after, behind, taken), sums)
    return image, after, trail.transmittance, trail.behind, sums


@jax.jit
def sort(counts, depths, ids):
    shape = (1, 1, *depths.shape)
    arrays = counts[None, None], depths.reshape(shape), ids.reshape(shape), counts.sum()[None]
    schedule = jnp.zeros((1, 1, 2 * len(counts) + 1), jnp.int32)
    return tiles.gaussian_sort(schedule, *arrays, shape[-1], size=depths.size, implementation="native")


def rows(width=5000):
    rng = np.random.default_rng(0)
    depths = rng.normal(size=(8, width)).astype(np.float32)
    depths[0] = rng.choice([-np.inf, -1e-42, -0.0, 0.0, 1e-42, np.inf, np.nan, -np.nan], width)
    depths[1], depths[2] = 7, 1 + rng.integers(0, 300, width) * 2.0**-23
    return np.int32([width, 900, 3000, width, 0, 24, 25, 700]), depths, rng.integers(0, 10**6, depths.shape, np.int32)


@jax.jit
def pool(depth, feat, ranks, cotangent):
    shape = (*np.delete(cotangent.shape, 1), feat.shape[-1])

    def run(depth, feat):
        return perception.bev_pool_v2(depth, feat, *ranks[:3], shape, *ranks[3:], implementation="native")

    grid, pullback = jax.vjp(run, depth, feat)
    return grid, *pullback(cotangent)


def frustum(channels, points=70_000):
    """Unsorted points that share bins, some with a rank out of range, in a grid of no round size."""
    rng = np.random.default_rng(channels)
    depth, feat = rng.random((2, 2, 5, 6, 7), np.float32), rng.random((2, 2, 6, 7, channels), np.float32)
    cotangent = rng.normal(size=(2, channels, 1, 11, 13)).astype(np.float32)
    ranks = [rng.integers(-3, size + 3, points, np.int32) for size in (depth.size, 168, 286)]
    return depth, feat, ranks, cotangent


def voxelize(points):
    return perception.voxelization(points, *VOXELS, implementation="native")


def cloud():
    return np.random.default_rng(0).normal(0, [4, 4, 1, 1], (40_001, 4)).astype(np.float32)


@jax.jit
def sample(image, grid):
    samples, pullback = jax.vjp(functools.partial(perception.grid_sample, implementation="native"), image, grid)
    return samples, *pullback(samples)


def scatter(points):
    return perception.dynamic_scatter(points, perception.voxelization(points, *VOXELS[:2]), implementation="native")


def every_job():
    """Functions and their arguments."""
    lists = make_work([40, 0, 300, 7, 90, 90], 16, 4, {2: 100})
    return [
        (render, scene()),
        (functools.partial(there_and_back, CLIPPED), lists),
        (sort, rows()),
        (pool, frustum(13)),
        (voxelize, [cloud()]),
        (scatter, [cloud()]),
        (sample, [cloud()[:9000].reshape(2, 20, 30, 30), cloud()[:6000, 2:].reshape(2, 50, 60, 2)]),
    ]


def digest(results):
    return hashlib.sha256(b"".join(np.asarray(leaf).tobytes() for leaf in jax.tree.leaves(results))).hexdigest()


def run_python(module, **environment):
    """What a module of this folder prints when it is run as a program."""
    command = [sys.executable, "-m", f"tests.native.{module}"]
    root = Path(__file__).parents[2]
    done = subprocess.run(command, cwd=root, env=os.environ | environment, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()
