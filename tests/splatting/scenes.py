"""Small seeded scenes, and comparisons, for the tests of rendering."""

import functools

import jax
import numpy as np

import jaxgs
from jaxgs.kernels.compositors import COMPOSITORS

KERNELS = list(COMPOSITORS)
IMPLEMENTATIONS = [*KERNELS, "reference"]
WIDTH, HEIGHT = 37, 21  # no multiple of a tile


def random_gaussians(count=40, seed=0, degree=1, dtype=np.float32):
    rng = np.random.default_rng(seed)
    fields = (
        rng.uniform(-1, 1, (count, 3)),
        rng.normal(size=(count, 4)),
        rng.uniform(-2.5, -0.7, (count, 3)),
        rng.normal(1, 2, count),
        rng.normal(0, 0.6, (count, (degree + 1) ** 2, 3)),
    )
    return jaxgs.Gaussians(*(field.astype(dtype) for field in fields))


def odd_camera(model="pinhole", width=WIDTH, height=HEIGHT, angle=0.3, dtype=np.float32):
    """Tilted, with unequal focal lengths and an off-centre principal point."""
    c, s = np.cos(angle), np.sin(angle)
    viewmat = np.eye(4)
    viewmat[:3, :3] = np.array([[c, 0, s], [0, 1, 0], [-s, 0, c]]) @ np.array([[c, -s, 0], [s, c, 0], [0, 0, 1]])
    viewmat[:3, 3] = 0.1, -0.2, 3.0
    focal = width * (0.3 if model == "ortho" else 0.9)
    K = np.array([[focal, 0, 0.45 * width], [0, 1.1 * focal, 0.55 * height], [0, 0, 1]])
    return jaxgs.Camera(viewmat.astype(dtype), K.astype(dtype), width, height, model)


def weighted_sum(tree):
    """A loss with a fixed random cotangent for every element of every array."""
    rng = np.random.default_rng(1)
    return sum((leaf * rng.normal(size=leaf.shape).astype(leaf.dtype)).sum() for leaf in jax.tree.leaves(tree))


@functools.cache
def render_and_grad(implementation, **options):
    """A compiled function from a dict of `render`'s array arguments to the rendering and all gradients."""

    def loss(arguments, active):
        out = jaxgs.render(**arguments, active=active, implementation=implementation, **options)
        return weighted_sum((out.image, out.alpha, out.depth * out.alpha, out.features)), out

    return jax.jit(lambda arguments, active=None: jax.grad(loss, has_aux=True)(arguments, active)[::-1])


def all_arguments(gaussians=None, camera=None, channels=2):
    gaussians = random_gaussians() if gaussians is None else gaussians
    dtype = gaussians.means.dtype
    return {
        "gaussians": gaussians,
        "camera": camera or odd_camera(dtype=dtype),
        "background": np.array([0.2, 0.5, 0.9], dtype),
        "features": np.random.default_rng(2).normal(size=(gaussians.count, channels)).astype(dtype),
        "probe": np.zeros((gaussians.count, 4), dtype),
    }


def assert_close(got, wanted, tolerance=2e-5):
    """Compares pytrees, each array relative to its largest finite wanted value."""
    assert jax.tree.structure(got) == jax.tree.structure(wanted)
    for (path, a), b in zip(jax.tree.leaves_with_path(got), jax.tree.leaves(wanted), strict=True):
        b = np.asarray(b)
        assert a.shape == b.shape
        scale = np.abs(b).max(initial=0, where=np.isfinite(b))
        np.testing.assert_allclose(
            a, b, rtol=0, atol=tolerance * scale, equal_nan=False, err_msg=jax.tree_util.keystr(path)
        )


def psnr(a, b):
    return -10 * np.log10(np.mean((np.asarray(a, np.float64) - b) ** 2))
