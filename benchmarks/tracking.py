"""Recovers a camera's pose from its picture of a scene, by Gauss-Newton and by Adam.

Each trial starts 3° off in direction, and 3° off in position as seen from the subject. It ends when both errors are
under 0.01°. Both methods minimize the same squares: those of the difference from an 8-bit photo, blurred less at each
step. Their default settings are the best that `--tune` found for scenes/playbot_8k.ply of the test data.
"""

import dataclasses
import itertools
import math
import statistics
import time
from pathlib import Path
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
import tyro
from scipy.spatial.transform import Rotation

import jaxgs
from benchmarks import timing
from jaxgs.scene import framing, upright, viewpoints

START_DEGREES = 3.0
GOAL_DEGREES = 0.01
BLOCK = 4  # pixels on a side; the difference is summed over such blocks, which makes it cheap to blur
# What tuning takes a gradient and a Jacobian to cost, in plain renders. Unlike times, these are the same in each run.
GRADIENT_COST = 2.4
JACOBIAN_COST = 6.0
MOST_COST = 500  # a trial fails after this
BLURS = {"blur": (0.5, 1, 2, 3, 4, 6, 8, 12)}  # the first step's standard deviation, in blocks


@dataclasses.dataclass(frozen=True)
class Options:
    scene: tyro.conf.Positional[Path]
    """Any scene file."""
    size: tuple[int, int] = (320, 240)
    """Width and height, both multiples of 4."""
    up: upright.Axis = "-y"
    """The scene's up axis, for framing."""
    trials: int = 9
    tune: bool = False
    """Searches both methods' settings first, on four other starts. It takes minutes."""


class Problem(NamedTuple):
    scene: jaxgs.Gaussians
    photo: jax.Array
    distance: jax.Array  # of the subject

    def moved(self, camera, motion):
        """Shifts the camera by a share of the distance, and turns it about the subject.

        A turn about the camera itself would look much like a shift, and leave Adam a narrow valley to follow.
        """
        shift, turn = jnp.split(motion, 2)
        return camera.retract(jnp.append(self.distance * (shift - jnp.cross(turn, jnp.eye(3)[2])), turn))

    def difference(self, camera, autodiff="reverse"):
        difference = jaxgs.render(self.scene, camera, autodiff=autodiff).image - self.photo
        rows = sum(jnp.unstack(difference.reshape(-1, BLOCK, camera.width, 3), axis=1))
        return sum(jnp.unstack(rows.reshape(len(rows), -1, BLOCK, 3), axis=2))


def blurred(blocks, blur):
    """Blurs an `[H,W,3]` array, and flattens it."""
    places = (jnp.arange(size) / jnp.maximum(blur, 0.1) for size in blocks.shape[:2])
    down, across = (jax.nn.softmax(-((place[:, None] - place[None]) ** 2) / 2) for place in places)
    return jnp.einsum("iy,jx,yxc->cij", down, across, blocks, precision="highest").ravel()


@dataclasses.dataclass(frozen=True)
class GaussNewton:
    """Its first steps are damped, as in Levenberg's method."""

    blur: float = 8
    blur_decay: float = 0.7
    damping: float = 0.003  # as a share of the trace
    damping_decay: float = 0.1
    steps_per_jacobian: int = 3

    CHOICES = BLURS | {
        "steps_per_jacobian": (1, 2, 3, 4),
        "blur_decay": (0.5, 0.7, 0.85, 1),
        "damping": (0.001, 0.003, 0.01, 0.03),
        "damping_decay": (0.1, 0.3, 0.5),
    }

    def steps(self, problem, camera):
        """Yields each camera, and what it cost."""
        for step in itertools.count():
            is_new = step % self.steps_per_jacobian == 0
            if is_new:
                jacobian, difference = _linearize(problem, camera)
            else:
                difference = _difference(problem, camera)
            settings = self.blur * self.blur_decay**step, self.damping * self.damping_decay**step
            camera = _solve(problem, camera, jacobian, difference, *map(float, settings))
            yield camera, JACOBIAN_COST if is_new else 1


_difference = jax.jit(Problem.difference)


@jax.jit
def _linearize(problem, camera):
    def twice(motion):
        difference = problem.difference(problem.moved(camera, motion), "forward")
        return difference, difference

    return jax.jacfwd(twice, has_aux=True)(jnp.zeros(6))


@jax.jit
def _solve(problem, camera, jacobian, difference, blur, damping):
    columns = jax.vmap(blurred, (3, None))(jacobian, blur)
    with jax.default_matmul_precision("highest"):
        normal = columns @ columns.T
        normal += damping * jnp.trace(normal) * jnp.eye(6)
        return problem.moved(camera, -jnp.linalg.solve(normal, columns @ blurred(difference, blur)))


