"""The rules of `render`: its options, its gradients, and what it culls."""

import jax
import numpy as np
import pytest
from jax.test_util import check_grads

import jaxgs
from jaxgs.scene.gaussians import ARRAYS
from tests.present import GPU_KERNEL
from tests.splatting.scenes import (
    END_TO_END,
    HEIGHT,
    WIDTH,
    all_arguments,
    assert_close,
    odd_camera,
    random_gaussians,
    render_and_grad,
    weighted_sum,
)

EVERYONE = np.ones(40, bool)


@pytest.mark.parametrize("implementation", END_TO_END)
@pytest.mark.quick_in_the_emulator
def test_matches_reference(implementation):
    arguments = all_arguments()
    got, wanted = (render_and_grad(name)(arguments, EVERYONE) for name in (implementation, "reference"))
    assert_close(got, wanted)
    assert all(np.asarray(leaf).any() for leaf in jax.tree.leaves(got))


@pytest.mark.parametrize(("model", "antialias"), [("pinhole", False), ("fisheye", True), ("ortho", True)])
@pytest.mark.slow_for("fisheye", "ortho")
def test_finite_differences(x64, model, antialias):
    gaussians = random_gaussians(6, degree=2, dtype=np.float64)
    gaussians.means[0] = 2.2, 0.3, 0.4  # outside the image, where the pinhole Jacobian is clamped
    gaussians.log_scales[0] = 0
    arguments = all_arguments(gaussians, odd_camera(model, 13, 9, dtype=np.float64))
    arguments["background"] = np.random.default_rng(0).uniform(size=(9, 13, 3))
    del arguments["probe"]

    @jax.jit
    def loss_and_grad(arguments):
        def loss(arguments):
            out = jaxgs.render(**arguments, antialias=antialias, alpha_min=0, transmittance_min=0, implementation="xla")
            return weighted_sum((out.image, out.alpha, out.depth, out.features))

        return jax.value_and_grad(loss)(arguments)

    # One compiled program serves the values and the gradients of every check.
    loss = jax.custom_vjp(lambda arguments: loss_and_grad(arguments)[0])
    loss.defvjp(loss_and_grad, lambda gradient, scale: (jax.tree.map(lambda leaf: scale * leaf, gradient),))
    leaves, tree = jax.tree.flatten(arguments)
    assert len(leaves) == 9
    for i, leaf in enumerate(leaves):

        def of_one(leaf, i=i):
            return loss(tree.unflatten([*leaves[:i], leaf, *leaves[i + 1 :]]))

        check_grads(of_one, (leaf,), order=1, modes=["rev"], eps=1e-6, atol=1e-6, rtol=1e-6)


def test_one_gaussian_by_hand():
    """Two units away at a focal length of 10, a scale of 0.4 is 2 pixels."""
    gaussians = jaxgs.Gaussians.from_activated([[0, 0, 2]], [[1, 0, 0, 0]], [[0.4] * 3], [0.8], [[1.5, 0.5, -1]])
    gaussians = gaussians.replace(sh=np.pad(gaussians.sh, ((0, 0), (0, 3), (0, 0)), constant_values=1))
    camera = jaxgs.Camera(np.eye(4), np.array([[10, 0, 8], [0, 10, 6], [0, 0, 1]]), 16, 12)
    out = jaxgs.render(gaussians, camera, background=(0, 0, 1), sh_degree=0, antialias=True, implementation="reference")

    y, x = np.mgrid[:12, :16] + 0.5
    opacity = 0.8 * 4 / 4.3
    alpha = opacity * np.exp(-0.5 * ((x - 8) ** 2 + (y - 6) ** 2) / 4.3)
    alpha[alpha < 1 / 255] = 0
    radii = np.full((1, 2), np.sqrt(2 * np.log(255 * opacity) * 4.3))
    image = np.dstack([1.5 * alpha, 0.5 * alpha, 1 - alpha])
    assert_close(out, jaxgs.Rendering(image, alpha, 2.0 * (alpha > 0), None, radii), 1e-6)


def test_the_probe_is_the_gradient_of_screen_positions():
    """Moving the principal point moves every Gaussian on the screen alike."""
    arguments = all_arguments(random_gaussians().replace(means=0.5 * random_gaussians().means))
    out, gradients = render_and_grad("xla")(arguments, EVERYONE)
    probe = np.asarray(gradients["probe"])
    np.testing.assert_allclose(probe[:, :2].sum(axis=0), gradients["camera"].K[:2, 2], rtol=1e-4)
    assert (probe[:, 2:] >= np.abs(probe[:, :2])).all()
    moved, _ = render_and_grad("xla")({**arguments, "probe": arguments["probe"] + 1}, EVERYONE)
    np.testing.assert_array_equal(moved.image, out.image)


