"""Each stage in plain JAX, and the arrays and settings of its two kernels."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Collection
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxgs._common.columns import split
from jaxgs._common.culling import finite_rows, keep_rows
from jaxgs.scene import harmonics, lenses
from jaxgs.splatting.backends import projector
from jaxgs.splatting.options import RenderOptions
from jaxgs.splatting.projection import Columns, Projection, project_kept, screen_radii

Inputs = dict[str, Any]  # by the names of the public function's arguments, which the kernels know too
Run = Callable[..., dict[str, Array]]  # a back end's `Launch`, without its first argument


@dataclasses.dataclass(frozen=True)
class Projecting:
    """`project`."""

    options: RenderOptions

    def plain(self, inputs: Inputs, radii: Array | None = None) -> Projection:
        """Given the `radii` that a kernel found, it culls the same Gaussians as that did."""
        columns = Columns(split(inputs["means"]), split(inputs["quats"]), split(inputs["scales"]), inputs["opacities"])
        camera, antialias = inputs["camera"], self.options.antialias
        found = screen_radii(columns, camera, antialias, self.options.alpha_min) if radii is None else split(radii)
        return project_kept(found, columns, camera, antialias)

    def like(self, inputs: Inputs) -> Projection:
        """Zeros with the shapes of the result."""
        count = len(inputs["means"])
        return Projection(*(jnp.zeros((count, *row), jnp.float32) for row in ([2], [3], [], [], [2])))

    def saved(self, projection: Projection) -> Array:
        """What the derivatives need of the result."""
        return lax.stop_gradient(projection.radii)

    def forward(self, run: Run, inputs: Inputs) -> Projection:
        shapes = {f"screen_{name}": array.shape for name, array in vars(self.like(inputs)).items()}
        found = self._run(run, "projection_stage_forward", inputs, {}, shapes)
        return Projection(*(found[name] for name in shapes))

    def backward(self, run: Run, wanted: Collection[str], inputs: Inputs, radii: Array, d: Projection) -> Inputs:
        arrays = inputs | {"camera": jax.eval_shape(lenses.camera_numbers, inputs["camera"])}
        names = ("means", "quats", "scales", "opacities", "camera")
        shapes = {f"d_{name}": arrays[name].shape for name in names if name in wanted}
        more = {"radii": radii} | {f"d_screen_{name}": array for name, array in vars(d).items() if name != "radii"}
        found = self._run(run, "projection_stage_backward", inputs, more, shapes)
        return projector.gradients_by_name(found, inputs["camera"])

    def _run(self, run: Run, kernel: str, inputs: Inputs, more: Inputs, shapes: Any) -> dict[str, Array]:
        arrays = {name: inputs[name] for name in ("means", "quats", "scales", "opacities")}
        settings = {"antialias": self.options.antialias, "alpha_min": float(self.options.alpha_min)}
        camera = inputs["camera"]
        settings |= projector.kind_settings(self.options, camera)
        return run(kernel, arrays | projector.camera_arrays(camera) | more, shapes, settings)


@dataclasses.dataclass(frozen=True)
class Shading:
    """`spherical_harmonics`. It has the methods of `Projecting`."""

    degree: int

    def plain(self, inputs: Inputs, saved: None = None) -> Array:
        # A bad row gives NaN with no gradient. Times a zero cotangent, that would spoil a shared input's gradient.
        good = finite_rows(inputs["sh"], inputs["directions"])
        sh, directions = keep_rows(good, (inputs["sh"], inputs["directions"]))
        return keep_rows(good, harmonics.evaluate(sh, split(directions), self.degree), jnp.nan)

    def like(self, inputs: Inputs) -> Array:
        return jnp.zeros(inputs["directions"].shape, jnp.float32)

    def saved(self, sums: Array) -> None:
        return None

    def forward(self, run: Run, inputs: Inputs) -> Array:
        return self._run(run, "harmonics_stage_forward", inputs, {}, {"sums": inputs["directions"].shape})["sums"]

    def backward(self, run: Run, wanted: Collection[str], inputs: Inputs, saved: None, d_sums: Array) -> Inputs:
        shapes = {f"d_{name}": inputs[name].shape for name in ("sh", "directions") if name in wanted}
        found = self._run(run, "harmonics_stage_backward", inputs, {"d_sums": d_sums}, shapes)
        return {name: found[f"d_{name}"] for name in wanted}

    def _run(self, run: Run, kernel: str, inputs: Inputs, more: Inputs, shapes: Any) -> dict[str, Array]:
        arrays = {name: inputs[name] for name in ("sh", "directions")}
        return run(kernel, arrays | more, shapes, {"sh_degree": self.degree, "stored": 3 * inputs["sh"].shape[1]})


Stage = Projecting | Shading
