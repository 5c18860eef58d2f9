"""Niantic's SPZ (nianticlabs/spz): one byte stream a field, under gzip or, from version 4, zstd."""

import functools
import gzip
import io
import struct
import zlib
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from jaxgs._common import extras
from jaxgs.io.scenes import axes, comments, packing, positions
from jaxgs.io.scenes.comments import Contents
from jaxgs.scene import Gaussians, harmonics

ROUNDING = "rounds positions to fixed point, rotations to 10 bits, and scales, colours, opacities and SH to 8"
MAGIC = b"NGSP"
STARTS = (MAGIC, b"\x1f\x8b\x08")  # of version 4, and of the gzip stream of earlier ones
STANDARD_AXES = "RUB"

_HEADER = struct.Struct("<4sIIBBBB")
_ANTIALIASED = 1
_HAS_EXTENSIONS = 2
_AXES_EXTENSION = 0xADBE0003
_MAX_EXTENSION_BYTES = 1 << 20
_COLOR_SCALE = 0.15
_MIN_LOG_SCALE = -10
_ROTATION_BITS = (2, 10, 10, 10)  # the largest component of xyzw, then a sign and 9 bits for each other
_PIECE_BYTES = 1 << 20
_TOP = 2**23 - 1  # of a position's 24 bits
# A gzip header (RFC 1952) with no time and no file name, and one that a comment follows. Readers skip the comment.
_GZIP = b"\x1f\x8b\x08\x00\0\0\0\0\0\xff"
_GZIP_WITH_COMMENT = b"\x1f\x8b\x08\x10\0\0\0\0\0\xff"
_MAX_COMMENT_BYTES = 256


class _Header(NamedTuple):
    magic: bytes
    version: int
    gaussians: int
    degree: int
    fractional_bits: int
    flags: int
    streams: int

    @property
    def widths(self) -> list[int]:
        """The bytes that a Gaussian has in each stream: position, opacity, colour, scale, rotation, SH."""
        return [9, 1, 3, 3, 3 if self.version == 2 else 4, 3 * self.degree * (self.degree + 2)]


def read(path: Path, notes: list[str], stored_axes: str | None = None) -> Contents:
    with path.open("rb") as file:
        start = file.read(len(_GZIP_WITH_COMMENT) + _MAX_COMMENT_BYTES)
        file.seek(0)
        header, streams, extensions = _read_zstd(file) if start.startswith(MAGIC) else _read_gzip(file)
    named_axes = _named_axes(extensions, notes) if header.flags & _HAS_EXTENSIONS else None
    stored_axes = stored_axes or named_axes or STANDARD_AXES
    scene = axes.convert(_decode(header, streams), stored_axes, axes.PLY)
    scene = scene.replace(antialias=bool(header.flags & _ANTIALIASED))
    return comments.decode(scene, _gzip_comments(start), notes, stored_axes)


def _gzip_comments(start: bytes) -> list[str]:
    """The lines of the gzip header's comment. SPZ itself has no place for the up direction, or the primitive."""
    if not start.startswith(_GZIP_WITH_COMMENT):
        return []
    return start.removeprefix(_GZIP_WITH_COMMENT).partition(b"\0")[0].decode("latin-1").splitlines()


def _take(stream: Any, size: int, what: str) -> bytearray:
    """Reads in pieces, so that memory follows what the file holds and not what its header claims."""
    content = bytearray()
    while len(content) < size:
        piece = stream.read(min(_PIECE_BYTES, size - len(content)))
        if not piece:
            raise ValueError(f"truncated: {what} needs {size} bytes, but {len(content)} follow")
        content += piece
    return content


def _read_header(stream: Any, versions: tuple[int, ...]) -> _Header:
    header = _Header(*_HEADER.unpack(_take(stream, _HEADER.size, "the SPZ header")))
    if header.magic != MAGIC:
        raise ValueError("no SPZ file: its gzip stream does not start with NGSP")
    if header.version not in versions:
        raise ValueError(f"unknown SPZ version {header.version}: jaxgs reads 2 to 4 under gzip, and 4 under zstd")
    if header.degree > harmonics.MAX_DEGREE:
        raise ValueError(f"its SH degree is {header.degree}, but SPZ ends at {harmonics.MAX_DEGREE}")
    if header.fractional_bits > 30:
        raise ValueError(f"damaged: its positions claim {header.fractional_bits} fractional bits")
    packing.check_count(header.gaussians)
    return header


