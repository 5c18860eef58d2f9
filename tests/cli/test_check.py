import os
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxgs import cli, selfcheck
from jaxgs._dispatch import cards
from jaxgs._dispatch.registry import Registry
from jaxgs._native import library
from jaxgs.selfcheck import report
from jaxgs.selfcheck.comparison import largest_error
from jaxgs.selfcheck.problems import Operator, Problem
from jaxgs.splatting.backends import BACKENDS as RENDERERS
from tests.present import ABSENT, GPU_KERNEL


def run(capsys, *operators):
    """The exit status, each row's cells by operator and implementation, and all that was printed."""
    status = cli.main(["check", *operators])
    printed = capsys.readouterr().out
    rows = [line.split(maxsplit=6) for line in printed.splitlines() if line.startswith(tuple(selfcheck.OPERATORS))]
    return status, {(row[0], row[1]): row[2:] for row in rows}, printed


def plant(monkeypatch, faulty):
    """An operator that doubles its input, unless it is asked for the GPU's kernel."""

    def double(x, implementation):
        return faulty(x) if implementation == GPU_KERNEL else 2 * x

    problem = Problem(double, (np.float32([1, 2, 3]),))
    backends = Registry(*(RENDERERS[name] for name in (GPU_KERNEL, "xla", "reference")))
    for module in (selfcheck, report):
        monkeypatch.setattr(module, "OPERATORS", {"double": Operator(backends, lambda: problem)})
    monkeypatch.setattr(cards, "devices", lambda platform: [])


def refuse(x):
    raise NotImplementedError("no such instruction\nin this chip")


@pytest.mark.parametrize(
    ("faulty", "cells"),
    [
        (lambda x: 2 * x + 0.006, ["MISMATCH", "1.0e-03", "0.0e+00"]),
        (lambda x: x + jax.lax.stop_gradient(x), ["MISMATCH", "0.0e+00", "5.0e-01"]),
        (lambda x: (2 * x).at[1].add(jnp.nan), ["MISMATCH", "nan", "0.0e+00"]),
        (refuse, ["FAILED", "-", "-"]),
    ],
    ids=["value", "gradient", "nan", "exception"],
)
def test_a_fault_is_named_and_fails_the_command(capsys, monkeypatch, faulty, cells):
    plant(monkeypatch, faulty)
    status, rows, printed = run(capsys)
    assert status == 1
    assert rows["double", GPU_KERNEL][:3] == cells
    assert rows["double", "xla"][0] == "ok"
    assert f'Do not use implementation="{GPU_KERNEL}" for double' in printed


def test_one_wrong_integer_is_a_mismatch():
    assert largest_error(np.int32([2**30 + 1, 5]), np.int32([2**30, 5])) > selfcheck.TOLERANCE


def test_what_cannot_run_gives_its_reason_and_is_no_failure(capsys, monkeypatch):
    plant(monkeypatch, refuse)
    monkeypatch.setattr(jax, "default_backend", lambda: "tpu")
    status, rows, _ = run(capsys)
    assert (status, rows["double", GPU_KERNEL]) == (0, ["unavailable", "-", "-", "-", "needs an NVIDIA GPU"])


def test_one_operator(capsys):
    status, rows, printed = run(capsys, "bev_pool_v2")
    assert status == 0
    assert {operator for operator, _ in rows} == {"bev_pool_v2"}
    assert re.search(rf"\bjax {jax.__version__}, jaxlib ", printed)


def test_an_unknown_operator_is_refused(capsys):
    assert cli.main(["check", "rendr"]) == 1
    assert "among render, rasterize, surfaces, tangents, stages, contributions" in capsys.readouterr().err


@pytest.mark.slow
def test_everything_agrees_on_this_machine(capsys):
    """The dearest trials run only with JAXGS_EVERY_TRIAL=1. tests/splatting compares their kernels in any case."""
    dearest = () if os.environ.get("JAXGS_EVERY_TRIAL") else ("surfaces", "tangents", "rays", "ray_tangents")
    operators = [operator for operator in selfcheck.OPERATORS if operator not in dearest]
    status, rows, printed = run(capsys, *operators)
    assert status == 0, printed
    for operator in operators:
        for backend in selfcheck.OPERATORS[operator].backends:
            # In these `render` adds nothing to `rasterize`.
            repeats = operator == "render" and backend.name not in ("cuda", "native")
            absent = backend.name in ABSENT or (backend.name == "native" and isinstance(library.load(), str))
            if jax.default_backend() == "cpu" and not (backend.is_reference or repeats):
                assert rows[operator, backend.name][0] == ("unavailable" if absent else "ok")
    assert rows["render", "default"][0] == "ok"
