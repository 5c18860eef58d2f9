"""One browser tab: its own controls, camera and pictures."""

from __future__ import annotations

import io
import math
import queue
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jaxgs._common import extras
from jaxgs.io import pictures
from jaxgs.viewer import frames, memory, texts
from jaxgs.viewer.crop_box import CropBox
from jaxgs.viewer.photos import Photos
from jaxgs.viewer.stage import Content, Pose, Stage
from jaxgs.viewer.up_control import UpControl

MOVING_DIVISOR = 3
_SETTLE_SECONDS = 0.2  # how long a view must rest before it is drawn at full size
_FILLED = 0.85  # the share of the window that points may fill when they are brought into view
_SAVED_SIDES = 1920, 8192  # the least and the most pixels on the longer side of a saved picture


class _Shown(NamedTuple):
    """What the browser was last sent."""

    view: frames.BrowserCamera
    mode: str
    content: Content
    sharp: bool
    time: float


class Tab:
    """Buttons only queue their work. All of it runs in `refresh`, on the drawing thread."""

    def __init__(self, client: Any, stage: Stage, size: list[int], memory_key: str) -> None:
        self._client = client
        self._stage = stage
        self._size = size
        self._memory_key = memory_key
        self._tasks: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._shown: _Shown | None = None
        self._placed: tuple[Pose, float] | None = None  # the start view, and the window's shape that it suits
        self.drawn: Content | None = None  # the state of the scene that the tab shows at full size

        gui = client.gui
        self._loading = gui.add_html(texts.paragraph("Loading the scene…", bold=True))
        self._mode = gui.add_dropdown("Show", frames.MODES)
        self._legend = gui.add_html("", visible=False)
        later = self._tasks.put
        gui.add_button("Reset the view").on_click(lambda _: later(self._reset))
        gui.add_button("Save a picture").on_click(lambda _: later(self._save))
        self._up = UpControl(gui, stage, lambda: later(self._take_chosen_up), lambda: later(self._take_up_from_view))
        self._photos = Photos(client, stage, lambda index: later(lambda: self._jump(index))) if stage.views else None
        self._crop = CropBox(client, stage, later, self._bring_into_view)
        later(self._reset)
        self._remembered = self._choices()
        memory.recall(client, memory_key, lambda choices: later(lambda: self._restore(choices)))

    @property
    def is_hidden(self) -> bool:
        eye = self._client.camera
        return not (eye.image_width > 0 and eye.image_height > 0 and 0 < eye.fov < math.pi)

    def refresh(self) -> None:
        """Does what was asked for, and sends a new picture if the last one is out of date."""
        if self.is_hidden:
            return
        while not self._tasks.empty():
            self._tasks.get()()
        self._keep_framed()
        if (choices := self._choices()) != self._remembered:
            memory.store(self._client, self._memory_key, choices)
            self._remembered = choices
        whole = self._stage.content
        content = self._cropped(whole)
        view = self._view()
        mode = choices.mode
        shown = self._shown
        if self._photos:
            self._photos.follow(np.array(view.position), self._up.vector)
        sharp = shown is not None and view == shown.view
        if shown is not None and sharp:
            current = shown.sharp and mode == shown.mode and content is shown.content
            if current or time.monotonic() - shown.time < _SETTLE_SECONDS:
                return
        width, height = (side if sharp else side // MOVING_DIVISOR for side in self._size)
        rendering = self._stage.draw(content, view.camera(width, height, self._stage.near))
        self._client.scene.set_background_image(frames.picture(rendering, mode), "jpeg", jpeg_quality=90)
        if mode == "depth":
            self._legend.content = texts.legend(*pictures.depth_range(rendering.depth, rendering.alpha))
        self._legend.visible = mode == "depth"
        self._loading.visible = False
        self._shown = _Shown(view, mode, content, sharp, time.monotonic())
        self.drawn = whole if sharp else None

    def _view(self) -> frames.BrowserCamera:
        eye = self._client.camera
        return frames.BrowserCamera(tuple(eye.wxyz), tuple(self._stage.from_browser(eye.position)), eye.fov, eye.aspect)

    def _cropped(self, content: Content) -> Content:
        return self._crop.applied(content, self._up.vector, self._view)

    def _choices(self) -> memory.Choices:
        return memory.Choices(self._mode.value, tuple(self._up.vector))

    def _restore(self, choices: memory.Choices) -> None:
        self._mode.value = choices.mode
        self._up.turn(np.array(choices.up))
        self._reset()

    def _place(self, pose: Pose) -> None:
        eye = self._client.camera
        with self._client.atomic():
            eye.position = self._stage.to_browser(pose.eye)
            eye.look_at = self._stage.to_browser(pose.target)
            eye.up_direction = pose.up
            eye.fov = pose.fov

    def _reset(self) -> None:
        aspect = self._client.camera.aspect
        self._placed = self._stage.start(aspect, self._up.vector), aspect
        self._place(self._placed[0])
        if self._photos:
            self._photos.show(None)

    def _keep_framed(self) -> None:
        """Frames the start view again when the window changes its shape, unless the user has moved."""
        if self._placed is None:
            return
        pose, aspect = self._placed
        eye = self._client.camera
        # The browser may be elsewhere only because it has yet to arrive, so the start view is never given up.
        if eye.aspect != aspect and np.allclose(eye.position, self._stage.to_browser(pose.eye), atol=1e-3):
            self._reset()

    def _jump(self, index: int) -> None:
        assert self._photos
        self._placed = None
        self._place(self._stage.photo(index, self._client.camera.aspect, self._up.vector))
        self._photos.show(index)

    def _bring_into_view(self, points: np.ndarray) -> None:
        """If some of the points are outside the window, looks at their middle from far enough to see them all."""
        view = self._view()
        slopes = math.tan(view.fov / 2) * np.array([view.aspect, 1])
        local = (points - view.position) @ view.rotation.T
        if (abs(local[:, :2]) < slopes * local[:, 2:]).all():
            return
        middle = points.mean(axis=0)
        local = (points - middle) @ view.rotation.T
        distance = (abs(local[:, :2]) / (_FILLED * slopes) - local[:, 2:]).max()
        self._place(Pose(middle - distance * view.rotation[2], middle, self._up.vector, view.fov))

    def _take_up_from_view(self) -> None:
        self._up.turn(-self._view().rotation[1].astype(np.float64))
        self._client.camera.up_direction = self._up.vector

    def _take_chosen_up(self) -> None:
        self._up.take_choice()
        self._reset()

    def _save(self) -> None:
        window = self._client.camera.image_width, self._client.camera.image_height
        factor = np.clip(max(window), *_SAVED_SIDES) / max(window)
        width, height = (max(1, round(factor * side)) for side in window)
        content = self._cropped(self._stage.content)
        rendering = self._stage.draw(content, self._view().camera(width, height, self._stage.near))
        file = io.BytesIO()
        extras.require("PIL.Image", "viewer").fromarray(frames.picture(rendering, self._mode.value)).save(file, "PNG")
        self._client.send_file_download("picture.png", file.getvalue(), save_immediately=True)
