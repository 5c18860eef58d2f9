"""Rewords the library's messages for the command line.

The library names its arguments in backticks, as in `test_every=0`. A command's user knows that as --test-every 0.
"""

import contextlib
import re
import warnings
from collections.abc import Iterator
from typing import Any

_ARGUMENT = re.compile(r"`(?P<name>[a-z_]+)(?:=(?P<value>[^`]+))?`")


def reworded(message: str) -> str:
    """The message with a flag in the place of each argument."""

    def flag(argument: re.Match[str]) -> str:
        name = "--" + argument["name"].replace("_", "-")
        return name if argument["value"] in (None, "True") else name + " " + argument["value"].strip("'\"")

    return _ARGUMENT.sub(flag, message)


@contextlib.contextmanager
def rewording() -> Iterator[None]:
    """Rewords the errors and the warnings that come from within the block, or from the decorated command."""
    show = warnings.showwarning

    def show_reworded(message: Warning | str, *others: Any, **keywords: Any) -> None:
        show(reworded(str(message)), *others, **keywords)

    warnings.showwarning = show_reworded
    try:
        yield
    except (ValueError, OSError) as error:
        if len(error.args) == 1:
            error.args = (reworded(str(error)),)
        raise
    finally:
        warnings.showwarning = show
