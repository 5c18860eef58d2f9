"""What all browser tabs share: the scene, its cameras, and where a view of it starts."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from jaxgs._common import checks
from jaxgs.io import NamedCamera
from jaxgs.scene import Camera, Gaussians, framing, upright
from jaxgs.scene.gaussians import check_gaussians
from jaxgs.scene.viewpoints import Viewpoints
from jaxgs.splatting import Rendering, render

_FOV_DEGREES = 50.0
_VERTICAL = math.cos(math.radians(5))  # a view that is nearer to the vertical has no horizon to go by


class Content(NamedTuple):
    gaussians: Gaussians
    active: jax.Array | None

    @classmethod
    def copied(cls, gaussians: Gaussians, active: jax.Array | None) -> Content:
        shapes = check_gaussians(gaussians)
        if active is not None:
            shapes.check("active", active, "N")
            checks.holds("active", active, bool)
        # One device: drawing a sharded scene would run collectives that interleave with the training step's.
        return cls(*jax.device_put((gaussians, active), jax.local_devices()[0], may_alias=False))

    @property
    def count(self) -> int:  # type: ignore[override]
        return self.gaussians.count if self.active is None else int(np.count_nonzero(self.active))

    def shown(self) -> Gaussians:
        """The active Gaussians, on the host."""
        gaussians, active = jax.device_get(self)
        return gaussians if active is None else gaussians[active]


class Pose(NamedTuple):
    """Where to put a browser's camera, in the scene's coordinates."""

    eye: np.ndarray
    target: np.ndarray  # what dragging turns about
    up: np.ndarray
    fov: float  # vertical, in radians


class Stage:
    """Browsers get coordinates in which the subject is at zero and 1 away, so their fixed limits suit any scene."""

    def __init__(
        self,
        content: Content,
        *,
        name: str,
        up: np.ndarray,
        up_is_guess: bool,
        views: Sequence[NamedCamera],
        background: ArrayLike = (0.0, 0.0, 0.0),
        to_file: Callable[[Gaussians], Gaussians] = lambda gaussians: gaussians,
        origin: ArrayLike = (0.0, 0.0, 0.0),
    ) -> None:
        self.content = content
        self.name = name
        self.up = up  # the scene's own; a tab may choose another for itself
        self.up_is_guess = up_is_guess
        self.views = list(views)
        self.background = jnp.asarray(background)
        self.to_file = to_file
        self.origin = np.array(origin)
        shown = content.shown()
        self.subject = framing.Subject.of(shown)
        self.places = Viewpoints(shown, [view.camera for view in views], up) if views else None
        start = self.start(1.0, up)
        self._centre = start.target
        self.unit = float(np.linalg.norm(start.eye - start.target))
        self.near = framing.near_plane(self.unit)

    def to_browser(self, points: np.ndarray) -> np.ndarray:
        return (points - self._centre) / self.unit

    def from_browser(self, point: np.ndarray) -> np.ndarray:
        return point * self.unit + self._centre

    def set_start(self, server: Any) -> None:
        """Gives a viser server the up direction, and the first view for a square window."""
        server.scene.set_up_direction(self.up)
        pose = self.start(1.0, self.up)
        camera = server.initial_camera
        camera.position = self.to_browser(pose.eye)
        camera.look_at = self.to_browser(pose.target)
        camera.up = pose.up
        camera.fov = pose.fov

    def start(self, aspect: float, up: np.ndarray) -> Pose:
        """The first view in a window of that shape: the central photo's, or else one from outside."""
        if self.places:
            return self.photo(self.places.central_index, aspect, up)
        back = framing.direction(up, 0, 20)
        eye = self.subject.center + self.subject.distance([back], up, aspect, _FOV_DEGREES) * back
        return Pose(eye, self.subject.center, up, math.radians(_FOV_DEGREES))

    def photo(self, index: int, aspect: float, up: np.ndarray) -> Pose:
        """The view of a training photo, made level. It shows the photo whole, and turns about what that shows."""
        assert self.places
        camera = self.places.cameras[index]  # a plain pinhole
        distance = self.places.distances[index]
        _, down, forward = np.asarray(camera.viewmat)[:3, :3]
        target = self.places.positions[index] + distance * forward
        if abs(forward @ up) > _VERTICAL:
            # Leaning a little keeps the top of the photo at the top of the window.
            forward = upright.vector(np.sign(forward @ up) * (up + 0.01 * down))
        slope = max(camera.height / camera.K[1, 1], camera.width / camera.K[0, 0] / aspect) / 2
        return Pose(target - distance * forward, target, up, 2 * math.atan(slope))

    def draw(self, content: Content, camera: Camera) -> Rendering:
        return render(content.gaussians, camera, active=content.active, background=self.background)

    def bounds(self, axes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The corners of a box around the subject, along the rows of `axes`."""
        points = (self.subject.center + self.subject.offsets) @ axes.T
        low, high = np.quantile(points, [0.005, 0.995], axis=0)
        margin = 0.05 * max((high - low).max(), 0.01 * self.unit)
        return low - margin, high + margin
