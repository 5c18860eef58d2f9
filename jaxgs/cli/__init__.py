"""The `jaxgs` command. Each subcommand is the function of its own name in the module of that name."""

import atexit
import gc
import importlib
import sys
import traceback
import warnings
from collections.abc import Sequence
from typing import Any

import jax

from jaxgs._common import extras
from jaxgs._dispatch import registry
from jaxgs.cli import cache
from jaxgs.io import FormatWarning
from jaxgs.train.run import hosts

COMMANDS = (
    "demo",
    "train",
    "eval",
    "render",
    "view",
    "clean",
    "mesh",
    "convert",
    "check",
)

# What bad input, a missing extra or a full machine raises. Anything else is a bug, and keeps its traceback.
_EXPECTED = (ValueError, OSError, ImportError, MemoryError, jax.errors.JaxRuntimeError)


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs a command, and returns the exit status: the command's own if it returns one.

    Without `arguments` it takes the command line's. Only then does it change settings of the whole process, such as
    the compilation cache.
    """
    from_shell = arguments is None
    arguments = sys.argv[1:] if arguments is None else arguments
    try:
        tyro = extras.require("tyro")
        commands = {name: getattr(importlib.import_module(f"{__name__}.{name}"), name) for name in COMMANDS}
        with warnings.catch_warnings():
            warnings.simplefilter("always", FormatWarning)
            warnings.simplefilter("ignore", DeprecationWarning)  # a user cannot act on those of libraries
            warnings.showwarning = _show_warning
            if from_shell:
                cache.enable()
                registry.keep_programs_here()
                _spare_garbage_collection()
            status = tyro.extras.subcommand_cli_from_dict(
                commands,
                prog="jaxgs",
                description="Differentiable Gaussian splatting for JAX.",
                args=_with_up_joined(arguments) or ["--help"],
                config=(tyro.conf.FlagCreatePairsOff,),
            )
    except KeyboardInterrupt:
        hosts.abandon(130)
        return 130
    except _EXPECTED as error:
        named = isinstance(error, OSError) and error.filename and f"{error.filename}: {error.strerror}"
        _report("error", named or str(error) or type(error).__name__)
        hosts.abandon(1)
        return 1
    except Exception:
        if jax.distributed.is_initialized():
            traceback.print_exc()
            hosts.abandon(1)
        raise
    return status or 0


def _spare_garbage_collection() -> None:
    """The imports made many objects that live until the exit. Searching them for garbage slows every command."""
    gc.freeze()
    atexit.register(gc.freeze)


def _with_up_joined(arguments: Sequence[str]) -> list[str]:
    """`--up -y` as `--up=-y`, since the parser would take the value for an option."""
    words = iter(arguments)
    return [f"--up={next(words, '')}" if word == "--up" else word for word in words]


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    _report("note", str(message))


def _report(kind: str, message: str) -> None:
    # Paths and file contents end up here, and must not start a new line or steer the terminal.
    text = "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in message)
    print(f"jaxgs: {kind}: {text}", file=sys.stderr)
