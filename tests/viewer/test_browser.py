"""The viewer in headless Chromium. Loading the page costs the most, so each test takes one page through many steps."""

import io
import signal
import threading
import time

import jax
import numpy as np
import pytest
from PIL import Image

import jaxgs
from jaxgs import cli
from jaxgs.cli import scenes
from jaxgs.cli import train as train_command
from jaxgs.io import NamedCamera, pictures
from jaxgs.io.scenes.origins import read_origin
from jaxgs.viewer import Viewer, stage
from tests.io.captures import frame, write_transforms
from tests.scene.rigs import CENTRE, UP, ball, camera, is_upright, places
from tests.viewer.pages import NAME, choose, drag, pixels_of, shows_upright_ball, wait_for
from tests.viewer.test_viewer import BLUE, GREEN, RED, three_balls

pytestmark = pytest.mark.slow

SIZE = 192, 120
OWN_UP = "the scene's own"


@pytest.fixture
def drawn(monkeypatch):
    """The cameras of all pictures so far."""
    cameras = []

    def recorded(gaussians, camera, **options):
        cameras.append(camera)
        return jaxgs.render(gaussians, camera, **options)

    monkeypatch.setattr(stage, "render", recorded)
    return cameras


def view_at_rest(drawn, condition):
    """The camera of the latest picture, once that has the full size and meets `condition`."""
    for _ in range(1200):
        if drawn and (latest := drawn[-1]).width == SIZE[0] and condition(latest):
            return latest
        time.sleep(0.1)
    pytest.fail("the view never came to rest as expected")


def is_whole(gaussians, view):
    alpha = np.asarray(jaxgs.render(gaussians, view).alpha)
    return alpha.max() > 0.5 and max(alpha[[0, -1]].max(), alpha[:, [0, -1]].max()) < 0.1


def test_a_scene_without_cameras(monkeypatch, open_tab, drawn):
    may_draw, recorded = threading.Event(), stage.render
    monkeypatch.setattr(
        stage, "render", lambda *arguments, **options: may_draw.wait() and recorded(*arguments, **options)
    )
    with Viewer(three_balls(), port=0, size=SIZE, name=NAME) as viewer:
        try:
            page = open_tab(viewer.url, height=300)
            page.get_by_text("Loading the scene").wait_for()
        finally:
            may_draw.set()
        check_the_start_view_moving_and_resizing(page, viewer.url, drawn)
        check_that_a_tab_keeps_its_mode_and_up_to_itself(page, open_tab)
        check_an_update(page, viewer)


def check_the_start_view_moving_and_resizing(page, url, drawn):
    def is_round(image):
        red = pixels_of(image, RED)
        return len(red) > 100 and abs(red[:, 0].std() / red[:, 1].std() - 1) < 0.15

    page.get_by_text("Loading the scene").wait_for(state="hidden")
    for text in (NAME, "3 Gaussians", "Drag to orbit"):
        page.get_by_text(text).wait_for()
    assert page.title() == NAME and page.url == url
    first = wait_for(page, lambda image: is_round(image) and drawn[-1].width == SIZE[0])
    red, green, blue = (np.median(pixels_of(first, color), axis=0) for color in (RED, GREEN, BLUE))
    assert red[0] < blue[0] < green[0] and blue[1] < red[1]

    page.set_viewport_size({"width": 1200, "height": 400})
    red = pixels_of(wait_for(page, is_round), RED).mean(axis=0)
    drag(page, 60, 0)
    wait_for(page, lambda image: np.linalg.norm(pixels_of(image, RED).mean(axis=0) - red) > 20)
    assert {(each.width, each.height) for each in drawn} == {(64, 40), SIZE}
    assert len({jax.tree.structure(each) for each in drawn}) == 2


def check_that_a_tab_keeps_its_mode_and_up_to_itself(first, open_tab):
    def blue_is(side):
        def condition(image):
            red, blue = pixels_of(image, RED), pixels_of(image, BLUE)
            is_centred = min(len(red), len(blue)) > 100 and abs(blue[:, 0].mean() - 600) < 5
            return is_centred and (blue[:, 1].mean() - red[:, 1].mean()) * {"above": -1, "below": 1}[side] > 30

        return condition

    first.get_by_text("Which way is up is a guess").wait_for()
    choose(first, OWN_UP, "y")
    first.get_by_text("give 0,1,0 as up").wait_for()
    first.get_by_role("button", name="Set up from this view").click()
    first.get_by_text("give 0,0.94,").wait_for()
    drag(first, 100, 0)
    wait_for(first, lambda image: len(pixels_of(image, BLUE)) > 100 and not blue_is("below")(image))
    first.get_by_role("button", name="Reset the view").click()
    wait_for(first, blue_is("below"))
    settings = first.locator("button:has(.tabler-icon-adjustments)")  # they hold viser's own reset
    assert settings.count() == 1 and not settings.is_visible()
    assert first.get_by_role("button", name="Reset").count() == 1

    choose(first, "colour", "depth")
    first.get_by_text("near ").wait_for()
    first.reload()
    first.get_by_text("near ").wait_for()
    first.get_by_text("give 0,0.94,").wait_for()
    wait_for(first, lambda image: image.max() > 0.5 and not len(pixels_of(image, RED)))

    second = open_tab(first.url)
    wait_for(second, blue_is("above"))
    assert not second.get_by_text("near ").count() and not second.get_by_text(" as up").count()
    second.close()

    choose(first, "depth", "colour")
    wait_for(first, blue_is("below"))
    choose(first, "set from a view", OWN_UP)
    wait_for(first, blue_is("above"))


