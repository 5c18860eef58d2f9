"""Prepares the package's docstrings for the site's reference. mkdocs.yml loads this file."""

import re
from typing import Any

import griffe


class Reference(griffe.Extension):
    def on_instance(self, *, obj: griffe.Object, **_: Any) -> None:
        """Google's style allows `Example:` and `Examples:`, but Griffe sets `>>>` as code only under the second."""
        if obj.docstring:
            obj.docstring.value = re.sub(r"^Example:$", "Examples:", obj.docstring.value, flags=re.MULTILINE)

    def on_class_members(self, *, cls: griffe.Class, **_: Any) -> None:
        """A field is described by its class, so it needs no empty heading of its own."""
        for member in cls.members.values():
            if isinstance(member, griffe.Attribute) and not member.docstring and "property" not in member.labels:
                member.public = False
