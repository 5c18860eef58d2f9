"""Sizes that `jax.export` leaves open, so that one program serves arrays of any such size."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import jax

Parameters = ParamSpec("Parameters")
T = TypeVar("T")


def is_symbolic(size: Any) -> bool:
    return jax.export.is_symbolic_dim(size)


def known_or(size: Any, guess: int) -> int:
    """The size, or a guess if it is symbolic. It suits choices that change only the speed."""
    return guess if is_symbolic(size) else size


def naming_symbolic_sizes(operator: Callable[Parameters, T]) -> Callable[Parameters, T]:
    """Where the operator needs a size that is symbolic, its error names the arguments that have one."""

    @functools.wraps(operator)
    def run(*args: Parameters.args, **kwargs: Parameters.kwargs) -> T:
        try:
            return operator(*args, **kwargs)
        except (jax.errors.InconclusiveDimensionOperation, TypeError) as error:
            # Python raises the TypeError where it needs a true integer, and names the class of JAX's symbolic sizes.
            if isinstance(error, TypeError) and "_DimExpr" not in str(error):
                raise
            arguments = inspect.signature(operator).bind(*args, **kwargs).arguments
            shapes = [
                f"{name}{jax.tree_util.keystr(path)} has the shape {list(leaf.shape)}"
                for name, argument in arguments.items()
                for path, leaf in jax.tree.leaves_with_path(argument)
                if any(map(is_symbolic, getattr(leaf, "shape", ())))
            ]
            raise ValueError(
                f"{operator.__name__} cannot take this symbolic size: {', and '.join(shapes) or error}. "
                "Export it with a fixed size and pad the input, or use jax.vmap for a symbolic batch"
            ) from error

    return run
