"""Level cameras that stay where a scene was photographed from, since it looks right only from there. On the host."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxgs._common import checks
from jaxgs.scene import framing, pinholes, rays, upright
from jaxgs.scene.camera import Camera, checked_cameras
from jaxgs.scene.depth_images import goes_by_range
from jaxgs.scene.gaussians import Gaussians, check_gaussians, is_drawable
from jaxgs.scene.upright import Up

_SAMPLES = 5000  # Gaussians; enough for a median depth
_STEEP = 0.95  # the sine of a pitch beyond which a camera's heading is where the top of its picture points
_DEPTH_WEIGHT = 0.05  # of the depths that cameras see, beside their axes, in finding the centre
_WIDEST_GAP = math.radians(100)  # an orbit does not cross a wider gap between the photos
_SMOOTHING = 0.1  # a tour rounds its corners over this length, in radians or viewing distances
_FRAMES_A_RADIAN = 40
_FEWEST_FRAMES = 100
_MOST_FRAMES = 1500
# The subject is what many photos show near the orbit's axis. On the axis, this share of the photos must show it.
# The share grows with the distance from the axis, so that the floor and the walls hardly count.
_LEAST_SHOWN = 0.1
# Here all photos must show it, in distances of the orbit. The lower radius is smaller, since the floor is there.
_RADIUS_ABOVE = 0.6
_RADIUS_BELOW = 0.38
_MARGIN = 1.15  # around the subject, which leaves room for thin tips that the sample misses
_MOST_WIDENING = 2.0  # of the field of view, as a factor on the picture's sides
_CHECKED_VIEWS = 24  # of an orbit, to see whether the subject is in its pictures
_MOST_STOPS = 500  # a tour through more cameras takes an even sample of them


class _Poses(NamedTuple):
    """Level cameras, in axes whose y points down. Each looks at its pivot from a distance."""

    pivot: np.ndarray  # [C,3]
    distance: np.ndarray
    heading: np.ndarray  # radians from +z towards +x
    pitch: np.ndarray  # radians below the horizon

    @property
    def forward(self) -> np.ndarray:
        level = np.cos(self.pitch)
        return np.stack([level * np.sin(self.heading), np.sin(self.pitch), level * np.cos(self.heading)], axis=-1)

    @property
    def eye(self) -> np.ndarray:
        return self.pivot - self.distance[:, None] * self.forward

    def moved(self, azimuth_degrees: float, elevation_degrees: float | None, zoom: float) -> _Poses:
        framing.check_view(azimuth_degrees, elevation_degrees or 0.0, zoom)
        pitch = self.pitch if elevation_degrees is None else np.full_like(self.pitch, math.radians(elevation_degrees))
        return _Poses(self.pivot, self.distance / zoom, self.heading - math.radians(azimuth_degrees), pitch)


class Viewpoints:
    """New cameras among those that a scene was trained on: one view, an orbit or a tour.

    A scene looks right only from near its photos, so all of them stay there. They are level pinholes.

    Args:
        gaussians: The scene, which tells how far away each camera's subject is.
        cameras: The training cameras, of any model. At least one must see some of the scene.
        up: The direction that points up: an axis such as `"z"`, or a vector. By default, as the cameras were held.

    Example:
        >>> from jaxgs.scene import framing, synthetic, viewpoints
        >>> scene = synthetic.knot(2000)
        >>> photos = framing.orbit(scene, 12, width=96, height=72)
        >>> tour = viewpoints.Viewpoints(scene, photos).tour(100)
        >>> len(tour), tour[0].width
        (100, 96)
    """

    def __init__(self, gaussians: Gaussians, cameras: Sequence[Camera], up: Up | None = None) -> None:
        cameras = checked_cameras(cameras)
        distances = subject_distances(gaussians, cameras)
        if np.isnan(distances).all():
            raise ValueError(f"none of the {len(cameras)} cameras sees the scene")
        self.distance = float(np.nanmedian(distances))  # the usual viewing distance
        self.distances = np.nan_to_num(distances, nan=self.distance)
        self.up = upright.of_cameras(cameras) if up is None else upright.vector(up)
        self.cameras = [  # plain pinholes whose pictures are upright
            pinholes.turned(pinhole, upright.turns_to_upright(pinhole, self.up))
            for pinhole in map(pinholes.as_pinhole, cameras)
        ]
        self._points = _sample(gaussians)
        self._axes = upright.level_axes(self.up)

        viewmats = np.array([camera.viewmat for camera in self.cameras])
        self.positions = -np.einsum("cij,ci->cj", viewmats[:, :3, :3], viewmats[:, :3, 3])
        eyes = self.positions @ self._axes.T
        _, down, forward = np.moveaxis(viewmats[:, :3, :3] @ self._axes.T, 1, 0)
        ahead = np.where(abs(forward[:, 1:2]) > _STEEP, -down * np.sign(forward[:, 1:2]), forward)
        heading = np.arctan2(ahead[:, 0], ahead[:, 2])
        pitch = np.arctan2(forward[:, 1], forward[:, 0] * np.sin(heading) + forward[:, 2] * np.cos(heading))
        poses = _Poses(eyes, self.distances, heading, pitch)
        self._poses = poses._replace(pivot=eyes + self.distances[:, None] * poses.forward)
        self._centre = _meeting_point(self._poses.pivot, forward)
        self._stops = np.arange(len(eyes))[:: math.ceil(len(eyes) / _MOST_STOPS)]
        # The central view differs least from all others, at a usual pitch: a ring's own middle is a view from above.
        oddness = self._gaps().mean(axis=1) + 2 * abs(pitch[self._stops] - np.median(pitch))
        self.central_index = int(self._stops[oddness.argmin()])

    def central(
        self,
        size: tuple[int, int] | None = None,
        fov_y_degrees: float | None = None,
        *,
        azimuth_degrees: float = 0.0,
        elevation_degrees: float | None = None,
        zoom: float = 1.0,
    ) -> Camera:
        """The training view that is most like all the others, with its horizon level.

        Args:
            size: The width and height in pixels. By default, those of the central photo.
            fov_y_degrees: The vertical field of view. By default the camera sees all that the central photo does.
            azimuth_degrees: Moves the camera sideways, about what it looks at.
            elevation_degrees: The camera's angle above the horizon. By default, the photo's.
            zoom: Divides the camera's distance from what it looks at.

        Returns:
            The camera.
        """
        poses = _Poses(*(each[[self.central_index]] for each in self._poses))
        return self._cameras(poses.moved(azimuth_degrees, elevation_degrees, zoom), size, fov_y_degrees)[0]

    def orbit(
        self,
        count: int,
        size: tuple[int, int] | None = None,
        fov_y_degrees: float | None = None,
        *,
        azimuth_degrees: float = 0.0,
        elevation_degrees: float | None = None,
        zoom: float = 1.0,
    ) -> list[Camera]:
        """A loop at the photos' median height and distance.

        Where the photos do not go all the way round, it swings between the outermost. Where that would cut off
        part of the subject, it moves back as far as the photos do, and then widens its field of view.

        Args:
            count: The number of cameras.
            size: As in `central`.
            fov_y_degrees: As in `central`. One that is given is never widened.
            azimuth_degrees: How far from the central view the loop starts.
            elevation_degrees: The cameras' angle above the horizon. By default, the photos' median.
            zoom: Divides the cameras' distance.

        Returns:
            The cameras, in order. The first one follows the last smoothly.
        """
        checks.static_int("count", count, 1)
        framing.check_view(azimuth_degrees, elevation_degrees or 0.0, zoom)
        poses = self._circle(count)
        widening = 1.0
        if poses.distance[0] > 0:
            centre, distance, widening = self._framing(size, fov_y_degrees, elevation_degrees)
            poses = poses._replace(pivot=np.tile(centre, (count, 1)), distance=np.full(count, distance))
            poses = poses.moved(azimuth_degrees, elevation_degrees, zoom)
        else:  # zooming closes in on the walls
            poses = poses.moved(azimuth_degrees, elevation_degrees, 1)
            poses = poses._replace(distance=poses.distance - self.distance * (1 - 1 / zoom))
        return self._cameras(poses, size, fov_y_degrees, widening)

    def tour(
        self, count: int | None = None, size: tuple[int, int] | None = None, fov_y_degrees: float | None = None
    ) -> list[Camera]:
        """A smooth flight through the training views, in an order that keeps it short.

        Between two views it turns about what they look at, where a straight line might pass through that.

        Args:
            count: The number of cameras. By default a longer way gets more of them, from 100 to 1500.
            size: As in `central`.
            fov_y_degrees: As in `central`.

        Returns:
            The cameras, in order.
        """
        stops = self._stops[_short_order(self._gaps())]
        pivot, distance, heading, pitch = (each[stops] for each in self._poses)
        corners = np.c_[pivot / self.distance, np.log(distance), np.unwrap(heading), pitch]
        along = np.append(0, np.cumsum(np.linalg.norm(np.diff(corners, axis=0), axis=1)))
        usual = int(np.clip(along[-1] * _FRAMES_A_RADIAN, _FEWEST_FRAMES, _MOST_FRAMES))
        count = usual if count is None else checks.static_int("count", count, 1)
        # Each frame is a mean over its neighbourhood on the path. That also eases the start and the end.
        shifts = np.linspace(-3, 3, 61)
        places = np.linspace(-2 * _SMOOTHING, along[-1] + 2 * _SMOOTHING, count)[:, None] + _SMOOTHING * shifts
        weights = np.exp(-(shifts**2) / 2)
        path = np.stack([np.interp(places, along, column) @ weights / weights.sum() for column in corners.T], axis=1)
        poses = _Poses(path[:, :3] * self.distance, np.exp(path[:, 3]), path[:, 4], path[:, 5])
        return self._cameras(poses, size, fov_y_degrees)

    def _circle(self, count: int) -> _Poses:
        """An orbit at the photos' median height and distance. The distance is negative if they look outwards."""
        turn = 2 * math.pi * np.arange(count) / count
        offsets = self._centre - self._poses.eye
        if np.median(np.sum(offsets * self._poses.forward, axis=1)) > 0:
            headings = np.arctan2(offsets[:, 0], offsets[:, 2])
            radius = np.median(np.hypot(offsets[:, 0], offsets[:, 2]))
            height = np.median(offsets[:, 1])
            distance, pitch = math.hypot(radius, height), math.atan2(height, radius)
        else:  # the cameras look outwards, as in a room, so the centre is behind them
            headings = self._poses.heading
            distance = -np.median(np.linalg.norm(offsets, axis=1))
            pitch = float(np.median(self._poses.pitch))

        start = headings[self.central_index]
        around = np.append(np.sort((headings - start) % (2 * math.pi)), 2 * math.pi)
        widest = np.diff(around).argmax()
        if around[widest + 1] - around[widest] > _WIDEST_GAP:
            low = around[widest + 1] - 2 * math.pi
            high = around[widest]
            middle = (low + high) / 2
            reach = max((high - low) / 2, 1e-9)
            turn = middle + reach * np.sin(np.arcsin(np.clip(-middle / reach, -1, 1)) - turn)
        else:
            turn = -turn
        return _Poses(np.tile(self._centre, (count, 1)), np.full(count, distance), start + turn, np.full(count, pitch))

    def _framing(
        self, size: tuple[int, int] | None, fov: float | None, elevation_degrees: float | None
    ) -> tuple[np.ndarray, float, float]:
        """The orbit's centre, its distance and the widening of its field of view that keep the subject in view."""
        circle = self._circle(_CHECKED_VIEWS).moved(0.0, elevation_degrees, 1.0)
        usual = float(circle.distance[0])
        subject = self._subject(usual)

        def overflow(centre: np.ndarray, distance: float) -> float:
            """How far the subject reaches in the worst picture, whose edge is at 1."""
            poses = circle._replace(pivot=centre[None], distance=np.full(_CHECKED_VIEWS, distance))
            reaches = [_locate(subject, camera)[0] for camera in self._cameras(poses, size, fov)]
            return float(np.quantile(reaches, 1 - framing.STRAY, axis=1, method="higher").max())

        if not len(subject) or overflow(self._centre, usual) <= 1:
            return self._centre, usual, 1.0
        middle = np.quantile(subject @ self._axes.T, [framing.STRAY, 1 - framing.STRAY], axis=0).mean(axis=0)
        centre = min(self._centre, middle, key=lambda each: overflow(each, usual))
        farthest = max(usual, np.quantile(np.linalg.norm(self._poses.eye - centre, axis=1), 0.9))
        for distance in np.linspace(usual, farthest, 8):
            if (needed := _MARGIN * overflow(centre, distance)) <= 1:
                break
        return centre, distance, 1.0 if fov else float(np.clip(needed, 1, _MOST_WIDENING))

    def _subject(self, distance: float) -> np.ndarray:
        """Points of what the photos are of, for an orbit at that distance."""
        shown = np.mean([_locate(self._points, self.cameras[stop])[0] < 1 for stop in self._stops], axis=0)
        x, y, z = (self._points @ self._axes.T - self._centre).T / distance
        radius = np.where(y < 0, _RADIUS_ABOVE, _RADIUS_BELOW)
        needed = np.maximum((x**2 + z**2) / radius**2, _LEAST_SHOWN)
        return self._points[(shown >= needed) & (abs(y) < 1)]

    def _gaps(self) -> np.ndarray:
        """How far each stop's view is from each other one."""
        poses = self._poses
        views = np.c_[poses.eye / self.distance, poses.forward, np.sin(poses.heading), np.cos(poses.heading)]
        views = views[self._stops]
        return np.linalg.norm(views[:, None] - views, axis=2)

    def _cameras(
        self, poses: _Poses, size: tuple[int, int] | None, fov: float | None, widening: float = 1.0
    ) -> list[Camera]:
        photo = self.cameras[self.central_index]
        width, height = (checks.static_int("size", side, 1) for side in size or (photo.width, photo.height))
        if fov is None:
            focal = float(min(photo.K[0, 0] * width / photo.width, photo.K[1, 1] * height / photo.height)) / widening
        else:
            focal = height / 2 / math.tan(math.radians(framing.checked_fov(fov)) / 2)
        K: Any = np.array([[focal, 0, width / 2], [0, focal, height / 2], [0, 0, 1]], np.float32)
        right = np.stack([np.cos(poses.heading), np.zeros_like(poses.heading), -np.sin(poses.heading)], axis=1)
        rotations = np.stack([right, np.cross(poses.forward, right), poses.forward], axis=1)
        viewmats: Any = np.tile(np.eye(4, dtype=np.float32), (len(right), 1, 1))
        viewmats[:, :3, :3] = rotations @ self._axes
        viewmats[:, :3, 3] = -np.einsum("cij,cj->ci", rotations, poses.eye)
        near = framing.near_plane(self.distance)
        return [Camera(viewmat, K, width, height, near=near, far=math.inf) for viewmat in viewmats]


