"""Ray Gaussians in float64, in the world's frame, from their definition and with no code of jaxgs."""

import numpy as np
from scipy.spatial.transform import Rotation

import jaxgs

WIDTH, HEIGHT = 70, 45


def _pose(turn, eye):
    viewmat = np.eye(4)
    viewmat[:3, :3] = Rotation.from_rotvec(turn).as_matrix()
    viewmat[:3, 3] = -viewmat[:3, :3] @ eye
    return np.float32(viewmat)


def _camera(model, focal, **more):
    K = np.float32([[focal[0], 0, 0.47 * WIDTH], [0, focal[1], 0.5 * HEIGHT], [0, 0, 1]])
    return jaxgs.Camera(_pose([0.2, -0.3, 0.1], [0.1, 0.2, -0.1]), K, WIDTH, HEIGHT, model, near=0.05, **more)


_END = _pose([0.26, -0.22, 0.13], [0.3, 0.1, 0.0])
_PANORAMA = WIDTH / (2 * np.pi), HEIGHT / np.pi
CAMERAS = {
    "pinhole": _camera("pinhole", (40, 43)),
    "distorted": _camera("pinhole", (40, 43), distortion=np.float32([-0.2, 0.05, 0.004, -0.003, 0.01, 0.05])),
    "fisheye": _camera("fisheye", (12, 13)),  # its corners lie past 180°
    "distorted fisheye": _camera("fisheye", (15, 15), distortion=np.float32([0.03, -0.012])),  # it folds at 129°
    "ortho": _camera("ortho", (12, 13)),
    "panorama": _camera("equirect", _PANORAMA),
    "rolling pinhole": _camera("pinhole", (40, 43), viewmat_end=_END),
    "rolling fisheye": _camera("fisheye", (18, 18), distortion=np.float32([0.02]), viewmat_end=_END),
    "rolling ortho": _camera("ortho", (12, 13), viewmat_end=_END),
    "rolling panorama": _camera("equirect", _PANORAMA, viewmat_end=_END),
}


def hard_scene(seed=0, count=80):
    """Gaussians all round the cameras. One holds them; some are needles, discs, or on a pole, the seam or the rim."""
    random = np.random.default_rng(seed)
    directions = random.normal(size=(count, 3)) + np.array([[0, 0, 1.0]])
    directions[1:7] = [[0, 1, 0], [0.02, -1, 0.01], [0, 0, -1], [0.1, 0.3, -1], [1, 0, 0], [0, 1, -0.18]]
    local = directions / np.linalg.norm(directions, axis=1, keepdims=True) * random.uniform(1, 4, (count, 1))
    log_scales, logits = random.uniform(-2.5, -0.7, (count, 3)), random.normal(0.5, 1.5, count)
    local[0], log_scales[0], logits[0] = [0.1, 0.05, 0.4], [0.1, -0.4, -0.2], -1.5
    log_scales[10:20] = [0.3, -4, -4.5]
    log_scales[20:25, 0], log_scales[25:28, 1] = -9, -np.inf
    viewmat = np.float64(CAMERAS["pinhole"].viewmat)
    fields = (local - viewmat[:3, 3]) @ viewmat[:3, :3], random.normal(size=(count, 4)), log_scales, logits
    return jaxgs.Gaussians(*map(np.float32, (*fields, random.normal(0, 0.8, (count, 1, 3)))), primitive="ray_gaussian")


def centres(camera):
    return np.dstack(np.meshgrid(np.arange(camera.width) + 0.5, np.arange(camera.height) + 0.5))


def _distort(camera, ideal):
    """OpenCV's formulas."""
    terms = np.pad(np.float64([] if camera.distortion is None else camera.distortion), (0, 8))
    x, y = np.moveaxis(ideal, -1, 0)
    s = x * x + y * y
    if camera.model == "fisheye":
        return ideal * np.polyval([*terms[3::-1], 1], s)[..., None]
    k1, k2, p1, p2, k3, k4, k5, k6 = terms[:8]
    radial = np.polyval([k3, k2, k1, 1], s) / np.polyval([k6, k5, k4, 1], s)
    tangential = np.stack([2 * p1 * x * y + p2 * (s + 2 * x * x), p1 * (s + 2 * y * y) + 2 * p2 * x * y], axis=-1)
    return ideal * radial[..., None] + tangential


def _undistort(camera, image):
    """By a table of the radius for a fisheye, which gives NaN past the fold, and else by iteration."""
    if camera.model == "fisheye":
        angles = np.linspace(0, np.pi, 200_001)
        radii = _distort(camera, np.c_[angles, 0 * angles])[:, 0]
        radius = np.linalg.norm(image, axis=-1, keepdims=True) + 1e-30
        return image / radius * np.interp(radius, radii[: radii.argmax()], angles[: radii.argmax()], right=np.nan)
    ideal = image
    for _ in range(200 * (camera.distortion is not None)):
        ideal = ideal + image - _distort(camera, ideal)
    return ideal


