"""A scene knows how it is drawn."""

import jax
import numpy as np
import pytest

import jaxgs
from tests.splatting.scenes import assert_close, odd_camera, random_gaussians

KINDS = [{"antialias": True}, {"primitive": "surfel"}]


@pytest.mark.parametrize("kind", KINDS, ids=str)
def test_render_follows_the_scene_unless_a_keyword_says_otherwise(kind):
    def image(scene, **keywords):
        return jaxgs.render(scene, odd_camera(), **keywords).image

    plain, marked = random_gaussians(), random_gaussians().replace(**kind)
    assert np.abs(image(marked) - image(plain)).max() > 0.01
    np.testing.assert_array_equal(image(marked), image(plain, **kind))
    np.testing.assert_array_equal(image(marked, primitive="gaussian", antialias=False), image(plain))

    got = jax.grad(lambda scene: image(scene).sum())(marked)
    assert_close(got, jax.grad(lambda scene: image(scene, **kind).sum())(plain).replace(**kind))


@pytest.mark.parametrize("kind", KINDS, ids=str)
def test_indexing_moving_and_joining_keep_it(kind):
    scene = random_gaussians(5).replace(**kind)
    made = [scene[1], scene[1:], scene.transform(scale=2.0), jaxgs.Gaussians.concatenate([scene, scene])]
    assert {(each.primitive, each.antialias) for each in made} == {(scene.primitive, scene.antialias)}
    with pytest.raises(ValueError, match=f"scenes must agree in {next(iter(kind))}"):
        jaxgs.Gaussians.concatenate([scene, random_gaussians(5)])


def test_contributions_follow_the_scene():
    plain, camera = random_gaussians(), odd_camera()
    total = jaxgs.contributions(plain.replace(antialias=True), camera).total
    np.testing.assert_allclose(total.sum(), jaxgs.render(plain, camera, antialias=True).alpha.sum(), rtol=1e-5)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"primitive": "disc"}, "primitive must be one of"),
        ({"antialias": "yes"}, "antialias must be a static True or False"),
        ({"primitive": "surfel", "antialias": True}, "takes no antialias"),
    ],
)
def test_bad_static_fields_are_refused(fields, message):
    with pytest.raises((ValueError, TypeError), match=message):
        random_gaussians(1).replace(**fields)
