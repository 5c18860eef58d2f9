import jax
import numpy as np
import pytest
from scipy.spatial import KDTree

import jaxgs
from jaxgs import cli, editing
from jaxgs.io import NamedCamera, save_cameras
from tests.scene.rigs import CENTRE, UP, ball, camera
from tests.splatting.scenes import psnr

CAMERAS = [camera(azimuth) for azimuth in (0, 30, 60)]


def with_more(scene, means, scale=0.02, opacity=0.9):
    count = len(means)
    fields = means, np.ones((count, 4)), np.full((count, 3), scale), np.full(count, opacity), np.ones((count, 3))
    return jaxgs.Gaussians.concatenate([scene, jaxgs.Gaussians.from_activated(*map(np.float32, fields))])


def shiny():
    return ball().replace(sh=np.float32(np.random.default_rng(0).normal(0, 0.3, (300, 9, 3))))


def test_crop_keeps_the_centres_in_its_box():
    scene = ball()
    upper = editing.crop(scene, [-np.inf] * 3, [np.inf, -CENTRE @ UP, np.inf], up=UP)
    np.testing.assert_array_equal(upper.means, scene.means[np.asarray(scene.sh[:, 0, 0] > 0)])
    assert editing.crop(scene, [3, -9, -9], [9, 9, 9]).count == np.sum(scene.means[:, 0] >= 3)
    with pytest.raises(ValueError, match=r"holds none of the 300 Gaussians: most lie between 2\.099"):
        editing.crop(scene, [0, 0, 0], [1, 1, 1])
    with pytest.raises(ValueError, match="a low and then a high corner"):
        editing.crop(scene, [1, 1, 1], [0, 0, 0])


def test_a_levelled_scene_looks_the_same_and_stands_on_y():
    levelled = editing.level(shiny(), UP)
    before, after = jaxgs.render(shiny(), CAMERAS[0]), jaxgs.render(levelled, editing.level_camera(CAMERAS[0], UP))
    assert psnr(after.image, before.image) > 60
    np.testing.assert_allclose(-levelled.means[:, 1], np.float64(shiny().means) @ UP, atol=1e-5)


def test_floaters_go_and_a_distant_backdrop_stays():
    scene = with_more(ball(5000), CENTRE + 100 * np.eye(3), scale=25)
    clump, at_a_camera = (
        CENTRE - 4 * UP[None] + np.random.default_rng(0).normal(0, 0.01, (4, 3)),
        np.asarray(CAMERAS[1].position) + 0.1,
    )
    spoiled = with_more(with_more(scene, np.r_[clump, [[np.nan] * 3]]), at_a_camera[None], scale=1.2)
    assert editing.remove_floaters(spoiled).count == scene.count + 1
    np.testing.assert_array_equal(editing.remove_floaters(spoiled, CAMERAS).means, scene.means)


def test_gaussians_that_share_a_position_are_searched_as_one(monkeypatch):
    """A k-d tree cannot split equal points, so with them each search would take time in proportion to their number."""
    scene = with_more(ball(5000), np.tile(CENTRE, (4000, 1)))
    spoiled = with_more(scene, np.tile(CENTRE + 9, (3, 1)))

    def tree_of_distinct_points(points):
        assert len(np.unique(points, axis=0)) == len(points)
        return KDTree(points)

    monkeypatch.setattr("scipy.spatial.KDTree", tree_of_distinct_points)
    np.testing.assert_array_equal(editing.remove_floaters(spoiled, 2 * CAMERAS).means, scene.means)
    assert editing.remove_floaters(scene[5000:]).count == 4000


@pytest.mark.parametrize(
    "edit", [editing.prune, editing.remove_floaters, editing.extract_mesh, lambda s, c: editing.lower_degree(s, 0, c)]
)
def test_what_is_no_list_of_cameras_is_refused(edit):
    with pytest.raises(TypeError, match=r"must be a jaxgs\.Camera, got NamedCamera"):
        edit(ball(), [NamedCamera("a", CAMERAS[0])])
    with pytest.raises(TypeError, match="cameras must be a list"):
        edit(ball(), CAMERAS[0])


