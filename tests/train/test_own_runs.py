"""A run with a researcher's own strategy, loss weights, terms and metrics."""

import dataclasses
import json
import shutil

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image

import jaxgs
from jaxgs import cli, train
from jaxgs.io import View
from jaxgs.train.run import evaluation, records
from jaxgs.train.terms import pictures
from tests.train import scenes

pytestmark = [pytest.mark.optimized, pytest.mark.filterwarnings("ignore:.*it leaves out tint.shared")]


@dataclasses.dataclass(frozen=True)
class Timid(train.Classic):
    """It has a setting and a penalty of its own."""

    weight: float = 1e-3

    def penalty(self, model):
        return self.weight * jnp.mean(jnp.where(model.alive, model.gaussians.opacities, 0))


@dataclasses.dataclass(frozen=True)
class Tint(train.Term):
    """Swaps red and blue, which the scene must then learn the other way round, and learns a factor for each."""

    rate: float = 0.02

    def init(self, gaussians, views):
        return train.Parameters(shared=jnp.ones(3))

    def image(self, parameters, image, batch):
        return image[..., ::-1] * parameters.shared[None, None]


def worst(image, photo):
    return abs(image - photo).max()


OWN = {"strategy": Timid(60, 120), "terms": [Tint()], "ssim_weight": 0.1, "sh_degree": 0}


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return scenes.write(tmp_path_factory.mktemp("photos"))


@pytest.fixture(scope="module")
def finished(photos, tmp_path_factory):
    run = train.Run(photos, tmp_path_factory.mktemp("run"), metrics={"worst": worst}, **OWN)
    run.train(checkpoint_every=25, score_every=60)
    return run, run.finish()


@pytest.fixture
def copy(finished, tmp_path):
    return shutil.copytree(finished[0].folder, tmp_path / "run")


def test_it_trains_as_ones_own_loop_does_and_resumes_bit_for_bit(photos, finished, copy):
    run, summary = finished
    config = train.Config(Timid(60, 120), ssim_weight=0.1, terms=(Tint(),))
    start = train.init(config, train.initial_gaussians(run.training, 120, sh_degree=0), len(run.training.views))
    *_, (by_hand, _) = train.fit(config, start, run.training.views)
    chex.assert_trees_all_equal(run.state, by_hand)
    assert summary["events"]["split"] > 0 and (run.options.steps, run.options.max_gaussians) == (60, 120)

    shutil.rmtree(copy / "checkpoints/60")
    resumed = train.Run(photos, copy, resume=True, strategy=Timid(60, 120), terms=[Tint()])
    assert resumed.saved == 50
    resumed.train()
    chex.assert_trees_all_equal(resumed.state, run.state)
    assert train.Run(photos, copy, resume=True, strategy=Timid(80, 120), terms=[Tint()]).config.steps == 80


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"strategy": None}, "with a strategy of the class Timid: to resume it, give train.Run that strategy again"),
        ({"strategy": "absgrad"}, "with a strategy of the class Timid"),
        ({"strategy": train.Classic(60, 120)}, "with class 'Timid', so it cannot resume with 'Classic'"),
        ({"strategy": Timid(60, 120, weight=0.5)}, "with weight 0.001, so it cannot resume with 0.5"),
        ({"strategy": Timid(60, 121)}, "with `max_gaussians=120`, so it cannot resume with 121"),
        ({"strategy": Timid(59, 120)}, "with `steps=60`, so it cannot resume with 59"),
        ({"steps": 70}, "`steps` is 70, but the strategy has 60"),
        ({"ssim_weight": 0.2}, "with `ssim_weight=0.1`, so it cannot resume with 0.2"),
        ({"terms": [Tint(rate=1.0)]}, "term tint was started with rate 0.02, so it cannot resume with 1.0"),
        ({"terms": []}, r"with the terms \['tint'\], so it cannot resume with other terms"),
    ],
)
def test_resuming_with_another_strategy_or_other_weights_is_refused(photos, finished, change, message):
    with pytest.raises(ValueError, match=message):
        train.Run(photos, finished[0].folder, resume=True, **OWN | change)


def test_scores_and_renders_are_of_the_picture_after_the_terms(photos, finished, capsys):
    run, summary = finished
    scene, factors = jaxgs.load(run.folder / "scene.ply"), np.load(run.folder / "parameters.npz")["tint.shared"]
    views = scenes.dataset().views[::8]
    images = [np.clip(np.asarray(jaxgs.render(scene, view.camera).image)[..., ::-1] * factors, 0, 1) for view in views]
    errors = [image - view.photo / 255 for image, view in zip(images, views, strict=True)]
    assert summary["psnr"] == pytest.approx(np.mean([-10 * np.log10(np.mean(e**2)) for e in errors]), abs=0.01)
    assert [view["worst"] for view in summary["views"]] == pytest.approx([abs(e).max() for e in errors], abs=1e-3)
    assert json.loads((run.folder / "metrics.json").read_text()) == summary
    assert summary["scores"] == [pytest.approx({"step": 60} | {key: summary[key] for key in ("psnr", "ssim", "worst")})]
    with Image.open(run.folder / "renders/08.png") as picture:
        np.testing.assert_allclose(np.asarray(picture)[-12:, :32] / 255, images[1][-12:], atol=0.01)

    assert cli.main(["eval", str(run.folder), str(photos)]) == 0
    said = capsys.readouterr()
    assert "without the run's terms ['tint']" in said.err and json.loads(said.out)["psnr"] < summary["psnr"] - 1


