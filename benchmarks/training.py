"""Training: where a step's time goes, and how well known answers are recovered.

python -m benchmarks.training profile DATA RUN    a step from the last checkpoint of `jaxgs train DATA -o RUN`
python -m benchmarks.training retrain SCENE       from scratch, on 60 rendered views of a scene file
python -m benchmarks.training poses SCENE         the same, with every camera turned by a degree

The last two fail if they miss 30 dB on unseen views, or a mean error of 0.1 degrees.
"""

import argparse
import dataclasses
import sys
import time

import jax
import jax.numpy as jnp
import numpy as np
import optax
from scipy.spatial.transform import Rotation

import jaxgs
from benchmarks.timing import compile_timed, interleave, print_table
from jaxgs import train
from jaxgs.io import Dataset, View, pictures
from jaxgs.scene import framing
from jaxgs.train.data.frames import position

MIN_PSNR, MAX_DEGREES = 30, 0.1


def profile(data, folder):
    run = train.Run(data, folder, resume=True)
    config, state = run.config, run.state
    batch = jax.device_put(train.Batches(run.training.views, config)[config.steps])
    photo = train.over(batch.photo, jnp.zeros(3))
    optimizer = train.make_optimizer(config.steps, config.rates, state.views)

    def draw(model, camera, cotangent):
        def image(gaussians, probe):
            return jaxgs.render(gaussians, camera, background=batch.background, active=model.alive, probe=probe).image

        value, backward = jax.vjp(image, model.gaussians, jnp.zeros_like(model.gaussians.quats))
        return value, backward(cotangent)

    def descend(model, grads):
        updates, moments = optimizer.update(grads, model.optimizer)
        return train.Model(optax.apply_updates(model.gaussians, updates), model.alive, moments)

    def chained(function, first):
        """A call that gives `function` its own last result, which it may use up."""
        held = [jax.tree.map(jnp.copy, first)]

        def call():
            held[0] = function(held[0])
            return held[0]

        return call

    image, _ = jax.jit(draw)(state.model, batch.camera, photo)
    compare = jax.jit(jax.value_and_grad(train.photometric_loss))
    cotangent = compare(image, photo)[1]
    draw, descend = jax.jit(draw), jax.jit(descend, donate_argnums=0)
    grads = draw(state.model, batch.camera, cotangent)[1][0]
    ssim = {
        name: jax.jit(jax.value_and_grad(lambda x, y, name=name: train.ssim(x, y, implementation=name)))
        for name in (None, "xla")
    }
    np.testing.assert_allclose(ssim[None](image, photo)[0], ssim["xla"](image, photo)[0], atol=1e-5)
    jax.clear_caches()
    _, seconds = compile_timed(lambda state, batch: train.train_step(config, state, batch), state, batch)
    times = interleave(
        {
            "the whole step": chained(lambda state: train.train_step(config, state, batch)[0], state),
            "`render` and its backward pass": lambda: draw(state.model, batch.camera, cotangent),
            "the loss and its gradient": lambda: compare(image, photo),
            "the optimizer": chained(lambda model: descend(model, grads), state.model),
            "SSIM and its gradient": lambda: ssim[None](image, photo),
            'the same with `implementation="xla"`': lambda: ssim["xla"](image, photo),
        },
        rounds=25,
    )
    print_table(["Part", "ms"], times.items())
    print(
        f"\n{int(state.model.alive.sum()):,} Gaussians in {len(state.model.alive):,} slots, "
        f"{batch.camera.width} by {batch.camera.height}. The step compiles in {seconds:.1f} s."
    )


