"""Additions to the trainer: their gradients, their parameters' way through densification, and their targets."""

import dataclasses

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxgs
from jaxgs import train
from jaxgs.io import FormatWarning, View
from jaxgs.train import sampler, sharding
from jaxgs.train.terms import pictures
from tests.train import scenes


@dataclasses.dataclass(frozen=True)
class Everything(train.Term):
    """Has parameters of all three kinds, and uses every method but `scene`."""

    def init(self, gaussians, views):
        return train.Parameters({"scale": 1.5}, jnp.linspace(0, 0.1, views), gaussians.means[:, :2])

    def targets(self, view):
        return {"red": view.photo[..., :1] / np.float32(255)}

    def features(self, parameters):
        return parameters.per_gaussian

    def image(self, parameters, image, batch):
        return image + parameters.per_view

    def loss(self, parameters, rendering, batch):
        return jnp.mean((parameters.shared["scale"] * rendering.features - batch.targets["red"]) ** 2)

    def penalty(self, parameters, gaussians, alive):
        return 0.1 * parameters.shared["scale"] ** 2


class Drifting(Everything):
    name = "everything"

    def scene(self, parameters, gaussians, batch):
        return gaussians.replace(means=gaussians.means + parameters.per_view)


@dataclasses.dataclass(frozen=True)
class Curious(train.Classic):
    """Keeps the statistics where the gradients would be."""

    statistics = ("weights", "errors")

    def observe(self, state, model, screen_gradients, radii, camera, step, key, *, weights, errors):
        return state._replace(total=errors, views=weights), model


def started(term, devices=None, batch=2, strategy=None):
    config, state, views = scenes.start(train.Options(**scenes.OPTIONS, batch=batch))
    config = train.Options(**scenes.OPTIONS, batch=batch).config(300, devices, [term])
    config = dataclasses.replace(config, strategy=strategy or config.strategy)
    return config, train.init(config, state.model.living(), scenes.VIEWS), views


@pytest.mark.parametrize(
    ("term", "devices"),
    [(Drifting(), 0), *(pytest.param(term, 4, marks=pytest.mark.slow) for term in (Everything(), Drifting()))],
)
def test_a_step_has_the_gradients_and_statistics_of_a_loop_by_hand(term, devices):
    config, state, views = started(term, jax.devices("cpu")[:devices] or None, strategy=Curious(120, 300))
    mask = np.indices((scenes.SIZE,) * 2)[1] > 9
    views = [view._replace(targets={"mask": mask}) for view in views]
    batch, scene, before = train.Batches(views, config)[0], state.model.living(), state.parameters()["everything"]
    shown = np.asarray(batch.view)

    @jax.jit
    @jax.value_and_grad
    def by_hand(variables, index, camera, photo):
        scene, (shared, shifts, features), probe = variables
        scene = scene.replace(means=scene.means + float(term.moves_scene) * shifts[index])
        drawn = jaxgs.render(scene, camera, features=jnp.concatenate([features, probe], axis=1))
        image = drawn.image + shifts[index]
        still = jax.lax.stop_gradient(image)
        pair = [still.at[:, 10:].set(each[:, 10:]) for each in (image, photo)]
        weights = jnp.stack([jnp.ones(mask.shape), abs(still - photo).mean(axis=2)], axis=2)
        probed = jnp.sum((drawn.features[..., 2:] * weights)[:, 10:])
        own = jnp.mean((shared["scale"] * drawn.features[..., :2] - photo[..., :1]) ** 2)
        return train.photometric_loss(*pair) + own + probed

    variables = scene, before, np.zeros((60, 2), np.float32)
    each = [by_hand(variables, i, views[i].camera, views[i].photo / np.float32(255)) for i in shown]
    loss, (d_scene, wanted, probe) = jax.tree.map(lambda a, b: np.asarray(a + b) / 2, *each)
    state, found_loss = train.train_step(config, state, batch)
    state = sharding.to_host(state)
    learnt = state.terms["everything"]
    # After one step, Adam's first moment is a fixed share of the gradient.
    found = train.Parameters(
        {"scale": learnt.shared.mu["scale"] / 0.1 - 0.3},
        learnt.per_view.mu / 0.5,
        state.model.extras["everything"].mu[:60] / 0.1,
    )
    d_found = scenes.first_gradients(state)
    statistics = np.c_[state.strategy.views, state.strategy.total][:60]
    scenes.assert_close((found_loss, d_found, found, statistics), (loss, scenes.kept_of(d_scene), wanted, 2 * probe))
    moved = learnt.per_view.value - before.per_view
    np.testing.assert_allclose(moved, -term.rate * np.sign(wanted.per_view), atol=1e-7)
    assert set(np.flatnonzero(learnt.visits)) == set(np.flatnonzero(moved)) == set(shown)


