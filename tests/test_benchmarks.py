"""The benchmarks on tiny inputs, so that a rare run, as on a GPU, is not lost to a mistake in the benchmark itself."""

import os
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import jax
import pytest

from benchmarks.gpu.workers import Entry, Ready, Referee
from benchmarks.operators import OPERATORS
from benchmarks.wide import __main__ as wide
from benchmarks.wide import cases, settings, targets

pytestmark = pytest.mark.slow

PEER = """
import os
NAME = "Blank"

def prepare(gaussians, camera, target):
    return lambda: target, lambda: None

def prepare_step(gaussians, camera, target, rate):
    os._exit(7)
"""


def test_the_gpu_benchmark_prints_every_section_and_outlives_failing_contestants(native, tmp_path):
    (tmp_path / "blank.py").write_text(PEER)
    (tmp_path / "absent.py").write_text("import not_installed")
    options = ["--tiny", "--rounds", "2", "--scenes", "uneven", "--implementations", "native"]
    options += ["--operators", "voxelization", "dynamic_scatter"]
    done = subprocess.run(
        [sys.executable, "-m", "benchmarks.gpu", *options, "--peers", tmp_path / "absent.py", tmp_path / "blank.py"],
        cwd=Path(__file__).parents[1],
        env=os.environ | {"JAX_PLATFORMS": "cpu", "JAX_DISABLE_MOST_OPTIMIZATIONS": "1", "PYTHONUTF8": "1"},
        capture_output=True,
        encoding="utf-8",
    )
    assert done.returncode == 0, done.stderr
    _, check, render, step, operators, tuning = done.stdout.split("\n## ")
    assert "| render, native (default) | ok |" in check and "| rasterize, native (default) | ok |" in check
    assert "× Blank, forward" in render and "\n| Blank |" in render and "| native (default) | all |" in render
    assert "- absent: ModuleNotFoundError: No module named 'not_installed'" in render
    assert "| native (default), L1 |" in step and "| native (default), L1 and SSIM |" in step
    assert "- blank: its process ended with code 7" in step
    assert "| voxelization, native |" in operators and "| dynamic_scatter, native |" in operators
    assert "| native, capacity=" in tuning and "\n- " not in tuning


@pytest.mark.parametrize("name", [name for name in OPERATORS if name != "pooling-large"])
def test_each_operator_s_case_fits_its_function(name):
    case = OPERATORS[name].case()
    with jax.numpy_dtype_promotion("standard"):
        output = jax.eval_shape(partial(case.function, implementation=None), *case.arrays, *case.others)
    assert case.cotangent.shape == output.shape if case.arrays else case.cotangent is None


def test_the_wide_benchmark_times_a_row_of_every_group(native, capsys):
    rows = ["64 views of 64×42", "contributions", "get_render_schedule", "grid_sample, a warp", "l1", "crop", "eval"]
    with jax.numpy_dtype_promotion("standard"):
        wide.main(["--sizes", "tiny", "--rounds", "1", "--only", *rows])
    _, *sections = capsys.readouterr().out.split("\n## ")
    for section, group, name in zip(sections, wide.GROUPS, rows, strict=True):
        header, _, row = (line.split("|")[1:-1] for line in section.splitlines() if line.startswith("|"))
        assert section.startswith(group) and row[0].strip() == name
        assert len(row) == len(header) and float(row[2]) > 0


def test_every_call_of_the_wide_benchmark_fits_its_arguments(native):
    tiny = settings.SIZES["tiny"]
    with jax.numpy_dtype_promotion("standard"):
        job = settings.scene_of(tiny)
        calls = [row.call for row in (*targets.usual_rows(*job), *targets.large_rows(*job))]
        made = [make(tiny) for group in cases.GROUPS.values() for make in group.values()]
        calls += [(case.function, *case.arrays, *case.others) for case in made]
        for call in calls:
            assert all(result.size for result in jax.tree.leaves(jax.eval_shape(*call))), call[0]


def test_a_contestant_that_hangs_costs_only_its_own_rows_and_is_not_tried_again():
    turns = {"stuck": partial(time.sleep, 600), "sound": partial(list, [2.0])}
    entries = [Entry(name, partial(Ready, None, {"turn": turn}), name) for name, turn in turns.items()]
    referee = Referee(seconds=600, patience=6)
    for reason in ("gave no answer in time", "skipped, because stuck gave no answer earlier"):
        with referee.heat(entries) as (stuck, sound):
            assert referee.interleave([stuck, sound], rounds=2) == {sound: [2.0]}
        assert stuck.failure.startswith(reason)
