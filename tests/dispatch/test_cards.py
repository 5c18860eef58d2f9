"""What each GPU gets by default, and what it is told when something is missing. The GPUs are mocks."""

import importlib.util
import types
import warnings

import jax
import pytest

import jaxgs
from jaxgs._cuda import device, nvrtc
from jaxgs._dispatch import cards, registry
from jaxgs._native import library
from jaxgs.selfcheck import verdicts
from jaxgs.selfcheck.trial import PROBE, Verdict
from jaxgs.splatting.backends import BACKENDS
from jaxgs.splatting.backends.pallas import in_one_pass
from jaxgs.tiles.sort.backends import BACKENDS as SORT
from tests.splatting.scenes import odd_camera, random_gaussians


@pytest.fixture
def machine(monkeypatch):
    """Sets up a machine with a GPU, on which all works unless said otherwise."""

    def set_up(capability, triton=False, has_nvrtc=True, driver=13000, probe_failure=None):
        gpu = types.SimpleNamespace(compute_capability=capability, device_kind=f"Card {capability}")
        find_spec, pallas = importlib.util.find_spec, {"jax.experimental.pallas.triton": triton or None}
        monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
        monkeypatch.setattr(cards, "devices", lambda platform: [gpu] * (platform == "cuda"))
        monkeypatch.setattr(jax, "__version_info__", (0, 12, 1 if triton else 2))
        monkeypatch.setattr(
            importlib.util, "find_spec", lambda name: pallas[name] if name in pallas else find_spec(name)
        )
        monkeypatch.setattr(nvrtc, "load", lambda: has_nvrtc or None)
        monkeypatch.setattr(device, "_driver_version", lambda: driver)
        monkeypatch.setattr(
            verdicts, "_verdict", lambda trial, *_: Verdict(probe_failure if trial.operator == PROBE else None)
        )

    device.works_in_every_process.cache_clear()
    yield set_up
    device.works_in_every_process.cache_clear()
    verdicts.objection.cache_clear()
    registry._warn_once.cache_clear()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("capability", "with_triton", "without"),
    [
        ("7.5", "cuda", "cuda"),
        ("8.0", "triton", "cuda"),
        ("8.9", "triton", "cuda"),
        ("9.0", "triton", "mosaic_gpu"),
        ("10.0", "triton", "mosaic_gpu"),
        ("12.0", "triton", "cuda"),
    ],
)
def test_the_default_is_pallas_where_jax_supports_it(machine, capability, with_triton, without):
    for triton, wanted in ((True, with_triton), (False, without)):
        machine(capability, triton)
        assert BACKENDS.default_for("cuda").name == wanted


@pytest.mark.parametrize(("capability", "wanted"), [("8.6", "xla"), ("9.0", "mosaic_gpu"), ("12.0", "xla")])
def test_the_sort_takes_mosaic_gpu_only_where_jax_supports_it(machine, capability, wanted):
    machine(capability)
    assert SORT.default_for("cuda").name == wanted


@pytest.mark.parametrize(
    ("capability", "faults", "message"),
    [
        ("8.6", {"has_nvrtc": False}, r'needs NVRTC.*pip install --upgrade "jax\[cuda13\]"'),
        ("12.0", {"has_nvrtc": False}, "needs NVRTC"),
        ("7.5", {"driver": 11080}, "needs a driver for CUDA 12, got one for 11: install .* 525"),
        ("7.5", {"probe_failure": "failed to run"}, "failed to run in its trial of a test kernel on Card 7.5.*install"),
        ("7.0", {}, "needs an NVIDIA GPU of the Turing generation .* got Card 7.0"),
        ("gfx942", {}, "needs an NVIDIA GPU .* got Card gfx942"),
    ],
)
def test_what_is_missing_is_named_and_the_default_moves_on_with_one_warning(machine, capability, faults, message):
    machine(capability, **faults)
    with pytest.warns(UserWarning, match=f'defaults to implementation="xla", because "cuda" {message}') as caught:
        warnings.simplefilter("always")
        assert [BACKENDS.default_for("cuda").name for _ in range(3)] == ["xla"] * 3
    assert len(caught) == 1
    with pytest.raises(ValueError, match=f'implementation="cuda" {message}'):
        jaxgs.render(random_gaussians(), odd_camera(), implementation="cuda")


def test_pallas_names_the_card_that_it_cannot_serve(machine):
    machine("7.5", triton=True)
    for name in ("triton", "mosaic_gpu"):
        assert BACKENDS[name].obstacle() == "needs an NVIDIA GPU of the Ampere generation or newer, got Card 7.5"


@pytest.mark.parametrize("faults", [{"has_nvrtc": False}, {"probe_failure": "failed to run"}])
def test_pallas_stays_the_default_where_cuda_kernels_cannot_run(machine, faults):
    machine("9.0", **faults)
    assert cards.local_card() == ("Card 9.0", (9, 0))
    assert BACKENDS.default_for("cuda").name == "mosaic_gpu"
    with pytest.warns(UserWarning, match='projects Gaussians in plain JAX, which is slower, because "cuda"'):
        assert not in_one_pass.fuses_on_a_gpu(on_cpu=False)


@pytest.mark.slow
def test_a_gpus_program_does_not_depend_on_the_hosts_compiler(monkeypatch, native):
    def lowered():
        gradient = jax.jit(jax.grad(lambda scene: jaxgs.render(scene, odd_camera()).image.sum()))
        return gradient.trace(random_gaussians()).lower(lowering_platforms=("cuda",)).as_text()

    def operations(text):
        return [text.count(f"stablehlo.{name} ") for name in ("exponential", "log", "multiply", "is_finite")]

    with_compiler = lowered()
    monkeypatch.setattr(library, "load", lambda: "is not built")
    assert operations(lowered()) == operations(with_compiler)
    assert "stablehlo.while" not in with_compiler
