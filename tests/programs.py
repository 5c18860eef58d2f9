"""Programs beyond Python that some tests need."""

import os
import shutil

import pytest


def find(*names):
    """The first of these on PATH. Without one a test skips, or fails in CI."""
    for name in names:
        if path := shutil.which(name):
            return path
    stop = pytest.fail if os.environ.get("JAXGS_REQUIRE_DATA") else pytest.skip
    stop(f"{names[0]} is not on PATH")
