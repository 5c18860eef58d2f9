"""The primitives by name, in the order of `PrimitiveOf` in table.h.

Each is a module that has

- `COLUMNS`, the count of its numbers. The first `POSITION` are its centre, and the logarithm of the opacity is last;
- `rays_at`, which gives what it reads of a pixel: the leading numbers of a ray, as `Layers.rays` describes them;
- `hit`, which gives alpha and depth along such a ray;
- `normal_axis`, which says which of its axes is the normal;
- `HAS_BOUNDS`. All but a Gaussian on the screen have bounds: such a Gaussian that reaches at least as far, so that
  binning and culling serve every primitive unchanged.

One with bounds also has `SCALES`, the count of the scales that it reads, and `check_camera`, `trial_projection` and
`project_kept`. One whose centre is not a place on the screen also has `pixel_steps`, for `render`'s `probe`.
"""

from types import ModuleType

from jaxgs.splatting.primitives import gaussian, ray_gaussian, surfel

PRIMITIVES: dict[str, ModuleType] = {"gaussian": gaussian, "surfel": surfel, "ray_gaussian": ray_gaussian}
