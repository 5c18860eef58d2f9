"""Trials of a toy operator in this process: when they run, what they forgive, and what is kept."""

import threading
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxgs import selfcheck
from jaxgs._dispatch import agreement, cards, primitives, registry
from jaxgs._dispatch.registry import DENSE_REFERENCE, Backend, Registry
from jaxgs._dispatch.support import MOSAIC_TPU, XLA
from jaxgs.selfcheck import isolation, problems, trial, verdicts
from jaxgs.selfcheck.comparison import both_ways, largest_error

TRIAL = trial.Trial("double", "mosaic_tpu", "tpu")


def forget():
    verdicts.KNOWN.clear()
    verdicts.objection.cache_clear()
    registry._warn_once.cache_clear()


@pytest.fixture
def tpu(tmp_path, monkeypatch):
    """A machine whose TPU is the CPU. `kernel` doubles its input, and `trials` counts how often it was traced."""
    backends = Registry(Backend(MOSAIC_TPU, None), Backend(XLA, None), DENSE_REFERENCE)
    machine = types.SimpleNamespace(kernel=lambda x: x + x, trials=0, cache=tmp_path / "jaxgs", backends=backends)

    def double(x, implementation):
        if implementation != "mosaic_tpu":
            return 2 * x
        machine.trials += 1
        return machine.kernel(x)

    def default_in_a_new_process():
        forget()
        return backends.default_for("tpu").name

    operator = problems.Operator(backends, lambda: problems.Problem(double, (np.float32([1, 2, 3]),)))
    monkeypatch.setitem(problems.OPERATORS, "double", operator)
    monkeypatch.setattr(cards, "devices", lambda platform: jax.devices("cpu") if platform == "tpu" else [])
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    machine.default = default_in_a_new_process
    yield machine
    forget()


def test_no_device_no_trial(tpu, monkeypatch):
    monkeypatch.setattr(cards, "devices", lambda platform: [])
    assert (tpu.default(), tpu.trials) == ("mosaic_tpu", 0)


def test_a_named_kernel_is_neither_tried_nor_replaced(tpu):
    tpu.kernel = jnp.negative
    with pytest.warns(UserWarning, match='This TPU defaults to implementation="xla"'):
        assert tpu.default() == "xla"
    assert {choice.backend.name for choice in tpu.backends.choose("mosaic_tpu", np.float32).choices} == {"mosaic_tpu"}
    assert tpu.trials == 1


@pytest.mark.parametrize("kernel", [lambda x: 2.004 * x, lambda x: (2 * x).at[1].add(jnp.nan)])
def test_a_small_error_or_one_nan_fails(tpu, kernel):
    tpu.kernel = kernel
    with pytest.warns(UserWarning, match="gave a wrong result"):
        assert tpu.default() == "xla"


def test_a_verdict_holds_only_for_the_same_code_compiler_flags_and_versions(tpu, monkeypatch):
    changes = [
        lambda: None,
        lambda: monkeypatch.setenv("LIBTPU_INIT_ARGS", "--other"),
        lambda: monkeypatch.setattr(verdicts, "package_versions", lambda: "jax 9"),
        lambda: monkeypatch.setattr(verdicts.cache, "digest_of_sources", lambda *_: "edited"),
    ]
    for count, change in enumerate(changes, 1):
        change()
        assert [tpu.default(), tpu.default(), tpu.trials] == ["mosaic_tpu", "mosaic_tpu", count]


@pytest.mark.parametrize("spoil", ["damaged", "shared", "file"])
def test_a_bad_cache_folder_costs_a_repeated_trial(tpu, spoil):
    if spoil == "file":
        tpu.cache.write_text("")
    assert tpu.default() == "mosaic_tpu"
    if spoil == "shared":
        tpu.cache.chmod(0o777)
    for entry in tpu.cache.glob("verdicts/*") if spoil == "damaged" else ():
        entry.write_bytes(entry.read_bytes()[:-1])
    tpu.kernel = jnp.negative
    with pytest.warns(UserWarning, match="gave a wrong result"):
        assert (tpu.default(), tpu.trials) == ("xla", 2)


def test_full_memory_is_not_held_against_a_kernel(tpu):
    def exhausted(x):
        raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Failed to allocate 4 bytes")

    sound, tpu.kernel = tpu.kernel, exhausted
    with pytest.warns(UserWarning, match="Failed to allocate"):
        assert tpu.default() == "xla"
    tpu.kernel = sound
    assert tpu.default() == "mosaic_tpu"


def test_an_attempt_that_is_still_running_is_no_crash(tpu):
    key = verdicts.key_of(TRIAL, jax.devices("cpu")[0])
    with isolation._recorded_attempt(key, ".attempt"):
        assert len(list(tpu.cache.rglob("*.attempt"))) == 1
        assert tpu.default() == "mosaic_tpu"
    assert not list(tpu.cache.glob("attempts/*"))


