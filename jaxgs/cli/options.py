"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

import jax.numpy as jnp
import numpy as np
import tyro
from jax import Array

from jaxgs._common import extras
from jaxgs.io.scenes import formats
from jaxgs.scene import upright

SCENE_OUTPUT_HELP = f"The scene's file to write: one of {', '.join(formats.WRITABLE)}."
_SCENE_HELP = f"A run's folder, a SOG folder, or a scene's file: one of {', '.join(formats.SCENE_EXTENSIONS)}."

ScenePath = Annotated[Path, tyro.conf.arg(help=_SCENE_HELP)]
SceneOutput = Annotated[Path, tyro.conf.arg(aliases=["-o"], help=SCENE_OUTPUT_HELP)]
Output = Annotated[Path, tyro.conf.arg(aliases=["-o"])]
SpzAxes = Annotated[str | None, tyro.conf.arg(metavar="AXES")]
UpText = Annotated[str | None, tyro.conf.arg(metavar="AXIS|X,Y,Z", help_behavior_hint="")]
File = Annotated[Path | None, tyro.conf.arg(metavar="FILE", help_behavior_hint="")]
Box = Annotated[
    tuple[float, float, float, float, float, float] | None,
    tyro.conf.arg(metavar="X0 Y0 Z0 X1 Y1 Z1", help_behavior_hint=""),
]
Count = Annotated[int | None, tyro.conf.arg(metavar="N", help_behavior_hint="")]


def parse_up(text: str | None) -> np.ndarray | None:
    if text is None:
        return None
    try:
        up: Any = [float(part) for part in text.split(",")] if "," in text else text
        return upright.vector(up)
    except ValueError:
        raise ValueError(
            f"--up must be an axis such as z or -y, or a direction such as 0,1,0.2, got {text!r}"
        ) from None


def parse_color(text: str) -> Array:
    try:
        *color, alpha = extras.require("PIL.ImageColor").getcolor(text, "RGBA")
    except ValueError:
        raise ValueError(f"--background must be a colour such as white or '#203040', got {text!r}") from None
    if alpha < 255:
        raise ValueError(f"--background must be an opaque colour, got {text!r}")
    return jnp.array(color) / 255
