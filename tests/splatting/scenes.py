"""Small seeded scenes, and comparisons, for the tests of rendering."""

import functools

import chex
import jax
import numpy as np
import pytest
from hypothesis import strategies as st

import jaxgs
from jaxgs.scene.camera import with_poses
from jaxgs.splatting.backends import BACKENDS
from tests.present import GPU_KERNEL

RENDERERS = {backend.name: backend for backend in BACKENDS if not backend.is_reference}
# By default test_compositors.py covers the Mosaic compositors, which compiles less than a whole operator does.
KERNELS = [pytest.param(name, marks=pytest.mark.slow) if "mosaic" in name else name for name in RENDERERS]
IN_ONE_PASS = [kernel for kernel, each in zip(KERNELS, RENDERERS.values(), strict=True) if each.platform == "cuda"]
COMPILED = [name for name in RENDERERS if name in ("native", "xla")]  # no interpreter, so fit for large jobs
# The Pallas back ends share their projector, so one stands for all of them.
END_TO_END = [name for name, each in RENDERERS.items() if each.support.stand_in != "interpreter"]
END_TO_END += [pytest.param(GPU_KERNEL, marks=pytest.mark.slow)]
ANY_FLOAT = st.floats(width=32) | st.floats(-4, 4, width=32)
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


def augmented(camera):
    """The camera with its image skewed, turned and flipped about the middle, and the world stretched unevenly."""
    dtype, middle = camera.K.dtype, np.array([camera.width, camera.height]) / 2
    change = np.eye(3)
    change[:2, :2] = [[-0.9, 0.4], [0.25, 1.05]]
    change[:2, 2] = middle - change[:2, :2] @ middle
    stretch = np.array([[1.2, 0.1, 0, 0], [0, 0.8, 0, 0], [0, -0.1, 1.1, 0], [0, 0, 0, 1]], dtype)
    return with_poses(camera.replace(K=change.astype(dtype) @ camera.K), lambda viewmat: viewmat @ stretch)


def flat_projection(means2d, conics, depths, opacities):
    fields = (means2d, conics, depths, opacities, np.ones((len(depths), 2)))
    return jaxgs.Projection(*(np.array(field, np.float32) for field in fields))


def random_projection(kind="random", count=40):
    """Projections of one shape, so that they share a compiled program."""
    rng = np.random.default_rng(len(kind))
    means, depths = rng.uniform(-3, [WIDTH + 3, HEIGHT + 3], (count, 2)), rng.uniform(1, 2, count)
    sigmas, opacities = rng.uniform(0.6, 6, (2, count)), rng.uniform(0, 1, count)
    if kind == "opaque":  # every pixel stops early, and alpha is capped in places
        sigmas, opacities = 6 * sigmas + 10, np.ones(count)
    if kind == "corner":  # most tiles are empty
        means, sigmas = 0.1 * means + [30, 17], 0.3 * sigmas
    if kind == "needles":  # most tiles of each box are culled
        sigmas[0], sigmas[1] = 12, 0.6
    if kind == "ties":
        depths = rng.choice([-2.0, -1.0, -0.0, 0.0, 3.0], count)
    angles = rng.uniform(0, np.pi, count)
    c, s, (u, v) = np.cos(angles), np.sin(angles), sigmas**-2.0
    conics = np.stack([c * c * u + s * s * v, c * s * (u - v), s * s * u + c * c * v], axis=1)
    if kind == "edited":  # indefinite, flat or all but singular: they reach further than their radii say
        conics[:4] = [[0.02, 0.1, 0.02], [0, 0, 0], [0.1, 0.099999, 0.1], [-0.01, 0, 0.5]]
        opacities[:6] = 0.001, 0.2, 0.7, 0.002, 1.5, -1.0
    return flat_projection(means, conics, depths, opacities)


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


def assert_close(got, wanted, tolerance=1e-4):
    """Compares pytrees, each array relative to its largest finite wanted value."""

    def complaint(a, b):
        a, b = np.asarray(a), np.asarray(b)
        if a.shape != b.shape:
            return f"the shapes are {a.shape} and {b.shape}"
        limit = tolerance * np.abs(b).max(initial=0, where=np.isfinite(b))
        wrong = ~np.isclose(a, b, rtol=0, atol=limit)
        if wrong.any():
            return f"{a[wrong][:9]} are not within {limit:.3g} of {b[wrong][:9]}, first at {np.argwhere(wrong)[0]}"
        return None

    chex.assert_trees_all_equal_comparator(lambda a, b: not complaint(a, b), complaint, got, wanted)


def psnr(a, b):
    with np.errstate(divide="ignore"):
        return -10 * np.log10(np.mean((np.asarray(a, np.float64) - b) ** 2))
