"""What a back end provides for the first half of `render`, which treats each Gaussian by itself."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any, NamedTuple, get_args

import jax
from jax import Array

from jaxgs.scene import lenses, outlines
from jaxgs.scene.camera import Camera, Model
from jaxgs.scene.gaussians import ARRAYS, Gaussians
from jaxgs.splatting.options import RenderOptions
from jaxgs.splatting.primitives.gaussian import SPLAT
from jaxgs.splatting.primitives.table import PRIMITIVES


def projected_shapes(options: RenderOptions, count: int) -> dict[str, tuple[int, ...]]:
    """The results of the first half, in their order."""
    splats = (count, options.shape.COLUMNS)
    bounds = {"bounds": (count, SPLAT)} if options.shape.HAS_BOUNDS else {}
    return {"splats": splats, "colors": (count, 3), "depths": (count,), **bounds, "radii": (count, 2)}


def by_name(gaussians: Gaussians, camera: Camera) -> dict[str, Any]:
    """The inputs whose derivatives can be asked for separately: each array of the Gaussians, and the whole camera."""
    return {name: getattr(gaussians, name) for name in ARRAYS} | {"camera": camera}


def scene_arrays(gaussians: Gaussians, camera: Camera) -> dict[str, Any]:
    """The inputs of the first half, by the names that the C++ and CUDA kernels know."""
    return {name: getattr(gaussians, name) for name in ARRAYS} | camera_arrays(camera)


def camera_arrays(camera: Camera) -> dict[str, Any]:
    return {"viewmat": camera.viewmat, "intrinsics": camera.K, "optics": lenses.optics(camera)}


def culling_arrays(options: RenderOptions, camera: Camera, active: Array | None) -> dict[str, Any]:
    """The further inputs of those kernels' forward pass. A centre in space gets its bounds from `scene/outlines.h`."""
    return {"active": active, "cells": outlines.lens_numbers(camera) if options.shape.POSITION == 3 else None}


def gradient_shapes(wanted: Collection[str], gaussians: Gaussians, camera: Camera) -> dict[str, tuple[int, ...]]:
    """The outputs of those kernels' backward pass."""
    arrays = by_name(gaussians, camera)
    if "camera" in wanted:
        arrays["camera"] = jax.eval_shape(lenses.camera_numbers, camera)
    return {f"d_{name}": array.shape for name, array in arrays.items() if name in wanted}


def gradients_by_name(outputs: dict[str, Array], camera: Camera) -> dict[str, Any]:
    """What `Projector.backward` returns, from the outputs of `gradient_shapes`."""
    gradients = {name.removeprefix("d_"): array for name, array in outputs.items()}
    if "camera" in gradients:
        (gradients["camera"],) = jax.vjp(lenses.camera_numbers, camera)[1](gradients["camera"])
    return gradients


def count_of(tangents: dict[str, Any]) -> int:
    """The length of the tangents' first axis."""
    return len(jax.tree.leaves(tangents)[0])


def tangent_arrays(tangents: dict[str, Any], camera: Camera) -> dict[str, Array | None]:
    """The further inputs of the kernels for tangents. Those that are zero are None."""

    def of_numbers(d_camera: Camera) -> Array:
        return jax.jvp(lenses.camera_numbers, [camera], [d_camera])[1]

    d_camera = jax.vmap(of_numbers)(tangents["camera"]) if "camera" in tangents else None
    return {f"d_{name}": tangents.get(name) for name in ARRAYS} | {"d_camera": d_camera}


def tangent_shapes(options: RenderOptions, count: int, tangents: dict[str, Any]) -> dict[str, tuple[int, ...]]:
    """The tangents of those results that move with these inputs. The others are zero."""
    reshapes = bool(tangents.keys() - {"sh"})
    turns = options.sh_degree > 0 and ("means" in tangents or "camera" in tangents)
    moves = {"splats": reshapes, "colors": turns or "sh" in tangents, "depths": reshapes}
    shapes = projected_shapes(options, count)
    return {f"d_{name}": (count_of(tangents), *shapes[name]) for name in moves if moves[name]}


def kind_settings(options: RenderOptions, camera: Camera) -> dict[str, float]:
    """The static part of the camera, and the primitive, that those kernels project with."""
    return {
        **{name: getattr(camera, name) for name in ("width", "height", "near", "far", "blur")},
        "model": get_args(Model).index(camera.model),
        "distortion_terms": 0 if camera.distortion is None else len(camera.distortion),
        "rolling": camera.viewmat_end is not None,
        "primitive": list(PRIMITIVES).index(options.primitive),
    }


class Projector(NamedTuple):
    """The first half."""

    # (on_cpu, options, gaussians, camera, active) -> the arrays of `projected_shapes`
    forward: Callable[[bool, RenderOptions, Gaussians, Camera, Array | None], list[Array]]
    # (on_cpu, options, wanted, gaussians, camera, radii, cotangents of the first three) -> the wanted gradients
    # Both use the names of `by_name`. No work is spent on a gradient that is not wanted.
    backward: Callable[[bool, RenderOptions, frozenset[str], Gaussians, Camera, Array, list[Array]], dict[str, Any]]
    # (on_cpu, options, gaussians, camera, radii, tangents) -> the arrays of `tangent_shapes`, by their names
    # The tangents use the names of `by_name`, and leave out those that are zero. Their first axis counts the tangents.
    tangents: Callable[[bool, RenderOptions, Gaussians, Camera, Array, dict[str, Any]], dict[str, Array]]
