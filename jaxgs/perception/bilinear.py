"""Ascend C's `BilinearInterpolation` instruction, bit for bit."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxgs._common import checks, indexing
from jaxgs._common.symbolic import naming_symbolic_sizes
from jaxgs._dispatch.meshes import on_any_mesh
from jaxgs.perception import arguments

if TYPE_CHECKING:
    from jaxtyping import Float16, Int

BLOCKS = 8
LANES = 16
BLOCK_BYTES = 32
MAX_REPEAT = 255


class _Settings(NamedTuple):
    mask: int  # bit 16·b + l is lane l of block b
    h_repeat: int
    repeat_mode: bool
    dst_blk_stride: int
    v_r_offset: int
    v_repeat: int

    @property
    def lanes(self) -> np.ndarray:
        """Which of the `[8,16]` lanes the mask leaves on."""
        return np.array([self.mask >> bit & 1 for bit in range(BLOCKS * LANES)], bool).reshape(BLOCKS, LANES)

    @property
    def targets(self) -> np.ndarray:
        """The index in `dst` of each lane, on or off, `[v_repeat,8,16]`."""
        v, block, lane = np.ogrid[: self.v_repeat, :BLOCKS, :LANES]
        return v * self.v_r_offset + LANES * block * self.dst_blk_stride + lane


@naming_symbolic_sizes
def bilinear_interpolation(
    src0: Float16[Array, "values"],
    src0_offset: Int[Array, "blocks"],
    src1: Float16[Array, "weights"],
    mask: Any,
    h_repeat: int,
    repeat_mode: bool,
    dst_blk_stride: int,
    v_r_offset: int,
    v_repeat: int,
    *,
    dst: Float16[Array, "size"] | None = None,
) -> Float16[Array, "size"]:
    """Gathers blocks of 16 float16 values, weights them and sums them, with a rounding after every step.

    It is Ascend C's instruction, bit for bit. For v < `v_repeat`, block b < 8 and lane l < 16, with
    k = v · `h_repeat` + h:

        dst[v·v_r_offset + 16·b·dst_blk_stride + l] = Σ over h of src0[src0_offset[8k + b] / 2 + l] · w
        w = src1[8k + b] if repeat_mode else src1[k]

    Each product is rounded to float16, then added to +0 in order of h with a rounding each time, subnormals
    included. Gradients, to `src0`, `src1` and `dst`, treat rounding as the identity. Everything after `src1`
    is static, except `dst`.

    Args:
        src0: The flat values.
        src0_offset: Byte offsets, multiples of 32, in any order. A misaligned or out-of-range one raises, or
            gives NaN if it is traced. Those of wholly masked blocks are not read.
        src1: The flat weights.
        mask: A count of leading lanes, 1 to 128, or two 64-bit words, lowest bit first.
        h_repeat: The number of terms in each sum, 1 to 255.
        repeat_mode: Whether each block has its own weight, or eight share one.
        dst_blk_stride: The distance between a repeat's output blocks, in blocks; at least 1.
        v_r_offset: The distance between repeats in the output, in values: a multiple of 16, and at least 128.
            Unmasked outputs must not overlap.
        v_repeat: The number of repeats, 1 to 255.
        dst: What masked and skipped values keep; by default zeros, to the last block's end.

    Returns:
        `dst` with the sums written into it.

    Example:
        >>> import numpy as np
        >>> from jaxgs import perception
        >>> src0, src1 = np.arange(1, 513, dtype=np.float16), np.arange(2, 18, dtype=np.float16)
        >>> dst = perception.bilinear_interpolation(src0, np.arange(0, 1024, 32), src1, 128, 2, False, 1, 128, 2)
        >>> dst[:3].tolist()  # 1 · 2 + 129 · 3, and so on
        [389.0, 394.0, 399.0]
    """
    checks.one_of("repeat_mode", repeat_mode, (False, True))
    settings = _Settings(
        _mask_bits(mask),
        checks.static_int("h_repeat", h_repeat, 1, MAX_REPEAT),
        bool(repeat_mode),
        checks.static_int("dst_blk_stride", dst_blk_stride, 1, checks.INT32_MAX),
        checks.static_int("v_r_offset", v_r_offset, BLOCKS * LANES, checks.INT32_MAX),
        checks.static_int("v_repeat", v_repeat, 1, MAX_REPEAT),
    )
    written = _check_targets(settings)
    steps = settings.h_repeat * settings.v_repeat
    _check_flat("src0", src0, 1)
    _check_flat("src0_offset", src0_offset, BLOCKS * steps, half=False)
    _check_flat("src1", src1, BLOCKS * steps if repeat_mode else steps)
    if dst is not None:
        _check_flat("dst", dst, int(written.max()) + 1)
    offsets = checks.as_int32("src0_offset", src0_offset)
    if checks.is_concrete(offsets):
        blocks = np.asarray(offsets)[: BLOCKS * steps].reshape(steps, BLOCKS)
        if (bad := _bad_reads(blocks, len(src0)) & settings.lanes).any():
            raise ValueError(
                f"src0_offset must hold multiples of {BLOCK_BYTES} that point at blocks inside the "
                f"{2 * len(src0)} bytes of src0, got {blocks[bad.any(axis=-1)][0]}"
            )
    return _bilinear_interpolation(src0, offsets, src1, dst, settings)


def _mask_bits(mask: Any) -> int:
    if not isinstance(mask, list | tuple) and np.ndim(mask) == 0:
        return 2 ** checks.static_int("mask", mask, 1, BLOCKS * LANES) - 1
    words = [checks.static_int("mask", word, 0, 2**64 - 1) for word in mask]
    if len(words) != 2 or not any(words):
        raise ValueError(f"mask must be a count of lanes, or two 64-bit words with a bit set, got {mask!r}")
    return words[0] | words[1] << 64


def _check_targets(settings: _Settings) -> np.ndarray:
    """Returns the indices in `dst` that are written."""
    if settings.v_r_offset % LANES:
        raise ValueError(f"v_r_offset must be a multiple of {LANES}, got {settings.v_r_offset}")
    targets = settings.targets
    arguments.check_count("dst_blk_stride and v_r_offset", int(targets.max()) + 1, "values of dst")
    written = targets[:, settings.lanes]
    if len(np.unique(written)) < written.size:
        raise ValueError(
            f"v_r_offset and dst_blk_stride must keep the outputs apart, got {settings.v_r_offset} and "
            f"{settings.dst_blk_stride}, which make them overlap"
        )
    return written


def _check_flat(name: str, array: Any, least: int, half: bool = True) -> None:
    checks.Shapes().check(name, array, "N")
    if half and array.dtype != np.float16:
        raise TypeError(f"{name} must be float16, got {array.dtype}")
    if len(array) < least:
        raise ValueError(f"{name} must have a length of at least {least}, got {len(array)}")


def _bad_reads(offsets: Any, size: int) -> Any:
    """For NumPy or JAX `offsets` `[K,8]`, which lanes `[K,8,16]` are misaligned or outside `size` values."""
    offsets = offsets[:, :, None]
    lane = np.arange(LANES, dtype=np.int32)[None, None]
    return (offsets % BLOCK_BYTES != 0) | (offsets < 0) | (offsets // 2 + lane >= size)


@functools.partial(jax.jit, static_argnums=4)
@on_any_mesh
def _bilinear_interpolation(src0: Array, offsets: Array, src1: Array, dst: Array | None, settings: _Settings) -> Array:
    steps = settings.h_repeat * settings.v_repeat
    lanes = settings.lanes
    offsets = offsets[: BLOCKS * steps].reshape(steps, BLOCKS)
    blocks = jnp.pad(src0.astype(jnp.float32), (0, -len(src0) % LANES)).reshape(-1, LANES)
    values = jnp.where(_bad_reads(offsets, len(src0)), jnp.nan, indexing.take(blocks, offsets // BLOCK_BYTES))
    weights = src1[: BLOCKS * steps if settings.repeat_mode else steps].astype(jnp.float32).reshape(steps, -1, 1)
    # A masked lane may hold anything, and must not reach a gradient. XLA may also have skipped the
    # caller's own conversion to float16, so the factors are rounded too.
    values, weights = (_round_half(jnp.where(lanes[None], factor, 0)) for factor in (values, weights))
    products = _round_half(values * weights).reshape(settings.v_repeat, settings.h_repeat, BLOCKS, LANES)
    terms = products.swapaxes(0, 1)
    sums, _ = lax.scan(lambda total, term: (_round_half(total + term), None), jnp.zeros_like(terms[0]), terms)
    if dst is None:
        dst = jnp.zeros(settings.targets.max() + 1, jnp.float16)
    targets = settings.targets[:, lanes].astype(np.int32)
    return dst.at[targets].set(sums[:, lanes].astype(jnp.float16), unique_indices=True)


@jax.custom_jvp
def _round_half(x: Array) -> Array:
    """Rounds float32 to the nearest float16, ties to even, and keeps it in float32. Zero comes out as +0.

    XLA may drop a pair of conversions, and `reduce_precision` flushes subnormals. Rounding twice does no
    harm: float32 holds a product of halves exactly, and has the 2 · 11 + 2 bits that a sum needs.
    """
    bits = lax.bitcast_convert_type(x, jnp.int32)
    normal = lax.bitcast_convert_type((bits + 0xFFF + (bits >> 13 & 1)) & ~0x1FFF, jnp.float32)
    # The trip through an integer drops the sign of zero, which a sum that starts at +0 never shows.
    subnormal = jnp.round(x * 2.0**24).astype(jnp.int32).astype(jnp.float32) * 2.0**-24
    return jnp.where(abs(x) < 2.0**-14, subnormal, jnp.where(abs(x) < 65520, normal, x * jnp.inf))


_round_half.defjvp(lambda primals, tangents: (_round_half(primals[0]), tangents[0]))
