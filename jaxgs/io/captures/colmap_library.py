"""pycolmap, which supplies COLMAP's camera models and structure from motion."""

import contextlib
import functools
import signal
from collections.abc import Iterator
from types import ModuleType
from typing import Any, NamedTuple

from jaxgs._common import extras

# What pycolmap's C++ exceptions arrive as.
FAILURES = (ValueError, IndexError, RuntimeError, MemoryError)


class CameraModel(NamedTuple):
    number: int  # its id in a binary file
    parameters: list[str]
    is_perspective: bool


@functools.cache
def library() -> ModuleType:
    """Imports pycolmap without its side effects."""
    # Its wheel exports a zlib of its own. If it loads before Pillow, writing a PNG corrupts the heap.
    extras.require("PIL.Image")
    handler = signal.getsignal(signal.SIGTERM)
    pycolmap = extras.require("pycolmap")
    # Its logger answers SIGTERM with a crash report. Only the main thread can put the old handler back.
    with contextlib.suppress(ValueError, TypeError):
        signal.signal(signal.SIGTERM, handler)
    return pycolmap


@contextlib.contextmanager
def quiet() -> Iterator[ModuleType]:
    """pycolmap, with its log off."""
    logging = library().logging
    level = logging.minloglevel
    logging.minloglevel = int(logging.FATAL)
    try:
        yield library()
    finally:
        logging.minloglevel = level


@functools.cache
def camera_models() -> dict[str, CameraModel]:
    """COLMAP's camera models, by name."""
    models = {}
    for name, kind in library().CameraModelId.__members__.items():
        if int(kind) >= 0:
            sample = library().Camera.create_from_model_name(0, name, 1, 1, 1)
            parameters = sample.params_info.replace(",", " ").split()
            models[name] = CameraModel(int(kind), parameters, sample.is_perspective())
    return models


def camera(model: str, width: int, height: int, params: tuple[float, ...]) -> Any:
    """pycolmap's camera for the fields of a `Lens`, which has two focal lengths even where the model has one."""
    own = params[1:] if camera_models()[model].parameters[0] == "f" else params
    return library().Camera(model=model, width=width, height=height, params=own)
