"""Dynamic and hard voxelization."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, get_args

import jax
import numpy as np
from jax import Array, lax

from jaxgs._common import checks
from jaxgs._common.symbolic import naming_symbolic_sizes
from jaxgs._dispatch.meshes import on_any_mesh
from jaxgs._dispatch.registry import Choice, Plan
from jaxgs._dispatch.support import Implementation
from jaxgs.perception import arguments
from jaxgs.perception.grid import VoxelGrid, locate, make_grid
from jaxgs.perception.voxels.backends import BACKENDS, Voxelize
from jaxgs.perception.voxels.slots import VoxelOptions, Voxels, place

if TYPE_CHECKING:
    from jaxtyping import Float

Layout = Literal["XYZ", "ZYX"]

# The hash table has at least two buckets a point, and int32 indices.
MAX_POINTS = 2**29


@naming_symbolic_sizes
def voxelization(
    points: Float[Array, "n f"],
    voxel_size: Sequence[float],
    coors_range: Sequence[float],
    max_points: int = -1,
    max_voxels: int = -1,
    layout: Layout = "XYZ",
    *,
    implementation: Implementation | None = None,
) -> Array | Voxels:
    """Groups `points`, whose first three columns are x, y and z, by the cells of a grid.

    A cell is exactly floor((p − lo) / size) in float32. A point outside the grid is invalid, as is one with
    a NaN or infinite coordinate, which is the way to pad a cloud. Gradients flow to the points that are kept.

    Args:
        points: x, y and z, and any further features.
        voxel_size: A cell's static (x, y, z).
        coors_range: The grid's static (x0, y0, z0, x1, y1, z1).
        max_points: How many points a voxel keeps: its first ones.
        max_voxels: How many voxels are kept: the first ones, in order of first appearance.
        layout: The order of a hard result's `coors`, `"XYZ"` or `"ZYX"`.
        implementation: The kernels to use; by default the platform's own.

    Returns:
        If either limit is -1 (dynamic), each point's cell as int32 `[N,3]`, always in z, y, x order, and
        -1, -1, -1 for an invalid point. Otherwise (hard), `Voxels(voxel_num, voxels [max_voxels,max_points,F],
        coors [max_voxels,3], num_points [max_voxels])`. Rows from `voxel_num` on are padding: 0, and -1 in `coors`.

    Example:
        >>> import numpy as np
        >>> from jaxgs import perception
        >>> points = np.array([[2.5, 0.5, 0.5], [0.5, 0.5, 0.5], [2.1, 0.5, 0.5], [9.0, 0.5, 0.5]])
        >>> grid = (1, 1, 1), (0, 0, 0, 3, 1, 1)
        >>> perception.voxelization(points, *grid).tolist()
        [[0, 0, 2], [0, 0, 0], [0, 0, 2], [-1, -1, -1]]
        >>> hard = perception.voxelization(points, *grid, max_points=2, max_voxels=3)
        >>> hard.coors.tolist(), hard.num_points.tolist()
        ([[2, 0, 0], [0, 0, 0], [-1, -1, -1]], [2, 1, 0])
    """
    checks.Shapes().check("points", points, "N F")
    if points.shape[1] < 3:
        raise ValueError(f"points must have shape [N, F] with F at least 3, got {list(points.shape)}")
    arguments.check_count("points", len(points), "points", MAX_POINTS)
    grid = make_grid(voxel_size, coors_range)
    max_points, max_voxels = _check_limits("max_points", max_points, max_voxels)
    checks.one_of("layout", layout, get_args(Layout))
    # Kernels see only cells, which come from float32 whatever the points are.
    plan = BACKENDS.choose(implementation, np.float32)
    if -1 in (max_points, max_voxels):
        return _dynamic(points, grid)
    return _hard(points, VoxelOptions(grid, max_points, max_voxels, layout == "ZYX"), plan)


@dataclasses.dataclass(frozen=True)
class Voxelization:
    """`voxelization` with its settings bound. It is hashable, so it can be a static argument.

    Args:
        voxel_size, max_voxels, layout, implementation: As in `voxelization`.
        point_cloud_range: Its `coors_range`.
        max_num_points: Its `max_points`.

    Returns:
        A frozen callable that takes `points`, and returns what `voxelization` does.

    Example:
        >>> import numpy as np
        >>> from jaxgs import perception
        >>> points = np.array([[2.5, 0.5, 0.5], [0.5, 0.5, 0.5], [2.1, 0.5, 0.5], [9.0, 0.5, 0.5]])
        >>> voxelize = perception.Voxelization((1, 1, 1), (0, 0, 0, 3, 1, 1), max_num_points=2, max_voxels=3)
        >>> voxelize(points).num_points.tolist()
        [2, 1, 0]
    """

    voxel_size: Sequence[float]
    point_cloud_range: Sequence[float]
    max_num_points: int
    max_voxels: int = 20000
    layout: Layout = "XYZ"
    implementation: Implementation | None = dataclasses.field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        grid = make_grid(self.voxel_size, self.point_cloud_range, "point_cloud_range")
        limits = _check_limits("max_num_points", self.max_num_points, self.max_voxels)
        checks.one_of("layout", self.layout, get_args(Layout))
        checks.one_of("implementation", self.implementation, (None, *BACKENDS.names))
        object.__setattr__(self, "voxel_size", grid.size)
        object.__setattr__(self, "point_cloud_range", tuple(map(float, self.point_cloud_range)))
        object.__setattr__(self, "max_num_points", limits[0])
        object.__setattr__(self, "max_voxels", limits[1])

    def __call__(self, points: Float[Array, "n f"]) -> Array | Voxels:
        settings = self.voxel_size, self.point_cloud_range, self.max_num_points, self.max_voxels, self.layout
        return voxelization(points, *settings, implementation=self.implementation)


def _check_limits(points_name: str, max_points: Any, max_voxels: Any) -> tuple[int, int]:
    limits = checks.static_int(points_name, max_points, -1), checks.static_int("max_voxels", max_voxels, -1)
    for name, limit in zip((points_name, "max_voxels"), limits, strict=True):
        if limit == 0 and -1 not in limits:
            raise ValueError(f"{name} must be at least 1, or -1 for dynamic voxelization, got 0")
    arguments.check_count(f"{points_name} × max_voxels", limits[0] * limits[1], "slots")
    return limits


@functools.partial(jax.jit, static_argnums=1)
@on_any_mesh
def _dynamic(points: Array, grid: VoxelGrid) -> Array:
    return locate(points, grid)[::-1].T


@functools.partial(jax.jit, static_argnums=(1, 2))
@on_any_mesh
def _hard(points: Array, options: VoxelOptions, plan: Plan[Voxelize]) -> Voxels:
    def run(choice: Choice[Voxelize], points: Array) -> tuple[Voxels, Array]:
        return choice.functions(points, options, choice.on_cpu)

    result, slots = plan.dispatch(run)(lax.stop_gradient(points))
    return result._replace(voxels=_placed(points, slots, result.voxels))


@jax.custom_jvp
def _placed(points: Array, slots: Array, voxels: Array) -> Array:
    """`voxels`, which a kernel has filled, with the derivative of `place`."""
    return voxels


@_placed.defjvp
def _placed_jvp(primals: tuple[Array, Array, Array], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    return _placed(*primals), place(tangents[0], primals[1], primals[2].shape[:2])
