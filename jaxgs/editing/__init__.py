"""Tidying a trained scene, and meshing it. Sizes depend on the data, so none of this runs under `jit`."""

from jaxgs.editing.colors import lower_degree
from jaxgs.editing.floaters import remove_floaters
from jaxgs.editing.meshing import Mesh, extract_mesh
from jaxgs.editing.placing import crop, level, level_camera
from jaxgs.editing.pruning import prune

__all__ = ["Mesh", "crop", "extract_mesh", "level", "level_camera", "lower_degree", "prune", "remove_floaters"]
