"""Writes a `.sog` archive in version 2, which more programs read than 3. `sog_textures.py` describes the format."""

import io
import json
import zipfile
from typing import Any, BinaryIO

import numpy as np

from jaxgs._common import extras
from jaxgs.io.scenes import codebooks, comments, packing, positions
from jaxgs.io.scenes.comments import Contents
from jaxgs.io.scenes.sog_files import META
from jaxgs.io.scenes.sog_textures import PALETTE_ROW, from_logarithms
from jaxgs.scene import harmonics

ROUNDING = "reorders the Gaussians, and rounds positions to 16 bits and all else to 8"


def write(file: BinaryIO, contents: Contents, notes: list[str]) -> None:
    packing.check_count(contents.gaussians.count)
    scene = packing.storable(contents.gaussians, 3, notes)
    if not scene.count:
        raise ValueError("a SOG file cannot hold an empty scene")
    # Neighbouring pixels then hold similar bytes, which WebP compresses well.
    means, quats, log_scales, logits, sh = packing.fields_of(scene[positions.morton_order(np.asarray(scene.means))])
    log_scales = packing.clamped(log_scales, -packing.MAX_LOG_SCALE, packing.MAX_LOG_SCALE, "log scales", notes)
    positions.check_packing(means, log_scales, _rounded)
    positions.note_packing(means, _rounded(means), log_scales, notes)
    low, high, levels = _quantize_means(means)
    bounds = {"mins": low.tolist(), "maxs": high.tolist()}
    largest, others = packing.split_largest(quats)
    scale_book, scale_labels = codebooks.of_numbers(log_scales)
    color_book, color_labels = codebooks.of_numbers(sh[:, 0])
    width = 4 * int(np.ceil(scene.count**0.5 / 4))
    with zipfile.ZipFile(file, "w") as archive:

        def stored(name: str, pixels: np.ndarray, width: int = width) -> str:
            archive.writestr(zipfile.ZipInfo(f"{name}.webp"), _webp(pixels, width))
            return f"{name}.webp"

        meta: dict[str, Any] = {
            "version": 2,
            "asset": {"generator": "jaxgs"},
            "count": scene.count,
            **({"antialias": True} if scene.antialias else {}),
            **({"model": "2dgs"} if scene.primitive == "surfel" else {}),
            **({"comments": texts} if (texts := comments.encode(contents)) else {}),
            "means": {**bounds, "files": [stored("means_l", levels & 255), stored("means_u", levels >> 8)]},
            "scales": {"codebook": scale_book.tolist(), "files": [stored("scales", scale_labels)]},
            "quats": {"files": [stored("quats", np.c_[packing.to_bytes((others + 1) * 127.5), 252 + largest])]},
            "sh0": {
                "codebook": color_book.tolist(),
                "files": [stored("sh0", np.c_[color_labels, packing.opacity_bytes(logits)])],
            },
        }
        if size := sh.shape[1] - 1:
            palette, labels = _palette(sh[:, 1:], notes)
            book, centroids = codebooks.of_numbers(palette)
            meta["shN"] = {
                "count": len(palette),
                "bands": harmonics.degree_of(size + 1),
                "codebook": book.tolist(),
                "files": [
                    stored("shN_centroids", centroids.reshape(-1, 3), PALETTE_ROW * size),
                    stored("shN_labels", np.c_[labels & 255, labels >> 8, np.zeros_like(labels)]),
                ],
            }
        archive.writestr(zipfile.ZipInfo(META), json.dumps(meta))


def _quantize_means(means: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The bounds of the positions' signed logarithms, and each one's 16-bit level between them."""
    logs = np.copysign(np.log1p(abs(means), dtype=np.float64), means)
    low, high = logs.min(axis=0), logs.max(axis=0)
    levels = np.rint((logs - low) / np.where(high > low, high - low, 1) * 65535)
    return low, high, levels.astype(np.uint16)


def _rounded(means: np.ndarray) -> np.ndarray:
    low, high, levels = _quantize_means(means)
    return from_logarithms(low + (high - low) * levels / 65535)


def _palette(rest: np.ndarray, notes: list[str]) -> tuple[np.ndarray, np.ndarray]:
    rows = rest.reshape(len(rest), -1)
    palette, labels = codebooks.of_rows(rows)
    # The harmonics are orthonormal, so this is the mean squared change of a channel over all directions.
    squared_error = np.sum(np.square(palette[labels] - rows), dtype=np.float64) / (3 * len(rows) * 4 * np.pi)
    if (error := 255 * squared_error**0.5) > 0.5:  # less is lost in an 8-bit image
        notes.append(
            f"merged the view-dependent colours of {len(rows):,} Gaussians into {len(palette):,}, "
            f"with an RMS error of {error:.3g} in 255"
        )
    return palette, labels


def _webp(pixels: np.ndarray, width: int) -> bytes:
    """`[N,3]` or `[N,4]` bytes as a lossless image, whose last row is filled up."""
    rows = np.pad(pixels.astype(np.uint8), ((0, -len(pixels) % width), (0, 0)), "edge")
    content = io.BytesIO()
    image = extras.require("PIL.Image").fromarray(rows.reshape(-1, width, pixels.shape[1]))
    # Without `exact`, WebP drops the colour of a pixel whose alpha is 0. Here `quality` is effort.
    image.save(content, "WEBP", lossless=True, exact=True, method=1, quality=25)
    return content.getvalue()
