"""The commands stage only the back ends that their own machine can run."""

import numpy as np
import pytest

from jaxgs._dispatch import cards, registry
from jaxgs.perception.pooling.backends import BACKENDS


@pytest.mark.parametrize(("here", "staged"), [("cpu", ["cpu"]), ("tpu", ["cpu", "default"])])
def test_other_machines_are_left_out_of_a_plan(monkeypatch, here, staged):
    def platforms():
        return [choice.platform for choice in BACKENDS.choose(None, np.float32).choices]

    monkeypatch.setattr(registry, "_programs_stay_here", False)
    assert "default" in platforms()
    monkeypatch.setattr(cards, "local_platform", lambda: here)
    registry.keep_programs_here()
    assert platforms() == staged
