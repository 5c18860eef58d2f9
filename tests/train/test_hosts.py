"""Training in two real processes on loopback, each with two devices."""

import contextlib
import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

import jaxgs
from jaxgs import train
from tests.train import scenes

pytestmark = pytest.mark.slow

FIRST_STEP = """
import contextlib, os, socket, sys, jax
from jaxgs import train
from tests.train import scenes

train.connect(sys.argv[2], int(sys.argv[4]), int(sys.argv[6]))
assert (len(jax.local_devices()), len(jax.devices())) == (2, 4)
listening = []
for number in os.listdir("/dev/fd"):
    with contextlib.suppress(OSError), socket.socket(fileno=os.dup(int(number))) as own:
        if own.family != socket.AF_UNIX and own.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN):
            listening.append("%s:%d" % own.getsockname()[:2])
listening = [each.removeprefix("::ffff:") for each in listening]
assert (sys.argv[2] in listening) == train.run.hosts.leads(), listening
assert {each.rpartition(":")[0] for each in listening} == {sys.argv[2].rpartition(":")[0]}, listening
options = train.Options(**scenes.OPTIONS, batch=2)
scenes.assert_close(scenes.first_step(options, jax.devices()), scenes.first_step_by_hand(options))
"""
# Gloo would take 127.0.0.1 by itself wherever the machine's name stands for that. Only Linux has further addresses.
HOST = "127.0.0.2" if sys.platform == "linux" else "127.0.0.1"
COMMAND = ["-m", "jaxgs", "train", "data", "-o", "run"]
# Gloo connects the processes and says so in these pieces. Its threads print at once, so the pieces come in any order.
GLOO = re.compile(r"\[Gloo\] Rank | is connected to | peer ranks\. |Expected number of connected peer ranks is : |\d")


@pytest.fixture
def launch(tmp_path):
    """Starts two processes, whose `said()` is what they have printed. Arguments may differ as `(first, second)`."""

    def start(*arguments, slurm=False):
        with socket.create_server((HOST, 0)) as free:
            address = f"{HOST}:{free.getsockname()[1]}"
        environment = {name: value for name, value in os.environ.items() if "_proxy" not in name.lower()} | {
            "JAX_PLATFORMS": "cpu",
            "JAX_NUM_CPU_DEVICES": "2",
            "PYTHONPATH": str(Path(__file__).parents[2]),
        }
        pair = []
        for index in range(2):
            log = tmp_path / f"{index}.log"
            words = [word[index] if isinstance(word, tuple) else word for word in arguments]
            if slurm:  # JAX looks for Slurm before any cloud, so it asks no server
                job = {"JOB_ID": "1", "STEP_NODELIST": "127.0.0.1", "NTASKS": "2", "PROCID": str(index), "LOCALID": "0"}
                environment |= {f"SLURM_{name}": value for name, value in job.items()}
                environment["JAX_COORDINATOR_ADDRESS"] = address
                words.append("--distributed")
            else:
                words += ["--coordinator", address, "--processes", "2", "--process-id", str(index)]
            with log.open("w") as file:
                process = subprocess.Popen(
                    [sys.executable, *words], cwd=tmp_path, env=environment, stdout=file, stderr=file
                )
            stack.enter_context(process)
            stack.callback(process.kill)
            process.said = log.read_text
            pair.append(process)
        return pair

    with contextlib.ExitStack() as stack:
        yield start


def statuses(pair):
    return [process.wait(400) for process in pair]


def test_only_the_given_address_listens_and_a_step_has_the_loss_and_gradients_of_one_device(launch):
    pair = launch("-c", FIRST_STEP)
    assert statuses(pair) == [0, 0], pair[0].said()


def test_a_run_outlives_a_kill_and_ctrl_c_and_reaches_the_psnr_of_one_device(launch, data, tmp_path):
    (tmp_path / "data").symlink_to(data / "photos/flowerpot")

    def saved():
        return max((int(path.name) for path in tmp_path.glob("run/checkpoints/*[0-9]")), default=0)

    def signal_at(step, pair, index, how):
        deadline = time.monotonic() + 400
        while saved() < step:
            assert time.monotonic() < deadline, "the run hangs"
            assert pair[0].poll() is None and pair[1].poll() is None, pair[0].said() + pair[1].said()
            time.sleep(0.005)
        pair[index].send_signal(how)
        return statuses(pair)

    pair = launch(*COMMAND, *scenes.flags(scenes.SHORT))
    survivor, killed = signal_at(50, pair, 1, signal.SIGKILL)
    assert killed == -9 and survivor != 0 and not (tmp_path / "run/scene.ply").exists()

    step, pair = saved(), launch(*COMMAND, "--resume")
    assert signal_at(step + 50, pair, 1, signal.SIGINT) == [130, 130], pair[0].said()
    assert f"Resuming from step {step}" in pair[0].said() and f"continues from step {saved()}" in pair[0].said()

    pair = launch(*COMMAND, "--resume")
    assert statuses(pair) == [0, 0], pair[0].said()
    assert "on 4 devices" in pair[0].said() and "Held out" in pair[0].said()
    assert not GLOO.sub("", pair[1].said()).strip()

    metrics = json.loads((tmp_path / "run/metrics.json").read_text())
    # What the two wrote is what one device reads from their checkpoint.
    restored = train.Run(tmp_path / "data", tmp_path / "run", resume=True)
    assert (jaxgs.load(tmp_path / "run/scene.ply").sh == restored.state.model.living().sh).all()
    held_out, overall = scenes.scores(restored, tmp_path / "run")
    assert metrics["psnr"] == pytest.approx(held_out, abs=0.01)
    assert overall == pytest.approx(scenes.short_run_alone(data / "photos/flowerpot"), abs=0.3)


def test_processes_find_each_other_from_slurms_variables(launch, tmp_path):
    scenes.write(tmp_path / "data")
    pair = launch(*COMMAND, "--steps", "2", "--test-every", "0", slurm=True)
    assert statuses(pair) == [0, 0] and "on 4 devices" in pair[0].said(), pair[0].said()
    assert jaxgs.load(tmp_path / "run/scene.ply").count >= 50


@pytest.mark.parametrize("failing", [0, 1])
def test_an_error_in_one_process_ends_both(launch, tmp_path, failing):
    scenes.write(tmp_path / "data")
    pair = launch("-m", "jaxgs", "train", ("gone", "data") if failing == 0 else ("data", "gone"), "-o", "run")
    ended = [process.wait(200) for process in pair]  # JAX would give up after 300 s
    assert ended[failing] == 1 and ended[1 - failing] != 0 and "gone: no such file" in pair[failing].said()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--seed", ("0", "1")], "processes 0 and 1 differ in their options"),
        (["-o", ("here", "there")], "process 1 sees another folder than process 0"),
    ],
)
def test_processes_that_disagree_all_say_so(launch, tmp_path, flags, message):
    scenes.write(tmp_path / "data")
    pair = launch(*COMMAND, *scenes.FLAGS, *flags)
    assert statuses(pair) == [1, 1] and all(message in process.said() for process in pair), pair[0].said()
