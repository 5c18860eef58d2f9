"""Programs for the compile check that train: a million Gaussians on a GPU, and 20 million on a slice of TPUs."""

import dataclasses
import functools

import jax
import numpy as np

import jaxgs
from jaxgs import train
from jaxgs.splatting import make_mesh
from jaxgs.train import sharding
from tests.compile.rendering import LARGE, SMALL, shaped

COUNT, WIDTH, HEIGHT = 20_000_000, 1920, 1080
PROGRAMS = ("step", "densify")


def step(strategy=train.Classic, refine_poses=False, small=False, views=1, implementation=None):
    """A whole step on one device, and the shapes of its arguments, as a `Case` builds them."""
    count, width, height = SMALL if small else LARGE
    config = train.Config(
        strategy(30_000, count), refine_poses=refine_poses, batch=views, implementation=implementation
    )
    cameras = jaxgs.Camera(shaped(views, 4, 4), shaped(views, 3, 3), width, height)
    photos = shaped(views, height, width, 3, dtype=np.uint8)
    batch = train.Batch(shaped(views, dtype=np.int32), cameras, photos, shaped(views, 3))
    return functools.partial(train.train_step, config), (_state(config, count, count), batch)


def _state(config, count, slots):
    scene = jaxgs.Gaussians(*(shaped(count, *shape) for shape in ((3,), (4,), (3,), (), (16, 3))))
    return jax.eval_shape(lambda scene: train.init(config, scene, 100, slots), scene)


def lower(program, devices, count=COUNT):
    """The step or the densification, with spherical harmonics of degree 3 and a view for each device."""
    views, mesh = len(devices), make_mesh(devices, len(devices))
    slots = sharding.rounded(count, mesh)
    config = train.Config(train.Classic(30_000, count), batch=views)
    state = _state(config, count, slots)

    def placed(array, sharding):
        return jax.ShapeDtypeStruct(array.shape, array.dtype, sharding=sharding)

    state, config = (
        jax.tree.map(placed, state, train.state_shardings(state, mesh)),
        dataclasses.replace(config, mesh=mesh),
    )
    if program == "densify":
        return train.step._update.lower(config, state)
    cameras = jaxgs.Camera(shaped(views, 4, 4), shaped(views, 3, 3), WIDTH, HEIGHT)
    batch = train.Batch(shaped(views, dtype=np.int32), cameras, None, shaped(views, 3))
    batch = jax.tree.map(lambda array: placed(array, jax.NamedSharding(mesh, jax.P())), batch)
    photo = placed(shaped(views, HEIGHT, WIDTH, 3, dtype=np.uint8), jax.NamedSharding(mesh, jax.P("views")))
    return train.train_step.lower(config, state, batch._replace(photo=photo))
