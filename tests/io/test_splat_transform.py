"""Each kind of scene that splat-transform writes loads as splat-transform itself reads it."""

import numpy as np
import pytest

import jaxgs
from jaxgs.io import FormatWarning
from tests.io.scenes import (
    FLOAT_ERROR,
    OPAQUE,
    assert_close,
    assert_same,
    half_turned,
    in_order_of,
    random_scene,
    read_ply,
    splat_transform,
    to_columns,
    write_ply,
)

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize(("name", "degree"), [("a.glb", 3), ("a.csv", 4)])
def test_formats_that_keep_float32(tmp_path, name, degree):
    scene = random_scene(40, degree)
    write_ply(tmp_path / "source.ply", to_columns(scene))
    splat_transform(tmp_path, f"source.ply {name}")
    assert_close(jaxgs.load(tmp_path / name), half_turned(scene) if name == "a.glb" else scene, **FLOAT_ERROR)


@pytest.mark.parametrize(("name", "degree"), [("a.sog", 4), ("a.spz", 4), ("a.compressed.ply", 3)])
@pytest.mark.slow
def test_formats_that_round(tmp_path, name, degree):
    write_ply(tmp_path / "source.ply", to_columns(random_scene(6, degree)))
    splat_transform(tmp_path, f"source.ply {name}")
    splat_transform(tmp_path, f"{name} theirs.ply")
    assert_close(jaxgs.load(tmp_path / name, spz_axes="RDF"), read_ply(tmp_path / "theirs.ply"), **FLOAT_ERROR)


def test_a_decimated_scene_has_opacities_above_1(tmp_path):
    scene = random_scene(40, 0)
    write_ply(tmp_path / "source.ply", to_columns(scene.replace(means=scene.means / 100)))
    splat_transform(tmp_path, "source.ply --decimate 10 a.ply")
    splat_transform(tmp_path, "a.ply --ply-inria theirs.ply")
    splat_transform(tmp_path, "a.ply a.csv")
    theirs = read_ply(tmp_path / "theirs.ply")
    # For an opacity of 1 it writes a larger logit than the one that jaxgs stands in.
    theirs = theirs.replace(opacity_logits=np.minimum(theirs.opacity_logits, OPAQUE))
    for name in ("a.ply", "a.csv"):
        with pytest.warns(FormatWarning, match="clamped the opacities"):
            assert_close(jaxgs.load(tmp_path / name), theirs, **FLOAT_ERROR)


def test_a_viewer_page_embeds_its_scene_or_links_to_it(tmp_path):
    write_ply(tmp_path / "source.ply", to_columns(random_scene(6, 0)))
    splat_transform(tmp_path, "source.ply whole.html")
    splat_transform(tmp_path, "source.ply --unbundled linked.html")
    for name in ("whole.html", "linked.html"):
        assert_same(jaxgs.load(tmp_path / name), jaxgs.load(tmp_path / "linked.sog"))


def test_a_streamed_scene_is_its_finest_level_and_its_environment(tmp_path):
    scene = random_scene(30, 0)
    for name, part in {"fine": scene[:20], "coarse": scene[:5], "sky": scene[20:]}.items():
        write_ply(tmp_path / f"{name}.ply", to_columns(part))
    splat_transform(tmp_path, "fine.ply -l 0 coarse.ply -l 1 sky.ply -l -1 lod-meta.json")
    for path in (tmp_path, tmp_path / "lod-meta.json"):
        with pytest.warns(FormatWarning, match="finest of its 2 levels"):
            loaded = jaxgs.load(path)
        np.testing.assert_allclose(in_order_of(loaded, scene).means, scene.means, atol=1e-4)