@pytest.mark.parametrize(("records", "default"), [([".doubtful"], "mosaic_tpu"), ([".doubtful"] * 2, "xla")])
@pytest.mark.filterwarnings("ignore:.*crashed or hung an earlier process")
def test_a_job_that_dies_while_compiling_gets_a_second_try(tpu, records, default):
    prefix = isolation._prefix(verdicts.key_of(TRIAL, jax.devices("cpu")[0]))
    for index, suffix in enumerate(records):
        (verdicts.cache.folder("attempts") / f"{prefix}{index}{suffix}").touch()
    assert tpu.default() == default


def test_a_kernel_that_is_wrong_only_in_a_batch_fails(tpu):
    kernel = jax.custom_batching.custom_vmap(lambda x: 2 * x)
    kernel.def_vmap(lambda size, batched, x: ((2 * x).at[1].set(0), True))
    tpu.kernel = lambda x: 2 * x + jax.lax.stop_gradient(kernel(jax.lax.stop_gradient(x)) - 2 * x)
    with pytest.warns(UserWarning, match="gave a wrong result"):
        assert tpu.default() == "xla"


def test_checking_one_operator_retries_those_that_share_its_default(tpu, monkeypatch):
    monkeypatch.setitem(problems.OPERATORS, "twice", problems.OPERATORS["double"])
    sound, tpu.kernel = tpu.kernel, jnp.negative
    with pytest.warns(UserWarning, match="in its trial of double"):
        assert tpu.default() == "xla"
    tpu.kernel = sound
    list(selfcheck.check(["twice"]))
    assert tpu.default() == "mosaic_tpu"


def test_the_check_rewrites_a_verdict_either_way(tpu):
    assert tpu.default() == "mosaic_tpu"
    sound, tpu.kernel = tpu.kernel, jnp.negative
    assert next(selfcheck.check(["double"]))[1:3] == ("mosaic_tpu", "FAILED")
    with pytest.warns(UserWarning, match="gave a wrong result"):
        assert tpu.default() == "xla"
    tpu.kernel = sound
    assert next(selfcheck.check(["double"]))[1:3] == ("mosaic_tpu", "ok")
    assert tpu.default() == "mosaic_tpu"


def test_settings_of_the_whole_process_raise_no_false_alarm(tpu):
    settings = {"jax_transfer_guard": "disallow", "jax_enable_x64": True, "jax_debug_nans": True}
    before = {name: getattr(jax.config, name) for name in settings}
    try:
        for name, value in settings.items():
            jax.config.update(name, value)
        assert tpu.default() == "mosaic_tpu"
    finally:
        for name, value in before.items():
            jax.config.update(name, value)


def test_threads_share_one_trial(tpu):
    threads = [threading.Thread(target=tpu.backends.default_for, args=("tpu",)) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert tpu.trials == 1


@pytest.fixture
def as_process(monkeypatch):
    """Calls `agreed` as one of two processes, which come one after the other."""
    values = {}
    store = types.SimpleNamespace(put=values.setdefault, get=lambda key, seconds: values.get(key))
    monkeypatch.setattr(primitives, "load", lambda name: store)
    monkeypatch.setattr(jax.distributed, "is_initialized", lambda: True)
    monkeypatch.setattr(jax, "process_count", lambda: 2)

    def agree(index, objection):
        monkeypatch.setattr(jax, "process_index", lambda: index)
        return agreement.agreed("the kernel", lambda: objection)

    return agree


def test_a_process_that_comes_late_follows_the_decision(as_process):
    assert as_process(1, "is wrong") == as_process(0, None) == "is wrong (in process 1)"


def test_a_late_process_never_takes_a_kernel_that_failed_there(as_process):
    assert as_process(0, None) is None
    with pytest.raises(RuntimeError, match="already chosen the kernel, but in process 1 it is wrong"):
        as_process(1, "is wrong")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["render", "rasterize", "surfaces", "stages", "contributions", "rays", "calc_render"])
def test_rounding_tips_no_threshold_of_a_problem(name, native):
    """Another device's rounding acts like a change of the inputs in their last bits."""
    problem, rng = problems.OPERATORS[name].problem(), np.random.default_rng(0)
    run = jax.jit(both_ways(problem, "native"))

    def jitter(array):
        array = np.asarray(array)
        return array * np.float32(1 + rng.uniform(-5e-7, 5e-7, array.shape)) if array.dtype.kind == "f" else array

    wanted = jax.device_get(run(problem.differentiable, problem.others))
    jittered = (jax.tree.map(jitter, (problem.differentiable, problem.others)) for _ in range(30))
    errors = [largest_error(run(*arguments), wanted) for arguments in jittered]
    print(max(errors))
    assert 0 < max(errors) < trial.TOLERANCE / 5
