"""Side-by-side timing, shared by all benchmarks."""

import itertools
import os
import platform
import statistics
import time

import jax

from jaxgs._dispatch import cards


def device_kernels(backends):
    """The names of those of an operator's back ends that run on this device with no interpreter, and "xla"."""
    return [*(each.name for each in backends if each.platform == cards.local_platform() and not each.obstacle()), "xla"]


def compile_timed(function, *args, clock=time.perf_counter):
    """Returns the compiled function, and the seconds that tracing and compiling took."""
    start = clock()
    compiled = jax.jit(function).lower(*args).compile()
    return compiled, clock() - start


def interleave(calls, rounds=9, pause=0.0, clock=time.perf_counter):
    """The median milliseconds of each named call. They take turns, so that drift hits all alike.

    A `pause`, in seconds, comes before each call. Threads spin for a while after their work, and those of another
    process would take a core from the next call.
    """
    times = {name: [] for name in calls}
    for _ in range(1 + rounds):
        for name, call in calls.items():
            time.sleep(pause)
            start = clock()
            jax.block_until_ready(call())
            times[name].append(1e3 * (clock() - start))
    return {name: statistics.median(values[1:]) for name, values in times.items()}


def print_table(header, rows):
    """Prints a Markdown table under a line that says what it was measured on."""
    device = jax.devices()[0].device_kind
    print(f"\nJAX {jax.__version__}, Python {platform.python_version()}, {device}, {os.cpu_count()} cores\n")
    print_rows(header, rows)


def print_rows(header, rows):
    for row in itertools.chain([header, ["---"] * len(header)], rows):
        print("|", " | ".join(_cell(value) for value in row), "|", flush=True)


def _cell(value):
    if not isinstance(value, float):
        return str(value)
    return f"{value:.3g}" if value < 1000 else f"{value:.0f}"
