import jax
import pytest

FLAG = "jax_disable_most_optimizations"


@pytest.fixture(autouse=True)
def quick_compiles():
    """Skips LLVM's optimizations, which take most of these tests' time. XLA's own rewrites still run."""
    before = jax.config.values[FLAG]
    jax.config.update(FLAG, True)
    yield
    jax.config.update(FLAG, before)


@pytest.fixture
def optimized(quick_compiles):
    """Compiles as users do, for tests of exact rounding and of large inputs."""
    jax.config.update(FLAG, False)
