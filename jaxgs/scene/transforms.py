"""Moving Gaussians: their centres, their axes and the directions of their spherical harmonics."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxgs._common import checks
from jaxgs.scene import harmonics, rotations
from jaxgs.scene.arguments import as_array

if TYPE_CHECKING:
    from jaxtyping import Float

# Wide enough for a matrix typed with three decimals, narrow enough to catch a scale folded into it.
_ORTHONORMAL_TOLERANCE = 5e-3


def checked_motion(rotation: Any, translation: Any, scale: Any) -> tuple[Array, Array, Array]:
    """The arguments of `Gaussians.transform` as arrays. Values are checked too, unless they are traced."""
    rotation = as_array([1.0, 0, 0, 0] if rotation is None else rotation)
    translation = as_array([0.0, 0, 0] if translation is None else translation)
    scale = as_array(scale)
    if rotation.shape not in ((3, 3), (4,)):
        raise ValueError(f"rotation must be a [3, 3] matrix or a [4] quaternion, got {list(rotation.shape)}")
    checks.Shapes().check("translation", translation, "3")
    if scale.ndim:
        raise ValueError(f"scale must be one number for all axes, got shape {list(scale.shape)}")
    if checks.is_concrete(scale) and not 0 < float(scale) < np.inf:
        raise ValueError(f"scale must be positive and finite, got {scale}")
    if checks.is_concrete(translation) and not np.isfinite(translation).all():
        raise ValueError(f"translation must be finite, got {translation.tolist()}")
    if checks.is_concrete(rotation) and not _is_rotation(np.asarray(rotation, float)):
        wanted = "a finite, nonzero quaternion" if rotation.ndim == 1 else "orthonormal with determinant 1"
        raise ValueError(f"rotation must be {wanted}, got {rotation.tolist()}")
    return rotation, translation, scale


def _is_rotation(rotation: np.ndarray) -> bool:
    if not np.isfinite(rotation).all():
        return False
    if rotation.ndim == 1:
        return bool(rotation.any())
    error = abs(rotation @ rotation.T - np.eye(3)).max()
    return bool(error < _ORTHONORMAL_TOLERANCE and np.linalg.det(rotation) > 0)


@jax.jit
def move(
    means: Array, quats: Array, log_scales: Array, sh: Array, motion: tuple[Array, Array, Array]
) -> tuple[Array, Array, Array, Array]:
    """The four fields that change under x → scale · R x + translation."""
    dtype = checks.float_dtype(means, quats, log_scales, sh)
    means, quats, log_scales, sh, rotation, translation, scale = (
        array.astype(dtype) for array in (means, quats, log_scales, sh, *motion)
    )
    if rotation.ndim == 2:  # a reflection, which only a traced matrix can be, is a rotation times −1
        handedness = jnp.where(jnp.sum(jnp.cross(rotation[0], rotation[1]) * rotation[2]) < 0, -1, 1).astype(dtype)
        rotation = _quaternion(handedness * rotation)
        scale = handedness * scale
    w, x, y, z = rotations.unit(*rotation)
    matrix = jnp.array(rotations.rotation_rows(w, x, y, z))
    left_product = jnp.array([[w, -x, -y, -z], [x, w, -z, y], [y, z, w, -x], [z, -y, x, w]])
    mixing = sh_rotation(jnp.where(scale < 0, -matrix, matrix), harmonics.degree_of(sh.shape[1]))
    return (
        _on_finite_rows(lambda rows: rotations.matmul(rows, scale * matrix.T) + translation[None], means),
        _on_finite_rows(lambda rows: rotations.matmul(rows, left_product.T), quats),
        log_scales + jnp.log(jnp.abs(scale)),
        _on_finite_rows(lambda rows: jnp.einsum("kl,nlc->nkc", mixing, rows, precision="highest"), sh),
    )


def _on_finite_rows(function: Callable[[Array], Array], rows: Array) -> Array:
    """Other rows pass through, so that a broken Gaussian puts no NaN into the motion's gradient."""
    finite = jnp.isfinite(rows).all(axis=tuple(range(1, rows.ndim)), keepdims=True)
    return jnp.where(finite, function(jnp.where(finite, rows, 0)), rows)


def _quaternion(matrix: Float[Array, "3 3"]) -> Float[Array, "4"]:
    """A multiple of the matrix's quaternion q: the longest row of 4 q qᵀ, which is linear in the matrix."""
    (xx, xy, xz), (yx, yy, yz), (zx, zy, zz) = matrix
    outer = jnp.array(
        [
            [1 + xx + yy + zz, zy - yz, xz - zx, yx - xy],
            [zy - yz, 1 + xx - yy - zz, xy + yx, xz + zx],
            [xz - zx, xy + yx, 1 - xx + yy - zz, yz + zy],
            [yx - xy, xz + zx, yz + zy, 1 - xx - yy + zz],
        ]
    )
    return outer[jnp.argmax(lax.stop_gradient(jnp.diagonal(outer)))]


@functools.partial(jax.jit, static_argnames="degree")
def sh_rotation(matrix: Float[Array, "3 3"], degree: int) -> Float[Array, "k k"]:
    """Maps the coefficients of f(d) to those of f(Mᵀ d), for a rotation or a reflection M.

    Entry (k, l) is the integral of Yₖ(d) Yₗ(Mᵀ d) over the sphere. That is a polynomial, so a
    Gauss-Legendre rule in z times an even one in longitude gives it exactly.
    """
    heights, weights = np.polynomial.legendre.leggauss(degree + 1)
    meridians = 2 * degree + 1
    z = np.repeat(heights, meridians)
    weights = np.repeat(weights, meridians) * 2 * np.pi / meridians
    around = np.sqrt(1 - z**2) * np.exp(2j * np.pi * np.arange(len(z)) / meridians)
    nodes = jnp.asarray(np.stack([around.real, around.imag, z]), matrix.dtype)
    x, y, height = jnp.stack([nodes, rotations.matmul(matrix.T, nodes)], axis=1)
    fixed, moved = jnp.stack(harmonics.basis(x, y, height, degree), axis=1)
    integrals = rotations.matmul(fixed * weights[None].astype(matrix.dtype), moved.T)
    # Bands do not mix and the constant one does not change: keep rounding errors out of both.
    band = np.sqrt(np.arange((degree + 1) ** 2)).astype(int)
    return jnp.where(band[:, None] == band[None], integrals, 0).at[0, 0].set(1)
