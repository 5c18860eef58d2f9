"""Which trials a first call waits for."""

import jax
import numpy as np
import pytest

from jaxgs._dispatch import cards
from jaxgs._dispatch.registry import Backend
from jaxgs.selfcheck import verdicts
from jaxgs.splatting.backends import choose
from jaxgs.splatting.options import RenderOptions


@pytest.mark.parametrize(
    ("options", "operators"),
    [
        ({}, {"render", "rasterize"}),
        ({"primitive": "surfel"}, {"surfaces"}),
        ({"primitive": "surfel", "autodiff": "forward"}, {"tangents"}),
        ({"primitive": "ray_gaussian"}, {"rays"}),
        ({"listed": True}, {"rays"}),
        ({"listed": True, "autodiff": "forward"}, {"ray_tangents"}),
    ],
)
def test_a_call_waits_only_for_the_trials_of_what_it_draws(monkeypatch, options, operators):
    tried = set()
    monkeypatch.setattr(cards, "devices", lambda platform: jax.devices("cpu") if platform == "cuda" else [])
    monkeypatch.setattr(Backend, "supports", lambda backend, call: None)
    monkeypatch.setattr(verdicts, "failure", lambda trial: tried.add(trial.operator))
    monkeypatch.setattr(verdicts, "objection", verdicts.objection.__wrapped__)  # so that no verdict is kept
    choose(None, np.float32, RenderOptions(8, 8, **options))
    assert tried == operators
