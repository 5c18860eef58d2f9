"""A scene as a web page of its own, and in a notebook."""

import html
import re

import numpy as np
import pytest

import jaxgs
from jaxgs import cli
from jaxgs.io import NamedCamera, save_cameras
from jaxgs.scene.viewpoints import Viewpoints
from jaxgs.viewer import Viewer, standalone
from jaxgs.viewer.stage import Content, Stage
from tests.scene.rigs import CENTRE, UP, ball, camera, is_upright
from tests.viewer.pages import NAME, drag, pixels_of, wait_for
from tests.viewer.test_viewer import BLUE, GREEN, RED, three_balls


@pytest.fixture
def displayed(monkeypatch):
    """The HTML that a notebook is given."""
    outputs = []
    monkeypatch.setattr("IPython.display.display", lambda bundle, raw: outputs.append(bundle["text/html"]))
    return outputs


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::jaxgs.io.FormatWarning")
def test_the_page_shows_what_jaxgs_renders_and_orbits_with_the_network_off(tmp_path, open_tab):
    def matches(azimuth):
        view = Viewpoints(scene, [photo.camera], UP).central((240, 240), azimuth_degrees=azimuth)
        wanted = np.asarray(jaxgs.render(scene, view).image)
        # The page is taller than the photo, and its caption lies below that.
        return lambda image: abs(image[120:360] - wanted).mean() < 0.01

    # One side is greenish, so that the picture depends on the azimuth and on the order of drawing.
    scene = ball().replace(log_scales=np.log(np.tile(np.float32([0.25, 0.15, 0.08]), (300, 1))))
    colors = np.array(scene.sh)
    colors[(np.asarray(scene.means) - CENTRE) @ camera(0).viewmat[0, :3] > 0.3, 0, 1] = 0.5
    scene = scene.replace(sh=colors, quats=np.random.default_rng(0).normal(size=(300, 4)).astype(np.float32))
    jaxgs.save(tmp_path / "scene.ply", scene, up=UP)
    photo = NamedCamera("private name", camera(0, size=(48, 48)), tmp_path / "photo.png")
    save_cameras(tmp_path / "scene.ply.cameras.json", [photo])
    target = tmp_path / f"{NAME}.html"
    assert cli.main(["convert", str(tmp_path / "scene.ply"), "-o", str(target)]) == 0

    page = open_tab(target.as_uri(), 240, 480, offline=True)
    assert is_upright(wait_for(page, matches(0), margin=0)[120:360])
    assert page.title() == NAME and page.get_by_text(NAME).is_visible() and not page.get_by_text("a guess").count()
    drag(page, 120, 0, start=(60, 240))  # a quarter of a turn
    wait_for(page, matches(-90), margin=0)


@pytest.mark.slow
def test_the_page_draws_each_primitive_as_jaxgs_does(tmp_path, open_tab):
    random = np.random.default_rng(0)
    photo = camera(0, distance=2, size=(48, 48))
    scene = ball(400)
    log_scales = np.full((400, 3), -5.8)  # most are under a pixel wide, so that blurs and filters show
    log_scales[:30] = random.uniform(-4, -1, (30, 3))
    log_scales[0] = [0, -0.7, -1]  # it reaches past the camera
    means = np.array(scene.means)
    means[0] = 0.5 * (CENTRE + photo.position) + 0.3 * UP
    fields = means, random.normal(size=(400, 4)), np.exp(log_scales), random.uniform(0.3, 0.9, 400)
    scene = jaxgs.Gaussians.from_activated(*map(np.float32, (*fields, random.uniform(0, 1, (400, 3)))))
    kinds = [{}, {"antialias": True}, {"primitive": "surfel"}, {"primitive": "ray_gaussian"}]
    view = Viewpoints(scene, [photo], UP).central((160, 160))
    wanted = np.array([jaxgs.render(scene.replace(**kind), view).image for kind in kinds])

    def matches(image):
        """A browser rounds each quad's corners to a sixteenth of a pixel, which shows on the smallest Gaussians."""
        error = abs(image[160:320] - own)
        return error.max() < 0.08 and error.mean() < 0.003

    for kind, own in zip(kinds[1:], wanted[1:], strict=True):  # the test above has the first kind
        assert (abs(wanted - own).max(axis=(1, 2, 3)) > 0.2).sum() == len(kinds) - 1
        content = Content(scene.replace(**kind), None)
        stage = Stage(content, name="", up=UP, up_is_guess=False, views=[NamedCamera("", photo)])
        (tmp_path / "scene.html").write_text(standalone.as_html(stage), "utf-8")
        page = open_tab((tmp_path / "scene.html").as_uri(), 160, 480, offline=True)
        wait_for(page, matches, margin=0)
        page.close()


@pytest.mark.slow
def test_a_notebook_shows_the_latest_state_after_the_viewer_has_closed(tmp_path, open_tab, displayed):
    def shows_red_and_blue(image):
        red, green, blue = (pixels_of(image, color) for color in (RED, GREEN, BLUE))
        return min(len(red), len(blue)) > 100 and not len(green) and (red.mean(0) < blue.mean(0)).tolist() == [1, 0]

    with Viewer(three_balls(), port=0, name=f'"></iframe></title>{NAME}') as viewer:
        viewer.update(three_balls(), active=np.array([True, False, True]))
        viewer.show(height=360)
    (tmp_path / "notebook.html").write_text(displayed[0], "utf-8")
    page = open_tab((tmp_path / "notebook.html").as_uri(), 400, 380, offline=True)
    wait_for(page, shows_red_and_blue, margin=0)
    assert page.frame_locator("iframe").get_by_text(NAME).is_visible()
    assert not any(frame.locator("img[src=x]").count() for frame in page.frames)


def test_only_a_live_frame_holds_the_secret(displayed):
    with Viewer(three_balls(), port=0) as viewer:
        viewer.show()
        viewer.show(live=True)
    assert viewer.url.rpartition("/")[2] not in displayed[0]
    assert html.unescape(re.search(' src="(.*?)"', displayed[1])[1]) == viewer.url


def test_convert_spares_another_page_and_says_when_up_is_a_guess(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    jaxgs.save("scene.ply", three_balls())
    (tmp_path / "index.html").write_text("mine")
    assert cli.main(["convert", "scene.ply", "-o", "index.html"]) == 1
    assert "did not write" in capsys.readouterr().err and (tmp_path / "index.html").read_text() == "mine"
    for options, is_guess in (([], True), (["--up", "-y"], False)):
        assert cli.main(["convert", "scene.ply", "-o", "scene.html", *options]) == 0
        assert ("is a guess" in (tmp_path / "scene.html").read_text("utf-8")) == is_guess
    assert {file.name for file in tmp_path.glob("[!.]*")} == {"scene.ply", "index.html", "scene.html"}
