"""COLMAP's model files: as pycolmap writes them, as scripts and editors do, and cut short."""

import re
import struct

import numpy as np
import pytest

from jaxgs.io import load_dataset
from jaxgs.io.captures import colmap, colmap_binary, colmap_library
from tests.io.captures import load_with_notes, noise, save, viewmat, write_cloud, write_project

PINHOLE = "PINHOLE 32 24 30 30 16 12"


def edit(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new, 1))


def rewrite(model, form):
    """Has pycolmap write the model again, with its headers, rigs and frames."""
    reconstruction = colmap_library.library().Reconstruction(model)
    for file in model.iterdir():
        file.unlink()
    getattr(reconstruction, f"write_{form}")(model)


def summary(dataset):
    views = [(name, camera.viewmat.round(9).tolist(), camera.K.tolist()) for name, camera, *_ in dataset.views]
    return views, dataset.points.tolist(), dataset.colors.tolist()


@pytest.mark.parametrize("form", ["text", "binary"])
def test_a_model_with_rigs_reads_as_in_pycolmap(tmp_path, form):
    with colmap_library.quiet() as pycolmap:
        pycolmap.set_random_seed(0)
        options = pycolmap.SyntheticDatasetOptions(num_rigs=2, num_cameras_per_rig=2, num_frames_per_rig=2)
        truth = pycolmap.synthesize_dataset(options)
    getattr(truth, f"write_{form}")(tmp_path)
    for image in truth.images.values():
        save(tmp_path / image.name, noise(0))
    capture = colmap.read(tmp_path, tmp_path)
    assert len(capture.shots) == 8 and not capture.notes
    for shot in capture.shots:
        image = truth.find_image_with_name(shot.name)
        np.testing.assert_allclose(shot.viewmat[:3], image.cam_from_world().matrix(), atol=1e-12)
        np.testing.assert_allclose(shot.lens.params[1:], image.camera.params)
    points = [point for _, point in sorted(truth.points3D.items())]
    np.testing.assert_array_equal(capture.points, [point.xyz for point in points])


@pytest.mark.parametrize("form", ["text", "binary"])
@pytest.mark.parametrize(
    ("name", "number", "params"),
    [("SPHERE", 11, (1, 32, 16)), ("SPHERE", 16, (77, 32, 16)), ("SPHERICAL", 17, (64, 32))],
)
def test_the_panoramas_of_colmaps_forks_are_read(tmp_path, form, name, number, params):
    model = write_project(tmp_path, ["a.png"], ["EQUIRECTANGULAR 64 32 64 32"])
    save(tmp_path / "images/a.png", noise(0, 64, 32))
    rewrite(model, form)
    if form == "text":
        edit(model / "cameras.txt", "EQUIRECTANGULAR 64 32 64 32", f"{name} 64 32 {' '.join(map(str, params))}")
    else:
        (model / "cameras.bin").write_bytes(struct.pack(f"<QIiQQ{len(params)}d", 1, 1, number, 64, 32, *params))
    (view,) = load_dataset(tmp_path).views
    assert view.camera.model == "equirect"
    # SphereSfM's longitude is 2π (x - cx) / width, and its latitude has the same scale.
    np.testing.assert_allclose(view.camera.K, [[32 / np.pi, 0, 32], [0, 32 / np.pi, 16], [0, 0, 1]])
    np.testing.assert_allclose(view.camera.viewmat, viewmat(0), atol=1e-12)


@pytest.mark.parametrize("camera", ["SPHERE 64 16 1 32 8", "SPHERE 64 32 1 20 16"])
def test_a_forks_panorama_that_is_not_whole_is_refused(tmp_path, camera):
    write_project(tmp_path, ["a.png"], [camera])
    with pytest.raises(ValueError, match="SPHERE of anything but a whole, centred panorama is not supported"):
        load_dataset(tmp_path)


@pytest.mark.parametrize("name", ["RAD_TAN_THIN_PRISM_FISHEYE", "EUCM"])
def test_colmaps_own_models_with_the_forks_numbers_are_still_read(tmp_path, name):
    camera = colmap_library.library().Camera.create_from_model_name(1, name, 32, 32, 32)
    model = write_project(tmp_path, ["a.png"], [f"{name} 32 32 {' '.join(map(str, camera.params))}"])
    rewrite(model, "binary")
    assert colmap_binary.cameras(model / "cameras.bin", []) == [(1, name, 32, 32, tuple(camera.params))]


@pytest.mark.parametrize(
    "change",
    [
        lambda text: "\ufeff" + text,
        lambda text: text.replace(" ", "\t"),
        lambda text: text.replace("\n", "  \n\n"),
        lambda text: text.rstrip(),
        lambda text: text.replace(" 32 24 ", " 32.0 24.0 "),
        lambda text: text.replace("1 1 1 2 2 2\n", ""),
        lambda text: text.replace("1 1 1 2 2 2\n", "", 1),
        lambda text: text.replace("1 1 1 2 2 2", ""),
        lambda text: re.sub(r" 0\.1 1 \d 2 .*", " 0.1 0 0 99", text),
    ],
    ids=["mark", "tabs", "blanks", "no end", "float size", "no lines", "one less", "no keypoints", "filler tracks"],
)
def test_a_text_model_means_the_same_however_it_is_written(tmp_path, change):
    model = write_project(tmp_path)
    clean, before = load_dataset(tmp_path), [file.read_text() for file in model.iterdir()]
    for file in model.iterdir():
        file.write_text(change(file.read_text()), "utf-8")
    assert before != [file.read_text("utf-8") for file in model.iterdir()]
    dataset, notes = load_with_notes(tmp_path)
    assert (summary(dataset), notes) == (summary(clean), [])


