"""One small capture that all tests of whole runs share, and with it one compiled step."""

import functools
import tempfile

import jax
import numpy as np

import jaxgs
from jaxgs import train
from jaxgs.io import Dataset, View, pictures
from jaxgs.scene import framing
from jaxgs.train import sharding
from tests.io import captures

SIZE, VIEWS = 32, 16
OPTIONS = {"steps": 120, "max_gaussians": 300, "sh_degree": 1}
SHORT = {"steps": 300, "downscale": 8, "sh_degree": 1, "batch": 2}  # for real photos


def flags(options):
    return [word for name, value in options.items() for word in (f"--{name.replace('_', '-')}", str(value))]


FLAGS = flags(OPTIONS)


@functools.cache
def blobs():
    rng = np.random.default_rng(0)
    fields = rng.uniform(-1, 1, (60, 3)), rng.normal(size=(60, 4)), rng.uniform(0.06, 0.2, (60, 3))
    return jaxgs.Gaussians.from_activated(*fields, np.full(60, 0.9), rng.random((60, 3)))


@functools.cache
def dataset(size=SIZE):
    """Views of `blobs`, with points near most of them."""
    cameras = [
        jax.device_get(camera).replace(near=0.01, far=1e10)
        for elevation in (-10, 35)
        for camera in framing.orbit(blobs(), VIEWS // 2, width=size, height=size, elevation_degrees=elevation)
    ]
    photos = [pictures.to_uint8(jaxgs.render(blobs(), camera).image) for camera in cameras]
    views = tuple(View(f"{index:02}.png", *pair) for index, pair in enumerate(zip(cameras, photos, strict=True)))
    return Dataset(views, np.float64(blobs().means[:50]) + np.random.default_rng(1).normal(0, 0.05, (50, 3)))


def write(folder, scale=1.0, shift=(0, 0, 0)):
    """Writes the data set in coordinates x · scale + shift."""
    frames = []
    for name, camera, photo, _ in dataset().views:
        captures.save(folder / name, photo)
        frames.append(captures.frame(name, camera.viewmat))
        for row, offset in zip(frames[-1]["transform_matrix"], shift, strict=False):
            row[3] = row[3] * scale + offset
    captures.write_cloud(folder / "cloud.ply", dataset().points * scale + shift, np.full((50, 3), 128))
    captures.write_transforms(folder, frames, fl_x=float(camera.K[0, 0]), ply_file_path="cloud.ply")
    return folder


def start(options, devices=None):
    """The settings, the first state and the views of a run. The Gaussians are uneven, so every field has a gradient."""
    config, frame = options.config(options.max_gaussians, devices), train.Frame.of(dataset())
    scene = frame.enter_scene(blobs())
    scene = scene.replace(sh=np.random.default_rng(2).normal(0, 0.5, (60, 4, 3)).astype(np.float32))
    return config, train.init(config, scene, VIEWS), frame.enter(dataset()).views


def first_gradients(state):
    """What `kept_of` gives for the gradients of the first step, after which the moments are a fixed share of that."""
    _, mu, nu = sharding.to_host(state.model.optimizer[0])
    return jax.tree.map(lambda moment: moment[:60] / 0.1, mu), np.sqrt(nu.sh[:60] / (1 - train.Rates.beta2))


def kept_of(gradients):
    """Adam keeps the constant harmonic's gradient, and the larger of its size and the root mean square of all."""
    constant, root = gradients.sh[:, :1], np.sqrt(np.mean(gradients.sh**2, axis=1, keepdims=True))
    return gradients.replace(sh=constant), np.maximum(abs(constant), root)


def first_step(options, devices):
    """The loss and gradients of `train_step`."""
    config, state, views = start(options, devices)
    state, loss = train.train_step(config, state, train.Batches(views, config)[0])
    found = {"loss": np.asarray(loss), "gaussians": first_gradients(state)}
    if config.strategy.probes:
        found["screen_gradients"] = sharding.to_host(state.strategy.total)[:60]
    return found


def first_step_by_hand(options):
    """The same from `render` and `grad`, a view at a time."""
    config, state, views = start(options)
    batch, scene = train.Batches(views, config)[0], state.model.living()

    @jax.jit
    @functools.partial(jax.value_and_grad, argnums=(0, 1))
    def one(scene, probe, camera, photo):
        return train.photometric_loss(jaxgs.render(scene, camera, probe=probe).image, photo)

    shown = [views[index] for index in np.atleast_1d(batch.view)]
    each = [one(scene, np.zeros((60, 4)), view.camera, view.photo / np.float32(255)) for view in shown]
    loss, (gradients, probes) = jax.tree.map(lambda *all_views: np.stack(all_views), *each)
    of_penalty = jax.grad(lambda scene: config.strategy.penalty(train.Model(scene, np.ones(60, bool), None)))(scene)
    gradients = jax.tree.map(lambda a, b: a.mean(axis=0) + b, gradients, of_penalty)
    found = {"loss": loss.mean(), "gaussians": kept_of(gradients)}
    if config.strategy.probes:
        halves = probes[..., 2:] if config.strategy.absolute else probes[..., :2]
        found["screen_gradients"] = np.linalg.norm(halves * SIZE / 2, axis=2).sum(axis=0)
    return found


def assert_close(got, expected):
    for (path, a), b in zip(jax.tree.leaves_with_path(expected), jax.tree.leaves(got), strict=True):
        assert abs(a).max() > 0
        np.testing.assert_allclose(b, a, rtol=0, atol=2e-5 * abs(a).max(), err_msg=str(path))


def scores(run, folder):
    """The PSNR of a folder's scene on one device: over the run's held-out photos, and over all of them.

    Rounding alone moves the first by tenths of a decibel, as a few photos show what training hardly saw.
    """
    scene = run.frame.enter_scene(jaxgs.load(folder / "scene.ply"))
    groups = run.held_out.views, run.held_out.views + run.training.views
    return [train.summarize(train.evaluate(scene, views))["psnr"] for views in groups]


@functools.cache
def short_run_alone(photos):
    with tempfile.TemporaryDirectory() as folder:
        run = train.Run(photos, folder, **SHORT)
        run.train(checkpoint_every=1000)
        run.finish()
        return scores(run, run.folder)[1]
