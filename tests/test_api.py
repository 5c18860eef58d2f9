"""Pins the public names and signatures. After adding to them, run `python -m tests.test_api > tests/api.txt`.

A line of that file that changes or goes is a break for some program, unless the change only adds an optional argument.
"""

import dataclasses
import importlib
import inspect
import re
from pathlib import Path

from jaxgs import cli

PACKAGES = [
    "jaxgs",
    "jaxgs.tiles",
    "jaxgs.perception",
    "jaxgs.losses",
    "jaxgs.io",
    "jaxgs.train",
    "jaxgs.editing",
    "jaxgs.viewer",
]
PUBLIC = {name: importlib.import_module(name).__all__ for name in PACKAGES} | {
    "jaxgs.io.pictures": ["save_animation", "save_picture", "side_by_side", "to_uint8"],
    "jaxgs.scene.framing": ["frame", "orbit"],
    "jaxgs.scene.viewpoints": ["Viewpoints"],
    "jaxgs.scene.synthetic": ["knot"],
    "jaxgs.selfcheck": ["check"],
}
COMMANDS = {f"jaxgs.cli.{name}": [name] for name in cli.COMMANDS}  # their parameters are the commands' options


def signature(function):
    """Without annotations, whose spelling differs between versions of Python and JAX."""
    bare = [each.replace(annotation=each.empty) for each in inspect.signature(function).parameters.values()]
    return re.sub(r"<function .*? at 0x\w+>", "<function>", str(inspect.Signature(bare)))


def describe(name, value):
    if not inspect.isclass(value):
        yield name + (signature(value) if callable(value) else "")
        return
    ours = [base for base in value.__mro__ if base.__module__.startswith("jaxgs")]
    bases = [base.__name__ for base in value.__mro__[1:] if base.__name__ not in ("object", "ABC")]
    built = "" if issubclass(value, BaseException) else signature(value)
    yield name + built + (f": {', '.join(bases)}" if bases else "")
    fields = [field.name for field in dataclasses.fields(value)] if dataclasses.is_dataclass(value) else []
    members = {member for base in ours for member in vars(base)} - {*fields, *getattr(value, "_fields", ())}
    for member in sorted(members):
        if not member.startswith("_") or member in ("__call__", "__getitem__", "__enter__"):
            yield from describe(f"{name}.{member}", getattr(value, member))


def interface():
    for module, names in (PUBLIC | COMMANDS).items():
        for name in names:
            yield from describe(f"{module}.{name}", getattr(importlib.import_module(module), name))


def test_the_public_interface_is_the_pinned_one():
    assert list(interface()) == Path(__file__).with_name("api.txt").read_text(encoding="utf-8").splitlines()


def test_the_manual_names_all_of_it():
    named = set(re.findall(r"(\w+)`", (Path(__file__).parents[1] / "docs/api.md").read_text(encoding="utf-8")))
    assert {name for names in PUBLIC.values() for name in names} <= named


if __name__ == "__main__":
    print(*interface(), sep="\n")
