"""The renderer's derivatives and other ways of calling it, each as a multiple of a plain call, beside its target."""

import functools
from typing import NamedTuple, get_args

import jax
import jax.numpy as jnp
import numpy as np

import jaxgs
from benchmarks import render, timing
from benchmarks.wide.settings import SIZES, scene_of
from jaxgs.scene.gaussians import Primitive


class Row(NamedTuple):
    """A call is a tuple of a function and its arguments."""

    name: str
    call: tuple
    plain: tuple
    target: float | None  # the most times as long as `plain` that `call` should take


def image(scene, camera, **options):
    return jaxgs.render(scene, camera, **options).image


def image_at(pixels, scene, camera, **options):
    return image(scene, camera, pixels=pixels, **options)


def image_by_stages(scene, camera):
    projection = jaxgs.project(scene.means, scene.quats, scene.scales, scene.opacities, camera)
    colors = jnp.maximum(0.5 + jaxgs.spherical_harmonics(scene.sh, scene.means - camera.position[None]), 0)
    return jaxgs.rasterize(projection, colors, camera.width, camera.height)[0]


def features_of(features, scene, camera):
    return jaxgs.render(scene, camera, features=features).features


def feature_loss(features, scene, camera):
    return (features_of(features, scene, camera) ** 2).mean()


def gradient_of(draw, argument=0, **options):
    """The gradient of the mean of what `draw` gives, in one of its arguments."""
    return jax.grad(lambda *arguments: draw(*arguments, **options).mean(), argument)


def scene_jvp(scene, camera):
    return jax.jvp(lambda scene: image(scene, camera, autodiff="forward"), (scene,), (scene,))[1]


def pose_jacobian(twist, scene, camera):
    return jax.jacfwd(lambda twist: image(scene, camera.retract(twist), autodiff="forward"))(twist)


def usual_rows(scene, camera):
    """Each is measured against a plain render."""
    plain = image, scene, camera
    of_colors = gradient_of(lambda sh, scene, camera: image(scene.replace(sh=sh), camera))
    yield Row("the scene's gradient", (gradient_of(image), scene, camera), plain, None)
    yield Row("the gradient of the colours alone", (of_colors, scene.sh, scene, camera), plain, 1.7)
    yield Row("`jvp` of the scene", (scene_jvp, scene, camera), plain, 2.5)
    yield Row("the Jacobian in the pose", (pose_jacobian, jnp.zeros(6), scene, camera), plain, 6)
    for channels, forward_target, backward_target in ((64, 4, 10), (256, 14, 35)):
        arguments = jnp.ones((scene.count, channels)), scene, camera
        yield Row(f"{channels} channels", (features_of, *arguments), plain, forward_target)
        with_gradients = jax.grad(feature_loss, (0, 1)), *arguments
        yield Row(f"{channels} channels, with all gradients", with_gradients, plain, backward_target)
    views = jax.vmap(camera.resized(64, 42).retract)(0.05 * jax.random.normal(jax.random.key(0), (64, 6)))
    yield Row("64 views of 64×42", (jax.vmap(image, (None, 0)), scene, views), plain, 20)


def large_rows(scene, camera):
    """Each is measured against the plain call that its name gives."""
    job = scene, camera
    yield Row("large: the three stages, to `render`", (image_by_stages, *job), (image, *job), 1.2)
    gradients = (gradient_of(image_by_stages), *job), (gradient_of(image), *job)
    yield Row("large: the three stages' gradient, to `render`'s", *gradients, None)
    pinhole = gradient_of(image, 1), *job
    distorted = gradient_of(image, 1), scene, camera.replace(distortion=np.float32([0.01, 0]))
    yield Row("large: a distorted camera's gradient, to a pinhole's", distorted, pinhole, 1.2)
    with_surfels = gradient_of(image, 1, primitive="surfel"), *job
    yield Row("large: a camera's gradient with surfels, to one with Gaussians", with_surfels, pinhole, 1.2)


