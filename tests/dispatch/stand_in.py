"""Makes the CPU stand in for a GPU: its defaults are chosen by trials, and run in the emulator or the interpreter.

As a program it is the child process of a trial. Variables of the environment describe the card and its faults:

    STAND_IN_CARD    its compute capability
    STAND_IN_FAULT   KERNEL:KIND, for a CUDA kernel's name and a key of `FAULTS` or the name of a signal from the user;
                     or "pallas" for a wrong gradient
    STAND_IN_ALONE   if set, no child can open the device, as on a TPU
    STAND_IN_LOG     a file that gets a line for each trial
"""

import functools
import os
import signal
import threading

import jax

from jaxgs._cuda import emulator, nvrtc
from jaxgs._dispatch import cards
from jaxgs._dispatch.registry import Choice, Plan, Registry
from jaxgs.selfcheck import child, isolation, trial
from jaxgs.splatting.backends.pallas import gpu, gpu_boxed

# Each is a line at the start of the kernel.
FAULTS = {
    "wrong": "if (blockIdx.x == 0) return;",
    "uncompilable": "no_such_function();",
    "crash": "abort();",
    "hang": "for (volatile bool forever = true; forever;) {}",
}


def install():
    card = cards.Card("Stand-in", tuple(map(int, os.environ.get("STAND_IN_CARD", "7.5").split("."))))
    kernel, _, kind = os.environ.get("STAND_IN_FAULT", "").partition(":")
    choose, load, run = Registry.choose, emulator.load, trial.run

    def choose_as_the_gpu(registry, implementation, *arguments):
        plan = choose(registry, implementation, *arguments)
        if implementation is not None:
            return plan
        by_platform = {choice.platform: choice.backend for choice in plan.choices}
        default = by_platform["default"]
        return Plan((Choice("cpu", by_platform.get("cuda", default)), Choice("default", default)))

    def load_with_the_fault(program):
        if program.name == kernel and kind.startswith("SIG"):
            signal_once(signal.Signals[kind])
        elif program.name == kernel:
            program = program._replace(text=program.text.replace("  jaxgs::run(", f"{FAULTS[kind]}\njaxgs::run("))
        return load(program)

    def run_and_log(tried, *arguments, **keywords):
        with open(os.environ["STAND_IN_LOG"], "a") as log:
            print(tried.operator, tried.implementation, file=log)
        return run(tried, *arguments, **keywords)

    Registry.choose, emulator.load, trial.run = choose_as_the_gpu, load_with_the_fault, run_and_log
    cards.devices = lambda platform: jax.local_devices(backend="cpu") if platform == "cuda" else []
    cards.local_card = lambda: card
    nvrtc.obstacle = lambda: None
    isolation.CHILD = "no_such_module" if os.environ.get("STAND_IN_ALONE") else "tests.dispatch.stand_in"
    if kind == "hang":
        trial.RUN_SECONDS = 2
    if kernel == "pallas":
        gpu.backward, gpu_boxed.backward = too_large(gpu.backward), too_large(gpu_boxed.backward)


@functools.cache
def signal_once(number):
    signal.pthread_kill(threading.main_thread().ident, number)


def too_large(function):
    return lambda *arguments: jax.tree.map(lambda x: (1.01 * x.astype("f4")).astype(x.dtype), function(*arguments))


if __name__ == "__main__":
    install()
    child.main()
