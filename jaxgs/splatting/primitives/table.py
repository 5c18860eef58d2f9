"""The primitives by name, in the order of `PrimitiveOf` in table.h.

Each is a module that has

- `COLUMNS`, the count of its numbers on the screen. x and y come first, and the logarithm of the opacity last;
- `hit`, which gives a pixel's alpha and depth;
- `normal_axis`, which says which of its axes is the normal;
- `HAS_BOUNDS`. All but a Gaussian on the screen have bounds: such a Gaussian that reaches at least as far, so that
  binning and culling serve every primitive unchanged.

One with bounds also has `SCALES`, the count of the scales that it reads, and `check_camera`, `trial_projection` and
`project_kept`. `surfel.py` is the example to follow.
"""

from types import ModuleType

from jaxgs.splatting.primitives import gaussian, surfel

PRIMITIVES: dict[str, ModuleType] = {"gaussian": gaussian, "surfel": surfel}
