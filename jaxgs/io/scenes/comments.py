"""Comments, in which a scene's file records how it is drawn and which way is up.

The words are those of Brush's and splat-transform's PLY files. Only the one for ray Gaussians is jaxgs's own, as
neither 3DGUT nor gsplat marks its scenes. jaxgs puts the same words into every format that has room for text.
"""

import re
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from jaxgs.io.scenes import axes
from jaxgs.scene import Gaussians, upright
from jaxgs.scene.gaussians import Primitive

ANTIALIASED = "SplatRenderMode: mip"
PRIMITIVES: dict[Primitive, str] = {"surfel": "SplatRenderMode: 2dgs", "ray_gaussian": "SplatRenderMode: 3dgut"}
_PLAIN = "SplatRenderMode: default"
_ANTIALIASED_BY_POSTSHOT = "postshot.anti_aliasing=1"
_BRUSH_AXES = {"x": [1.0, 0, 0], "y": [0, -1.0, 0], "z": [0, 0, -1.0]}


class Contents(NamedTuple):
    """What a scene's file holds."""

    gaussians: Gaussians
    up: np.ndarray | None = None  # in the PLY's axes, if the file records it


def encode(contents: Contents, stored_axes: str = axes.PLY) -> list[str]:
    """The comments that record the up direction and the scene's static fields, for a file with these axes."""
    texts = []
    if contents.up is not None:
        up = contents.up @ axes.to_ply(stored_axes)
        texts.append("Vertical axis: " + " ".join(f"{value + 0.0:.6f}" for value in up))
    if contents.gaussians.antialias:
        texts.append(ANTIALIASED)
    if contents.gaussians.primitive != "gaussian":
        texts.append(PRIMITIVES[contents.gaussians.primitive])
    return texts


def decode(scene: Gaussians, texts: Iterable[str], notes: list[str], stored_axes: str = axes.PLY) -> Contents:
    """The scene with what its file's comments say. This is the inverse of `encode`."""
    primitives = {text.lower(): primitive for primitive, text in PRIMITIVES.items()}
    up = None
    for text in texts:
        comment = text.lower()
        key, _, value = comment.partition(":")
        if comment in primitives:
            scene = scene.replace(primitive=primitives[comment], antialias=False)
        elif comment in (ANTIALIASED.lower(), _ANTIALIASED_BY_POSTSHOT):
            scene = scene.replace(antialias=scene.primitive == "gaussian")  # the others take no antialiasing
        elif key == "splatrendermode" and comment != _PLAIN.lower():
            notes.append(f"ignored the comment {text!r:.200}, which names an unknown way to draw the scene")
        elif key.startswith("offset"):  # Postshot says so where on a map the scene lies
            notes.append(f"ignored the comment {text!r:.200}")
        elif key == "vertical axis":
            try:
                up = axes.to_ply(stored_axes) @ _direction(value)
            except ValueError:
                notes.append(f"ignored the comment {text!r:.200}, which gives no direction")
    return Contents(scene, up)


def _direction(text: str) -> np.ndarray:
    return upright.vector(_BRUSH_AXES.get(text.strip()) or [float(part) for part in re.findall(r"[^][,\s]+", text)])
