"""Depth maps in other units, at other sizes and as inverse depth."""

import json

import numpy as np
import pytest

from jaxgs.io import load_dataset
from tests.io.captures import frame, load_with_notes, noise, save, viewmat, write_project, write_transforms

ROWS, COLUMNS = np.indices((24, 32)) + 0.5
Z = 2 + COLUMNS / 16 + ROWS / 8
RANGES = Z * np.sqrt(1 + ((COLUMNS - 16) / 30) ** 2 + ((ROWS - 12) / 30) ** 2)


def loaded(folder, values, own=(), options=(), **fields):
    np.save(folder / "z.npy", values)
    write_transforms(folder, [frame("a.png", viewmat(0), depth_file_path="z.npy", **dict(own))], fl_x=30, **fields)
    return load_dataset(folder, depth=True, **dict(options)).views[0].targets["depth"]


@pytest.mark.parametrize(
    ("values", "stated"),
    [
        (1000 * Z, {"depth_unit_scale_factor": 0.001}),
        (np.uint16(5000 * Z), {"depth_unit_scale_factor": 1 / 5000}),
        (100 * Z, {"depth_unit_scale_factor": 1, "own": {"depth_unit_scale_factor": "0.01"}}),
        (np.rint(5000 * Z), {"integer_depth_scale": 1 / 5000}),
        (Z, {"integer_depth_scale": 1 / 5000}),
        (100 * Z, {"depth_unit_scale_factor": 1, "options": {"depth_unit": 0.01}}),
        (RANGES, {"is_euclidean_depth": True}),
    ],
)
def test_what_the_data_states_about_its_depths_is_applied(tmp_path, values, stated):
    save(tmp_path / "a.png", noise(0))
    np.testing.assert_allclose(loaded(tmp_path, values, **stated), Z, atol=2e-4)


@pytest.mark.parametrize("unit", [0, -1, "mm", True, [1]])
def test_a_bad_unit_is_named(tmp_path, unit):
    save(tmp_path / "a.png", noise(0))
    with pytest.raises(ValueError, match=r"transforms.json: depth_unit_scale_factor must be a .* number"):
        loaded(tmp_path, Z, depth_unit_scale_factor=unit)


@pytest.mark.parametrize(
    ("photo", "network"), [((400, 300), (518, 392)), ((480, 270), (384, 224)), ((200, 300), (336, 512))]
)
def test_a_map_at_a_networks_size_is_stretched_over_the_photo(tmp_path, photo, network):
    def ramp(width, height):
        rows, columns = np.indices((height, width)) + 0.5
        return 1 + columns / width + rows / height

    save(tmp_path / "a.png", noise(0, *photo))
    half_a_pixel = 0.5 / network[0] + 0.5 / network[1]
    np.testing.assert_allclose(
        loaded(tmp_path, ramp(*network), own={"fl_x": 300}), ramp(*photo), atol=half_a_pixel + 1e-6
    )
    with pytest.raises(ValueError, match=r"z.npy: the depth file is 518 by 518.*cropped, padded or stretched"):
        loaded(tmp_path, ramp(518, 518), own={"fl_x": 300})


@pytest.mark.parametrize("damage", [lambda data: data[:200], lambda data: data.replace(b"), }", b" , }"), bytes.lower])
def test_a_damaged_array_is_named(tmp_path, damage):
    write_project(tmp_path, ["a.png"])
    (tmp_path / "depths").mkdir()
    np.save(file := tmp_path / "depths/a_depth.npy", Z)
    file.write_bytes(damage(file.read_bytes()))
    with pytest.raises(ValueError, match=r"a_depth.npy: cannot read the depth map"):
        load_dataset(tmp_path, depth=True)


def test_the_3dgs_codes_inverse_depths_become_depths_unless_their_fit_failed(tmp_path):
    scales = {"left/a.1": 0.7, "b": 0.8, "c": 0.9, "failed": 0, "wild": 9, "unlisted": 0.8}
    model = write_project(tmp_path, [f"{name}.jpg" for name in scales])
    inverse = np.where(ROWS < 2, -0.05, 1 / Z)  # the fit puts the sky past infinity
    for name, scale in scales.items():
        save(tmp_path / f"depths/{name}.png", np.uint16(np.rint((inverse + 0.1) / (scale or 1) * 65536)))
    params = {name: {"scale": scale, "offset": -0.1} for name, scale in scales.items() if name != "unlisted"}
    (model / "depth_params.json").write_text(json.dumps(params))
    dataset, notes = load_with_notes(tmp_path, depth=True)
    found = {view.name: view.targets["depth"] for view in dataset.views if view.targets}
    assert sorted(found) == ["b.jpg", "c.jpg", "left/a.1.jpg"]
    for depths in found.values():
        np.testing.assert_allclose(depths, np.where(ROWS < 2, np.nan, Z), rtol=1e-4)
    assert notes == [
        "ignored 3 depth maps whose scale in depth_params.json is missing or far from the others', "
        "such as that of failed.jpg"
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"a": ', "truncated or no JSON"),
        ("[]", "each photo's name a scale"),
        ('{"a": {"scale": 1}}', "a needs a number for scale and for offset"),
        ('{"other": {"scale": 1, "offset": 0}}', "gives no photo's depth map a positive scale"),
    ],
)
def test_bad_depth_params_are_named(tmp_path, text, message):
    (write_project(tmp_path, ["a.png"]) / "depth_params.json").write_text(text)
    save(tmp_path / "depths/a.png", np.uint16(1000 * Z))
    with pytest.raises(ValueError, match=f"depth_params.json: .*{message}"):
        load_dataset(tmp_path, depth=True)


def test_a_depth_map_may_be_a_pfm(tmp_path):
    write_project(tmp_path, ["a.png"])
    depths = np.arange(1, 24 * 32 + 1, dtype="<f4").reshape(24, 32)
    (tmp_path / "depths").mkdir()
    (tmp_path / "depths/a.pfm").write_bytes(b"Pf\n32 24\n-1.0\n" + depths[::-1].tobytes())  # its rows run upwards
    np.testing.assert_array_equal(load_dataset(tmp_path, depth=True).views[0].targets["depth"], depths)