def _read_gzip(file: BinaryIO) -> tuple[_Header, list[bytearray], bytes]:
    try:
        with gzip.GzipFile(fileobj=file, mode="rb") as stream:
            header = _read_header(stream, (2, 3, 4))
            what = f"a field of {header.gaussians} Gaussians"
            streams = [_take(stream, header.gaussians * width, what) for width in header.widths]
            extensions = stream.read(_MAX_EXTENSION_BYTES + 1)  # reaching the end verifies the checksum
    except EOFError:
        raise ValueError("truncated: its gzip stream ends early") from None
    except (gzip.BadGzipFile, zlib.error) as error:
        raise ValueError(f"damaged, or no SPZ file: {error}") from None
    if len(extensions) > (_MAX_EXTENSION_BYTES if header.flags & _HAS_EXTENSIONS else 0):
        raise ValueError(f"damaged: it expands past the {header.gaussians} Gaussians that its header promises")
    return header, streams, extensions


def _read_zstd(file: BinaryIO) -> tuple[_Header, list[bytearray], bytes]:
    header = _read_header(file, (4,))
    (table_offset,) = struct.unpack("<I12x", _take(file, 16, "the SPZ header"))
    if not 0 <= table_offset - file.tell() <= _MAX_EXTENSION_BYTES:
        raise ValueError(f"damaged: its table of contents cannot be at byte {table_offset}")
    extensions = bytes(_take(file, table_offset - file.tell(), "the list of extensions"))
    table = list(struct.iter_unpack("<QQ", _take(file, 16 * header.streams, "the table of contents")))
    sizes = [header.gaussians * width for width in header.widths]
    if [size for _, size in table] != [size for size in sizes if size]:
        raise ValueError(f"damaged: its table of contents does not fit {header.gaussians} Gaussians")
    frames = [_take(file, packed_size, "a zstd stream") for packed_size, _ in table]
    zstandard = extras.require("zstandard")
    streams = []
    for frame, (_, size) in zip(frames, table, strict=True):
        try:
            with zstandard.ZstdDecompressor().stream_reader(io.BytesIO(frame)) as stream:
                streams.append(_take(stream, size, f"a field of {header.gaussians} Gaussians"))
                if stream.read(1):
                    raise ValueError(f"damaged: a stream expands past the {size} bytes that it promises")
        except zstandard.ZstdError as error:
            raise ValueError(f"damaged: {error}") from None
    return header, streams + [bytearray()] * (len(sizes) - len(streams)), extensions


def _named_axes(extensions: bytes, notes: list[str]) -> str | None:
    """The axes that the file names, if it does. Each extension is a type, a length and a payload."""
    stream = io.BytesIO(extensions)
    name = None
    ignored = set()
    while stream.tell() < len(extensions):
        kind, length = struct.unpack("<II", _take(stream, 8, "an extension"))
        payload = _take(stream, length, "an extension")
        if kind != _AXES_EXTENSION:
            ignored.add(f"{kind:#010x}")
        elif length != 4 or (number := int.from_bytes(payload, "little")) > len(axes.NAMES):
            raise ValueError("its coordinate system extension names unknown axes")
        elif number:
            name = axes.NAMES[number - 1]
    if ignored:
        notes.append(f"ignored the SPZ extensions {', '.join(sorted(ignored))[:200]}")
    return name


def _decode(header: _Header, streams: list[bytearray]) -> Gaussians:
    count = header.gaussians
    position, alpha, color, scale, rotation, rest = (
        np.frombuffer(stream, np.uint8).reshape(count, width)
        for stream, width in zip(streams, header.widths, strict=True)
    )
    padded = np.zeros((count, 3, 4), np.uint8)
    padded[:, :, 1:] = position.reshape(count, 3, 3)
    fixed = padded.view("<i4")[:, :, 0] >> 8  # the shift extends the sign of 24 bits
    if header.version == 2:
        xyz = rotation.astype(np.float32) / 127.5 - 1
        quats = np.c_[packing.remainder(xyz), xyz]
    else:
        fields = packing.unpack_bits(rotation.view("<u4")[:, 0], _ROTATION_BITS)
        others = (fields[:, 1:] & 511) / np.where(fields[:, 1:] >> 9, -511, 511)
        quats = np.roll(packing.join_largest(fields[:, 0], others), 1, axis=1)
    sh = np.concatenate([color, rest], axis=1, dtype=np.float32).reshape(count, (header.degree + 1) ** 2, 3)
    sh /= 128
    sh -= 1
    sh[:, 0] = (color / 255 - 0.5) / _COLOR_SCALE
    means = fixed.astype(np.float32) / 2**header.fractional_bits
    log_scales = scale.astype(np.float32) / 16 + _MIN_LOG_SCALE
    return packing.scene_of(means, quats, log_scales, packing.opacity_logits(alpha[:, 0]), sh)


