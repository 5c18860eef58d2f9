"""Checkpoints by themselves, and the runs that were stored in each format version."""

import hashlib
import json
import os
import resource
import shutil
import sys
import zipfile
from pathlib import Path

import chex
import jax.numpy as jnp
import numpy as np
import pytest

import jaxgs
from jaxgs import train
from jaxgs.io import FormatWarning, load_dataset
from jaxgs.train.run import fingerprints
from tests.io import captures

pytestmark = pytest.mark.filterwarnings("ignore:.*cameras lie far from the others")


def tree(step):
    return {"rows": np.arange(12, dtype=np.float32).reshape(4, 3) + step, "step": np.array(step, np.int32)}


def saved(folder, *steps):
    for step in steps:
        train.Checkpoints(folder).save(step, tree(step), {"note": step})
    return folder


def assert_restores(folder, step):
    found, notes = train.Checkpoints(folder).restore(tree(0))
    chex.assert_trees_all_equal(found, tree(step), strict=True)
    assert notes == {"note": step}


def names(folder):
    return sorted(path.name for path in folder.iterdir())


@pytest.mark.parametrize(
    "name",
    ["scan [v2]", "a**b?", "{a,b} #1 100%20", "花瓶\\ 'x'", "a/../b.__lock", "1.jaxgs-tmp", os.fsdecode(b"\xe9")],
)
def test_any_path_serves(tmp_path, name):
    folder = saved(tmp_path / name / "checkpoints", 1, 2, 3)
    assert_restores(folder, 3)
    assert names(folder) == ["2", "3"]


def test_any_tree_of_numbers_is_kept_with_its_types(tmp_path):
    before = {
        "half": np.full(3, 1.5, jnp.bfloat16),
        "none": np.zeros((0, 3)),
        "a user's": {"mask/1@2": np.array([True, False]), "速度": [np.ones((2, 1), np.uint8), None]},
    }
    train.Checkpoints(tmp_path).save(0, before, {})
    chex.assert_trees_all_equal(train.Checkpoints(tmp_path).restore(before)[0], before, strict=True)


@pytest.mark.parametrize(
    ("bad", "message"), [({"a-b": 1, "a": {"b": 2}}, "both be stored as a-b"), ({"a": "text"}, "but a holds <U4")]
)
def test_what_could_not_be_read_back_is_not_saved(tmp_path, bad, message):
    with pytest.raises(ValueError, match=message):
        train.Checkpoints(tmp_path).save(0, bad, {})
    assert names(tmp_path) == []