def subject_distances(gaussians: Gaussians, cameras: Sequence[Camera]) -> np.ndarray:
    """For each camera, the median depth of the Gaussians in its picture, most of all in the middle; NaN if none is.

    It is in the world's units, whatever scale a camera has.
    """
    means = _sample(gaussians)
    distances = np.full(len(cameras), np.nan)
    for index, camera in enumerate(cameras):
        off_centre, local = _locate(means, pinholes.as_pinhole(camera))
        if (seen := off_centre < 1).any():
            weights = (1 - off_centre[seen]) ** 2
            distances[index] = np.quantile(local[seen, 2], 0.5, weights=weights, method="inverted_cdf")
        elif camera.model != "pinhole":  # it may see more than the pinhole does
            camera = jax.device_get(camera)
            in_camera = means @ camera.viewmat[:3, :3].T + camera.viewmat[:3, 3]
            if (seen := rays.locate(camera, in_camera, goes_by_range(gaussians.primitive))[2]).any():
                distances[index] = np.median(np.linalg.norm(local[seen], axis=1))
    return distances


def _sample(gaussians: Gaussians) -> np.ndarray:
    """The centres of some of the Gaussians that can be drawn."""
    check_gaussians(gaussians)
    rows = np.flatnonzero(is_drawable(gaussians))
    rows = np.random.default_rng(0).choice(rows, min(len(rows), _SAMPLES), replace=False)
    return np.asarray(gaussians.means)[rows].astype(np.float64)


