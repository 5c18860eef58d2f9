"""A tab's crop box: its sliders, its outline with a label on each side, and what it leaves of the scene."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxgs.editing.placing import in_box
from jaxgs.viewer import downloads, texts
from jaxgs.viewer.frames import BrowserCamera
from jaxgs.viewer.stage import Content, Stage

# For each of the box's axes, which point right, down and forward: the low side, and then the high one.
_SIDES = ("Left", "Right", "Top", "Bottom", "Front", "Back")
_SIDE_CENTRES = 0.5 + np.kron(np.eye(3), [[-0.5], [0.5]])  # in a box from 0 to 1
_CORNERS = np.array(list(itertools.product((0, 1), repeat=3)))
_EDGES = np.array([pair for pair in itertools.combinations(_CORNERS, 2) if abs(pair[0] - pair[1]).sum() == 1])
_COLOR = (0, 255, 255)
_HINT = "Each slider moves one side in, in percent. A side at 0 cuts nothing, however far the scene reaches."


class CropBox:
    """A level box around the subject, which faces the view that it was switched on in.

    `later` hands work to the drawing thread, and `bring_into_view` takes points that the user must be able to see.
    """

    def __init__(
        self,
        client: Any,
        stage: Stage,
        later: Callable[[Callable[[], None]], None],
        bring_into_view: Callable[[np.ndarray], None],
    ) -> None:
        self._client = client
        self._stage = stage
        self._bring_into_view = bring_into_view
        gui = client.gui
        with gui.add_folder("Crop", expand_by_default=False):
            self._enabled = gui.add_checkbox("Crop box", False)
            self._hint = gui.add_html(texts.paragraph(_HINT), visible=False)
            # viser's slider with two handles takes no touches, and one handle can hide the other.
            self._sliders = [gui.add_slider(side, 0, 100, 0.5, 0, marks=(), visible=False) for side in _SIDES]
            self._count = gui.add_html("")
            self._export = gui.add_button("Export the box", disabled=True)
            self._sent = gui.add_html("")
        self._export.on_click(lambda _: later(self._send))

        self._drawing = client.scene.add_frame("/crop", show_axes=False, visible=False)
        self._labels = [client.scene.add_label(f"/crop/{side}", side, anchor="center-center") for side in _SIDES]
        self._axes: np.ndarray | None = None  # its rows are right, down and forward; None while the box is off
        self._cuts: list[float] = []
        self._source = self._cropped = stage.content

    def applied(self, content: Content, up: np.ndarray, view: Callable[[], BrowserCamera]) -> Content:
        """What the box leaves of the scene. It is the same object for as long as nothing changes."""
        if not self._enabled.value:
            if self._axes is not None:
                self._switch(None)
            return content
        cuts = [slider.value / 100 for slider in self._sliders]
        if self._axes is None or not np.array_equal(self._axes[1], -up):
            self._switch(_level_axes(up, view().rotation))
        elif content is self._source and cuts == self._cuts:
            return self._cropped
        self._source = content
        self._cuts = cuts
        self._cropped = self._cut(content)
        return self._cropped

    def _switch(self, axes: np.ndarray | None) -> None:
        self._axes = axes
        for part in (self._drawing, self._hint, *self._sliders):
            part.visible = axes is not None
        self._count.content = ""
        self._export.disabled = True
        if axes is not None:
            low, high = self._stage.bounds(axes)
            self._bring_into_view((low + _SIDE_CENTRES * (high - low)) @ axes)

    def _cut(self, content: Content) -> Content:
        assert self._axes is not None
        low_cuts, high_cuts = np.reshape(self._cuts, (3, 2)).T
        low, high = self._stage.bounds(self._axes)
        low, high = low + low_cuts * (high - low), high - high_cuts * (high - low)
        high = np.maximum(low, high)  # sides that have passed each other leave nothing
        self._draw(low, high)

        with np.errstate(invalid="ignore"):
            means = np.asarray(content.gaussians.means) @ self._axes.T
        held = in_box(means, np.where(low_cuts > 0, low, -np.inf), np.where(high_cuts > 0, high, np.inf))
        if content.active is not None:
            held &= np.asarray(content.active)
        self._count.content = texts.paragraph(
            f"It holds {held.sum():,} Gaussians" if held.any() else "It holds nothing"
        )
        self._export.disabled = not held.any()
        return Content(content.gaussians, jax.device_put(held, jax.local_devices()[0]))

    def _draw(self, low: np.ndarray, high: np.ndarray) -> None:
        def placed(shares: np.ndarray) -> np.ndarray:
            return self._stage.to_browser((low + shares * (high - low)) @ self._axes)

        self._client.scene.add_line_segments(
            "/crop/edges", placed(_EDGES), _COLOR, thickness=2, thickness_units="screen"
        )
        # The front and the back lie behind each other, so their labels go to their lower edges.
        places = _SIDE_CENTRES.copy()
        places[4:, 1] = 0.9
        for label, position in zip(self._labels, placed(places), strict=True):
            label.position = position

    def _send(self) -> None:
        if self._axes is None or not self._cropped.count:
            return
        try:
            files = downloads.scene_files(self._cropped.shown(), -self._axes[1], self._stage)
        except (OSError, ValueError) as error:  # such as a full disk, which must not end a run
            self._sent.content = texts.paragraph(f"The export failed: {error}")
            return
        for name, content in files.items():
            self._client.send_file_download(name, content, save_immediately=True)
        advice = " Allow the browser to save them all, and keep them in one folder." if len(files) > 1 else ""
        self._sent.content = texts.paragraph(f"Sent {' and '.join(files)}.{advice}")


def _level_axes(up: np.ndarray, view_rotation: np.ndarray) -> np.ndarray:
    """Right, down and forward, for a level box whose right side is on the right of the view."""
    forward = np.cross(up, view_rotation[0])
    if np.linalg.norm(forward) < 0.5:  # the browser has yet to turn to a new up direction
        forward = np.cross(up, view_rotation[2])
    forward /= np.linalg.norm(forward)
    return np.stack([np.cross(forward, up), -up, forward])