@pytest.mark.parametrize("name", ["arrays/0.npz", "arrays/0.npz.sha256", "notes/metadata", "notes/metadata.sha256"])
def test_damage_to_any_file_leads_back_to_the_checkpoint_before(tmp_path, name):
    file = saved(tmp_path, 1, 2) / "2" / name
    good = file.read_bytes()
    length = 64 if name.endswith("sha256") else len(good)
    flipped = [good[:place] + bytes([good[place] ^ 1]) + good[place + 1 :] for place in range(0, length, length // 20)]
    for content in [*flipped, good[: length // 2], b"", None]:
        file.unlink() if content is None else file.write_bytes(content)
        with pytest.warns(FormatWarning, match="2: the checkpoint is damaged .*, so that of step 1 is used"):
            assert_restores(tmp_path, 1)


def test_with_none_intact_each_is_named_and_nothing_changes(tmp_path):
    for step in "12":
        shutil.rmtree(saved(tmp_path, int(step)) / step / "arrays")
    with pytest.raises(ValueError, match=r"2: the checkpoint is damaged.*1: the checkpoint is damaged.*no other"):
        train.Checkpoints(tmp_path).restore(tree(0))
    assert names(tmp_path) == ["1", "2"]


def test_a_newer_version_is_not_taken_for_damage(tmp_path):
    notes, content = saved(tmp_path, 1, 2) / "2/notes/metadata", b'{"format_version": 3}'
    notes.write_bytes(content)
    notes.with_suffix(".sha256").write_text(hashlib.sha256(content).hexdigest())
    with pytest.raises(ValueError, match="2: the checkpoint has format version 3"):
        train.Checkpoints(tmp_path).restore(tree(0))


def test_only_checkpoints_and_unfinished_ones_are_removed(tmp_path):
    (saved(tmp_path, 1) / "1/best.txt").write_text("mine")
    for name in ("1-copy", "007", "9.jaxgs-tmp", "9.orbax-checkpoint-tmp"):
        (tmp_path / name).mkdir()
    assert names(saved(tmp_path, 2, 3, 4)) == ["007", "1", "1-copy", "3", "4"]


def test_a_failed_checkpoint_is_one_line_and_keeps_the_one_before(tmp_path):
    checkpoints = train.Checkpoints(saved(tmp_path / "kept", 1))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, limits[1]))
    try:
        with pytest.raises(OSError, match=r"kept: cannot write the checkpoint of step 2: .*too large.*\Z"):
            checkpoints.save(2, {"a": np.zeros(300_000)}, {})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert names(tmp_path / "kept") == ["1"] and checkpoints.latest == 1
    with pytest.raises(FileExistsError, match="cannot save step 1, as it already holds step 1"):
        checkpoints.save(1, tree(1), {})


def unpacked(name, folder):
    """See tests/known/README.md."""
    with zipfile.ZipFile(Path(__file__).parents[1] / "known" / name) as archive:
        archive.extractall(folder)
    return folder


def assert_same_scene(path, expected_path):
    found, expected = jaxgs.load(path), jaxgs.load(expected_path)
    for field in ("means", "opacity_logits", "sh"):  # a round Gaussian's rotation follows rounding errors alone
        np.testing.assert_allclose(getattr(found, field), getattr(expected, field), rtol=0, atol=1e-4)


@pytest.fixture
def old(tmp_path):
    """The folder's name would be a pattern to orbax, and an escape in a URL."""
    return unpacked("runs_version_1.zip", tmp_path / "old [1] 100%20")


def test_a_version_1_checkpoint_needs_its_extra_and_shows_damage(old, monkeypatch):
    for file in old.glob("absgrad/checkpoints/3/arrays/**/d/*"):
        file.write_bytes(file.read_bytes()[:50])
    with pytest.raises(ValueError, match=r"3: the checkpoint is damaged \(cannot read its arrays"):
        train.Run(old / "photos", old / "absgrad", resume=True)
    monkeypatch.setitem(sys.modules, "tensorstore", None)
    with pytest.raises(ModuleNotFoundError, match=r"pip install .*\[old-runs\]"):
        train.Run(old / "photos", old / "mcmc [b]", resume=True)


@pytest.mark.parametrize(("folder", "strategy"), [("absgrad", "absgrad"), ("mcmc [b]", "mcmc")])
def test_a_version_1_checkpoint_holds_the_scene_that_its_release_had(old, folder, strategy):
    run = train.Run(old / "photos", old / folder, resume=True)
    assert (run.saved, run.options.strategy, int(run.state.model.optimizer[0].count)) == (3, strategy, 3)
    found, expected = run.frame.leave_scene(run.state.model.living()), jaxgs.load(old / f"{strategy}-step-3.ply")
    chex.assert_trees_all_close(found, expected, rtol=0, atol=1e-6)
    assert (
        run.state.strategy.views.max() == 3 if strategy == "absgrad" else np.isfinite(run.state.poses.residuals).any()
    )


def test_a_version_1_run_ends_where_its_release_did_and_keeps_its_old_results(old):
    folder = old / "absgrad"
    (folder / "scene.ply").write_text("perhaps edited")
    (folder / "checkpoints/4/notes").mkdir(parents=True)
    shutil.copy(folder / "checkpoints/3/notes/metadata", folder / "checkpoints/4/notes")
    with pytest.warns(FormatWarning, match="4: the checkpoint is damaged"):
        run = train.Run(old / "photos", folder, resume=True)
    run.train(checkpoint_every=2)
    with pytest.warns(FormatWarning, match="moved the results of the earlier release"):
        run.finish()
    assert (folder / "earlier-results/scene.ply").read_text() == "perhaps edited"
    assert_same_scene(folder / "scene.ply", old / "absgrad-step-6.ply")
    assert names(folder / "checkpoints") == ["4", "4.damaged", "6"]
    assert json.loads((folder / "checkpoints/6/notes/metadata").read_text())["format_version"] == 2
    assert train.Run(old / "photos", folder, resume=True).finish()["steps"] == 6


@pytest.mark.filterwarnings("ignore::jaxgs.io.FormatWarning")
def test_a_version_2_run_reads_its_capture_as_its_release_did_and_ends_where_that_did(tmp_path):
    """A new run would take other masks, depths, transparency and intrinsics from it."""
    unpacked("runs_version_2.zip", tmp_path)
    run = train.Run(tmp_path / "photos", tmp_path / "run", resume=True)
    assert run.saved == 3
    assert [view.mask is not None for view in run.training.views] == [False, True, False, False]
    assert load_dataset(tmp_path / "photos").views[2].mask is not None
    run.train()
    run.finish()
    assert_same_scene(tmp_path / "run/scene.ply", tmp_path / "step-6.ply")
    assert train.Run(tmp_path / "photos", tmp_path / "run", resume=True, steps=8).saved == 6


def test_an_older_run_that_is_extended_keeps_its_recipe_under_todays_record(old):
    run = train.Run(old / "photos", old / "absgrad", resume=True, steps=8)
    run._claim()  # as `train` does first
    record = json.loads((old / "absgrad/run.json").read_text())
    assert (record["format_version"], record["first_version"], record["options"]["steps"]) == (3, 1, 8)
    again = train.Run(old / "photos", old / "absgrad", resume=True)
    assert again.config == run.config and not again.config.strategy.long_axis and again.config.rates.quats == 2e-3


@pytest.mark.slow
@pytest.mark.optimized
@pytest.mark.parametrize(
    ("name", "psnr"), [("absgrad-1", 21.66), ("absgrad-2", 24.90), ("classic-2", 21.76), ("mcmc-2", 23.56)]
)
@pytest.mark.filterwarnings("ignore::jaxgs.io.FormatWarning")
def test_each_older_recipe_ends_at_the_score_of_its_release(tmp_path, name, psnr):
    """These runs densify. The first two differ in nothing but their recipe."""
    run = train.Run(unpacked("runs_version_2_recipes.zip", tmp_path) / "photos", tmp_path / name, resume=True)
    run.train()
    assert run.finish()["psnr"] == pytest.approx(psnr, abs=0.3)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::jaxgs.io.FormatWarning")
def test_a_version_3_run_ends_where_it_did(tmp_path):
    unpacked("runs_version_3.zip", tmp_path)
    own = {"strategy": train.MCMC(6, 20, noise=40.0), "terms": [train.Gain(rate=0.1)]}
    run = train.Run(tmp_path / "photos", tmp_path / "run", resume=True, **own)
    assert (run.saved, run.config.ssim_weight) == (3, 0.1)
    run.train()
    run.finish()
    assert_same_scene(tmp_path / "run/scene.ply", tmp_path / "step-6.ply")


@pytest.mark.parametrize(
    ("camera", "checksum"),
    [
        ("PINHOLE 96 72 100 100 48 36", 1246496914),
        ("SIMPLE_RADIAL 96 72 100 48 36 0.05", 3617423640),
        ("OPENCV 96 72 100 101 47 37 -0.1 0.02 0.001 0.002", 113767065),
        ("OPENCV_FISHEYE 96 72 60 60 48 36 0.01 0.02 0 0", 3367773809),
    ],
)
@pytest.mark.filterwarnings("ignore::jaxgs.io.FormatWarning")
def test_a_colmap_project_still_has_the_checksum_that_version_1_recorded(tmp_path, camera, checksum):
    """The checksums are commit 07ce7ca's. If loading gave other cameras, its runs would be refused."""
    rng = np.random.default_rng(0)
    for index in range(3):
        captures.save(tmp_path / f"images/{index}.png", rng.integers(0, 256, (72, 96, 3), np.uint8))
    points = enumerate(rng.normal(0, 0.3, (50, 3)))
    (tmp_path / "cameras.txt").write_text(f"1 {camera}\n")
    (tmp_path / "images.txt").write_text("".join(f"{i + 1} .9 .1 .3 .2 {i / 10} 0 3 1 {i}.png\n\n" for i in range(3)))
    (tmp_path / "points3D.txt").write_text(
        "".join(f"{i * 37 % 101 + 1} {x} {y} {z} 9 9 9 1\n" for i, (x, y, z) in points)
    )
    assert fingerprints.of(load_dataset(tmp_path, downscale=2.5, undistort=True))["data"] == checksum
