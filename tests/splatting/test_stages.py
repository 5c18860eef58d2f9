"""The kernels of `project` and `spherical_harmonics` against plain JAX, and `project_covariances`."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import jaxgs
from tests.splatting.scenes import RENDERERS, assert_close, odd_camera, random_gaussians, weighted_sum
from tests.splatting.test_projection import textbook

KERNELS = [name for name in ("native", "cuda") if name in RENDERERS]
CAMERAS = {
    "pinhole": odd_camera(),
    "bent": odd_camera("fisheye").replace(
        distortion=np.float32([0.1, -0.02]), viewmat_end=odd_camera(angle=0.32).viewmat
    ),
    "ortho": odd_camera("ortho"),
    "equirect": odd_camera().replace(model="equirect"),
}


def arrays_of(g):
    return [g.means, g.quats, np.exp(g.log_scales), 1 / (1 + np.exp(-g.opacity_logits)), g.sh]


def covariances_of(g):
    axes = Rotation.from_quat(g.quats, scalar_first=True).as_matrix() * np.exp(g.log_scales)[:, None]
    return (axes @ axes.swapaxes(1, 2)).astype(g.means.dtype)


def stages(implementation, arrays, camera, antialias=True):
    projection = jaxgs.project(*arrays[:4], camera, antialias=antialias, implementation=implementation)
    return projection, jaxgs.spherical_harmonics(arrays[4], arrays[0], degree=1, implementation=implementation)


def with_gradient(function, *arguments):
    def loss(*arguments):
        results = function(*arguments)
        return weighted_sum(results), results

    return jax.jit(jax.grad(loss, range(len(arguments)), has_aux=True))(*arguments)[::-1]


def bad_arrays():
    means, quats, scales, opacities, sh = arrays = arrays_of(random_gaussians(degree=2))
    means[0], quats[1], scales[2, 0], opacities[3], sh[4, 8, 0] = np.nan, 0, np.inf, np.nan, np.inf
    scales[5, 0], scales[6, 1], opacities[7], opacities[8], means[9] = 0, -0.2, 1, 0, (0, 0, -9)
    return arrays


@functools.cache
def on_bad_arrays(implementation, camera, antialias):
    results, gradients = with_gradient(
        functools.partial(stages, implementation, antialias=antialias), bad_arrays(), CAMERAS[camera]
    )
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(gradients))
    assert np.isnan(results[1]).any(axis=1).nonzero()[0].tolist() == [0, 4]
    return results[0], np.nan_to_num(results[1]), gradients


@pytest.mark.parametrize(
    ("camera", "antialias"), [("pinhole", False), pytest.param("bent", True, marks=pytest.mark.slow)]
)
@pytest.mark.parametrize("implementation", KERNELS)
def test_kernels_match_plain_jax(implementation, camera, antialias):
    assert_close(on_bad_arrays(implementation, camera, antialias), on_bad_arrays("xla", camera, antialias))


@pytest.mark.slow
def test_every_derivative_works_with_no_switch(native):
    arrays, camera = arrays_of(random_gaussians(5)), odd_camera()

    def derivatives(implementation, shift):
        def loss(shift):
            moved = [arrays[0] + shift[None], *arrays[1:]]
            return weighted_sum(jax.tree.map(jnp.sin, stages(implementation, moved, camera, False)))

        of_batch = jax.grad(lambda shifts: jax.vmap(loss)(shifts).sum())(jnp.stack([shift, -shift]))
        twice = jax.grad(lambda shift: jax.grad(loss)(shift)[0])(shift)
        return jax.jacfwd(loss)(shift), jax.hessian(loss)(shift), twice, of_batch

    got, wanted = (jax.jit(derivatives, static_argnums=0)(name, jnp.full(3, 0.1, "f4")) for name in ("native", "xla"))
    assert_close(got, wanted, 1e-3)


def test_a_default_gradient_uses_the_kernels_except_in_an_export(native):
    arguments = arrays_of(random_gaussians()), odd_camera()
    gradient = jax.jit(jax.grad(lambda *each: weighted_sum(jax.tree.map(jnp.square, stages(None, *each)))))
    text = gradient.lower(*arguments).as_text()
    assert all(f"{a}_stage_{b}" in text for a in ("projection", "harmonics") for b in ("forward", "backward"))
    assert_close(jax.export.export(gradient)(*arguments).call(*arguments), gradient(*arguments))


@pytest.mark.parametrize("implementation", [None, "triton", "mosaic_tpu", "reference"])
def test_harmonics_take_any_implementation_count_and_channels(implementation):
    for count, channels in ((2, 3), (0, 3), (2, 5)):
        arrays = np.ones((count, 1, channels), "f4"), np.ones((count, 3), "f4")
        got = jaxgs.spherical_harmonics(*arrays, implementation=implementation)
        assert_close(got, np.full((count, channels), (4 * np.pi) ** -0.5))


def test_an_unknown_implementation_is_refused():
    g = random_gaussians()
    with pytest.raises(ValueError, match="implementation"):
        stages("fast", arrays_of(g), odd_camera())
    with pytest.raises(ValueError, match="implementation"):
        jaxgs.project_covariances(g.means, covariances_of(g), g.opacities, odd_camera(), implementation="fast")


def test_covariances_match_the_textbook():
    g, camera = random_gaussians(dtype=np.float64), odd_camera(dtype=np.float64)
    with jax.enable_x64():
        got = jaxgs.project_covariances(g.means, covariances_of(g), arrays_of(g)[3], camera, antialias=True)
        assert_close(got, textbook(g, camera), 1e-7)


@pytest.mark.parametrize("camera", [pytest.param("bent", marks=pytest.mark.slow), "ortho", "equirect"])
def test_covariances_match_project(camera):
    g = random_gaussians()
    means, quats, scales, opacities, _ = arrays_of(g)
    got = jaxgs.project_covariances(means, covariances_of(g), opacities, CAMERAS[camera])
    assert got.radii.any()
    assert_close(got, jaxgs.project(means, quats, scales, opacities, CAMERAS[camera]))


@pytest.mark.slow
def test_covariances_have_projects_gradients():
    g = random_gaussians()
    means, quats, scales, opacities, _ = arrays_of(g)
    turns = Rotation.from_quat(quats, scalar_first=True).as_matrix().astype("f4")

    def by_covariances(means, scales, opacities, camera):
        covariances = jnp.einsum("nia,na,nja->nij", turns, scales**2, turns, precision="highest")
        return jaxgs.project_covariances(means, covariances, opacities, camera, antialias=True)

    def by_scales(means, scales, opacities, camera):
        return jaxgs.project(means, quats, scales, opacities, camera, antialias=True)

    arguments = means, scales, opacities, odd_camera()
    assert_close(with_gradient(by_covariances, *arguments), with_gradient(by_scales, *arguments))


def test_bad_covariances_are_culled_with_zero_gradients():
    bad = [np.full((3, 3), np.nan), np.diag([1, np.inf, 1]), -np.eye(3), [[1, 3, 0], [3, 1, 0], [0, 0, 1]]]
    good = [
        np.zeros((3, 3)),
        np.diag([1, 0, 0]),
        1e12 * np.eye(3),
        np.eye(3) + np.eye(3, k=1),
        np.eye(3) + np.eye(3, k=-1),
    ]
    arguments = np.zeros((9, 3), "f4"), np.float32(bad + good), np.ones(9, "f4"), odd_camera()
    projection, gradients = with_gradient(jaxgs.project_covariances, *arguments)
    assert not any(np.any(leaf[:4]) for leaf in jax.tree.leaves((projection, gradients[:3])))
    assert (projection.radii[4:] > 0).all()
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(gradients))
    assert_close(projection.conics[7], projection.conics[8], 1e-6)
    assert_close(gradients[1], gradients[1].swapaxes(1, 2), 1e-6)
