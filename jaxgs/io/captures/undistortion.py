"""The pinhole that a distorted photo is resampled to, and the mesh that takes it there."""

import functools
from typing import Any, NamedTuple

import numpy as np

from jaxgs.io.captures import colmap_library, lenses
from jaxgs.io.captures.capture import Lens

_CELLS = 96  # along each side of the mesh, which then errs by hundredths of a pixel
_MAX_GROWTH = 2.0  # of a side, as in COLMAP; a pinhole would need an endless side for 180 degrees
_ASPECTS = np.geomspace(0.5, 2, 9)  # the shapes that the search tries, relative to the photo's
_SEARCH_CELLS = 32
_HALVINGS = 10
_STEP = 0.01  # pixels, for finite differences
_LEAST_COVERAGE = 0.05  # a lens that leaves less of its photo comes from a calibration that went wrong
_CLEARLY_MORE = 1.25  # COLMAP's pinhole, which other tools use too, is kept unless another shows this much more


class Pinhole(NamedTuple):
    lens: Lens
    coverage: float  # the share of the photo's pixels that it shows; 0 if no pinhole is sound


def checked(lens: Lens) -> Lens:
    """Returns a lens that can be undone."""
    if pinhole(lens).coverage < _LEAST_COVERAGE:
        raise ValueError(f"the lens cannot be undistorted: its terms {lens.params[4:]} leave almost none of the photo")
    return lens


@functools.lru_cache(maxsize=4096)
def pinhole(lens: Lens) -> Pinhole:
    """A pinhole of the same focal length, with no blank pixels and none from past where the lens folds back.

    It is COLMAP's where that is sound. COLMAP finds it by undistorting the photo's border, which goes wrong
    if the border lies past a fold, or past 90 degrees in a fisheye.
    """
    if lens.model == "PINHOLE":
        return Pinhole(lens, 1.0)
    usual = _colmaps(lens)
    coverage = _coverage(lens, usual, _CELLS, slack=1) if usual else 0.0
    if coverage * _CLEARLY_MORE < 1:
        widest = max((_widest(lens, aspect) for aspect in _ASPECTS), key=lambda found: found.coverage)
        if widest.coverage > coverage * _CLEARLY_MORE:
            return widest
    return Pinhole(usual or lens, coverage)


@functools.lru_cache(maxsize=8)
def mesh(lens: Lens, size: tuple[int, int], target: tuple[int, int]) -> list[Any]:
    """Pillow's mesh from a photo of `size` to its pinhole's picture, of size `target`."""
    view = pinhole(lens).lens
    xs, ys = (np.unique(np.linspace(0, side, _CELLS + 1).round().astype(int)) for side in target)
    source = _sources(lens, view, xs * view.width / target[0], ys * view.height / target[1])
    # The border may fall a fraction of a pixel outside, where Pillow would fill in black.
    source = np.clip(source * size / (lens.width, lens.height), 0, size)
    quads = np.concatenate([source[:-1, :-1], source[1:, :-1], source[1:, 1:], source[:-1, 1:]], axis=2)
    boxes = np.stack([*np.meshgrid(xs[:-1], ys[:-1]), *np.meshgrid(xs[1:], ys[1:])], axis=2)
    return list(zip(boxes.reshape(-1, 4).tolist(), quads.reshape(-1, 8).tolist(), strict=True))


def _colmaps(lens: Lens) -> Lens | None:
    if lens.model == lenses.POLYNOMIAL:
        return None
    with colmap_library.quiet() as pycolmap:
        try:
            camera = pycolmap.undistort_camera(pycolmap.UndistortCameraOptions(), colmap_library.camera(*lens))
        except colmap_library.FAILURES:
            return None
    return Lens("PINHOLE", camera.width, camera.height, tuple(camera.params.tolist()))


def _widest(lens: Lens, aspect: float) -> Pinhole:
    """The largest sound pinhole of one shape around the photo's middle, by bisection."""
    fx, fy, cx, cy = lens.params[:4]
    best = Pinhole(lens, 0.0)
    low = 0.0
    high = _MAX_GROWTH
    for _ in range(_HALVINGS):
        growth = (low + high) / 2
        width, height = int(lens.width * growth * min(aspect, 1)), int(lens.height * growth / max(aspect, 1))
        view = Lens("PINHOLE", width, height, (fx, fy, cx + (width - lens.width) / 2, cy + (height - lens.height) / 2))
        if coverage := _coverage(lens, view, _SEARCH_CELLS, slack=0):
            best = Pinhole(view, coverage)
            low = growth
        else:
            high = growth
    return best


def _coverage(lens: Lens, view: Lens, cells: int, slack: float) -> float:
    """How much of the photo a pinhole shows. 0 if it is mirrored anywhere, or over `slack` pixels past the edge."""
    size = np.array([lens.width, lens.height])
    xs, ys = np.linspace(0, view.width, cells + 1), np.linspace(0, view.height, cells + 1)
    source = _sources(lens, view, xs, ys)
    if not ((source >= -slack) & (source <= size + slack)).all():
        return 0.0
    across, down = ((_sources(lens, view, *at) - source) / _STEP for at in ((xs + _STEP, ys), (xs, ys + _STEP)))
    # The Jacobian's determinant is the area of the photo that one pixel shows, and negative where that is mirrored.
    areas = across[..., 0] * down[..., 1] - across[..., 1] * down[..., 0]
    if not (areas > 0).all():
        return 0.0
    weights = np.r_[0.5, np.ones(cells - 1), 0.5] / cells  # the trapezoidal rule
    return float(weights @ areas @ weights * view.width * view.height / size.prod())


def _sources(lens: Lens, view: Lens, xs: np.ndarray, ys: np.ndarray) -> np.ndarray:
    """For a grid of the pinhole's pixels, the `[ys, xs, 2]` pixels of the photo that they show."""
    return lenses.distort(lens, (np.stack(np.meshgrid(xs, ys), axis=2) - view.params[2:]) / view.params[:2])
