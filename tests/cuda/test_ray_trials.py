"""Faults planted in the kernels' handling of rays, which show that the problems of their trials would notice."""

import functools
import shutil

import jax
import pytest

from jaxgs._cuda import emulator
from jaxgs.selfcheck import problems, trial
from jaxgs.selfcheck.comparison import compile_call, largest_error

pytestmark = [pytest.mark.usefixtures("emulated"), pytest.mark.slow]


@pytest.mark.parametrize(
    ("operator", "kernel", "file", "right", "wrong"),
    [
        ("rays", "composite_backward", "back_to_front.h", "d_rays_[k].origin += d_ray.origin;", ""),
        ("ray_tangents", "composite_tangents", "composite_tangents.cu", "d_rays[plane]", "d_rays[plane % 3]"),
    ],
    ids=["no gradient of the origins", "no tangent of the origins"],
)
def test_a_fault_is_off_by_more_than_a_trial_allows(monkeypatch, tmp_path, operator, kernel, file, right, wrong):
    load, faulty = emulator.load, []

    def run(program, *arguments):
        """The source is chosen at each launch, so that JAX compiles the problem only once."""
        if program.name in faulty:
            shutil.copytree(program.folder, tmp_path, dirs_exist_ok=True)
            source = (tmp_path / file).read_text(encoding="utf-8")
            assert source.count(right) == 1
            (tmp_path / file).write_text(source.replace(right, wrong), encoding="utf-8")
            program = program._replace(folder=tmp_path)
        return load(program)(*arguments)

    monkeypatch.setattr(emulator, "load", lambda program: functools.partial(run, program))
    call = compile_call(problems.OPERATORS[operator].problem(), "cuda", jax.devices("cpu")[0])
    sound = jax.device_get(call())
    faulty.append(kernel)
    assert largest_error(call(), sound) > 10 * trial.TOLERANCE