@pytest.mark.parametrize("pattern", ["My photo ({}).png", "{} 2 3.png", "a b c d e f g h {}.png", "#{}.png"])
def test_no_image_is_taken_for_a_line_of_keypoints(tmp_path, pattern):
    names = [pattern.format(index) for index in range(4)]
    file = write_project(tmp_path, names) / "images.txt"
    file.write_text(file.read_text().replace("1 1 1 2 2 2\n", ""))
    for index, (name, view) in enumerate(zip(names, load_dataset(tmp_path).views, strict=True)):
        assert view.name == name
        np.testing.assert_allclose(view.camera.viewmat, viewmat(index), atol=1e-14)


@pytest.mark.parametrize(
    ("name", "old", "new", "cause"),
    [
        ("images.txt", " 1.0 0.5 4.0 ", " nan 0.5 4.0 ", "the pose of b.png is not finite"),
        ("images.txt", " 1.0 0.5 4.0 ", " 1,0 0,5 4,0 ", "line 3 must have"),
        ("images.txt", " 2 b.png", " 7 b.png", "b.png has camera 7"),
        ("cameras.txt", f"2 {PINHOLE}", "2 PINHOLE 32 24 inf 30 16 12", "finite parameters"),
        ("cameras.txt", f"2 {PINHOLE}", "2 PINHOLE 32 24 0.9 0.9 16 12", "must be in pixels"),
        ("cameras.txt", f"2 {PINHOLE}", "2 SIMPLE_RADIAL 32 24 30 16 12 -900", "cannot be undistorted"),
        ("cameras.txt", f"2 {PINHOLE}", "2 EQUIRECTANGULAR 32 24 64 24", "must be its size"),
        ("cameras.txt", f"2 {PINHOLE}", f"2 {PINHOLE}\n2 PINHOLE 32 24 40 40 16 12", "one id"),
    ],
)
def test_one_bad_image_is_skipped_with_its_file_and_cause(tmp_path, capfd, name, old, new, cause):
    edit(write_project(tmp_path, cameras=[PINHOLE, PINHOLE]) / name, old, new)
    dataset, notes = load_with_notes(tmp_path)
    assert [view.name for view in dataset.views] == ["a.png", "c.png"]
    assert re.match(f"skipped 1 of 3 images, such as .*{name}: .*{cause}", notes[0])
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("fields", ["4 5 nan 40", "4 5 3.4e38 40", "4 5 6,5 40", "4 5 6.5 400"])
def test_one_bad_point_is_skipped(tmp_path, fields):
    edit(write_project(tmp_path) / "points3D.txt", "4 5 6.5 40", fields)
    dataset, (note,) = load_with_notes(tmp_path)
    assert (dataset.points.tolist(), dataset.colors.tolist()) == ([[1, 2, 3]], [[10, 20, 30]])
    assert re.match("skipped 1 (of 2 )?points", note)


@pytest.mark.parametrize("name", ["cameras.txt", "images.txt", "points3D.txt"])
def test_a_text_file_cut_anywhere_is_named_unless_nothing_is_lost(tmp_path, name):
    rewrite(model := write_project(tmp_path), "text")

    def contents(capture):
        return [(shot.name, shot.viewmat.tolist(), shot.lens) for shot in capture.shots], capture.points.tolist()

    whole, clean = (model / name).read_bytes(), contents(colmap.read(model, tmp_path))
    for size in range(len(whole) - 1, 0, -3):
        (model / name).write_bytes(whole[:size])
        try:
            capture = colmap.read(model, tmp_path)
        except ValueError as error:
            assert name in str(error)
        else:
            assert contents(capture) == clean or name in " ".join(capture.notes)


def test_text_in_utf_16_is_named(tmp_path):
    file = write_project(tmp_path) / "images.txt"
    file.write_text(file.read_text(), "utf-16")
    with pytest.raises(ValueError, match=r"images.txt: .*UTF-16, save it as UTF-8"):
        load_dataset(tmp_path)


@pytest.mark.parametrize("absent", [False, True])
def test_a_ply_stands_in_for_the_points(tmp_path, absent):
    model = write_project(tmp_path)
    write_cloud(model / "points3D.ply", [[7, 8, 9]], [[1, 0, 1]])
    dataset, (note,) = load_with_notes(tmp_path)
    assert len(dataset.points) == 2 and "ignored 1 point clouds, such as sparse/0/points3D.ply" in note
    (model / "points3D.txt").write_text("")
    if absent:
        (model / "points3D.txt").unlink()
    dataset, notes = load_with_notes(tmp_path)
    assert (dataset.points.tolist(), dataset.colors.tolist(), notes) == ([[7, 8, 9]], [[1, 0, 1]], [])


def test_a_binary_model_may_have_its_points_as_text(tmp_path):
    rewrite(model := write_project(tmp_path), "binary")
    (model / "points3D.txt").write_text("1 7 8 9 0.2 0 1 0\n")
    dataset, (note,) = load_with_notes(tmp_path)
    assert len(dataset.points) == 2 and "not the 1 .txt files" in note
    (model / "points3D.bin").unlink()
    dataset, notes = load_with_notes(tmp_path)
    assert (dataset.points.tolist(), dataset.colors.tolist(), notes) == ([[7, 8, 9]], [[51, 0, 255]], [])
