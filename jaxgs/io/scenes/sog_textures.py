"""One part of a SOG scene: a `meta.json` and lossless images, in which pixel i belongs to Gaussian i.

Version 1 spreads bytes evenly between a minimum and a maximum, and later ones look them up in codebooks.
Version 3 has other encodings of rotation and opacity, and room for a larger palette of SH.
"""

import io
from typing import Any

import numpy as np

from jaxgs._common import extras
from jaxgs.io.scenes import json_values, packing, positions, sog_files
from jaxgs.io.scenes.sog_files import META
from jaxgs.scene import Gaussians

PALETTE_ROW = 64  # entries side by side in the image of SH centroids
_SPARE_PIXELS = 1 << 22  # writers pad their images
_MAX_PALETTE_PIXELS = 1 << 23  # a full palette of version 3 and degree 4 has 6.3 million
_OPAQUE = 204  # the byte whose opacity is 1 in version 3


def read(source: "Source", notes: list[str]) -> Gaussians:
    means = _means(source)
    quats = _quats(source)
    (scales,) = source.pixels("scales", 1)
    (colors,) = source.pixels("sh0", 1)
    if source.version == 1:
        log_scales = source.spread("scales", scales[:, :3] / 255).astype(np.float32)
        values = source.spread("sh0", colors / 255).astype(np.float32)
        constant = values[:, :3]
        logits = values[:, 3]
    else:
        log_scales = source.codebook("scales")[scales[:, :3]]
        constant = source.codebook("sh0")[colors[:, :3]]
        if source.version == 2:
            logits = packing.opacity_logits(colors[:, 3])
        else:
            logits = packing.logits_of((colors[:, 3] / _OPAQUE) ** 2, notes)
    sh = _higher_sh(source) if source.meta.get("shN") else np.empty((source.count, 1, 3), np.float32)
    sh[:, 0] = constant
    return packing.scene_of(means, quats, log_scales, logits, sh)


class Source:
    """Checked access to the values and images of one scene."""

    def __init__(self, meta: dict[str, Any], fetch: sog_files.Fetch) -> None:
        self.meta = meta
        self._fetch = fetch
        if "means" not in meta:
            raise ValueError(f"not the {META} of a SOG scene: it has no means")
        self.version = meta.get("version", 1)
        if self.version not in (1, 2, 3):
            raise ValueError(f"unknown SOG version {self.version!r:.40}: jaxgs reads 1 to 3")
        count = self._get("means", "shape", 0) if self.version == 1 else self._get("count")
        self.count = json_values.whole(count, f"the count in {META}")
        packing.check_count(self.count)

    def _get(self, *keys: str | int) -> Any:
        value: Any = self.meta
        try:
            for key in keys:
                value = value[key]
        except (LookupError, TypeError):
            raise ValueError(f"{META} lacks {'.'.join(map(str, keys))}") from None
        return value

    def _numbers(self, field: str, key: str, size: int) -> np.ndarray:
        value = self._get(field, key)
        values = value if isinstance(value, list) else [value]
        if key == "codebook" and values[:1] == [None]:
            values = values[1:2] + values[1:]  # some writers leave the first entry null
        return json_values.numbers(values, size, f"{field}.{key} in {META}")

    def codebook(self, field: str) -> np.ndarray:
        return self._numbers(field, "codebook", 256).astype(np.float32)

    def spread(self, field: str, fractions: np.ndarray) -> np.ndarray:
        """The values at `fractions` `[N,C]` of the way from the field's minima to its maxima, in float64."""
        low, high = (self._numbers(field, key, fractions.shape[1]) for key in ("mins", "maxs"))
        return low + (high - low) * fractions

    def names(self, field: str, number: int) -> list[str]:
        names = self._get(field, "files")
        if not isinstance(names, list) or [type(name) for name in names] != [str] * number:
            raise ValueError(f"{field}.files in {META} must list {number} file names")
        return names

    def image(self, name: str, needed: int, limit: int) -> np.ndarray:
        """An image of `needed` to `limit` pixels, as `[H,W,4]` bytes. Its size is checked before decoding."""
        pillow = extras.require("PIL.Image")
        content = io.BytesIO(self._fetch(name, sog_files.MAX_IMAGE_BYTES))
        errors = (OSError, ValueError, SyntaxError, EOFError, pillow.DecompressionBombError)
        try:
            with pillow.open(content, formats=["WEBP", "PNG"]) as image:
                size = image.width * image.height
                if needed <= size <= limit:
                    return np.asarray(image.convert("RGBA"))
        except errors:
            raise ValueError(f"the image {name!r} is truncated, damaged, or neither WebP nor PNG") from None
        wanted = f"too few for {needed:,} Gaussians" if size < needed else f"past the limit of {limit:,}"
        raise ValueError(f"the image {name!r} has {size:,} pixels, {wanted}")

    def rows(self, name: str) -> np.ndarray:
        """Each Gaussian's pixel of an image, as `[N,4]` bytes."""
        return self.image(name, self.count, 4 * self.count + _SPARE_PIXELS).reshape(-1, 4)[: self.count]

    def pixels(self, field: str, number: int) -> list[np.ndarray]:
        return [self.rows(name) for name in self.names(field, number)]


def _means(source: Source) -> np.ndarray:
    low, high = source.pixels("means", 2)
    levels = high[:, :3] * 256.0 + low[:, :3]
    means = from_logarithms(source.spread("means", levels / 65535))
    steps = abs(from_logarithms(source.spread("means", (levels + 1) / 65535)) - means)
    return positions.narrowed(means, steps)


def from_logarithms(logs: np.ndarray) -> np.ndarray:
    """SOG stores a coordinate x as sign(x) log(1 + |x|), so that its steps are finest near zero."""
    return np.copysign(np.expm1(abs(logs)), logs)


def _quats(source: Source) -> np.ndarray:
    (pixels,) = source.pixels("quats", 1)
    if source.version == 3:  # a rotation vector, in half turns
        vectors = (pixels[:, :3].astype(np.float32) - 128) / 127
        lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
        return np.c_[np.cos(np.pi / 2 * lengths), vectors * (np.pi / 2) * np.sinc(lengths / 2)]
    if (pixels[:, 3] < 252).any():
        raise ValueError("damaged: the alpha of the quats image must be 252 to 255")
    return packing.join_largest(pixels[:, 3] - 252, pixels[:, :3] / 127.5 - 1)


def _higher_sh(source: Source) -> np.ndarray:
    """All `[N,K,3]` coefficients, with the constant one left to fill in."""
    centroids_name, labels_name = source.names("shN", 2)
    centroids = source.image(centroids_name, 0, _MAX_PALETTE_PIXELS)[:, :, :3]
    size = centroids.shape[1] / PALETTE_ROW
    if size not in (3, 8, 15, 24):
        raise ValueError(f"the width of {centroids_name!r}, {centroids.shape[1]}, fits no SH degree")
    evenly = np.arange(256)[:, None] / 255
    values = source.spread("shN", evenly)[:, 0].astype("f4") if source.version == 1 else source.codebook("shN")
    palette = np.pad(values[centroids.reshape(-1, int(size), 3)], ((0, 0), (1, 0), (0, 0)))
    labels = source.rows(labels_name).view("<u4")[:, 0] & (0xFFFFFF if source.version == 3 else 0xFFFF)
    palette = palette[: json_values.whole(source.meta["shN"].get("count", len(palette)), f"shN.count in {META}")]
    if (labels >= len(palette)).any():
        raise ValueError(f"damaged: {labels_name!r} points past the {len(palette)} SH centroids")
    return palette[labels]
