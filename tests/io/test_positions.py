"""Positions keep their precision on the way into and out of a file, or an error says what would help."""

import warnings

import numpy as np
import plyfile
import pytest
from scipy.spatial import KDTree

import jaxgs
from jaxgs import cli
from jaxgs.io import FormatWarning, NamedCamera, load_cameras, save_cameras
from jaxgs.io.scenes.api import load_with_settings
from jaxgs.io.scenes.origins import read_origin
from tests.io.scenes import assert_same, random_scene, to_columns, write_ply
from tests.scene.rigs import camera

pytestmark = pytest.mark.filterwarnings("error")

ON_A_MAP = [500_000.0, 5_400_000.0, 300.0]  # where float32 has steps of 0.5


def surveyed():
    scene = random_scene(400, 0)
    return scene.replace(means=scene.means + np.array(ON_A_MAP))


@pytest.mark.parametrize("kind", ["binary", "text", "text of floats", "csv"])
def test_map_coordinates_need_an_origin(tmp_path, kind):
    columns, path = to_columns(surveyed()), tmp_path / ("a.csv" if kind == "csv" else "a.ply")
    if kind == "csv":
        np.savetxt(path, np.transpose(list(columns.values())), delimiter=",", header=",".join(columns), comments="")
    else:
        write_ply(path, columns, text=kind != "binary")
    if kind == "text of floats":
        path.write_bytes(path.read_bytes().replace(b"double", b"float"))
    with pytest.raises(ValueError, match=r"by up to 0.25.* origin=\[500000.0, 5400000.0, 300.0\]"):
        jaxgs.load(path)
    np.testing.assert_allclose(jaxgs.load(path, origin=ON_A_MAP).means, random_scene(400, 0).means, rtol=0, atol=1e-8)


def test_an_origin_is_chosen_only_where_it_is_needed(tmp_path):
    near = random_scene(400, 0)
    for scene, expected in [(surveyed(), ON_A_MAP), (near.replace(means=near.means + np.zeros(3)), [0, 0, 0])]:
        loaded, origin, *_ = load_with_settings(write_ply(tmp_path / "a.ply", to_columns(scene)))
        assert origin.tolist() == expected
        np.testing.assert_allclose(loaded.means, near.means, rtol=0, atol=1e-8)
        assert_same(loaded.replace(means=near.means), near)


@pytest.mark.parametrize(("name", "half_step"), [("a.sog", 4 / 65535), ("a.compressed.ply", 4 / 2046)])
def test_integer_positions_are_decoded_in_float64(tmp_path, name, half_step):
    scene = surveyed().replace(means=surveyed().means.astype(np.float32))
    jaxgs.save(tmp_path / name, scene)
    errors = KDTree(jaxgs.load(tmp_path / name, origin=ON_A_MAP).means).query(scene.means - ON_A_MAP, p=np.inf)[0]
    assert errors.max() <= half_step


@pytest.mark.parametrize("name", ["a.sog", "a.compressed.ply"])
def test_what_was_saved_from_float32_loads_without_an_origin(tmp_path, name):
    scene = random_scene(400, 0).replace(log_scales=np.full((400, 3), np.log(0.004), np.float32))
    scene = scene.replace(means=np.float32(scene.means * (30 if name == "a.sog" else 1) + ON_A_MAP))
    jaxgs.save(tmp_path / name, scene)
    errors = KDTree(jaxgs.load(tmp_path / name).means).query(scene.means, p=np.inf)[0]
    assert errors.max() <= 0.002


def test_a_compressed_ply_that_is_finer_than_float32_needs_an_origin(tmp_path):
    jaxgs.save(file := tmp_path / "a.compressed.ply", random_scene(200, 0))
    content = plyfile.PlyData.read(file, mmap=False)
    for key in ("min_y", "max_y"):
        content["chunk"][key] += ON_A_MAP[1]
    content.write(file)
    with pytest.raises(ValueError, match=r"origin=.* 5400000.0"):
        jaxgs.load(file)


def test_float64_that_float32_would_blur_is_not_saved(tmp_path):
    with pytest.raises(ValueError, match=r"by up to 0.25.*subtract \[500000.0, 5400000.0, 300.0\] first"):
        jaxgs.save(tmp_path / "a.ply", surveyed())
    jaxgs.save(tmp_path / "a.ply", surveyed().replace(means=surveyed().means / 1e5))