def bad_values():
    fields = list(ARRAYS)
    for field in [*fields, "features"]:
        for value in (np.nan, np.inf, -np.inf):
            if (field, value) not in [("opacity_logits", np.inf), ("log_scales", -np.inf)]:
                yield field, value, False
    yield "quats", 0.0, True
    yield "log_scales", 100.0, False  # the scale overflows
    yield "log_scales", 40.0, True  # the determinant overflows
    yield "means", 3e38, False


@pytest.mark.parametrize("implementation", [*END_TO_END, "reference"])
def test_a_bad_value_culls_its_gaussian_and_changes_nothing_else(implementation):
    run, victim = render_and_grad(implementation), 7
    assert run(all_arguments(), EVERYONE)[0].radii[victim].all()
    wanted = jax.device_get(run(all_arguments(), np.arange(40) != victim))
    for leaf in jax.tree.leaves((wanted[0].radii, *map(wanted[1].get, ("gaussians", "features", "probe")))):
        assert not leaf[victim].any()

    for field, value, whole_row in bad_values():
        arguments = all_arguments()
        array = arguments[field] if field == "features" else getattr(arguments["gaussians"], field)
        row = array.reshape(40, -1)[victim]
        good = row.copy()
        for slot in [slice(None)] if whole_row else range(len(row)):
            row[:] = good
            row[slot] = value
            assert_close(jax.device_get(run(arguments, EVERYONE)), wanted, 1e-6)


@pytest.mark.parametrize("implementation", [*END_TO_END, "reference"])
def test_finite_harmonics_whose_colour_overflows_are_culled(implementation):
    arguments = all_arguments()
    x, y, z = np.sign(arguments["gaussians"].means[7] - np.asarray(arguments["camera"].position))
    wanted = jax.device_get(render_and_grad(implementation)(arguments, np.arange(40) != 7))
    arguments["gaussians"].means[7] = arguments["camera"].position + 2 * np.float32([x, y, z])
    arguments["gaussians"].log_scales[7] = 0
    assert render_and_grad(implementation)(arguments, EVERYONE)[0].radii[7].all()
    arguments["gaussians"].sh[7] = 3.3e38 * np.float32([[1], [-y], [z], [-x]])
    assert_close(jax.device_get(render_and_grad(implementation)(arguments, EVERYONE)), wanted, 1e-6)


@pytest.mark.parametrize("implementation", [*END_TO_END, "reference"])
def test_black_has_the_gradient_of_dark_grey_however_it_was_rounded(implementation):
    def gradient(constant_harmonic):
        arguments = all_arguments()
        arguments["gaussians"].sh[:, 0], arguments["gaussians"].sh[:, 1:] = constant_harmonic, 0
        return render_and_grad(implementation)(arguments, EVERYONE)[1]["gaussians"].sh

    black, points = -np.sqrt(np.pi), random_gaussians().means
    made = [jaxgs.Gaussians.from_points(points, np.zeros((40, 3), kind)).sh[:, 0] for kind in ("u1", "f2", "f4", "f8")]
    for value in (*made, black, np.float16(black), float(jax.numpy.bfloat16(black)), -0.5 / 0.28209):
        assert_close(gradient(value), gradient(black + 0.1), 1e-6)
    assert not gradient(black - 0.002).any()


@pytest.mark.parametrize("implementation", END_TO_END)
def test_extreme_values_that_are_valid(implementation):
    extreme, ordinary = all_arguments(), all_arguments()
    for arguments, logit, log_scale in ((extreme, np.inf, -np.inf), (ordinary, 30, -30)):
        arguments["gaussians"].opacity_logits[:10] = logit
        arguments["gaussians"].log_scales[5:15, 0] = log_scale
    extreme["gaussians"].quats[::2] *= 2.0**80
    extreme["gaussians"].quats[1::2] *= 2.0**-80
    (got, gradients), (wanted, _) = (render_and_grad(implementation)(case, EVERYONE) for case in (extreme, ordinary))
    assert_close(got, wanted, 1e-6)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(gradients))


