"""Training on four simulated devices, against one."""

import dataclasses
import functools
import re

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxgs
from jaxgs import cli, train
from jaxgs.io import View
from jaxgs.splatting import make_mesh
from jaxgs.train import sharding
from tests.train import scenes

slow = functools.partial(pytest.param, marks=pytest.mark.slow)


def devices(count=4):
    return jax.devices("cpu")[:count]


@pytest.mark.parametrize(
    ("strategy", "batch", "poses"), [("absgrad", 2, False), slow("mcmc", 1, True), slow("classic", 8, True)]
)
@pytest.mark.slow
def test_a_step_has_the_loss_and_gradients_of_one_device(strategy, batch, poses):
    options = train.Options(**scenes.OPTIONS, strategy=strategy, batch=batch, refine_poses=poses)
    got, expected = scenes.first_step(options, devices()), scenes.first_step_by_hand(options)
    scenes.assert_close(got, expected)


@pytest.mark.slow
def test_a_camera_moves_as_on_one_device_and_only_once_in_a_step():
    def corrections(shown, on):
        config, state, views = scenes.start(train.Options(**scenes.OPTIONS, batch=len(shown), refine_poses=True), on)
        batches = train.Batches(views, dataclasses.replace(config, batch=1, mesh=None))
        batch = jax.tree.map(lambda *each: np.stack(each), *(batches[step] for step in shown))
        return np.asarray(train.train_step(config, state._replace(step=state.step + 110), batch)[0].poses.corrections)

    expected = corrections([0, 1], None)
    assert np.count_nonzero(abs(expected).max(axis=1) > 1e-4) == 2
    np.testing.assert_allclose(corrections([0, 1, 0, 0], devices()), expected, atol=1e-4 * abs(expected).max())


@pytest.mark.parametrize("strategy", ["absgrad", slow("mcmc")])
@pytest.mark.slow
def test_densifying_gives_the_state_of_one_device(strategy):
    config = train.Options(steps=120, strategy=strategy).config(400)
    config = dataclasses.replace(config, strategy=dataclasses.replace(config.strategy, stop=0.2))
    rng = np.random.default_rng(0)
    state = jax.device_get(train.init(config, scenes.blobs(), 1, size=64))
    logits = np.where(np.arange(64) % 9 == 0, -9, state.model.gaussians.opacity_logits).astype(np.float32)
    noise = functools.partial(jax.tree.map, lambda x: rng.random(x.shape, np.float32) if x.ndim else x)
    model = train.Model(
        state.model.gaussians.replace(opacity_logits=logits), state.model.alive, noise(state.model.optimizer)
    )
    observed = state.strategy and noise(state.strategy)._replace(seeds=state.strategy.seeds)
    state = state._replace(step=np.int32(20), model=model, strategy=observed)

    mesh = make_mesh(devices(), 2)
    expected = train.densify(config, jax.tree.map(jnp.array, state))
    split = jax.device_put(state, train.state_shardings(state, mesh))
    got = train.densify(dataclasses.replace(config, mesh=mesh, batch=2), split)
    assert len(got.model.alive) == 400 and got.model.alive.sum() > 90 and got.events.pruned + got.events.relocated > 0
    jax.tree.map(functools.partial(np.testing.assert_allclose, rtol=1e-6, atol=1e-6), got, expected)
    assert {shard.data.shape for shard in got.model.optimizer[0].nu.sh.addressable_shards} == {(100, 1, 3)}


@pytest.mark.slow
@pytest.mark.parametrize("strategy", ["absgrad", "mcmc"])
def test_no_program_holds_more_than_its_share_of_the_harmonics(strategy):
    size, mesh = 4 * 1009, make_mesh(devices(), 4)
    config = dataclasses.replace(train.Options(strategy=strategy).config(10**5), batch=4, mesh=mesh)
    state = train.init(config, scenes.blobs().replace(sh=np.zeros((60, 25, 3), np.float32)), 16, size)
    batch = train.Batches(scenes.dataset().views, config)[0]
    for program, share in [
        (train.train_step.lower(config, state, batch), 1009),
        (train.step._update.lower(config, state), 1009),
        (train.step._grown.lower(config, 4 * 2003, state), 2003),
    ]:
        shapes = [
            list(map(int, found.split(","))) for found in re.findall(r"f32\[([\d,]+)\]", program.compile().as_text())
        ]
        assert max(map(np.prod, shapes)) == 75 * share