def _pose_at(camera, times):
    """The matrices `[..., 3, 3]` from the world to the camera, and the camera's positions."""
    start = np.float64(camera.viewmat)
    end = start if camera.viewmat_end is None else np.float64(camera.viewmat_end)
    turn = Rotation.from_matrix(end[:3, :3] @ np.linalg.inv(start[:3, :3])).as_rotvec()
    turned = Rotation.from_rotvec(np.outer(times, turn)).as_matrix().reshape(*times.shape, 3, 3)
    first, last = (np.linalg.inv(pose)[:3, 3] for pose in (start, end))
    return turned @ start[:3, :3], first + times[..., None] * (last - first)


def world_rays(camera, pixels):
    """Origins and directions. One step along a direction is one unit of depth, and it is NaN if there is no ray."""
    K = np.float64(camera.K)
    x, y = np.moveaxis(_undistort(camera, (pixels - K[:2, 2]) @ np.linalg.inv(K[:2, :2]).T), -1, 0)
    angle, zero = np.hypot(x, y), np.zeros_like(x)
    direction = {
        "pinhole": [x, y, zero + 1],
        "fisheye": [x * np.sinc(angle / np.pi), y * np.sinc(angle / np.pi), np.cos(angle)],
        "ortho": [zero, zero, zero + 1],
        "equirect": [np.cos(y) * np.sin(x), np.sin(y), np.cos(y) * np.cos(x)],
    }[camera.model]
    direction = np.stack(direction, axis=-1)
    if camera.model == "equirect":
        direction[np.abs(y) > np.pi / 2] = np.nan
    origin = np.stack([x, y, zero] if camera.model == "ortho" else [zero] * 3, axis=-1)
    to_camera, eye = _pose_at(camera, (pixels[..., 1] - 0.5) / (camera.height - 1))
    to_world = np.linalg.inv(to_camera)
    return eye + (to_world @ origin[..., None])[..., 0], (to_world @ direction[..., None])[..., 0]


def peaks(gaussians, camera, pixels):
    """Each Gaussian's alpha and depth at each position, `[N, ...]`."""
    origins, directions = world_rays(camera, pixels)
    axes = Rotation.from_quat(np.roll(np.float64(gaussians.quats), -1, axis=1)).as_matrix()
    scales = np.maximum(np.exp(np.float64(gaussians.log_scales)), 1e-9)
    opacities = 1 / (1 + np.exp(-np.float64(gaussians.opacity_logits)))
    alphas, depths = [], []
    for mean, own, scale, opacity in zip(np.float64(gaussians.means), axes, scales, opacities, strict=True):
        o, d = (origins - mean) @ own / scale, directions @ own / scale
        depth = -(o * d).sum(axis=-1) / (d * d).sum(axis=-1)
        alpha = opacity * np.exp(-(np.cross(o, d) ** 2).sum(axis=-1) / (d * d).sum(axis=-1) / 2)
        alphas.append(np.where(depth > camera.near, np.minimum(alpha, 0.999), 0))
        depths.append(np.nan_to_num(depth))
    return np.array(alphas), np.array(depths)


def centre_depths(gaussians, camera):
    """At the time when the shutter reads each centre's row, which it finds by iteration."""
    times = np.full(gaussians.count, 0.5)
    for _ in range(30):
        to_camera, eye = _pose_at(camera, times)
        x, y, z = (to_camera @ (np.float64(gaussians.means) - eye)[..., None])[..., 0].T
        gain = {"pinhole": 1 / z, "fisheye": np.arctan2(np.hypot(x, y), z) / np.hypot(x, y)}.get(camera.model, 1)
        ideal = np.c_[x * gain, y * gain]
        if camera.model == "equirect":
            ideal = np.c_[np.arctan2(x, z), np.arctan2(y, np.hypot(x, z))]
        rows = _distort(camera, ideal) @ np.float64(camera.K[1, :2]) + camera.K[1, 2]
        times = np.clip((rows - 0.5) / (camera.height - 1), -0.15, 1.15)
    return np.sqrt(x * x + y * y + z * z) if camera.model in ("fisheye", "equirect") else z


def layers(gaussians, camera, pixels):
    """For `rays.composite`."""
    alphas, depths = peaks(gaussians, camera, pixels)
    own = centre_depths(gaussians, camera)
    return [(n, alphas[n], depths[n]) for n in np.argsort(own, kind="stable") if camera.near < own[n] < camera.far]
