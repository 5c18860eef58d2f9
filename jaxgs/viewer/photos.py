"""A tab's training cameras: their outlines in the scene, and the photo of the one that it has jumped to."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxgs._common import extras
from jaxgs.io.captures import decoding
from jaxgs.viewer import texts
from jaxgs.viewer.stage import Stage

_NONE = "none"
_MOST_DRAWN = 500  # more would slow the browser, so an even sample is drawn, and the panel says so
_SIDE = 640  # pixels of the photo in the panel
_OUTLINE = 0.05  # in viewing distances
_AT_PHOTO = 1e-3  # in viewing distances; a view that is farther from a photo's has left it


class Photos:
    """`jump` takes a camera's number, from any thread. The other methods are for the drawing thread."""

    def __init__(self, client: Any, stage: Stage, jump: Callable[[int], None]) -> None:
        self._stage = stage
        gui = client.gui
        # The number keeps equal names apart.
        names = (view.name.encode(errors="replace").decode() for view in stage.views)
        self._labels = [f"{number}: {name}" for number, name in enumerate(names, 1)]
        self._drawn = range(0, len(stage.views), -(-len(stage.views) // _MOST_DRAWN))
        with gui.add_folder("Cameras"):
            some = f" 1 in {self._drawn.step}" if self._drawn.step > 1 else ""
            self._shown = gui.add_checkbox(f"Draw cameras{some}", True)
            self._choice = gui.add_dropdown("Go to", [_NONE, *self._labels])
            self._photo = gui.add_image(np.zeros((1, 1, 3), np.uint8), format="jpeg", visible=False)
            self._note = gui.add_html("")
        self._index: int | None = None  # of the photo in the panel
        self._is_there = False  # whether the view is that photo's

        # viser calls a coroutine at once, before the drawing thread can change the value again.
        @self._choice.on_update
        async def _(event: Any) -> None:
            if event.client and event.target.value in self._labels:  # without a client, this class has set it
                jump(self._labels.index(event.target.value))

        assert stage.places
        self._eyes = stage.places.positions[self._drawn]
        self._outlines = []
        for index, eye in zip(self._drawn, self._eyes, strict=True):
            camera = stage.places.cameras[index]
            outline = client.scene.add_camera_frustum(
                f"/cameras/{index}",
                fov=2 * math.atan(camera.height / 2 / camera.K[1, 1]),
                aspect=camera.width / camera.height,
                scale=_OUTLINE,
                thickness=1.5,
                thickness_units="screen",
                color=(255, 170, 40),
                wxyz=extras.require("viser.transforms", "viewer").SO3.from_matrix(camera.viewmat[:3, :3].T).wxyz,
                position=stage.to_browser(eye),
                visible=False,
            )
            outline.on_click(functools.partial(lambda index, _: jump(index), index))
            self._outlines.append(outline)

    def follow(self, eye: np.ndarray, up: np.ndarray) -> None:
        """Keeps the list and the outlines in step with the view."""
        if self._index is not None:
            gap = np.linalg.norm(eye - self._stage.photo(self._index, 1, up).eye)
            if (is_there := gap < _AT_PHOTO * self._stage.unit) != self._is_there:
                # A list reports only changes, so it must let go of the photo for that to be chosen again.
                self._choice.value = self._labels[self._index] if is_there else _NONE
                self._is_there = bool(is_there)
        # Outlines that are near to the eye would cross the picture.
        far = np.linalg.norm(self._eyes - eye, axis=1) > 10 * _OUTLINE * self._stage.unit
        for outline, visible in zip(self._outlines, far & self._shown.value, strict=True):
            if outline.visible != visible:
                outline.visible = bool(visible)

    def show(self, index: int | None) -> None:
        self._index = index
        self._is_there = True
        self._choice.value = _NONE if index is None else self._labels[index]
        self._photo.visible = False
        self._note.content = ""
        if index is None:
            return
        file = self._stage.views[index].photo
        try:
            if file is None or not file.is_file():
                raise ValueError("The photo's file is not known" if file is None else f"{file} is not there")
            photo = decoding.pixels(file, upright=True).convert("RGB")
        except ValueError as error:
            self._note.content = texts.paragraph(str(error))
            return
        photo.thumbnail((_SIDE, _SIDE))
        self._photo.image = np.asarray(photo)
        self._photo.visible = True
        self._note.content = texts.paragraph(f"Photo {self._labels[index]}")