def test_spreading_pads_and_gathering_returns_the_scene():
    gaussians, active = train.spread(scenes.blobs()[:5], make_mesh(devices()))
    assert active.tolist() == [True] * 5 + [False] * 3 and not np.asarray(gaussians.quats)[5:].any()
    assert {shard.data.shape for shard in gaussians.means.addressable_shards} == {(2, 3)}
    chex.assert_trees_all_equal(train.Model(gaussians, active, None).living(), scenes.blobs()[:5])


@pytest.mark.parametrize(("before", "after"), [(4, 3), (None, 4), (4, None)])
def test_a_checkpoint_restores_on_other_devices(tmp_path, before, after):
    rows = np.random.default_rng(0).random((10, 3), np.float32)
    tree = {"rows": np.pad(rows, ((0, 2 * bool(before)), (0, 0))), "step": np.int32(7)}

    def shardings(count):
        mesh = make_mesh(devices(count))
        return {"rows": jax.NamedSharding(mesh, jax.P(sharding.ROWS)), "step": jax.NamedSharding(mesh, jax.P())}

    train.Checkpoints(tmp_path).save(7, jax.device_put(tree, before and shardings(before)), {})
    got, _ = train.Checkpoints(tmp_path).restore(shardings(after) if after else tree)
    np.testing.assert_array_equal(got["rows"], np.pad(rows, ((0, 2), (0, 0))))
    assert got["step"] == 7 and (after is None or got["rows"].sharding == shardings(after)["rows"])


@pytest.mark.slow
def test_a_run_that_changes_its_devices_reaches_the_psnr_of_one(data, tmp_path):
    def stop(progress):
        if progress.step == 161:
            raise InterruptedError

    photos = data / "photos/flowerpot"
    with pytest.raises(InterruptedError):
        train.Run(photos, tmp_path, devices=devices(), **scenes.SHORT).train(watch=stop)
    run = train.Run(photos, tmp_path, resume=True, devices=devices(3))
    assert run.saved == 150
    run.train()
    metrics = run.finish()
    held_out, overall = scenes.scores(run, tmp_path)
    assert metrics["events"]["split"] > 0 and metrics["psnr"] == pytest.approx(held_out, abs=0.01)
    assert overall == pytest.approx(scenes.short_run_alone(photos), abs=0.3)


def test_a_step_holds_views_of_one_shape_and_an_epoch_holds_all():
    def view(width, channels):
        camera = jaxgs.Camera(np.eye(4), np.eye(3), width, 12)
        return View("", camera, np.zeros((12, width, channels), np.uint8))

    views = [view(12, 3)] * 5 + [view(40, 3)] * 3 + [view(12, 4)]
    batches = train.Batches(views, train.Options(batch=3).config(10))
    epochs = [[batches[4 * epoch + turn] for turn in range(4)] for epoch in range(2)]
    for epoch in epochs:
        assert {index for batch in epoch for index in batch.view} == set(range(9))
        assert sorted(batch.photo.shape for batch in epoch) == [(3, 12, 12, 3)] * 2 + [(3, 12, 12, 4), (3, 12, 40, 3)]
    assert [batch.view.tolist() for batch in epochs[0]] != [batch.view.tolist() for batch in epochs[1]]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--devices 500", "--devices is 500, but JAX finds"),
        ("--devices 0", "--devices must be at least 1"),
        ("--batch 0", "batch must be at least 1"),
        ("--batch 15", "batch must be at most the 14 views"),
        ("--processes 2", "give all of --coordinator"),
        ("--coordinator localhost --processes 2 --process-id 0", "must be HOST:PORT"),
        ("--coordinator localhost:1 --processes 2 --process-id 2", "--process-id must be from 0 to 1"),
        ("--processes 2 --view", "one host only"),
        ("--processes 2 --devices 2", "leave out --devices"),
    ],
)
def test_bad_options_get_one_line(tmp_path, capsys, flags, message):
    assert cli.main(["train", str(scenes.write(tmp_path)), "-o", str(tmp_path / "run"), *flags.split()]) == 1
    (said,) = capsys.readouterr().err.splitlines()
    assert message in said and not (tmp_path / "run").exists()