def ray_rows(prefix, scene, camera):
    """Ray Gaussians are measured against the same call with plain ones."""
    for lens in ("pinhole", "fisheye"):
        job = scene, camera.replace(model=lens)
        name = f"{prefix}ray Gaussians through a {lens}"
        yield Row(name, (functools.partial(image, primitive="ray_gaussian"), *job), (image, *job), 2)
        gradients = (gradient_of(image, primitive="ray_gaussian"), *job), (gradient_of(image), *job)
        yield Row(f"{name}, with the scene's gradient", *gradients, 2)


def lens_rows(scene, camera):
    """The same through lenses that bend much. They see more Gaussians that are near, and so large."""

    def through(model, focal, **more):
        K = np.float32([[focal[0], 0, camera.width / 2], [0, focal[1], camera.height / 2], [0, 0, 1]])
        return jax.device_put(camera.replace(model=model, K=K, **more))

    wide, round_ = [0.45 * camera.width] * 2, [camera.height / np.radians(200)] * 2
    lenses = {
        "a wide lens with strong distortion": through("pinhole", wide, distortion=np.float32([-0.28, 0.074, 2e-4, 0])),
        "a distorted circular fisheye": through("fisheye", round_, distortion=np.float32([0.02, -0.005])),
        "a panorama": through("equirect", [camera.width / (2 * np.pi), camera.height / np.pi]),
        "a rolling shutter": camera.replace(viewmat_end=camera.retract(jnp.full(6, 0.01)).viewmat),
    }
    for name, lens in lenses.items():
        along_rays = functools.partial(image, primitive="ray_gaussian"), scene, lens
        yield Row(f"ray Gaussians through {name}", along_rays, (image, scene, lens), 2)


def pixel_rows(prefix, scene, camera):
    """A hundredth of the pixels is measured against the whole image, with the same primitive."""
    size = np.float32([camera.width, camera.height])
    count = camera.width * camera.height // 100
    anywhere = np.random.default_rng(0).random((count, 2), np.float32)
    beams = np.stack([anywhere[:, 0], (np.arange(count, dtype="f") % 32 + 0.5) / 32], axis=1)
    for primitive in get_args(Primitive):
        whole = functools.partial(image, primitive=primitive), scene, camera
        for spread, fractions in (("at random", anywhere), ("in 32 rows", beams)):
            listed = functools.partial(image_at, primitive=primitive), jnp.asarray(fractions * size), scene, camera
            yield Row(f"{prefix}1% of the pixels {spread}, `{primitive}`", listed, whole, 0.33)


def all_rows(settings):
    if settings.sizes == [SIZES["tiny"]]:
        usual = large = scene_of(SIZES["tiny"])
        full_size = SIZES["tiny"].width, SIZES["tiny"].height
    else:
        usual = render.make_job(render.Options(settings.scene, settings.camera))[:2]
        large = render.make_job(render.Options(settings.large_scene, count=None if settings.large_scene else 500_000))
        full_size = 1920, 1080
    usual, large = jax.device_put((usual, large[:2]))
    rows = [*usual_rows(*usual), *large_rows(*large), *lens_rows(*usual)]
    for prefix, (scene, camera) in (("", usual), ("large: ", large)):
        rows += [*ray_rows(prefix, scene, camera), *pixel_rows(prefix, scene, camera.resized(*full_size))]
    return rows


def measure(settings, row):
    call, seconds = settings.compile(*row.call)
    function, *arguments = row.plain
    # A large call frees its memory after it returns, which without a pause would slow the plain call.
    ms = settings.interleave({"call": call, "plain": functools.partial(jax.jit(function), *arguments)}, pause=0.05)
    ratio = ms["call"] / ms["plain"]
    verdict = ["", ""] if row.target is None else [row.target, "yes" if ratio <= row.target else "no"]
    return [row.name, ms["call"], ms["plain"], ratio, *verdict, seconds]


def run(settings):
    header = ["Call", "ms", "The plain call, ms", "Ratio", "Target", "Met", "Compile, s"]
    timing.print_table(header, (measure(settings, row) for row in all_rows(settings) if settings.wants(row.name)))
