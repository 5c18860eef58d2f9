"""SIMD kernels for CPUs: the C++ in `src`, its build, and the Python that calls it through `jax.ffi`."""