def test_stacked_cameras_count_as_their_list():
    np.testing.assert_array_equal(
        *(editing.prune(ball(), each).means for each in (jaxgs.Camera.stack(CAMERAS), CAMERAS))
    )


def test_pruning_takes_the_hidden_and_the_faint_first():
    inside = CENTRE + np.random.default_rng(0).normal(0, 0.1, (100, 3))
    scene = with_more(with_more(ball(), inside + 50), inside + 1.5 * UP, opacity=0.008)
    for keep, fewest, most, decibels in ((None, 150, 300, 40), (0.3, 150, 150, 25)):
        pruned = editing.prune(scene, CAMERAS, keep=keep, refit=False)
        assert fewest <= pruned.count <= most and np.isin(pruned.means, ball().means).all()
        active = np.isin(scene.means, pruned.means).all(axis=1)
        assert (
            psnr(jaxgs.render(scene, CAMERAS[1], active=active).image, jaxgs.render(ball(), CAMERAS[1]).image)
            > decibels
        )
    with pytest.raises(ValueError, match="pruning would keep nothing"):
        editing.prune(scene, [camera(0, outward=True)])


@pytest.mark.optimized
@pytest.mark.slow
def test_a_wide_surfel_that_is_faint_at_every_pixel_is_pruned():
    scene = with_more(ball(), (CENTRE + 1.3 * UP)[None], scale=0.3, opacity=0.008).replace(primitive="surfel")
    assert jaxgs.contributions(scene, CAMERAS[0]).total[-1] > 0.05  # summed, it would pass for visible
    assert not np.isin(editing.prune(scene, CAMERAS).means, scene.means[-1]).any()


def test_clean_keeps_the_ray_gaussians_that_a_fisheye_sees_behind_itself(tmp_path):
    room = ball().replace(log_scales=np.full((300, 3), -3.0, np.float32), primitive="ray_gaussian")
    K = np.array([[16, 0, 48], [0, 16, 48], [0, 0, 1.0]])  # it sees 172° from its axis
    inside = camera(0, distance=0, size=(96, 96)).replace(model="fisheye", K=K)
    jaxgs.save(tmp_path / "room.ply", room)
    save_cameras(tmp_path / "cameras.json", [NamedCamera("inside", inside)])
    assert cli.main(["clean", str(tmp_path / "room.ply"), "-o", str(tmp_path / "clean.ply")]) == 0
    cleaned = jaxgs.load(tmp_path / "clean.ply")
    assert cleaned.primitive == "ray_gaussian" and cleaned.count > 290


@pytest.mark.slow
def test_refitting_closes_the_gaps_in_a_view_between_the_cameras():
    whole = jaxgs.render(ball(), camera(15)).image
    plain, refitted = (editing.prune(ball(), CAMERAS, keep=0.3, refit=refit) for refit in (False, True))
    assert refitted.count == 90
    assert (
        psnr(jaxgs.render(refitted, camera(15)).image, whole) > psnr(jaxgs.render(plain, camera(15)).image, whole) + 3
    )


@pytest.mark.parametrize("primitive", ["gaussian", pytest.param("surfel", marks=pytest.mark.slow)])
def test_a_lower_degree_keeps_the_colours_that_the_cameras_saw(primitive):
    scene = shiny().replace(primitive=primitive)

    def score(lowered):
        padded = lowered.replace(sh=np.pad(lowered.sh, ((0, 0), (0, 5), (0, 0))))
        return psnr(*(jaxgs.render(each, camera(15)).image for each in (padded, scene)))

    cut = editing.lower_degree(scene, 1)
    np.testing.assert_array_equal(cut.sh, scene.sh[:, :4])
    assert score(jax.device_get(editing.lower_degree(scene, 1, CAMERAS))) > score(cut) + 10
