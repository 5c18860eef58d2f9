"""Argument checks. They read only shapes, static values and concrete arrays, so they run at trace time."""

import operator
import warnings
from collections.abc import Collection
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np

_BRIGHTEST = 2  # whole numbers above this are bytes that were read as floats
INT32_MAX = 2**31 - 1

_KINDS = {float: (float, "hold floats"), int: (int, "hold integers"), bool: (bool, "be a boolean mask")}


class Shapes:
    """Checks arguments against patterns such as `"N 3"`. A letter binds to its size in the first array that has it."""

    def __init__(self) -> None:
        self._bound: dict[str, tuple[int, str]] = {}

    def __getitem__(self, letter: str) -> int:
        return self._bound[letter][0]

    def check(self, name: str, array: Any, pattern: str) -> None:
        """Raises unless `array`, the argument called `name`, is an array that fits `pattern`."""
        axes = pattern.split()
        wanted = f"[{', '.join(axes)}]"
        if not hasattr(array, "shape"):
            raise TypeError(f"{name} must be an array of shape {wanted}, got {type(array).__name__}")
        known = {axis: self._bound[axis] for axis in axes if axis in self._bound}
        expected = [int(axis) if axis.isdigit() else known.get(axis, (None,))[0] for axis in axes]
        # The C++ and CUDA kernels trust this check, so it is no assertion of chex, which users can turn off.
        if len(array.shape) != len(axes) or any(
            size is not None and size != got for size, got in zip(expected, array.shape, strict=True)
        ):
            sizes = " and ".join(f"{axis} = {size} as in {source}" for axis, (size, source) in known.items())
            message = f"{name} must have shape {wanted}{' with ' + sizes if sizes else ''}, got {list(array.shape)}"
            raise ValueError(message)
        self._bound = {
            axis: (size, name) for axis, size in zip(axes, array.shape, strict=True) if not axis.isdigit()
        } | self._bound


def holds(name: str, array: Any, kind: type, detail: str = "", advice: str = "") -> None:
    """Raises unless `array` holds numbers of a `kind`: `float`, `int` (of either sign) or `bool`."""
    wanted, words = _KINDS[kind]
    try:
        chex.assert_type(array, wanted)
    except AssertionError:
        raise TypeError(f"{name} must {words}{detail}, got {array.dtype}{advice}") from None


def static_int(name: str, value: Any, low: int, high: int | None = None) -> int:
    """Returns `value` as a Python int from `low` to `high`, both included."""
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be a static integer, got {value!r}") from None
    if number < low or (high is not None and number > high):
        wanted = f"at least {low}" if high is None else f"from {low} to {high}"
        raise ValueError(f"{name} must be {wanted}, got {number}")
    return number


def static_float(name: str, value: Any) -> float:
    """Returns `value` as a Python float."""
    try:
        return float(value)
    except (TypeError, ValueError):
        raise TypeError(f"{name} must be a static number, got {value!r}") from None


def static_fraction(name: str, value: Any) -> float:
    """Returns `value` as a Python float in [0, 1)."""
    number = static_float(name, value)
    if not 0 <= number < 1:
        raise ValueError(f"{name} must be at least 0 and under 1, got {number}")
    return number


def static_share(name: str, value: Any) -> float:
    """Returns `value` as a Python float in [0, 1]."""
    number = static_float(name, value)
    if not 0 <= number <= 1:
        raise ValueError(f"{name} must be from 0 to 1, got {number}")
    return number


def flag(name: str, value: Any) -> bool:
    """Returns `value` as a Python bool."""
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be a static True or False, got {value!r}")
    return bool(value)


def one_of(name: str, value: Any, choices: Collection[Any]) -> None:
    """Raises unless `value` is among `choices`."""
    if value not in tuple(choices):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, got {value!r}")


def float_dtype(*arrays: Any) -> np.dtype:
    """The type to compute in: float64 if x64 is on and any array has it, otherwise float32."""
    wide = any(array is not None and jnp.result_type(array) == jnp.float64 for array in arrays)
    return np.dtype(np.float64 if wide else np.float32)


def colors(name: str, values: Any) -> Any:
    """Colours on the scale where 1 is white. uint8 is divided by 255; other integers over 1 are ambiguous."""
    values = values if hasattr(values, "dtype") else jnp.asarray(values)
    if values.dtype == np.uint8:
        return values / np.float32(255)
    if jnp.issubdtype(values.dtype, jnp.integer) and is_concrete(values) and np.max(np.asarray(values), initial=0) > 1:
        raise ValueError(f"{name} must be floats, where 1 is white, or uint8; got {values.dtype} values over 1")
    return values


def warn_of_bytes_as_floats(name: str, values: np.ndarray) -> None:
    """Colours from 0 to 255 that were cast to floats would all count as white."""
    if values.max(initial=0) > _BRIGHTEST and (values == values.round()).all():
        message = (
            f"{name}: these are whole numbers up to {values.max():g}, but as floats 1 is white; divide them by 255"
        )
        warnings.warn(message, stacklevel=3)


def is_concrete(*arrays: Any) -> bool:
    return not any(isinstance(array, jax.core.Tracer) for array in arrays)


def as_int32(name: str, array: Any) -> Any:
    """Indices as int32. One that does not fit raises if it is concrete, and saturates if it is traced."""
    holds(name, array, int)
    if array.dtype == np.int32:
        return array
    given = np.iinfo(array.dtype)
    low = max(given.min, -INT32_MAX - 1)
    high = min(given.max, INT32_MAX)
    if not is_concrete(array):
        return jnp.clip(array, low, high).astype(jnp.int32)
    array = np.asarray(array)
    if (misfits := array[(array < low) | (array > high)]).size:
        raise ValueError(f"{name} must hold values that fit int32, got {misfits[0]}")
    return array.astype(np.int32)
