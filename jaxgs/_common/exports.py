"""Lets the public pytrees be arguments and results of a serialized `jax.export`.

The names and the JSON are a stored format: what an earlier release wrote must still load.
"""

import dataclasses
import json
from typing import Any, TypeVar

import jax

T = TypeVar("T")


def serializable(cls: type[T]) -> type[T]:
    """Registers a named tuple, or a dataclass that is a pytree, as `jaxgs.<its name>`."""
    name = f"jaxgs.{cls.__name__}"
    if not dataclasses.is_dataclass(cls):
        return jax.export.register_namedtuple_serialization(cls, serialized_name=name)
    static = [field.name for field in dataclasses.fields(cls) if field.metadata.get("static")]
    children = [field.name for field in dataclasses.fields(cls) if field.name not in static]

    def describe(aux_data: Any) -> bytes:
        return json.dumps({"children": children, "static": dict(zip(static, aux_data, strict=True))}).encode()

    def build(aux_data: Any, children: Any) -> Any:
        return cls(**dict(zip(aux_data["children"], children, strict=True)), **aux_data["static"])

    jax.export.register_pytree_node_serialization(
        cls, serialized_name=name, serialize_auxdata=describe, deserialize_auxdata=json.loads, from_children=build
    )
    return cls
