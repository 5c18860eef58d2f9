"""glTF files that are built from the specification. Its axes are the PLY's with x and y negated."""

import base64
import copy
import json
import struct

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import jaxgs
from jaxgs.io import FormatWarning
from tests.io.scenes import FLOAT_ERROR, assert_close, covariances, on_host, random_scene

pytestmark = pytest.mark.filterwarnings("error")

KHR = "KHR_gaussian_splatting"
COMPONENTS = {"i1": 5120, "u1": 5121, "i2": 5122, "u2": 5123, "u4": 5125, "f4": 5126}
ATTRIBUTES = {
    "POSITION": [[1, 2, 3], [4, 5, 6]],
    f"{KHR}:ROTATION": [[0, 0, 0, 1], [0.6, 0, 0, 0.8]],
    f"{KHR}:SCALE": [[1, 2, 3], [4, 5, 6]],
    f"{KHR}:OPACITY": [[0.2], [0.8]],
    f"{KHR}:SH_DEGREE_0_COEF_0": [[1, 0, -1], [0, 1, 0]],
    **{f"{KHR}:SH_DEGREE_1_COEF_{k}": [[(k + 1) / 8] * 3] * 2 for k in range(3)},
}
SCENE = jaxgs.Gaussians(
    np.float32([[-1, -2, 3], [-4, -5, 6]]),
    np.float32([[1, 0, 0, 0], [0.8, -0.6, 0, 0]]),
    np.log(np.float32([[1, 2, 3], [4, 5, 6]])),
    np.log(np.float32([1 / 4, 4])),
    np.float32([[constant, [-1 / 8] * 3, [2 / 8] * 3, [-3 / 8] * 3] for constant in ([1, 0, -1], [0, 1, 0])]),
)
PRIMITIVE = ("meshes", 0, "primitives", 0)


def add(root, values, dtype="f4", **options):
    """Adds an accessor with a view and a buffer of its own, and returns its index."""
    values, index = np.array(values, dtype), len(root["accessors"])
    uri = f"data:application/gltf-buffer;base64,{base64.b64encode(values.tobytes()).decode()}"
    root["buffers"].append({"byteLength": values.nbytes, "uri": uri})
    root["bufferViews"].append({"buffer": index, "byteLength": values.nbytes})
    kind = "SCALAR" if values.shape[1] == 1 else f"VEC{values.shape[1]}"
    accessor = {"bufferView": index, "componentType": COMPONENTS[dtype], "count": len(values), "type": kind}
    root["accessors"].append(accessor | options)
    return index


def at(root, keys):
    return at(root[keys[0]], keys[1:]) if keys else root


@pytest.fixture
def root():
    root = {"asset": {"version": "2.0"}, "extensionsUsed": [KHR], "accessors": [], "bufferViews": [], "buffers": []}
    primitive = {
        "mode": 0,
        "attributes": {name: add(root, values) for name, values in ATTRIBUTES.items()},
        "extensions": {KHR: {"kernel": "ellipse", "colorSpace": "srgb_rec709_display"}},
    }
    return root | {"scenes": [{"nodes": [0]}], "nodes": [{"mesh": 0}], "meshes": [{"primitives": [primitive]}]}


@pytest.fixture
def load(tmp_path):
    def load(root, **options):
        (tmp_path / "a.gltf").write_text(json.dumps(root))
        return on_host(jaxgs.load(tmp_path / "a.gltf", **options))

    return load


def test_known_answer(root, load):
    assert_close(load(root), SCENE, **FLOAT_ERROR)
    del root["scenes"], root["nodes"]
    assert_close(load(root), SCENE, **FLOAT_ERROR)


def test_integer_attributes(root, load):
    at(root, PRIMITIVE)["attributes"] |= {
        "POSITION": add(root, ATTRIBUTES["POSITION"], "i2"),
        f"{KHR}:ROTATION": add(root, [[0, 0, 0, -128], [75, 0, 0, 100]], "i1", normalized=True),
        f"{KHR}:SCALE": add(root, ATTRIBUTES[f"{KHR}:SCALE"], "u2"),
        f"{KHR}:OPACITY": add(root, [[51], [204]], "u1", normalized=True),
    }
    scene = load(root | {"extensionsRequired": ["KHR_mesh_quantization"]})
    assert_close(scene, SCENE, **FLOAT_ERROR)
    assert scene.quats[0, 0] == -1


