import inspect
import os
from pathlib import Path

import hypothesis
import jax
import pytest

from jaxgs._cuda import emulator
from jaxgs._dispatch import batches, cards
from jaxgs._native import library
from jaxgs.splatting.backends import BACKENDS
from tests.present import ABSENT

pytest_plugins = ["tests.effort"]

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # the workers share any GPU
jax.config.update("jax_num_cpu_devices", 4)
jax.config.update("jax_numpy_rank_promotion", "raise")
jax.config.update("jax_numpy_dtype_promotion", "strict")

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
hypothesis.settings.load_profile("seeded")


def pytest_collection_modifyitems(config, items):
    """Leaves out the cases of a back end that this JAX lacks."""
    named = [item for item in items if hasattr(item, "callspec")]
    dropped = [item for item in named if item.callspec.params.get("implementation") in ABSENT]
    config.hook.pytest_deselected(items=dropped)
    items[:] = [item for item in items if item not in dropped]


@pytest.fixture(scope="session")
def data():
    """The folder of real scenes and known answers. Without it a test skips, or fails in CI."""
    folder = os.environ.get("JAXGS_DATA", "")
    if not os.path.isdir(folder):
        stop = pytest.fail if os.environ.get("JAXGS_REQUIRE_DATA") else pytest.skip
        stop(f"JAXGS_DATA must name the folder of test data, got {folder!r}")
    return Path(folder)


@pytest.fixture(autouse=True)
def on_a_device_that_serves(request):
    """On a machine with an accelerator, the kernels for other hardware run on its CPU."""
    name = getattr(request.node, "callspec", None) and request.node.callspec.params.get("implementation")
    here = cards.local_platform()
    elsewhere = here != "cpu" and name in BACKENDS.names and BACKENDS[name].platform not in (None, here)
    with jax.default_device(jax.devices("cpu")[0] if elsewhere else None):
        yield


@pytest.fixture(autouse=True)
def as_on_one_device(request, monkeypatch):
    """The suite has four devices and most users one. So outside tests/sharding, `vmap` takes the path that they get."""
    if request.path.parent.name != "sharding":
        monkeypatch.setattr(batches, "has_several_devices", lambda: False)


def native_kernels():
    """Without a build a test skips, or fails in CI."""
    if isinstance(kernels := library.load(), str):
        (pytest.fail if os.environ.get("JAXGS_REQUIRE_DATA") else pytest.skip)(f'"native" {kernels}')
    return kernels


@pytest.fixture
def native():
    return native_kernels()


def need_emulator():
    """Without a C++ compiler a test skips, or fails in CI."""
    if reason := emulator.obstacle():
        (pytest.fail if os.environ.get("JAXGS_REQUIRE_DATA") else pytest.skip)(f'"cuda" {reason}')


@pytest.fixture
def emulated():
    """For a test that runs CUDA kernels on the CPU, whatever else the machine has."""
    need_emulator()
    with jax.default_device(jax.devices("cpu")[0]):
        yield


@pytest.hookimpl(wrapper=True)
def pytest_pyfunc_call(pyfuncitem):
    """Runs a test that has the parameter "native" on every variant, and one with "cuda" in both orders of threads.

    A test that is marked `runs_once` gets only the default variant and the usual order. With JAXGS_ONE_ORDER=1, all
    tests get only the usual order.
    """
    repeats = pyfuncitem.get_closest_marker("runs_once") is None
    parameters = pyfuncitem.callspec.params.values() if hasattr(pyfuncitem, "callspec") else ()
    arguments = {name: pyfuncitem.funcargs.get(name) for name in inspect.signature(pyfuncitem.obj).parameters}
    if pyfuncitem.funcargs.get("implementation") == "cuda" and jax.default_backend() != "gpu":
        need_emulator()
        if repeats and not os.environ.get("JAXGS_ONE_ORDER"):
            with emulator.reversed_threads():
                pyfuncitem.obj(**arguments)
            print("reversed threads passed")
    if any(isinstance(value, str) and value == "native" for value in parameters):
        kernels = native_kernels()
        default = kernels.variant
        for variant in (name for name in kernels.variants if repeats and name != default):
            print(f"native variant: {variant}")
            kernels.use(variant)
            try:
                pyfuncitem.obj(**arguments)
            finally:
                kernels.use(default)
        print(f"native variant: {default}")
    return (yield)


@pytest.fixture
def x64():
    with jax.enable_x64():
        yield