class Tag(train.Term):
    def init(self, gaussians, views):
        return train.Parameters(per_gaussian={"color": gaussians.sh[:, 0]})


@pytest.mark.parametrize(
    "strategy", [train.Classic(120, 300, threshold=-1), train.MCMC(120, 300)], ids=["classic", "mcmc"]
)
def test_a_new_gaussian_takes_its_parents_parameters_as_the_slots_grow(strategy):
    config = train.Config(strategy, terms=[Tag()])
    scene = jax.device_get(scenes.blobs()).replace(opacity_logits=np.float32([-20] * 5 + [2] * 55))
    state = train.init(config, scene, 3, size=60)
    state = state._replace(strategy=jax.tree.map(jnp.ones_like, state.strategy), step=jnp.int32(40))
    state = train.densify(config, state)
    assert state.model.alive.sum() > 60
    np.testing.assert_array_equal(state.parameters()["tag"].per_gaussian["color"], state.model.living().sh[:, 0])


@pytest.mark.optimized
@pytest.mark.slow
def test_a_run_with_terms_resumes_to_the_same_bits_and_says_what_its_scene_leaves_out(tmp_path):
    def run(folder, **options):
        return train.Run(scenes.dataset(), tmp_path / folder, terms=[Everything()], **options)

    def stop(progress):
        if progress.step == 70:
            raise KeyboardInterrupt

    options = scenes.OPTIONS | {"exposure": "grid", "refine_poses": True, "antialias": True, "depth": "points"}
    unbroken = run("a", **options)
    unbroken.train(score_every=40)
    with pytest.raises(KeyboardInterrupt):
        run("b", **options).train(watch=stop, score_every=40)
    with pytest.raises(ValueError, match="cannot resume with other terms"):
        train.Run(scenes.dataset(), tmp_path / "b", resume=True)
    resumed = run("b", resume=True)
    resumed.train(score_every=40)
    chex.assert_trees_all_equal(resumed.state, unbroken.state)
    with pytest.warns(FormatWarning, match="scene.ply: it leaves out .*everything.per_gaussian.*parameters.npz"):
        metrics = resumed.finish()
    with np.load(tmp_path / "b/parameters.npz") as stored:
        assert stored["everything.per_gaussian"].shape == (metrics["gaussians"], 2) and len(stored["views"]) == 14
        assert set(metrics["left_out"]) < set(stored) and abs(stored["gain.per_view"].mean(axis=0)).max() < 1e-6
    assert metrics["scores"] == unbroken.scores and [score["step"] for score in metrics["scores"]] == [40, 80, 120]
    assert metrics["corrected_psnr"] >= metrics["psnr"] == pytest.approx(metrics["scores"][-1]["psnr"], abs=1e-3)


def test_targets_are_cut_with_their_photo(monkeypatch):
    monkeypatch.setattr(sampler, "_COARSE_PIXELS", 400)
    monkeypatch.setattr(sampler, "_COARSE_SIDE", 20)

    def view(width):
        photo = np.random.default_rng(width).integers(0, 256, (42, width, 3), np.uint8) // 4 * 4
        targets = {"copy": np.float32(photo), "time": width, "mask": photo[..., 0] > 0}
        return View("", jaxgs.Camera(np.eye(4), np.eye(3), width, 42), photo, targets)

    shown = train.Batches([view(41), view(44)], train.Config(train.Classic(20, 1), coarse=0.5))
    assert (shown[0].photo.shape[:2], shown[19].photo.shape[:2]) == ((21, 20), (42, 41))
    for batch in map(shown.__getitem__, range(20)):
        np.testing.assert_array_equal(batch.targets["copy"], batch.photo)
        assert batch.targets["time"] == (41, 44)[batch.view] and batch.targets["mask"].shape == batch.photo.shape[:2]
        assert batch.photo[batch.targets["mask"], 0].min() > 0 and not batch.targets["mask"].all()