def test_interleaved_attributes_in_another_file(root, load, tmp_path):
    rows = np.concatenate(list(ATTRIBUTES.values()), axis=1, dtype="<f4")
    (tmp_path / "ma scène.bin").write_bytes(bytes(8) + rows.tobytes())
    root["buffers"] = [{"byteLength": 8 + rows.nbytes, "uri": "ma%20sc%C3%A8ne.bin"}]
    root["bufferViews"] = [{"buffer": 0, "byteOffset": 8.0, "byteLength": rows.nbytes, "byteStride": rows[0].nbytes}]
    for accessor, column in zip(root["accessors"], [0, 3, 7, 10, 11, 14, 17, 20], strict=True):
        accessor |= {"bufferView": 0, "byteOffset": 4 * column}
    assert_close(load(root), SCENE, **FLOAT_ERROR)


def test_indices_and_sparse_accessors(root, load):
    at(root, PRIMITIVE)["indices"] = add(root, [[1], [1], [0]], "u2")
    indices = {"bufferView": add(root, [[1]], "u1"), "componentType": COMPONENTS["u1"]}
    root["accessors"][0]["sparse"] = {"count": 1, "indices": indices, "values": {"bufferView": add(root, [[7, 8, 9]])}}
    assert load(root).means.tolist() == [[-7, -8, 9], [-7, -8, 9], [-1, -2, 3]]
    del root["accessors"][0]["bufferView"]
    assert load(root).means.tolist() == [[-7, -8, 9], [-7, -8, 9], [0, 0, 0]]


@pytest.mark.parametrize("scale", [[2, 2, 2], [1, 2, 3], [-2, 2, 2]])
def test_nodes_move_shapes_and_colours(root, load, scale):
    inner, outer = Rotation.from_rotvec([[0.3, -1, 0.5], [2, 0.1, -0.4]])
    parent = np.r_[np.c_[outer.as_matrix(), [1, 2, 3]], [[0, 0, 0, 1]]]
    child = {"mesh": 0, "rotation": inner.as_quat().tolist(), "scale": scale, "translation": [0, 1, 0]}
    root["nodes"] = [{"matrix": parent.T.ravel().tolist(), "children": [1]}, child, {"mesh": 0}, {"mesh": 0}]
    root["scenes"][0]["nodes"] = [0, 2]  # the last node is in no scene
    scene = load(root)
    assert_close(scene[2:], SCENE, **FLOAT_ERROR)

    flip = np.diag([-1, -1, 1])
    turn = flip @ (outer * inner).as_matrix() @ flip
    linear, moved = turn * scale, scene[:2]
    np.testing.assert_allclose(moved.means, SCENE.means @ linear.T + flip @ (parent @ [0, 1, 0, 1])[:3], atol=2e-6)
    np.testing.assert_allclose(covariances(moved), linear @ covariances(SCENE) @ linear.T, atol=1e-4)
    turned = np.float32(SCENE.means @ (turn * np.sign(scale)).T)
    colors = jaxgs.spherical_harmonics(moved.sh, turned), jaxgs.spherical_harmonics(SCENE.sh, SCENE.means)
    np.testing.assert_allclose(*colors, atol=1e-6)


def test_a_node_on_a_map_needs_an_origin(root, load):
    root["nodes"][0]["translation"] = [0, 0, 40_000_000.25]
    with pytest.raises(ValueError, match="float32 would move 2 Gaussians"):
        load(root)
    assert load(root, origin=[0, 0, 40_000_000]).means[:, 2].tolist() == [3.25, 6.25]


def test_primitives_are_joined_and_triangles_counted(root, load):
    plain = copy.deepcopy(at(root, PRIMITIVE))
    plain["attributes"] = {name: index for name, index in plain["attributes"].items() if "DEGREE_1" not in name}
    root["meshes"][0]["primitives"] += [plain, {"attributes": {"POSITION": 0}}]
    with pytest.warns(FormatWarning, match="ignored 1 primitives"):
        scene = load(root)
    assert_close(scene[:2], SCENE, **FLOAT_ERROR)
    assert_close(scene[2:], SCENE.replace(sh=SCENE.sh * [[1], [0], [0], [0]]), **FLOAT_ERROR)


@pytest.mark.parametrize(
    ("keys", "change", "note"),
    [
        ((), {"scenes": [{"nodes": []}, {"nodes": [0]}], "scene": 1}, "default one of its 2 scenes"),
        ((), {"animations": [{}]}, "ignored its animations"),
        ((), {"extensionsUsed": [KHR, "EXT_mesh_gpu_instancing"]}, "EXT_mesh_gpu_instancing"),
        ((*PRIMITIVE, "attributes"), {"_LABEL": 3}, "attributes '_LABEL'"),
        ((*PRIMITIVE, "extensions", KHR), {"colorSpace": "lin_rec709_display"}, "colours are linear"),
        ((*PRIMITIVE, "extensions", KHR), {"projection": "new"}, "projection 'new'"),
    ],
)
def test_what_a_scene_cannot_hold_gets_a_note(root, load, keys, change, note):
    at(root, keys).update(change)
    with pytest.warns(FormatWarning, match=note):
        assert_close(load(root), SCENE, **FLOAT_ERROR)