def test_the_scene_is_in_place_before_scoring_starts(photos, copy):
    (copy / "scene.ply").unlink()
    run = train.Run(photos, copy, resume=True, metrics={"each_pixel": np.subtract}, **OWN)
    with pytest.raises(ValueError, match=r"the metric each_pixel must return one number, got shape \[32, 32, 3\]"):
        run.finish()
    assert jaxgs.load(copy / "scene.ply").count > 50


def test_a_metric_sees_no_masked_pixel_and_may_be_infinite():
    name, camera, photo, _ = scenes.dataset().views[0]
    spoiled, mask = photo.copy(), np.ones((32, 32), bool)
    spoiled[:8], mask[:8] = 255, False
    metrics = {"worst": worst, "endless": lambda image, photo: np.inf}
    summary = train.summarize(
        train.evaluate(scenes.blobs(), [View(name, camera, spoiled, {"mask": mask})], metrics=metrics)
    )
    assert 0 < summary["worst"] < 0.002 and summary["endless"] is summary["views"][0]["endless"] is None


@pytest.mark.parametrize(
    ("keywords", "error", "message"),
    [
        ({"metrics": {"seconds": worst}}, ValueError, "cannot have the name 'seconds'"),
        ({"metrics": [worst]}, TypeError, "metrics must be a dict of functions"),
        ({"metrics": {"worst": 1}}, TypeError, "must map names to functions"),
        ({"strategy": Timid}, TypeError, r"a name or a train\.Strategy"),
        ({"strategy": "custom"}, ValueError, "strategy must be .*absgrad"),
        ({"ssim_weight": 2}, ValueError, "ssim_weight must"),
    ],
)
def test_bad_arguments_are_refused_before_the_data_is_read(tmp_path, keywords, error, message):
    with pytest.raises(error, match=message):
        train.Run(tmp_path / "gone", tmp_path / "run", **keywords)


class Shift(train.Term):
    def scene(self, parameters, gaussians, batch):
        return gaussians.replace(means=gaussians.means + parameters.per_gaussian + parameters.per_view[None])


def test_a_held_out_view_gets_the_mean_row_also_where_the_scene_is_padded_over_devices():
    scene, views = scenes.blobs()[:59], scenes.dataset().views[:1]
    offsets = np.random.default_rng(0).normal(0, 0.1, (59, 3)).astype(np.float32)
    parameters = {"shift": train.Parameters(per_view=np.float32([[0.4, 0, 0], [0, 0, 0]]), per_gaussian=offsets)}
    (found,) = train.evaluate(scene, views, devices=jax.devices()[:2], terms=[Shift()], parameters=parameters)
    moved = scene.replace(means=scene.means + offsets + np.float32([[0.2, 0, 0]]))
    np.testing.assert_allclose(found.image, np.clip(jaxgs.render(moved, views[0].camera).image, 0, 1), atol=1e-4)
    with pytest.raises(ValueError, match="parameters must hold those of the term shift"):
        next(train.evaluate(scene, views, terms=[Shift()]))


class Plain(train.Classic):
    def __init__(self, setting):
        super().__init__(10, 100)
        self.setting = setting


def test_a_setting_from_a_plain_init_tells_two_strategies_apart():
    echo = jax.jit(lambda config: np.sum(config.strategy.setting), static_argnums=0)
    assert [int(echo(train.Config(Plain(setting)))) for setting in (1, 20, [1, 2], [3, 4])] == [1, 20, 3, 7]
    assert train.Config(Plain(1)) == train.Config(Plain(1))


class Rebuild(train.Term):
    def scene(self, parameters, gaussians, batch):
        return jaxgs.Gaussians(*jax.tree.leaves(gaussians))


def test_a_term_that_makes_the_scene_anew_does_not_change_how_it_is_drawn():
    view = scenes.dataset().views[0]
    scene = scenes.blobs().replace(antialias=True)
    batch = pictures.held_out_batch([Rebuild()], view, np.zeros(3))
    picture = pictures.held_out_picture([Rebuild()], {"rebuild": train.Parameters()}, scene, batch)
    np.testing.assert_allclose(picture, jaxgs.render(scene, view.camera).image, atol=1e-6)


def test_keys_and_containers_are_among_the_settings_that_a_resumed_run_must_keep():
    def described(seed, weight):
        term = Rebuild()
        term.key, term.weights = jax.random.key(seed), {"mine": [weight]}
        return records.Record.of({}, None, [term])

    assert described(0, 1.0) == described(0, 1.0)
    assert described(1, 1.0) != described(0, 1.0) != described(0, 99.0)


def test_a_term_without_targets_for_held_out_views_is_named():
    class Partial(Rebuild):
        def targets(self, view):
            return {"time": {each.name: 0.0 for each in scenes.dataset().views[1:]}[view.name]}

    with pytest.raises(ValueError, match="partial changes the picture, so its `targets` must also serve held-out"):
        evaluation.check_targets([Partial()], scenes.dataset().views)


def test_a_metric_that_fails_costs_no_training(photos, tmp_path):
    run = train.Run(photos, tmp_path, metrics={"bad": lambda image: 0}, **scenes.OPTIONS)
    with pytest.raises(TypeError):
        run.train(score_every=3)
    assert run.saved == 3
