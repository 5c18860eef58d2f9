"""What keeps an accelerator busy. A CPU stands in for it."""

import threading

import chex
import jax
import numpy as np
import pytest

import jaxgs
from jaxgs import train
from jaxgs.io import View
from jaxgs.train import loop, precompiler, sampler
from jaxgs.train.data import resident
from jaxgs.train.step import next_size
from jaxgs.train.strategies import slots
from tests.train import scenes


def noise(width, height, channels=3):
    photo = np.random.default_rng(width).integers(0, 256, (height, width, channels), np.uint8)
    return View("", jaxgs.Camera(np.eye(4), np.eye(3), width, height), photo)


@pytest.fixture
def fake_fit(monkeypatch):
    """`fit` for 10 steps that only count. It returns the losses yielded, and how many steps had begun at each read."""

    def run(lag, broken=None):
        begun, reads = [], []

        class Loss(int):
            def __float__(self):
                reads.append(len(begun))
                return np.nan if self == broken else int(self) / 10

        def train_step(config, state, batch):
            begun.append(batch)
            return state, Loss(len(begun))

        monkeypatch.setattr(loop, "train_step", train_step)
        states = train.fit(train.Config(train.Classic(10, 1)), train.State(0, *[None] * 6), [noise(11, 11)], lag)
        return [round(10 * loss) for _, loss in states], reads

    return run


def test_with_a_lag_a_loss_is_read_only_once_later_steps_are_under_way(fake_fit):
    assert fake_fit(0) == ([*range(1, 11)], [*range(1, 11)])
    assert fake_fit(3) == ([1, 1, 1, 1, 2, 3, 4, 5, 6, 10], [1, 5, 6, 7, 8, 9, 10, 10, 10, 10])


@pytest.mark.parametrize("step", [1, 4, 10])
def test_a_lag_hides_no_loss_that_is_not_finite(fake_fit, step):
    with pytest.raises(train.Diverged, match=f"nan at step {step}$"):
        fake_fit(3, broken=step)


@pytest.mark.parametrize("batch", [1, 2])
def test_photos_on_the_device_give_the_same_batches_and_are_sent_once(monkeypatch, batch):
    monkeypatch.setattr(sampler, "_COARSE_PIXELS", 400)
    monkeypatch.setattr(sampler, "_COARSE_SIDE", 20)
    views = [noise(41, 40), noise(44, 43), noise(42, 41, 4), noise(20, 20)]
    config, needed = train.Config(train.Classic(80, 1), batch=batch, coarse=0.6), 44 * 43 * 10 + 20 * 20 * 3

    def with_room(room):
        monkeypatch.setattr(resident, "room", lambda budget: room)
        return train.Batches(views, config)

    on_host, too_large, on_device = with_room(None), with_room(needed - 1), with_room(needed)
    assert (on_host.streams, too_large.streams, on_device.streams) == (False, True, False)
    assert isinstance(too_large[0].photo, np.ndarray) and isinstance(on_device[0].photo, jax.Array)
    for step in range(52):
        chex.assert_trees_all_equal(on_device[step], on_host[step])
    expected = [jax.tree.map(np.copy, on_host[step]) for step in range(52, 60)]
    for view in views:
        view.photo[:] = 0
    chex.assert_trees_all_equal([on_device[step] for step in range(52, 60)], expected)
    for coarse, first in ((True, 0), (False, 48)):
        shapes = {on_host[first + turn].photo.shape for turn in range(12)}
        assert {example.photo.shape for example in on_host.examples(coarse)} == shapes


def test_an_accelerator_needs_fewer_sizes_of_slots(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    config, sizes = train.Config(train.Classic(100, 3_000_000)), [slots.slots_for(6000, 3_000_000)]
    while sizes[-1] < 3_000_000:
        sizes.append(next_size(config, sizes[-1]))
    assert len(sizes) == 4 and sizes[-1] == 3_000_000 and slots.slots_for(6000, 315_000) == 315_000


@pytest.mark.slow
def test_mcmc_grows_into_programs_compiled_beforehand_and_learns_with_the_poses(monkeypatch):
    def listen(event, seconds, fun_name="", **_):
        if event.endswith("backend_compile_duration") and threading.current_thread() is threading.main_thread():
            compiled_here.append(fun_name)

    def prepare_and_wait(self, *arguments, prepare=precompiler.Precompiler.prepare):
        prepare(self, *arguments)
        self._thread.submit(int).result()

    monkeypatch.setattr(precompiler, "is_worthwhile", lambda: True)
    monkeypatch.setattr(precompiler.Precompiler, "prepare", prepare_and_wait)
    monkeypatch.setattr(resident, "room", lambda budget: 10**9)
    monkeypatch.setattr(sampler, "_COARSE_PIXELS", scenes.SIZE**2 // 4)
    monkeypatch.setattr(sampler, "_COARSE_SIDE", 1)
    dataset, compiled_here = train.Frame.of(scenes.dataset()).enter(scenes.dataset()), []
    config = train.Config(train.MCMC(120, 200), refine_poses=True, coarse=0.1)  # full size comes before growth
    first = train.init(config, train.initial_gaussians(dataset, 50, sh_degree=0), scenes.VIEWS, 50)
    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        *earlier, (state, loss) = train.fit(config, first, dataset.views, lag=loop.LAG)
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
    assert [compiled_here.count(f"jit({name})") for name in ("train_step", "_grown", "_update")] == [1, 0, 0]
    assert first.model.gaussians.means.is_deleted(), "the step's buffers are donated"
    assert state.model.alive.sum() == 200 and state.events.added == 150
    assert loss < earlier[0][1] / 2
    assert np.all(state.poses.corrections != 0) and abs(state.poses.corrections).max() < 0.02
