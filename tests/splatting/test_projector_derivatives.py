"""Each projector's tangents, and its gradient of every kind of camera, against central differences in float64."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxgs.splatting import project_vjp
from jaxgs.splatting.backends import BACKENDS, plain_projector
from jaxgs.splatting.options import RenderOptions
from tests.splatting import test_magnitudes
from tests.splatting.scenes import HEIGHT, WIDTH, assert_close, augmented, odd_camera, random_gaussians

COUNT = 150  # more than a CUDA block, and no multiple of a vector's lanes
TANGENTS = 4  # a full group in "native", and one that is not
STEP = 1e-7
BAD = 6  # the first Gaussians

# The model, the distortion, whether the shutter rolls, and the primitive.
CAMERAS = {
    "pinhole": ("pinhole", None, False, "gaussian"),
    "surfel": ("pinhole", None, False, "surfel"),
    "distorted": ("pinhole", [0.1, -0.02, 0.01, -0.02, 0.004, 0.05, 0.01, 0.002], False, "gaussian"),
    "fisheye": ("fisheye", [0.05, -0.01, 0.004, 0.001], False, "gaussian"),
    "panorama": ("equirect", None, False, "gaussian"),
    "rolling-ortho": ("ortho", None, True, "gaussian"),
    "rolling-distorted": ("pinhole", [0.05, 0.01], True, "gaussian"),
    "rolling-panorama": ("equirect", None, True, "gaussian"),
}
QUICK = {"native": ("pinhole", "surfel", "distorted", "fisheye", "panorama", "rolling-ortho"), "cuda": ("distorted",)}


def cases():
    for implementation in ("native", "cuda"):
        for name in CAMERAS:
            if name in QUICK[implementation]:
                yield implementation, name
            elif implementation == "native" or name in ("surfel", "rolling-panorama"):
                yield pytest.param(implementation, name, marks=pytest.mark.slow)
    yield pytest.param("xla", "pinhole", marks=pytest.mark.slow)


@functools.cache
def problem(name):
    """Some Gaussians are bad, some are behind the camera, and some reach in from beyond the margin of its Jacobian."""
    model, distortion, rolling, primitive = CAMERAS[name]
    gaussians = random_gaussians(COUNT, degree=2)
    gaussians = gaussians.replace(means=2.5 * gaussians.means)
    gaussians.means[0, 0] = np.nan
    gaussians.quats[1] = 0
    gaussians.log_scales[2] = np.inf
    gaussians.opacity_logits[3] = -np.inf
    gaussians.sh[4, 8, 0] = np.nan
    # The motion is small enough for the search for each row to converge, which its derivative takes for granted.
    camera = odd_camera(model).replace(
        near=0.5,
        distortion=None if distortion is None else np.float32(distortion),
        viewmat_end=odd_camera(model, angle=0.31).viewmat + np.float32(0.02 * np.eye(4, k=3)) if rolling else None,
    )
    options = RenderOptions(WIDTH, HEIGHT, 2, antialias=primitive == "gaussian", primitive=primitive)
    return options, (gaussians, augmented(camera)), np.arange(COUNT) != 5


def random_like(tree, *leading, seed=0):
    rng = np.random.default_rng(seed)
    return jax.tree.map(lambda leaf: rng.normal(size=(*leading, *leaf.shape)).astype(np.float32), tree)


@functools.cache
def plain_in_float64(name):
    """It leaves out the bad Gaussians, because a step would mend the zero quaternion."""
    options = problem(name)[0]
    active = np.arange(COUNT) >= BAD
    return jax.jit(lambda scene: plain_projector.project_arrays(options, *scene, active)[:3])


def differences(name, tangent):
    """The slopes of the splats, colours and depths along one tangent of the Gaussians and the camera."""

    def moved(step):
        scene = jax.tree.map(lambda leaf, d: np.float64(leaf) + step * np.float64(d), problem(name)[1], tangent)
        return [np.nan_to_num(result, neginf=0) for result in plain_in_float64(name)(scene)]

    with jax.enable_x64():
        return [(ahead - behind) / (2 * STEP) for ahead, behind in zip(moved(STEP), moved(-STEP), strict=True)]


def projector(implementation, name, autodiff):
    options, _, active = problem(name)
    plan = BACKENDS.choose(implementation, np.float32)
    return lambda scene: project_vjp.project(plan, options._replace(autodiff=autodiff), *scene, active)[:3]


def all_tangents(function, point, tangents):
    return jax.vmap(lambda tangent: jax.jvp(function, [point], [tangent])[1])(tangents)


def by_column(results):
    """Each column has its own magnitude."""
    splats, colors, depths = map(np.asarray, results)
    return [*np.moveaxis(splats, -1, 0), colors, depths]


def inner_product(a, b):
    return sum(np.sum(np.float64(x) * y) for x, y in zip(jax.tree.leaves(a), jax.tree.leaves(b), strict=True))


@pytest.mark.parametrize(("implementation", "name"), list(cases()))
def test_tangents_and_gradients(implementation, name):
    scene = problem(name)[1]
    tangents = random_like(scene, TANGENTS)
    forward, reverse = (projector(implementation, name, autodiff) for autodiff in ("forward", "reverse"))
    cotangents = random_like(jax.eval_shape(reverse, scene), seed=1)

    @jax.jit
    def derivatives(scene, tangents):
        return all_tangents(forward, scene, tangents), jax.vjp(reverse, scene)[1](cotangents)[0]

    found, gradients = jax.device_get(derivatives(scene, tangents))
    assert 0.2 < np.mean(found[2] != 0) < 0.97
    assert not any(each[:, :BAD].any() for each in found)
    for i in range(TANGENTS):
        tangent, result = jax.tree.map(lambda leaf, i=i: leaf[i], (tangents, found))
        assert_close(by_column(result), by_column(differences(name, tangent)))
        size = inner_product(*jax.tree.map(np.abs, (result, cotangents)))
        assert abs(inner_product(result, cotangents) - inner_product(tangent, gradients)) < 1e-5 * size

    still = jax.tree.map(np.zeros_like, scene)
    wanted = jax.tree.map(np.zeros_like, scene[1])
    for step, slopes in zip(jax.tree.leaves(still[1]), jax.tree.leaves(wanted), strict=True):
        for at in np.ndindex(step.shape):
            step[at] = 1
            slopes[at] = inner_product(differences(name, still), cotangents)
            step[at] = 0
    assert_close(gradients[1], wanted)


@pytest.mark.parametrize("implementation", ["native", pytest.param("cuda", marks=pytest.mark.slow)])
@pytest.mark.parametrize("field", ["sh", "quats", "viewmat"])
def test_only_what_moves_goes_through_one_call_of_each_kernel(implementation, field):
    scene = gaussians, camera = problem("pinhole")[1]

    def with_field(value, gaussians=gaussians, camera=camera):
        if field == "viewmat":
            return gaussians, camera.replace(viewmat=value)
        return gaussians.replace(**{field: value}), camera

    point = getattr(camera if field == "viewmat" else gaussians, field)
    tangents = random_like(point, 2, 3)
    forward = projector(implementation, "pinhole", "forward")
    run = jax.jit(jax.vmap(functools.partial(all_tangents, lambda value: forward(with_field(value))), (None, 0)))
    found = [each[1, 2] for each in run(point, tangents)]
    assert_close(found, differences("pinhole", with_field(tangents[1, 2], *jax.tree.map(np.zeros_like, scene))))

    program = run.lower(point, tangents).as_text()
    calls = [line for line in program.splitlines() if "custom_call" in line]
    assert len(calls) == 2
    assert "stablehlo.while" not in program
    assert (f"6x{COUNT}x9x3xf32" in calls[1]) == (field == "sh")
    assert (f"6x{COUNT}x6xf32" in calls[1]) == (field != "sh")
    assert (f"6x{COUNT}x3xf32" in calls[1]) == (field != "quats")


@pytest.mark.parametrize("implementation", ["native", pytest.param("cuda", marks=pytest.mark.slow)])
@pytest.mark.runs_once
def test_linearize_and_batches_of_cameras(implementation):
    gaussians, camera = problem("pinhole")[1]
    forward = projector(implementation, "pinhole", "forward")
    viewmats = camera.viewmat + 0.01 * random_like(camera.viewmat, 3)
    tangents = random_like(viewmats, 2, seed=1)

    def of_viewmat(viewmat):
        return forward((gaussians, camera.replace(viewmat=viewmat)))

    one = jax.jit(lambda viewmat, tangent: jax.jvp(of_viewmat, [viewmat], [tangent])[1])
    wanted = one(viewmats[2], tangents[1, 2])
    assert_close(jax.linearize(jax.jit(of_viewmat), viewmats[2])[1](tangents[1, 2]), wanted, 1e-6)
    inside = jax.jit(functools.partial(all_tangents, jax.vmap(of_viewmat)))(viewmats, tangents)
    assert_close([each[1, 2] for each in inside], wanted, 1e-5)
    outside = jax.jit(jax.vmap(functools.partial(all_tangents, of_viewmat), (0, 1)))(viewmats, tangents)
    assert_close([each[2, 1] for each in outside], wanted, 1e-5)


@pytest.mark.slow
def test_second_derivatives_in_forward_mode(native):
    gaussians, camera = problem("pinhole")[1]
    forward = projector("native", "pinhole", "forward")
    direction = random_like(gaussians.means)

    def along(step):
        return forward((gaussians.replace(means=gaussians.means + step * direction), camera))

    def in_float64(step):
        scene = jax.tree.map(np.float64, (gaussians, camera))
        scene[0].means[:] += step * np.float64(direction)
        with jax.enable_x64():
            results = plain_in_float64("pinhole")(scene)
        return [np.nan_to_num(result, neginf=0) for result in results]

    wanted = [(a - 2 * b + c) / 1e-10 for a, b, c in zip(*map(in_float64, (-1e-5, 0, 1e-5)), strict=True)]
    assert_close(jax.jit(jax.jacfwd(jax.jacfwd(along)))(jnp.float32(0))[:2], wanted[:2], 1e-3)


@pytest.mark.parametrize("model", ["pinhole", "fisheye", "ortho"])
def test_tangents_at_every_magnitude(native, model):
    gaussians, camera = test_magnitudes.swept_scene(model, 0)
    cotangent, units, slopes = test_magnitudes.differences(model, 0, True)
    options = RenderOptions(WIDTH, HEIGHT, 0, antialias=True, autodiff="forward")
    plan = BACKENDS.choose("native", np.float32)

    @jax.jit
    def splats_and_radii(tangent):
        results, found = jax.jvp(lambda g: project_vjp.project(plan, options, g, camera, None), [gaussians], [tangent])
        return found[0], results[-1]

    still = jax.tree.map(np.zeros_like, gaussians)
    for name, wanted in slopes.items():
        size = np.abs(wanted).max(axis=1) + test_magnitudes.SMALL
        for axis, unit in enumerate(np.eye(wanted.shape[1])):
            found, radii = jax.device_get(splats_and_radii(still.replace(**{name: np.float32(units[name] * unit)})))
            errors = ((np.float64(found) * cotangent).sum(axis=1) - wanted[:, axis]) / size
            np.testing.assert_allclose(errors[radii[:, 0] > 0], 0, atol=1e-3, err_msg=name)
