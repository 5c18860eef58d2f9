"""Chooses the address on which Gloo, the CPU's collectives, listens. JAX has no option for it."""

from typing import Any

from jax._src.distributed import global_state
from jax._src.lib import _jax
from jax._src.xla_bridge import make_cpu_client
from jax.extend.backend import register_backend_factory

_make_collectives = _jax.make_gloo_tcp_collectives  # a JAX that lacks it fails to load this module


def listen_on(host: str) -> None:
    """Call it after joining the other processes, and before any back end starts."""

    def client() -> Any:
        return make_cpu_client(collectives=_make_collectives(distributed_client=global_state.client, hostname=host))

    register_backend_factory("cpu", client, priority=0, fail_quietly=False)
