"""One view's gradient of the harmonics, which is never written out.

A Gaussian's colour is a sum of its coefficients, each times a harmonic of the direction from which it is seen.
So their gradient is that of the colour, which is three numbers, times those harmonics. The functions here give it as
an elementwise formula, which XLA fuses into the pass that updates the coefficients.
"""

from __future__ import annotations

import functools
import math
from typing import TYPE_CHECKING

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxgs._dispatch import cards
from jaxgs.scene import Camera, Gaussians, harmonics, rotations, shutter

if TYPE_CHECKING:
    from jaxtyping import Float

_NEARLY_BLACK = 3e-4  # under a tenth of a photo's smallest step


def relative_harmonics(gaussians: Gaussians, camera: Camera) -> Float[Array, "n k 1"]:
    """The harmonics of the direction in which the camera sees each Gaussian, divided by the constant harmonic."""
    means = gaussians.means
    if camera.model == "ortho":
        rays = jnp.broadcast_to(rotations.inverse(camera.viewmat[:3, :3])[:, 2].astype(means.dtype), means.shape)
    else:
        rays = means - shutter.middle_position(camera).astype(means.dtype)[None]
    directions = rays * lax.rsqrt(sum(column**2 for column in jnp.unstack(rays, axis=1)))[:, None]
    # A culled Gaussian has a gradient of 0, which a direction of NaN must not spoil.
    directions = jnp.where(jnp.isfinite(directions), directions, 1)
    x, y, z = (directions[:, axis, None, None] for axis in range(3))
    factors = _linear_factors(harmonics.degree_of(gaussians.sh.shape[1])).astype(means.dtype)[:, :, None, :, None]
    if cards.local_card() is not None:  # a GPU's compiler would write out what the three channels have in common
        factors = factors.repeat(3, axis=4)
    return functools.reduce(jnp.multiply, [a * x + b * y + c * z + d for a, b, c, d in factors])


def _linear_factors(degree: int) -> Float[np.ndarray, "degree 4 k"]:
    """Each relative harmonic as a product of `degree` factors a·x + b·y + c·z + d.

    This is `harmonics.basis` in a form that is the same for all harmonics, so that a CPU takes them in one vector and
    no array of them is needed. Of order m and degree n, n − m factors come from the roots of the Legendre polynomial's
    mth derivative. The other m are the planes in which the sine or cosine of m times the azimuth is 0.
    """
    table = []
    for n in range(degree + 1):
        for order in range(-n, n + 1):
            m = abs(order)
            legendre = np.polynomial.Legendre.basis(n).deriv(m).convert(kind=np.polynomial.Polynomial)
            angles = [(plane + (order > 0) / 2) * math.pi / m for plane in range(m)]
            factors = np.array(
                [[0.0, 0.0, 1.0, -root] for root in map(float, legendre.roots())]
                + [[-2 * math.sin(angle), -2 * math.cos(angle), 0.0, 0.0] for angle in angles]
                + [[0.0, 0.0, 0.0, 1.0]] * (degree - n)
            )
            factors[0] *= legendre.coef[-1] * math.sqrt((2 * n + 1) / math.perm(n + m, 2 * m) / (2 if m else 1))
            table.append(factors)
    return np.stack(table, axis=2)


def off_black(gaussians: Gaussians) -> Gaussians:
    """Makes black colours invisibly lighter, so that they can learn: `color_probe` takes them for clamped."""
    constant = gaussians.sh[:, 0]
    is_black = abs(0.5 + harmonics.Y00 * constant) <= _NEARLY_BLACK
    lifted = jnp.where(is_black, (_NEARLY_BLACK - 0.5) / harmonics.Y00, constant)
    return gaussians.replace(sh=gaussians.sh.at[:, 0].set(lifted))