@pytest.mark.parametrize("implementation", [*END_TO_END, "reference"])
def test_nothing_to_draw_gives_the_background(implementation):
    behind = random_gaussians().replace(means=np.full((40, 3), -9, np.float32))
    for gaussians in (behind, random_gaussians(0)):
        arguments = all_arguments(gaussians)
        out, gradients = render_and_grad(implementation)(arguments, EVERYONE[: gaussians.count])
        np.testing.assert_array_equal(out.image, np.broadcast_to(arguments["background"], (HEIGHT, WIDTH, 3)))
        del gradients["background"]
        for leaf in jax.tree.leaves((out.alpha, out.depth, out.features, out.radii, gradients)):
            assert not np.asarray(leaf).any()


def test_the_orthographic_camera_shades_along_its_axis():
    """Every Gaussian has the same coefficients, so all must have the same colour."""
    gaussians, camera = random_gaussians(), odd_camera("ortho")
    gaussians.sh[:] = gaussians.sh[0]
    out = jaxgs.render(gaussians, camera, implementation="reference")
    color = np.maximum(0.5 + jaxgs.spherical_harmonics(gaussians.sh[:1], camera.viewmat[2:3, :3]), 0)
    assert_close(out.image, np.asarray(out.alpha)[..., None] * color, 1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"gaussians": random_gaussians().replace(quats=np.ones((40, 3)))},
            r"quats .* \[N, 4\] with N = 40 as in means",
        ),
        ({"gaussians": random_gaussians().replace(opacity_logits=np.ones((40, 1)))}, "opacity_logits must have shape"),
        ({"gaussians": random_gaussians().replace(sh=np.ones((40, 5, 3)))}, "sh must have K = 1, 4, 9, 16 or 25"),
        ({"gaussians": np.ones((40, 3))}, "gaussians must be a jaxgs.Gaussians"),
        ({"camera": odd_camera().replace(viewmat=np.ones((2, 4, 4)))}, "viewmat must have shape"),
        ({"camera": odd_camera().replace(K=np.eye(4))}, "K must have shape"),
        ({"camera": odd_camera(width=10**6)}, "width must be from 1 to"),
        ({"background": np.ones((WIDTH, HEIGHT, 3))}, r"background must have shape \[3\] or \[21, 37, 3\]"),
        ({"features": np.ones((39, 2))}, "features must have shape"),
        ({"active": np.ones(40)}, "active must be a boolean mask"),
        ({"active": np.ones(41, bool)}, "active must have shape"),
        ({"probe": np.zeros((40, 2))}, "probe must have shape"),
        ({"sh_degree": 2}, "sh_degree must be from 0 to 1"),
        ({"antialias": "no"}, "antialias must be a static True or False"),
        ({"alpha_min": -1}, "alpha_min must be at least 0"),
        ({"transmittance_min": np.nan}, "transmittance_min must be at least 0"),
        ({"capacity": 0}, "capacity must be from 1 to"),
        ({"capacity": 1e6}, "capacity must be a static integer"),
        ({"implementation": "vulkan"}, "implementation must be one of"),
        ({"autodiff": "both"}, "autodiff must be one of"),
        ({"autodiff": "forward", "implementation": GPU_KERNEL}, 'lacks autodiff="forward"; use one of cuda, '),
        ({"autodiff": "forward", "probe": np.zeros((40, 4))}, 'probe .* needs autodiff="reverse"'),
    ],
)
def test_errors_name_the_argument(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        jaxgs.render(**{"gaussians": random_gaussians(), "camera": odd_camera(), **options})


def test_a_named_implementation_never_turns_into_another(x64):
    with pytest.raises(ValueError, match='float32 only, got float64; use implementation="xla"'):
        jaxgs.render(random_gaussians(dtype=np.float64), odd_camera(), implementation=GPU_KERNEL)
    with pytest.raises(ValueError, match='"reference" takes at most'):
        jaxgs.render(random_gaussians(), odd_camera(width=2**14, height=2**14), implementation="reference")


def test_a_kernel_for_other_hardware_raises():
    traced = jax.jit(lambda g: jaxgs.render(g, odd_camera(), implementation=GPU_KERNEL).image).trace(random_gaussians())
    with pytest.raises(ValueError, match=f'"{GPU_KERNEL}" cannot run on tpu; use implementation="xla"'):
        traced.lower(lowering_platforms=("tpu",))


@pytest.mark.slow
def test_a_nan_position_spares_the_camera_through_the_stages():
    g = random_gaussians()
    g.means[0] = np.nan

    def loss(camera):
        projection = jaxgs.project(g.means, g.quats, g.scales, g.opacities, camera)
        colors = jaxgs.spherical_harmonics(g.sh, g.means - camera.position[None])
        return jaxgs.rasterize(projection, colors, WIDTH, HEIGHT)[0].sum()

    assert np.isfinite(jax.jit(jax.grad(loss))(odd_camera()).viewmat).all()
