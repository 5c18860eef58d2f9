import socket
from urllib.parse import urlsplit

import jax
import numpy as np
import pytest

import jaxgs
from jaxgs.viewer import Viewer, downloads, frames
from jaxgs.viewer.stage import Content, Stage
from tests.scene.rigs import UP, ball, camera

RED, GREEN, BLUE = np.eye(3)


def three_balls(colors=(RED, GREEN, BLUE)):
    """Left, right and above, as the first view sees them."""
    means = [[-1, 0, 0], [1, 0, 0], [0, -1, 0]]
    return jaxgs.Gaussians.from_activated(means, np.ones((3, 4)), np.full((3, 3), 0.2), np.ones(3), np.array(colors))


def test_it_listens_on_loopback_moves_off_a_busy_port_and_stops():
    with socket.create_server(("127.0.0.1", 0)) as busy:
        taken = busy.getsockname()[1]
        with Viewer(three_balls(), port=taken) as viewer:
            host, port = urlsplit(viewer.url).netloc.split(":")
            assert host == viewer._server.get_host() == "127.0.0.1"
            assert int(port) > taken
            socket.create_connection((host, int(port))).close()
            with pytest.raises(ValueError, match="active must have shape"):
                viewer.update(three_balls(), active=np.ones(2, bool))
    viewer.close()
    viewer.wait()
    socket.create_server((host, int(port))).close()


def test_up_comes_from_the_cameras_by_default():
    with Viewer(ball(), cameras=[camera(azimuth) for azimuth in (0, 120, 240)], port=0) as viewer:
        np.testing.assert_allclose(viewer._stage.up, UP, atol=1e-6)


@pytest.mark.parametrize("argument", ["size", "background", "origin"])
def test_too_many_numbers_are_refused_at_once(argument):
    with pytest.raises(ValueError, match=f"{argument} must have shape"):
        Viewer(three_balls(), port=0, **{argument: (9, 9, 9, 9)})


@pytest.mark.parametrize("fields", [{"antialias": True}, {"primitive": "surfel"}, {"primitive": "ray_gaussian"}])
def test_a_download_is_drawn_as_its_scene_is(tmp_path, fields):
    scene = three_balls().replace(**fields)
    stage = Stage(Content(scene, None), name="a", up=UP, up_is_guess=False, views=[])
    (content,) = downloads.scene_files(scene, UP, stage).values()
    (tmp_path / "a.ply").write_bytes(content)
    assert jax.tree.structure(jaxgs.load(tmp_path / "a.ply")) == jax.tree.structure(scene)


def test_an_address_that_cannot_be_bound_is_an_error(monkeypatch):
    def refuse(*args, **options):
        raise OSError("Cannot assign requested address")

    monkeypatch.setattr(socket, "create_server", refuse)
    with pytest.raises(OSError, match=r"cannot listen on 127\.0\.0\.1"):
        Viewer(three_balls(), port=0)


def test_a_failure_to_draw_reaches_the_caller(monkeypatch):
    def fail():
        raise MemoryError

    with Viewer(three_balls(), port=0) as viewer:
        monkeypatch.setattr(viewer._server, "get_clients", fail)
        with pytest.raises(MemoryError):
            viewer.wait()
        with pytest.raises(MemoryError):
            viewer.update(three_balls())


def test_depth_is_bright_near_dark_far_and_black_where_empty():
    rendering = jaxgs.Rendering(None, np.array([[1.0, 1, 0]]), np.array([[2.0, 5, 0]]), None, None)
    near, far, empty = frames.picture(rendering, "depth")[0].sum(axis=1)
    assert near > far > empty == 0
    nothing = jaxgs.Rendering(None, np.zeros((1, 3)), np.zeros((1, 3)), None, None)
    assert not frames.picture(nothing, "depth").any()