@pytest.mark.parametrize("origin", [1.0, [1, 2], [0, np.nan, 0]])
def test_an_origin_is_a_point(origin):
    with pytest.raises(ValueError, match="origin must be three finite numbers"):
        jaxgs.load("a.ply", origin=origin)


def test_slight_rounding_gets_only_a_note(tmp_path):
    scene = surveyed().replace(log_scales=np.full((400, 3), np.log(2)))
    with pytest.warns(FormatWarning, match="float32 moved"):
        jaxgs.save(tmp_path / "a.ply", scene)


@pytest.mark.parametrize(
    ("count", "distances"),
    [(100, [1e5]), (5000, [700] * 20), (5000, [300] * 1000 + [1e7] * 5)],
    ids=["less than a chunk", "floaters", "sky and floaters"],
)
def test_floaters_displace_nothing_in_a_compressed_ply(tmp_path, count, distances):
    scene, far, path = random_scene(count, 1), len(distances), tmp_path / "a.compressed.ply"
    scene.means[:far] *= np.array(distances)[:, None]
    scene.opacity_logits[-50:] = -30  # as transparent as what fills the chunks up
    with warnings.catch_warnings(action="ignore", category=FormatWarning):  # the floaters move among themselves
        jaxgs.save(path, scene)
        loaded = jaxgs.load(path)
    assert loaded.count == count
    assert KDTree(loaded.means).query(scene.means[far:], p=np.inf)[0].max() <= 4 / 2046
    # Other programs read the rows that fill the chunks up, too. Those must not show.
    opacities = plyfile.PlyData.read(path, mmap=False)["vertex"]["packed_color"] & 255
    assert len(opacities) > count and np.count_nonzero(opacities) == np.sum(scene.opacities > 0.5 / 255)


@pytest.mark.parametrize(("name", "size", "distance"), [("a.spz", 0.01, 1e5), ("a.sog", 8e-4, 1e9)])
def test_a_floater_that_would_blur_the_rest_is_refused(tmp_path, name, size, distance):
    scene = random_scene(400, 0)
    scene.log_scales[:] = np.log(size)
    jaxgs.save(tmp_path / name, scene)
    before = (tmp_path / name).read_bytes()
    scene.means[0] = distance
    with pytest.raises(ValueError, match=f"{name}: .* distant floaters"):
        jaxgs.save(tmp_path / name, scene)
    assert (tmp_path / name).read_bytes() == before


def test_a_sog_of_gaussians_finer_than_its_steps_is_refused(tmp_path):
    with pytest.raises(ValueError, match="too far for such small Gaussians"):
        jaxgs.save(tmp_path / "a.sog", random_scene(400, 0).replace(log_scales=np.full((400, 3), -13, np.float32)))


def test_convert_gives_an_origin_to_a_scene_too_far_out_for_spz(tmp_path):
    scene = random_scene(400, 0)
    scene.log_scales[:] = np.log(0.004)
    scene.means[:] += [30_000, 0, 0]
    with pytest.raises(ValueError, match=r"far from zero: subtract \[30000.0, "):
        jaxgs.save(tmp_path / "b.spz", scene)
    jaxgs.save(tmp_path / "a.ply", scene)
    eye = np.array([30_000.0, 0, -9])
    viewmat = np.r_[np.c_[np.eye(3), -eye], [[0, 0, 0, 1]]]
    save_cameras(tmp_path / "cameras.json", [NamedCamera("a", camera(0).replace(viewmat=viewmat))])
    assert cli.main(["convert", str(tmp_path / "a.ply"), str(tmp_path / "b.spz")]) == 0
    origin = read_origin(tmp_path / "b.spz")
    np.testing.assert_allclose(np.float64(jaxgs.load(tmp_path / "b.spz").means) + origin, scene.means, 0, 2**-13)
    (moved,) = load_cameras(tmp_path / "b.spz.cameras.json")
    np.testing.assert_allclose(origin - moved.camera.viewmat[:3, 3], eye, atol=1e-9)


@pytest.mark.parametrize("name", ["a.sog", "a.compressed.ply"])
def test_a_real_scene_needs_no_note(data, tmp_path, name):
    scene = jaxgs.load(data / "scenes/lastchance.splat")
    jaxgs.save(tmp_path / name, scene)
    assert jaxgs.load(tmp_path / name).count == scene.count
