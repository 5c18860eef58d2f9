"""Without working kernels the library says why, and uses XLA."""

import json

import numpy as np
import pytest

from jaxgs.kernels import choice
from jaxgs.kernels.native import build, library


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """An empty folder in place of the one with the kernels."""
    monkeypatch.setenv("JAXGS_NATIVE_DIR", str(tmp_path))
    monkeypatch.setattr(library, "_load", library._load.__wrapped__)
    return tmp_path


def assert_falls_back(reason):
    assert choice.choose(None, ("native", "xla"), np.float32)[0] == ("cpu", "xla")
    with pytest.raises(ValueError, match=f'implementation="native" .*{reason}'):
        choice.choose("native", ("native", "xla"), np.float32)


def test_a_bare_checkout(folder):
    assert_falls_back("is not built.*python -m jaxgs.kernels.native.build")


@pytest.mark.parametrize(
    ("compiler", "reason"), [("", "no C.. compiler"), ("missing++", "did not start"), ("/usr/bin/false", "status 1")]
)
def test_a_failed_build(folder, monkeypatch, compiler, reason):
    monkeypatch.setenv("PATH", str(folder))
    monkeypatch.setenv("CXX", compiler)
    assert build.build_or_explain(folder)
    assert_falls_back(f"was not built.*{reason}")


@pytest.mark.parametrize(
    ("change", "reason"),
    [({"sources": "0"}, "other sources"), ({"jaxlib": "0.100.0"}, "jaxlib 0.100.0 or newer"), ({}, "not be loaded")],
)
def test_a_build_that_does_not_fit(folder, change, reason):
    record = {"sources": build.source_digest(), "jaxlib": "0.10.2", "variants": ["baseline"]}
    (folder / build.RECORD).write_text(json.dumps(record | change))
    with pytest.warns(UserWarning, match=f"slower .*{reason}"):
        assert_falls_back(reason)


def test_it_is_the_default_for_float32_on_a_cpu(native):
    assert choice.choose(None, ("native", "xla"), np.float32)[0] == ("cpu", "native")
    assert choice.choose(None, ("native", "xla"), np.float64)[0] == ("cpu", "xla")


def test_a_variant_that_cannot_run_is_refused(native, monkeypatch):
    monkeypatch.setenv("JAXGS_NATIVE_VARIANT", "avx1024")
    with pytest.raises(ValueError, match=f"JAXGS_NATIVE_VARIANT.*{native.variant}"):
        library._load.__wrapped__()
