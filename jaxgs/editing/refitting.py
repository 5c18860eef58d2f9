"""Training what is left of a scene on pictures of the whole, so that no photo is needed."""

import collections
from collections.abc import Sequence

import jax
import numpy as np

from jaxgs import train
from jaxgs.io import Dataset, View, pictures
from jaxgs.scene import Camera, Gaussians
from jaxgs.splatting import render
from jaxgs.train.data.frames import thinned

_MOST_VIEWS = 200  # all their pictures are in memory
_STEPS_A_VIEW = 5
_FEWEST_STEPS = 150
# Lower than in training, as the scene is nearly right; and all harmonics learn from the start.
_RATES = train.Rates(
    3e-5, 1e-3, 4e-3, 1e-2, 6e-4, 3e-5, final=0.1, sh_degree_interval=1, final_means=0.02, cooldown=0, beta2=0.99
)


def refitted(part: Gaussians, whole: Gaussians, cameras: Sequence[Camera]) -> Gaussians:
    """`part` after a short training on the pictures that the cameras take of `whole`."""
    views = []
    for number, camera in enumerate(thinned(list(cameras), _MOST_VIEWS)):
        drawn = render(whole, camera)
        alpha = np.asarray(drawn.alpha)[..., None]
        rgba = np.dstack([np.asarray(drawn.image) / np.maximum(alpha, 1e-6), alpha])
        photo = pictures.to_uint8(np.clip(rgba, 0, 1))
        views.append(View(f"camera {number}", jax.device_get(camera), photo))
    dataset = Dataset(tuple(views), np.asarray(part.means, np.float64), primitive=part.primitive)
    frame = train.Frame.of(dataset)
    views = [
        view._replace(camera=view.camera.replace(near=view.camera.near / frame.unit, far=view.camera.far / frame.unit))
        for view in frame.enter(dataset).views
    ]
    without_densifying = train.Classic(
        max(_FEWEST_STEPS, _STEPS_A_VIEW * len(views)), part.count, stop=0, opacity_decay=0
    )
    config = train.Config(without_densifying, _RATES, coarse=0)
    start = train.init(config, frame.enter_scene(jax.device_get(part)), len(views), part.count)
    ((state, _),) = collections.deque(train.fit(config, start, views, train.loop.LAG), maxlen=1)
    return frame.leave_scene(state.model.living())
