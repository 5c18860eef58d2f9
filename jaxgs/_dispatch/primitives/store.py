"""The key-value store of JAX's coordinator. Unlike a collective, it lets a process go on without the others."""

import contextlib

import jax
from jax._src.distributed import global_state

_PREFIX = "jaxgs/"


def put(key: str, value: str) -> None:
    """The first value for a key stays."""
    assert global_state.client is not None
    with contextlib.suppress(jax.errors.JaxRuntimeError):
        global_state.client.key_value_set(_PREFIX + key, value)


def get(key: str, seconds: float) -> str | None:
    """The value, or None if there is none after `seconds`."""
    assert global_state.client is not None
    with contextlib.suppress(jax.errors.JaxRuntimeError):
        return global_state.client.key_value_try_get(_PREFIX + key)
    if seconds > 0:
        with contextlib.suppress(jax.errors.JaxRuntimeError):
            return global_state.client.blocking_key_value_get(_PREFIX + key, max(int(1000 * seconds), 1))
    return None
