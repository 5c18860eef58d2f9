"""The demo's training loop: plain optax on a `Gaussians`."""

from typing import Any

import jax
import numpy as np
from jax import Array

from jaxgs import Camera, Gaussians, extras, render

_RATES = {"means": 0.015, "quats": 0.03, "log_scales": 0.04, "opacity_logits": 0.08, "sh": 0.08}


def fit(gaussians: Gaussians, cameras: list[Camera], photos: list[Array], background: Any, steps: int) -> Gaussians:
    """Minimizes the L1 error of one view a step, with Adam and a rate for each field."""
    optax = extras.require("optax")
    schedule = optax.cosine_decay_schedule(1.0, steps, alpha=0.02)
    optimizer = optax.adam(schedule, b2=0.99, eps=1e-15)
    rates = gaussians.replace(**_RATES)

    def loss(gaussians: Gaussians, camera: Camera, photo: Array) -> Array:
        return abs(render(gaussians, camera, background=background).image - photo).mean()

    @jax.jit
    def step(gaussians: Gaussians, state: Any, camera: Camera, photo: Array) -> tuple[Gaussians, Any, Array]:
        error, grads = jax.value_and_grad(loss)(gaussians, camera, photo)
        updates, state = optimizer.update(grads, state)
        return jax.tree.map(lambda field, rate, update: field + rate * update, gaussians, rates, updates), state, error

    state = optimizer.init(gaussians)
    views = np.resize(np.random.default_rng(0).permutation(len(cameras)), steps)
    with extras.require("tqdm").tqdm(views, "Fitting", unit="step", mininterval=0.5) as progress:
        for view in progress:
            gaussians, state, error = step(gaussians, state, cameras[view], photos[view])
            progress.set_postfix_str(f"L1 {float(error):.4f}", refresh=False)
    return gaussians
