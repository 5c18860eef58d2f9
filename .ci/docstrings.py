"""Prepares the package's docstrings for the site's reference. mkdocs.yml loads this file."""

import re
from typing import Any

import griffe


class Reference(griffe.Extension):
    def on_instance(self, *, obj: griffe.Object, **_: Any) -> None:
        if obj.docstring:
            # Google's style allows both headings, but Griffe sets `>>>` lines as code only under the plural.
            obj.docstring.value = re.sub(r"^Example:$", "Examples:", obj.docstring.value, flags=re.MULTILINE)
        elif not obj.name.startswith("_") and not _is_field(obj):
            # What has no docstring is left out. That suits a field, which its class describes, but nothing else.
            obj.docstring = griffe.Docstring("", parent=obj)


def _is_field(obj: griffe.Object) -> bool:
    return obj.is_attribute and obj.parent.is_class and "property" not in obj.labels