def photograph(scene, size):
    """60 views to train on from five rings, and 12 from between those, in a normalized frame."""
    rings = [(elevation, 12) for elevation in (-5, 12, 29, 46, 63)] + [(4, 4), (21, 4), (54, 4)]
    cameras = [
        camera
        for elevation, count in rings
        for camera in framing.orbit(
            scene, count, width=size, height=size, azimuth_degrees=3 * elevation, elevation_degrees=elevation
        )
    ]
    views = [
        View(str(index), jax.device_get(camera), pictures.to_uint8(jaxgs.render(scene, camera).image))
        for index, camera in enumerate(cameras)
    ]
    dataset = Dataset(tuple(views), test_names=frozenset(view.name for view in views[60:]))
    return train.Frame.of(dataset).enter(dataset).split()


def fitted(dataset, options):
    config = options.config(training=dataset)
    state = train.init(config, train.initial_gaussians(dataset, config.strategy.budget), len(dataset.views))
    for state, _ in train.fit(config, state, dataset.views):  # noqa: B007, B020
        pass
    return state


def retrain(training, unseen, options):
    scene = fitted(training, options).model.living()
    scores = train.summarize(train.evaluate(scene, unseen.views))
    print(f"{scores['psnr']:.2f} dB and SSIM {scores['ssim']:.4f} on unseen views, with {scene.count:,} Gaussians")
    return None if scores["psnr"] >= MIN_PSNR else f"missed {MIN_PSNR} dB"


def pose_errors(cameras, truth):
    """Each camera's error in degrees and in viewing distances, after the similarity that photos cannot tell."""
    found, true = (Rotation.from_matrix([camera.viewmat[:3, :3] for camera in group]) for group in (cameras, truth))
    turn = (true.inv() * found).mean()
    here, there = (np.array([position(camera) for camera in group]) for group in (cameras, truth))
    here, there = turn.apply(here - here.mean(axis=0)), there - there.mean(axis=0)
    here *= np.sum(here * there) / np.sum(here**2)
    return np.degrees((true.inv() * found * turn.inv()).magnitude()), np.linalg.norm(here - there, axis=1)


def poses(training, options, degrees, shift):
    truth = [view.camera for view in training.views]
    twists = np.random.default_rng(0).normal(size=(len(truth), 2, 3))
    twists *= np.radians(degrees) / np.linalg.norm(twists, axis=2, keepdims=True)
    twists[:, 0] *= shift
    shaken = [jax.device_get(camera.retract(twist.ravel())) for camera, twist in zip(truth, twists, strict=True)]
    views = tuple(view._replace(camera=camera) for view, camera in zip(training.views, shaken, strict=True))
    state = fitted(training.replace(views=views), dataclasses.replace(options, refine_poses=True))
    refined = [camera.retract(twist) for camera, twist in zip(shaken, state.poses.corrections, strict=True)]
    rows = []
    for name, cameras in (("before", shaken), ("after", refined)):
        angles, shifts = pose_errors(cameras, truth)
        rows.append([name, angles.mean(), angles.max(), 100 * shifts.mean()])
    print_table(["", "Mean error, degrees", "Largest", "Mean shift, % of the viewing distance"], rows)
    return None if angles.mean() <= MAX_DEGREES else f"missed a mean error of {MAX_DEGREES} degrees"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("task", choices=["profile", "retrain", "poses"])
    parser.add_argument("paths", nargs="+")
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--size", type=int, default=256)
    parser.add_argument("--strategy", default=train.Options.strategy)
    parser.add_argument("--degrees", type=float, default=1.0, help="how far each camera is turned")
    parser.add_argument("--shift", action="store_true", help="also move each by 1.7%% of its distance for each degree")
    arguments = parser.parse_args()
    if arguments.task == "profile":
        return profile(*arguments.paths)
    options = train.Options(steps=arguments.steps, strategy=arguments.strategy)
    training, unseen = photograph(jaxgs.load(*arguments.paths), arguments.size)
    start = time.perf_counter()
    if arguments.task == "retrain":
        miss = retrain(training, unseen, options)
    else:
        miss = poses(training, options, arguments.degrees, arguments.shift)
    print(f"{time.perf_counter() - start:.0f} s")
    return miss


if __name__ == "__main__":
    sys.exit(main())