def _locate(points: np.ndarray, pinhole: Camera) -> tuple[np.ndarray, np.ndarray]:
    """How far each point is from the middle of the picture, whose edge is at 1, and its place in the camera's axes."""
    viewmat, K = np.asarray(pinhole.viewmat, np.float64), np.asarray(pinhole.K, np.float64)
    local = points @ viewmat[:3, :3].T + viewmat[:3, 3]
    ahead = local[:, 2] > 0
    off_centre = np.full(len(points), np.inf)
    pixels = local[ahead] @ K[:2].T / local[ahead, 2:]
    off_centre[ahead] = abs(pixels / (pinhole.width / 2, pinhole.height / 2) - 1).max(axis=1)
    return off_centre, local


def _meeting_point(pivots: np.ndarray, forward: np.ndarray) -> np.ndarray:
    """The point nearest to all viewing axes. Where those are parallel, the pivots on them decide."""
    metrics = np.eye(3) - (1 - _DEPTH_WEIGHT) * forward[:, :, None] * forward[:, None]
    return np.linalg.solve(metrics.sum(axis=0), np.einsum("cij,cj->i", metrics, pivots))


def _short_order(gaps: np.ndarray) -> np.ndarray:
    """An open path through all stops: their own order, with stretches reversed while that shortens it (2-opt)."""
    count = len(gaps)
    gaps = np.pad(gaps, (0, 1))  # a stop that is near to all joins the ends
    order = np.r_[count, np.arange(count), count]
    improved = True
    while improved:
        improved = False
        for first in range(1, count):
            before = order[first - 1]
            start = order[first]
            ends = order[first:-1]
            afters = order[first + 1 :]
            gains = gaps[before, start] + gaps[ends, afters] - gaps[before, ends] - gaps[start, afters]
            if gains.max() > 1e-6:
                last = first + gains.argmax()
                order[first : last + 1] = order[first : last + 1][::-1].copy()
                improved = True
    return order[1:-1]
