"""Plain pinholes that stand in for cameras of any kind, when a new view is placed among them. On the host.

A plain pinhole has a rigid pose, and a `K` with two positive focal lengths and no skew.
"""

import numpy as np

from jaxgs.scene.camera import Camera, check_camera


def as_pinhole(camera: Camera) -> Camera:
    """A plain pinhole at the camera's place, which sees all that it sees. Of other models it sees the middle 90°."""
    check_camera(camera)
    linear, translation = np.hsplit(np.asarray(camera.viewmat, np.float64)[:3], [3])
    K = np.array(camera.K, np.float64)
    if not np.isfinite([*linear.flat, *K[:2].flat]).all() or not np.linalg.det(linear) * np.linalg.det(K[:2, :2]):
        raise ValueError(f"a camera's viewmat and K must be invertible, got {linear.tolist()} and {K.tolist()}")
    _, down, forward = linear
    right = np.cross(down, forward)
    rotation = np.stack([right, np.cross(forward, right), forward])
    rotation /= np.linalg.norm(rotation, axis=1, keepdims=True)
    viewmat = np.eye(4)
    viewmat[:3] = np.c_[rotation, rotation @ np.linalg.solve(linear, translation)]

    if camera.model == "pinhole":
        # What is not rigid in the pose acts on the picture as a part of K does.
        lens = K[:2] @ linear @ rotation.T / np.linalg.norm(forward)
        focals = np.linalg.norm(lens[:, :2], axis=0)
        corners = np.array([[0, 0, 1, 1], [0, 1, 0, 1]]) * [[camera.width], [camera.height]]
        corners = focals * np.linalg.solve(lens[:, :2], corners - lens[:, 2:]).T
        centre = -corners.min(axis=0)
        width, height = np.maximum(np.ptp(corners, axis=0).round(), 1).astype(int)
    else:
        quarter = max(camera.width, camera.height, 8) // 8
        width, height = 4 * quarter, 3 * quarter
        focals = np.full(2, width / 2)
        centre = np.array([width, height]) / 2
    K = np.eye(3)
    K[:2] = np.c_[np.diag(focals), centre]
    return Camera(viewmat, K, width, height)  # type: ignore[arg-type]


def turned(pinhole: Camera, quarter_turns: int) -> Camera:
    """The camera whose picture is this one's, turned clockwise."""
    viewmat, K = np.array(pinhole.viewmat, np.float64), np.array(pinhole.K, np.float64)
    width, height = pinhole.width, pinhole.height
    clockwise = np.array([[0, -1, 0], [1, 0, 0], [0, 0, 1]])
    for _ in range(quarter_turns % 4):
        viewmat[:3] = clockwise @ viewmat[:3]
        K = clockwise @ K @ clockwise.T
        K[0, 2] += height
        width, height = height, width
    return pinhole.replace(viewmat=viewmat, K=K, width=width, height=height)
