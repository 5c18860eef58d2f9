import os
from pathlib import Path

import hypothesis
import jax
import pytest

jax.config.update("jax_num_cpu_devices", 2)
jax.config.update("jax_numpy_rank_promotion", "raise")

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=25, database=None
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data():
    """The folder of real scenes and known answers. Without it a test skips, or fails in CI."""
    folder = Path(os.environ.get("JAXGS_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        stop = pytest.fail if os.environ.get("JAXGS_REQUIRE_DATA") else pytest.skip
        stop(f"no test data in {folder}: set JAXGS_DATA")
    return folder


@pytest.fixture
def x64():
    with jax.enable_x64():
        yield
