"""A base for the objects of settings that users subclass, and that become static arguments of `jax.jit`."""

import dataclasses
from typing import Any


class Settings:
    """Makes the subclasses of a dataclass compare by all their attributes.

    They would inherit a comparison of its fields alone. Two objects that differ in a setting from a plain `__init__`
    would then be equal, and `jit` would run the first one's program for both.
    """

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if dataclasses.is_dataclass(cls) and "__eq__" not in vars(cls):
            cls.__eq__ = _have_equal_attributes
            cls.__hash__ = lambda self: hash(type(self))


def _have_equal_attributes(first: Any, second: Any) -> bool:
    return type(first) is type(second) and _attributes(first) == _attributes(second)


def _attributes(owner: Any) -> dict[str, Any]:
    slots = {field.name: getattr(owner, field.name) for field in dataclasses.fields(owner)}
    return {name: _comparable(value) for name, value in (slots | vars(owner)).items()}


def _comparable(value: Any) -> Any:
    """A value that cannot be hashed, such as an array or a list, equals only itself."""
    try:
        hash(value)
    except TypeError:
        return id(value)
    return value