@pytest.mark.parametrize(
    ("keys", "change", "message"),
    [
        ((), {"extensionsRequired": ["EXT_meshopt_compression"]}, "requires the extensions 'EXT_meshopt"),
        (("asset",), {"version": "1.0"}, "no glTF 2 file"),
        (("nodes", 0), {"children": [0]}, "its own ancestor"),
        (PRIMITIVE, {"extensions": {}}, "not a Gaussian scene"),
        (PRIMITIVE, {"mode": 4}, "must be 0, for points"),
        (PRIMITIVE, {"indices": 3}, "unsigned integers below 2"),
        ((*PRIMITIVE, "extensions", KHR), {"kernel": "cube"}, "unknown kernel 'cube'"),
        ((*PRIMITIVE, "attributes"), {f"{KHR}:SH_DEGREE_2_COEF_0": 0}, "lack the attributes .*DEGREE_2_COEF_1"),
        ((*PRIMITIVE, "attributes"), {f"{KHR}:SCALE": 4}, "negative scales"),
        ((*PRIMITIVE, "attributes"), {"POSITION": 1}, "POSITION must have the type VEC3"),
        (("accessors", 0), {"count": 1}, "differ in count"),
        (("accessors", 0), {"count": 10**9}, "past the limit of 50,000,000"),
        (("accessors", 0), {"byteOffset": 4}, "needs 28 bytes, but its view has 24"),
        (("buffers", 0), {"byteLength": 28}, "truncated"),
        (("buffers", 0), {"uri": "gone.bin"}, "'gone.bin' is missing"),
        (("buffers", 0), {"uri": "%2E%2E/a.bin"}, "outside its folder"),
    ],
)
def test_errors_name_the_cause(root, load, keys, change, message):
    at(root, keys).update(change)
    with pytest.raises(ValueError, match=f"a.gltf: .*{message}"):
        load(root)


def test_any_odd_value_gives_a_scene_or_a_value_error(root, load):
    root["nodes"][0] |= {"translation": [1, 0, 0], "children": []}

    def places(value):
        for key in list(value) if isinstance(value, dict) else range(min(1, len(value))):
            yield value, key
            if isinstance(value[key], dict | list):
                yield from places(value[key])

    outcomes = set()
    for parent, key in places(root):
        usual = parent[key]
        for parent[key] in [None, -1, 1e400, 10**400, "a\0\n", [[1]], {}, usual]:
            try:
                outcomes.add(load(root).count)
            except (ValueError, FormatWarning) as error:
                outcomes.add(str(error).count("\n"))
    assert outcomes == {0, 2}


def test_both_containers_hold_what_the_specification_asks(tmp_path):
    scene = random_scene(3, 1)
    scene.sh[:, 0] = np.array([0, 5, -5])[:, None]
    for name in ("a.glb", "a.gltf"):
        jaxgs.save(tmp_path / name, scene)
    glb, root = (tmp_path / "a.glb").read_bytes(), json.loads((tmp_path / "a.gltf").read_text())
    content = base64.b64decode(root["buffers"][0].pop("uri").partition(",")[2])
    magic, version, length, text_length = struct.unpack_from("<4sIII", glb)
    assert (magic, version, length, text_length % 4) == (b"glTF", 2, len(glb), 0)
    assert (json.loads(glb[20 : 20 + text_length]), glb[28 + text_length :]) == (root, content)

    def attribute(name):
        accessor = root["accessors"][at(root, PRIMITIVE)["attributes"][name]]
        view = root["bufferViews"][accessor["bufferView"]]
        return accessor, np.frombuffer(content, "<f4", view["byteLength"] // 4, view["byteOffset"]).reshape(3, -1)

    accessor, means = attribute("POSITION")
    assert (accessor["min"], accessor["max"]) == (means.min(axis=0).tolist(), means.max(axis=0).tolist())
    np.testing.assert_allclose(np.linalg.norm(attribute(f"{KHR}:ROTATION")[1], axis=1), 1, atol=1e-7)
    np.testing.assert_allclose(attribute("COLOR_0")[1][:, 0], [0.214041, 1, 0], atol=1e-6)  # sRGB's 0.5, made linear