@dataclasses.dataclass(frozen=True)
class Adam:
    blur: float = 0.5
    blur_decay: float = 0.8
    rate: float = 0.02
    rate_decay: float = 0.93
    b1: float = 0.5
    b2: float = 0.99

    CHOICES = BLURS | {
        "blur_decay": (0.6, 0.8, 0.9, 0.95, 1),
        "rate": (0.005, 0.01, 0.015, 0.02, 0.03, 0.05),
        "rate_decay": (0.85, 0.9, 0.93, 0.96, 0.98, 1),
        "b1": (0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9),
        "b2": (0.5, 0.8, 0.9, 0.99, 0.999),
    }

    def steps(self, problem, camera):
        """Yields each camera, and what it cost."""
        state = optax.scale_by_adam().init(np.zeros(6, np.float32))
        for step in itertools.count():
            settings = self.blur * self.blur_decay**step, self.rate * self.rate_decay**step, self.b1, self.b2
            camera, state = _adam_step(problem, camera, state, *map(float, settings))
            yield camera, GRADIENT_COST


@dataclasses.dataclass(frozen=True)
class UsualAdam(Adam):
    """It keeps the usual decays of its moments, and only its schedules are tuned."""

    blur: float = 8
    blur_decay: float = 0.9
    rate: float = 0.03
    rate_decay: float = 0.96
    b1: float = 0.9
    b2: float = 0.999

    CHOICES: ClassVar = {name: choices for name, choices in Adam.CHOICES.items() if name not in ("b1", "b2")}


@jax.jit
def _adam_step(problem, camera, state, blur, rate, b1, b2):
    def loss(motion):
        return jnp.sum(blurred(problem.difference(problem.moved(camera, motion)), blur) ** 2)

    direction, state = optax.scale_by_adam(b1, b2).update(jax.grad(loss)(jnp.zeros(6)), state)
    return problem.moved(camera, -rate * direction), state


def degrees_off(camera, true, distance):
    """The larger of two errors: in direction, and in position as seen from the subject."""
    one, other = (np.linalg.inv(np.float64(each.viewmat)) for each in (camera, true))
    turn = Rotation.from_matrix(one[:3, :3].T @ other[:3, :3]).magnitude()
    return math.degrees(max(turn, np.linalg.norm(one[:3, 3] - other[:3, 3]) / distance))


def start_near(true, distance, seed):
    shift, turn = (vector / np.linalg.norm(vector) for vector in np.random.default_rng(seed).normal(size=(2, 3)))
    return true.retract(np.float32(math.radians(START_DEGREES) * np.append(distance * shift, turn)))


def recover(method, problem, true, seed, most_cost=MOST_COST):
    """The steps, cost and seconds of a trial, or infinities if it fails. Checking the error is not timed."""
    distance = float(problem.distance)
    steps = method.steps(problem, jax.block_until_ready(start_near(true, distance, seed)))
    cost = seconds = 0.0
    for step in itertools.count(1):
        began = time.perf_counter()
        camera, added = jax.block_until_ready(next(steps))
        seconds += time.perf_counter() - began
        cost += added
        if cost > most_cost or not np.isfinite(camera.viewmat).all():
            return math.inf, math.inf, math.inf
        if degrees_off(camera, true, distance) < GOAL_DEGREES:
            return step, cost, seconds


def tuned(method, problem, true, seeds):
    """Tries each choice of one setting after another, until none lowers the cost of all trials together."""
    costs = {}

    def cost_of(candidate):
        if candidate not in costs:
            least = min(costs.values(), default=math.inf)
            total = 0.0
            for seed in seeds:
                total += recover(candidate, problem, true, seed, min(MOST_COST, least - total))[1]
            costs[candidate] = total
        return costs[candidate]

    while True:
        before = method
        for name, choices in method.CHOICES.items():
            method = min([method, *(dataclasses.replace(method, **{name: value}) for value in choices)], key=cost_of)
        if method == before:
            return method


def make_problem(options):
    scene = jax.device_put(jaxgs.load(options.scene))
    true = framing.frame(scene, width=options.size[0], height=options.size[1], up=options.up)
    photo = jnp.round(255 * jaxgs.render(scene, true).image) / 255
    return Problem(scene, photo, jnp.float32(viewpoints.subject_distances(scene, [true])[0])), true


def main(options):
    problem, true = make_problem(options)
    rows, medians = [], []
    for method in GaussNewton(), Adam(), UsualAdam():
        began = time.perf_counter()
        recover(method, problem, true, seed=0, most_cost=20)
        compiling = time.perf_counter() - began
        if options.tune:
            method = tuned(method, problem, true, range(options.trials, options.trials + 4))
        print(method, flush=True)
        trials = [recover(method, problem, true, seed) for seed in range(options.trials)]
        steps, cost, seconds = map(statistics.median, zip(*trials, strict=True))
        reached = f"{np.isfinite(trials).all(axis=1).sum()} of {options.trials}"
        medians.append(seconds)
        rows.append([type(method).__name__, reached, steps, cost, 1e3 * seconds, seconds / medians[0], compiling])
    timing.print_table(["Method", "Reached", "Steps", "Estimate in renders", "ms", "× Gauss-Newton", "Compile s"], rows)
    print("\nSteps and times are the trials' medians. Both kinds of Adam share one program.")


if __name__ == "__main__":
    main(tyro.cli(Options, description=__doc__))
