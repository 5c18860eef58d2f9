import numpy as np
import pytest
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from jaxgs.scene import synthetic
from jaxgs.scene.gaussians import check_gaussians, is_drawable


@pytest.mark.parametrize(("count", "degree"), [(0, 0), (7, 1), (5003, 3)])
def test_any_count_gives_valid_gaussians(count, degree):
    scene = synthetic.knot(count, sh_degree=degree)
    shapes = check_gaussians(scene)
    assert (shapes["N"], shapes["K"]) == (count, (degree + 1) ** 2)
    assert is_drawable(scene).all()


def test_discs_lie_along_the_surface_and_overlap():
    scene = synthetic.knot(5003)
    means = np.asarray(scene.means)
    distances, neighbours = KDTree(means).query(means, k=[2])
    normals = Rotation.from_quat(np.array(scene.quats), scalar_first=True).as_matrix()[:, :, 2]
    rise = abs(np.sum((means[neighbours[:, 0]] - means) * normals, axis=1)) / distances[:, 0]
    assert np.quantile(rise, 0.9) < 0.25
    assert (distances[:, 0] < 2 * np.exp(scene.log_scales)[:, 0]).all()
