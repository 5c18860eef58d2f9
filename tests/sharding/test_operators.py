"""Every operator on a batch that is split over four devices."""

import os

import pytest

from tests.sharding.operators import CASES
from tests.sharding.support import check

QUICK = [
    ("render", "explicit"),
    ("gaussian_sort-own", "auto"),
    ("bev_pool_v2-own", "auto"),
    ("bev_pool_v2-own-strays", "auto"),
    ("grid_sample-own", "set_mesh"),
]
KINDS = ("explicit", "auto", "set_mesh", "shard_map")
DEAR = ("rasterize-xla", "calc_render-xla", "frustum", "rays", "ray_tangents")  # the slowest


def kinds_for(name):
    """Compiling takes seconds, so only JAXGS_EVERY_MESH=1 runs every case on every kind of mesh."""
    kinds = KINDS[:3] if "-own" in name else KINDS  # `shard_map` would cut the batch off from its ranks or offsets
    if os.environ.get("JAXGS_EVERY_MESH"):
        return kinds
    return [] if name in DEAR else [kinds[list(CASES).index(name) % len(kinds)]]


SLOW = [(name, kind) for name in CASES for kind in kinds_for(name) if (name, kind) not in QUICK]


@pytest.mark.parametrize(("name", "kind"), [*QUICK, *(pytest.param(*case, marks=pytest.mark.slow) for case in SLOW)])
def test_a_split_batch_stays_split_and_gives_the_same(name, kind):
    check(name, kind)