def write(file: BinaryIO, contents: Contents, notes: list[str], stored_axes: str | None = None) -> None:
    """Writes version 3, which more programs read than 4."""
    scene = packing.storable(contents.gaussians, harmonics.MAX_DEGREE, notes)
    packing.check_count(scene.count)
    log_scales = np.array(scene.log_scales)
    if scene.primitive == "surfel":  # the third scale is not drawn, so clamping it is worth no note
        log_scales[:, 2] = _MIN_LOG_SCALE
    clamped = packing.clamped(log_scales, _MIN_LOG_SCALE, _MIN_LOG_SCALE + 255 / 16, "log scales", notes)
    bits = _fractional_bits(np.asarray(scene.means), clamped, notes)
    stored_axes = stored_axes or STANDARD_AXES
    scene = axes.convert(scene.replace(log_scales=clamped), axes.PLY, stored_axes)
    means, quats, log_scales, logits, sh = packing.fields_of(scene)
    fixed = np.rint(means.astype(np.float64) * 2**bits).astype("<i4", order="C")
    widest = 0.5 / _COLOR_SCALE
    color = packing.clamped(sh[:, 0], -widest, widest, "constant SH coefficients", notes)
    largest, others = packing.split_largest(np.roll(quats, -1, axis=1))
    streams = [
        fixed[:, :, None].view(np.uint8)[:, :, :3],
        packing.opacity_bytes(logits),
        packing.to_bytes((color * _COLOR_SCALE + 0.5) * 255),
        packing.to_bytes((log_scales - _MIN_LOG_SCALE) * 16),
        packing.pack_bits(np.c_[largest, np.rint(abs(others) * 511) + 512 * (others < 0)], _ROTATION_BITS),
        packing.to_bytes((packing.clamped(sh[:, 1:], -1, 1, "higher SH coefficients", notes) + 1) * 128),
    ]
    degree = harmonics.degree_of(scene.sh.shape[1])
    header = _HEADER.pack(MAGIC, 3, scene.count, degree, bits, _ANTIALIASED * scene.antialias, 0)
    content = b"".join([header, *(values.tobytes() for values in streams)])
    comment = "\n".join(text for text in comments.encode(contents, stored_axes) if text != comments.ANTIALIASED)
    # The gzip module writes no comments, so its header is replaced.
    file.write(_GZIP_WITH_COMMENT + comment.encode() + b"\0" if comment else _GZIP)
    file.write(gzip.compress(content, compresslevel=6)[len(_GZIP) :])


def _fractional_bits(means: np.ndarray, log_scales: np.ndarray, notes: list[str]) -> int:
    """The usual 12, more if the Gaussians are too small for that, or fewer if the scene is wide and stays sharp."""
    if not len(means):
        return 12
    typical_size = np.exp(np.median(np.max(log_scales, axis=1)))
    wanted = max(12, int(np.ceil(np.log2(4 / typical_size))))
    reach = float(np.abs(means).max())
    if reach > _TOP:
        raise ValueError(f"SPZ holds positions up to ±{_TOP}, but the scene reaches {reach:.3g}")
    bits = _bits_that_fit(means, wanted)
    if bits < wanted:
        positions.check_packing(means, log_scales, functools.partial(_rounded, most_bits=wanted))
        notes.append(f"rounded positions to steps of {2.0**-bits:.3g}, because the scene reaches {reach:.3g}")
    return bits


def _bits_that_fit(means: np.ndarray, most_bits: int) -> int:
    reach = float(np.abs(means).max())
    return max((bits for bits in range(most_bits + 1) if reach * 2**bits <= _TOP), default=0)


def _rounded(means: np.ndarray, most_bits: int) -> np.ndarray:
    step = 2.0 ** -_bits_that_fit(means, most_bits)
    return np.rint(means.astype(np.float64) / step) * step
