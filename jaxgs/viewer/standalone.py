"""A scene as one web page that needs no server and no network. viser's WebGL renderer draws it, with our shaders."""

from __future__ import annotations

import math

import jax
import numpy as np

from jaxgs.editing import lower_degree
from jaxgs.io import pictures
from jaxgs.scene import Gaussians, harmonics
from jaxgs.scene.gaussians import is_drawable
from jaxgs.viewer import page, shaders, texts
from jaxgs.viewer.access import GuardedServer
from jaxgs.viewer.stage import Pose, Stage

LOSS = "keeps one colour for each Gaussian, rounds its values, and is only for looking at: jaxgs cannot read it back"

# Scales are stored as float16. With this many units to a viewing distance, that holds
# those from a millionth of the distance to 600 times it.
_UNITS = 100.0
_LARGEST_SCALE = 60_000.0
# viser sorts by depths of 16 bits, so a distant sky would leave few of them for the subject.
_REACH = 10.0  # in radii of the subject or viewing distances, whichever is more
_FITTING_VIEWS = 24  # the colours are fitted to so many views
_FITTING_SIDE = 256  # the pixels along a side of each
_NARROW = 0.5  # a phone's width over its height

_HEAD = """
<style>
/* viser fades in over several frames, which takes long for a large scene on a slow machine. */
canvas {{ opacity: 1 !important; }}
</style>
<script>
// In a page from a file, Chromium silently fails to start a module worker from a blob, and the Gaussians stay unsorted.
// After an error, viser starts its worker from a data address, which works.
window.Worker = class extends Worker {{
  constructor(address, options) {{
    if (/^blob:(null|file)/.test(address)) throw new Error("a page from a file cannot start this worker");
    super(address, options);
  }}
}};

// A tall window needs a wider field of view. viser reads it from the address, which a notebook's frame does not have.
try {{
  const address = new URL(location.href);
  const slope = {half_width} * innerHeight / innerWidth;
  address.searchParams.delete("initialCameraFov");
  if (slope > {half_height}) address.searchParams.set("initialCameraFov", (2 * Math.atan(slope)).toFixed(5));
  history.replaceState(null, "", address);
}} catch {{}}
</script>
"""
_CAPTION = """
<div style="position: fixed; left: 0; bottom: 0; z-index: 1; padding-top: 0.3em; pointer-events: none;
  font-family: sans-serif; color: #ddd; background: #000a">{}</div>
"""


def as_html(stage: Stage) -> str:
    """The stage's latest state, which opens at its first view."""
    splats = _splats(stage)
    server = GuardedServer("127.0.0.1", 0)  # viser writes a page only from a running server
    try:
        stage.set_start(server.viser)
        scene = server.viser.scene
        scene.set_background_image(pictures.to_uint8(np.tile(stage.background, (2, 2, 1))), "png")
        scene.add_gaussian_splats("/scene", *splats, scale=1 / _UNITS)
        html = scene.as_html(dark_mode=True)
    finally:
        server.stop()

    square, narrow = stage.start(1.0, stage.up), stage.start(_NARROW, stage.up)
    half_height = math.tan(square.fov / 2)
    half_width = half_height * _NARROW * _height_seen(narrow) / _height_seen(square)
    lines = [texts.paragraph(stage.name, bold=True), texts.paragraph(texts.HINT)]
    if stage.up_is_guess:
        lines.append(texts.paragraph("Which way is up is a guess."))
    head = _HEAD.format(half_width=half_width, half_height=half_height) + shaders.script(stage.content.gaussians)
    return page.extended(html, stage.name, head, _CAPTION.format("".join(lines)))


def _height_seen(pose: Pose) -> float:
    return 2 * math.tan(pose.fov / 2) * float(np.linalg.norm(pose.eye - pose.target))


def _splats(stage: Stage) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Centres, shapes, colours and opacities, in `_UNITS` to a unit of the browser."""
    gaussians = _with_one_colour(stage)
    centres = stage.to_browser(np.asarray(gaussians.means, np.float64))

    # What is beyond reach moves nearer and shrinks. From the subject it looks the same, and keeps its order.
    reach = _REACH * max(1.0, np.linalg.norm(stage.subject.offsets, axis=1).max() / stage.unit)
    nearness = reach / np.maximum(np.linalg.norm(centres, axis=1, keepdims=True), reach)
    factors = _UNITS * nearness * (2 - nearness)

    scales = np.minimum(np.exp(np.asarray(gaussians.log_scales, np.float64)) * factors / stage.unit, _LARGEST_SCALE)
    if gaussians.primitive == "surfel":
        scales[:, 2] = 0
    shapes = shaders.packed_shapes(scales, np.asarray(gaussians.quats, np.float64))
    colors = pictures.to_uint8(0.5 + harmonics.Y00 * np.asarray(gaussians.sh[:, 0], np.float32))
    opacities = pictures.to_uint8(np.asarray(gaussians.opacities, np.float32)[:, None])
    return centres * factors, shapes, colors, opacities


def _with_one_colour(stage: Stage) -> Gaussians:
    """The Gaussians that are drawn, on the host, with the colour that suits the training cameras best."""
    gaussians = stage.content.shown()
    gaussians = gaussians[is_drawable(gaussians)]
    cameras = stage.places.tour(_FITTING_VIEWS, (_FITTING_SIDE, _FITTING_SIDE)) if stage.places else []
    return jax.device_get(lower_degree(gaussians, 0, cameras))