def check_an_update(page, viewer):
    trained = three_balls([RED + GREEN, GREEN, BLUE])
    viewer.update(trained, status="<b>step 5</b>")
    jax.tree.map(lambda field: field.delete(), trained)  # as a step that donates them
    wait_for(page, lambda image: len(pixels_of(image, RED + GREEN)) > 100)
    page.get_by_text("<b>step 5</b>").wait_for()


def test_a_scene_with_cameras(tmp_path, open_tab, drawn):
    Image.new("RGB", (48, 36), (0, 255, 0)).save(tmp_path / "photo.png")
    poses = [camera(azimuth, 10) for azimuth in range(0, 360, 60)] + [camera(90, 40, roll=20)]
    # A scale in a pose moves neither the photo's view nor its outline.
    scaled = [each.replace(viewmat=np.diag([20, 20, 20, 1]) @ each.viewmat) for each in poses]
    views = [NamedCamera(NAME, each, tmp_path / "photo.png") for each in scaled]
    scene = ball().replace(means=np.concatenate([ball().means[:-1], np.float32([CENTRE + 50 * UP])]))  # a floater
    options = {"to_file": lambda gaussians: gaussians.transform(scale=2.0), "origin": (7, 8, 9), "name": "../run"}
    with Viewer(scene, up=UP, cameras=views, port=0, size=SIZE, **options) as viewer:
        page = open_tab(viewer.url, 1200, 480)
        check_that_a_drag_from_a_photo_orbits_level_and_can_be_undone(page, drawn)
        assert not page.get_by_text("a guess").count()
        page.get_by_role("button", name="Reset the view").click()
        view_at_rest(drawn, lambda view: abs(places([view])[1][0] - 10) < 0.1)
        crop_and_download_the_upper_half(page, tmp_path / "downloads")
    (file,) = tmp_path.glob("downloads/*.ply")
    opened = scenes.open_scene(file, None)
    heights = (np.float64(opened.gaussians.means) / 2 - CENTRE) @ UP
    assert 120 < len(heights) < 180 and heights.min() > -0.15
    assert read_origin(file).tolist() == [7, 8, 9]
    assert [(view.name, view.photo) for view in opened.views] == [(view.name, view.photo) for view in views]
    for found, pose in zip(opened.cameras, poses, strict=True):
        np.testing.assert_allclose(found.viewmat[:3], pose.viewmat[:3] * [1, 1, 1, 2], atol=1e-4)


def check_that_a_drag_from_a_photo_orbits_level_and_can_be_undone(page, drawn):
    def is_at_photo(view):
        return np.allclose(np.ravel(places([view])), [90, 40, 4], atol=0.01)

    wait_for(page, shows_upright_ball)
    wait_for(page, lambda image: len(pixels_of(image, [1, 0.67, 0.16])) > 10, margin=0)  # the cameras' outlines
    with page.expect_download() as waiting:
        page.get_by_role("button", name="Save a picture").click()
    saved = Image.open(io.BytesIO(waiting.value.path().read_bytes()))
    assert saved.size == (1920, 768) and is_upright(saved)

    choose(page, "none", f"7: {NAME}")
    view_at_rest(drawn, is_at_photo)
    shown = Image.open(io.BytesIO(page.locator("img[src^='blob:']").screenshot())).convert("RGB")
    assert np.median(np.asarray(shown), axis=(0, 1)).argmax() == 1

    drag(page, 120, 0)  # a quarter of a turn
    moved = view_at_rest(drawn, lambda view: abs(places([view])[0][0]) < 10)
    x, y, _ = moved.viewmat[:3] @ [*CENTRE, 1]
    assert abs(moved.viewmat[0, :3] @ UP) < 1e-3
    assert np.hypot(x, y) < 0.5  # it has turned about a point well inside the ball

    choose(page, "none", f"7: {NAME}")
    view_at_rest(drawn, is_at_photo)


