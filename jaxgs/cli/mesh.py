"""`jaxgs mesh`."""

from pathlib import Path
from typing import Annotated

import numpy as np
import tyro

from jaxgs import editing
from jaxgs._common import checks, extras
from jaxgs.cli import mesh_masks, scenes
from jaxgs.cli.options import Box, File, Output, SpzAxes
from jaxgs.io.captures import srgb
from jaxgs.io.files import replacing
from jaxgs.io.ledger import Ledger
from jaxgs.io.scenes import origins
from jaxgs.scene import upright


def mesh(
    scene: Path,
    /,
    output: Output,
    resolution: Annotated[int, tyro.conf.arg(metavar="N")] = 256,
    crop: Box = None,
    keep_crumbs: bool = False,
    cameras: File = None,
    spz_axes: SpzAxes = None,
    overwrite: bool = False,
    data: Annotated[Path | None, tyro.conf.arg(metavar="FOLDER", help_behavior_hint="")] = None,
    ignore_masks: bool = False,
    invert_masks: bool = False,
) -> None:
    """Fuse the depths that a scene's cameras see into a coloured mesh.

    Args:
        scene: A run's folder, or a scene's file with its cameras beside it.
        output: A .ply file, in the coordinates of the scene's file, or a .glb file, turned so that y is up.
        resolution: Voxels along the longest side of the box.
        crop: Mesh what lies between these two corners (default: a box around what the cameras see nearby).
        keep_crumbs: Keep the small loose pieces.
        cameras: The scene's cameras.json (default: the one beside it).
        spz_axes: The axes of the scene if it is an SPZ file.
        overwrite: Replace the output even if this command did not write it, or it has changed since.
        data: The data set whose masks say which pixels to leave out (default: the one that holds the cameras' photos).
        ignore_masks: Also mesh what the masks hide.
        invert_masks: Leave out the masks' white pixels, for a scene that was trained so and lies outside its run.
    """
    if (kind := output.suffix.lower()[1:]) not in ("ply", "glb"):
        raise ValueError(f"{output}: a mesh is written as .ply or .glb")
    checks.static_int("--resolution", resolution, 2)
    if ignore_masks and (data or invert_masks):
        raise ValueError("--data and --invert-masks are for the masks, so leave out --ignore-masks")
    trimesh = extras.require("trimesh")
    ledger = Ledger(output.parent, "mesh", overwrite)
    scenes.check_writable(output, ledger, scene, cameras)
    opened = scenes.open_scene(scene, spz_axes, cameras)
    if not opened.views:
        raise ValueError(f"{scene}: a mesh needs the scene's cameras: give their cameras.json with --cameras")
    origin = opened.origin
    origins.check_origin(output, origin)
    if has_new_origin := (origins.read_origin(output) != origin).any():
        ledger.check_unnamed(origins.origin_file(output))
    masks = None if ignore_masks else mesh_masks.find(opened, data, invert_masks)
    found = editing.extract_mesh(
        opened.gaussians,
        opened.cameras,
        resolution=resolution,
        box=None if crop is None else np.reshape(crop, (2, 3)) - opened.shift,
        masks=masks,
        keep_crumbs=keep_crumbs,
    )
    vertices, colors = found.vertices, found.colors
    if kind == "glb":  # glTF has y up, and its vertex colours are in linear light
        vertices = vertices @ upright.level_axes(opened.up()).T * (1, -1, -1)
        colors = np.round(255 * srgb.to_linear(colors / 255)).astype(np.uint8)
    with ledger.guarding(), replacing(output) as file:
        file.write(trimesh.Trimesh(vertices, found.faces, vertex_colors=colors, process=False).export(file_type=kind))
        if has_new_origin:
            origins.write_origin(output, origin)
    corners = " ".join(f"{value:.9g}" for value in (found.box + opened.shift).ravel().round(4))
    print(f"Meshed --crop {corners}, from {len(opened.views)} cameras")
    if found.crumbs:
        print(f"Left out {found.crumbs:,} small loose pieces, which --keep-crumbs keeps")
    print(f"Wrote {len(vertices):,} vertices and {len(found.faces):,} faces to {output}")
    if origin.any():
        print(f"Its positions are relative to the origin in {origins.origin_file(output).name}")