def test_views_must_agree_in_their_targets_apart_from_masks():
    one, other = scenes.dataset().views[:2]
    config = train.Config(train.Classic(2, 1), batch=2)
    batch = train.Batches([one, other._replace(targets={"mask": np.eye(32) > 0})], config)[0]
    assert sorted(batch.targets["mask"].sum(axis=(1, 2))) == [32, 32 * 32]
    with pytest.raises(ValueError, match=r"01.png: the target time is float32 \[\], but for 00.png it is missing"):
        train.Batches([one, other._replace(targets={"time": 0.5})], config)[0]
    with pytest.raises(ValueError, match=r"00.png: its mask must be bool \[32, 32\], got bool \[3, 3\]"):
        train.Batches([one._replace(targets={"mask": np.eye(3) > 0}), other], config)


def test_a_term_that_cannot_be_trained_is_refused():
    class Misshapen(train.Term):
        def init(self, gaussians, views):
            return train.Parameters(per_view=jnp.zeros(views + 1))

    with pytest.raises(ValueError, match="two terms have the name tag"):
        train.Config(train.Classic(9, 99), terms=[Tag(), Tag()])
    with pytest.raises(TypeError, match=r"instances of train\.Term"):
        train.Config(train.Classic(9, 99), terms=[Tag])
    with pytest.raises(ValueError, match=r"Misshapen.init: per_view must have 3 rows, got shape \[4\]"):
        train.init(train.Config(train.Classic(9, 99), terms=[Misshapen()]), scenes.blobs(), 3)


def test_a_strategy_that_would_lose_something_is_refused():
    class Forgetful(train.Strategy):
        def update(self, state, model, step, key):
            return state, train.Model(model.gaussians, model.alive, model.optimizer), train.Events()

    class Counting(Forgetful):
        def init(self, slots):
            return jnp.zeros(())

    config = train.Config(Forgetful(9, 60), terms=[Tag()])
    with pytest.raises(ValueError, match=r"Forgetful\.update dropped the parameters that the term tag has"):
        train.densify(config, train.init(config, scenes.blobs(), 3))
    with pytest.raises(ValueError, match=r"Counting.init must give arrays with a row for each of 60 slots, got \[\]"):
        train.init(train.Config(Counting(9, 60)), scenes.blobs(), 3)
    with pytest.raises(TypeError, match=r"strategy must be a train\.Strategy"):
        train.Config(Forgetful)


@pytest.mark.parametrize("devices", [0, pytest.param(4, marks=pytest.mark.slow)])
def test_a_held_out_view_is_pictured_with_the_mean_of_the_views_parameters(devices):
    class Unasked(train.Term):
        def targets(self, view):
            raise AssertionError("a term that does not change the picture needs no targets for held-out views")

    terms = Drifting(), train.Gain(), Unasked()
    parameters = {
        "everything": train.Parameters(None, np.float32([0, 0.2]), np.ones((58, 2), np.float32)),
        "gain": train.Parameters(per_view=np.float32([[1, 2, -3], [-1, -2, 3]])),
    }
    scene, view = scenes.blobs()[:58], scenes.dataset().views[0]
    mesh = jaxgs.make_mesh(jax.devices("cpu")[:devices], 2) if devices else None
    spread, active = train.spread(scene, mesh) if devices else (scene, None)
    batch = pictures.held_out_batch(terms, view, (0, 0, 0.5))
    found = jax.jit(pictures.held_out_picture, static_argnums=(0, 5))(terms, parameters, spread, batch, active, mesh)
    moved = jaxgs.render(scene.replace(means=scene.means + 0.1), view.camera, background=np.float32([0, 0, 0.5]))
    np.testing.assert_allclose(np.minimum(found, 1), np.minimum(moved.image + 0.1, 1), atol=1e-5)