def crop_and_download_the_upper_half(page, folder):
    """On the way, it checks that the box starts with everything, and that a slider moves both ways."""

    def slide(side, share):
        slider = page.locator(".mantine-Slider-root").nth(["Left", "Right", "Top", "Bottom"].index(side))
        slider.get_by_role("slider").hover()
        track = slider.bounding_box()
        page.mouse.down()
        page.mouse.move(track["x"] + share * track["width"], track["y"], steps=2)
        page.mouse.up()

    def outline(image):
        return pixels_of(image, [0.4, 0.9, 0.9])

    def labels(image):
        return pixels_of(image, [1, 1, 1])

    page.get_by_label("Draw cameras").click()
    page.get_by_text("Crop", exact=True).click()
    page.get_by_label("Crop box").click()
    everything = page.get_by_text("It holds 300 Gaussians")
    everything.wait_for()
    whole = wait_for(page, lambda image: len(outline(image)) > 500 and len(labels(image)) > 500)
    assert labels(whole)[:, 0].min() < 450

    slide("Left", 1.1)
    page.get_by_text("It holds nothing").wait_for()
    slide("Left", 0.5)
    # The left half of the ball has gone, and with it that side of the box and its label.
    wait_for(
        page,
        lambda image: all(
            len(found) > 100 and found[:, 0].min() > 560
            for found in (pixels_of(image, RED), outline(image), labels(image))
        ),
    )
    slide("Left", -0.1)
    everything.wait_for()
    slide("Bottom", 0.5)
    everything.wait_for(state="hidden")

    downloads = []
    page.on("download", lambda download: downloads.append(download))
    with page.expect_download(lambda _: len(downloads) == 3):
        page.get_by_role("button", name="Export the box").click()
    for download in downloads:
        download.save_as(folder / download.suggested_filename)


def test_on_a_phone_the_panel_leaves_the_scene_whole_and_takes_touches(open_tab, drawn):
    def fills(aspect):
        def condition(view):
            window = view.K[1, 1] / view.height / (view.K[0, 0] / view.width)
            return abs(window - aspect) < 0.01 and is_whole(three_balls(), view)

        return condition

    with Viewer(three_balls(), port=0, size=SIZE) as viewer:
        page = open_tab(viewer.url, 360, 700, has_touch=True, is_mobile=True)
        view_at_rest(drawn, fills(360 / 420))
        handle = page.get_by_text("jaxgs", exact=True)
        assert handle.bounding_box()["y"] >= 420
        wait_for(page, lambda image: all(len(pixels_of(image[:420], color)) > 100 for color in np.eye(3)), margin=0)

        page.get_by_text("Crop", exact=True).tap()
        page.get_by_label("Crop box").tap()
        page.get_by_text("It holds 3 Gaussians").wait_for()
        page.locator(".mantine-Slider-root").first.tap()
        page.get_by_text("It holds 3 Gaussians").wait_for(state="hidden")
        page.get_by_label("Crop box").tap()
        page.get_by_role("button", name="Reset the view").tap()

        handle.tap()
        view_at_rest(drawn, fills(360 / 700))


@pytest.fixture
def training(tmp_path, monkeypatch):
    """The arguments of a short run with a viewer."""
    frames = []
    for azimuth in range(0, 360, 45):
        pictures.save_picture(tmp_path / f"{azimuth}.png", jaxgs.render(ball(), camera(azimuth)).image)
        frames.append(frame(f"{azimuth}.png", camera(azimuth).viewmat))
    write_transforms(tmp_path, frames, fl_x=50)
    jaxgs.save(tmp_path / "start.ply", ball())
    monkeypatch.setattr(train_command, "_VIEW_SECONDS", 0)
    options = ["--steps", "20", "--sh-degree", "0", "--init", str(tmp_path / "start.ply"), "--view", "--port", "0"]
    return ["train", str(tmp_path), "-o", str(tmp_path / "run"), *options]


def test_a_run_from_its_first_step_to_its_end(tmp_path, monkeypatch, open_tab, training):
    pages, update = [], Viewer.update

    def watched(viewer, gaussians, *, progress, **options):
        update(viewer, gaussians, progress=progress, **options)
        pages.extend([] if pages else [open_tab(viewer.url)])
        if progress[0] in (0, 1, 10):
            shown = pages[0].get_by_text(f"Step {progress[0]} of 20")
            assert shown.inner_text().endswith(" left") == (progress[0] > 1)
            wait_for(pages[0], shows_upright_ball)

    monkeypatch.setattr(Viewer, "update", watched)
    assert cli.main(training) == 0
    pages[0].get_by_text(f"Training has ended. To open the result: jaxgs view {tmp_path / 'run'}").wait_for()
    pages[0].get_by_text("Step 20 of 20").wait_for()
    wait_for(pages[0], shows_upright_ball)


def test_after_ctrl_c_the_page_says_that_the_run_stopped(monkeypatch, open_tab, training):
    pages, update = [], Viewer.update
    banner = "getComputedStyle(document.body, '::after').content.includes('Not connected')"

    def interrupted(viewer, gaussians, *, progress, **options):
        update(viewer, gaussians, progress=progress, **options)
        if progress[0] == 5:
            pages.append(open_tab(viewer.url, 600, 400))
            pages[0].get_by_text("Step 5 of 20, ").wait_for()
            pages[0].get_by_text("Set up from this view").wait_for()
            assert not pages[0].evaluate(banner)
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(Viewer, "update", interrupted)
    assert cli.main(training) == 130
    pages[0].get_by_text("The run stopped before its end").wait_for()
    assert " left" not in pages[0].get_by_text("of 20").inner_text()
    pages[0].wait_for_function(banner)
