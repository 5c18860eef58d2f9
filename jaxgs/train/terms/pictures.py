"""A view's final picture: the scene as the terms show it to that view, drawn, and then changed by the terms."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.sharding import Mesh
from numpy.typing import ArrayLike

from jaxgs.io import spill
from jaxgs.io.datasets import View
from jaxgs.scene import Gaussians
from jaxgs.scene.gaussians import drawn_as
from jaxgs.splatting import Rendering, render, render_sharded
from jaxgs.splatting.sharded import VIEWS
from jaxgs.train import sharding
from jaxgs.train.data.batches import Batch
from jaxgs.train.data.targets import Targets
from jaxgs.train.terms.interface import Parameters, Term


def held_out_batch(terms: Sequence[Term], view: View, background: ArrayLike) -> Batch:
    """A whole view for `held_out_picture`. Only the terms that change the picture are asked for their targets."""
    sources = {term.name: term.targets for term in terms if term.changes_picture}
    targets: dict[str, Any] = Targets([view], sources).cut(view, slice(None), slice(None)) if sources else {}
    arrays: tuple[Any, Any] = spill.in_memory(view.photo), np.asarray(background, np.float32)
    return Batch(-1, view.camera, *arrays, targets)


def held_out_picture(
    terms: Sequence[Term],
    parameters: Mapping[str, Parameters],
    gaussians: Gaussians,
    batch: Batch,
    active: Array | None = None,
    mesh: Mesh | None = None,
) -> Array:
    """What the model predicts for a view that has no parameters of its own. It is pure, and meant for `jax.jit`.

    Args:
        terms: The run's terms, which are static. With none, the result is the plain rendering.
        parameters: What they have learnt, as `State.parameters()` gives it. `Term.held_out` picks the view's row.
        gaussians: The scene, in the normalized frame. Rows past those of `per_gaussian` are padding.
        batch: The view, from `held_out_batch`.
        active: Which Gaussians to draw.
        mesh: The mesh that the Gaussians are split over, which is static.

    Returns:
        The `[H,W,3]` image, not clipped.
    """
    terms = [term for term in terms if term.changes_picture]
    own = {}
    for term in terms:
        shared, per_view, per_gaussian = parameters[term.name]
        own[term.name] = Parameters(shared, term.held_out(per_view), sharding.padded(per_gaussian, gaussians.count))
    rendering = render_view(terms, own, gaussians, batch, mesh, active=active)
    return final_image(terms, own, rendering, batch)


def render_view(
    terms: Sequence[Term],
    parameters: Mapping[str, Parameters],
    gaussians: Gaussians,
    batch: Batch,
    mesh: Mesh | None,
    probe: Array | None = None,
    **options: Any,
) -> Rendering:
    """Draws one view's scene, after each term's `scene`. `parameters` have that view's row of `per_view`."""
    for term in terms:
        gaussians = drawn_as(gaussians, term.scene(parameters[term.name], gaussians, batch))
    if mesh is None:
        return render(gaussians, batch.camera, background=batch.background, probe=probe, **options)
    cameras, probe = jax.tree.map(lambda array: jax.numpy.stack([array] * mesh.shape[VIEWS]), (batch.camera, probe))
    copies = render_sharded(gaussians, cameras, mesh, background=batch.background, probe=probe, **options)
    return jax.tree.map(lambda array: array[0], copies)


def final_image(
    terms: Sequence[Term], parameters: Mapping[str, Parameters], rendering: Rendering, batch: Batch
) -> Array:
    """The rendered image after each term's `image`. `parameters` have that view's row of `per_view`."""
    # A transparent photo is laid over the background as it is, so the terms see only what is in front of that.
    is_cut_out = terms and batch.photo.shape[2] == 4
    behind = (1 - rendering.alpha[..., None]) * batch.background[None, None] if is_cut_out else 0
    image = rendering.image - behind
    for term in terms:
        image = term.image(parameters[term.name]._replace(per_gaussian=None), image, batch)
    return image + behind
