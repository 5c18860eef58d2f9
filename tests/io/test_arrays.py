"""Whole and damaged `.npy` files."""

import io

import numpy as np
import pytest

from jaxgs.io.captures import arrays

VALUES = np.arange(12.0).reshape(4, 3)


def saved(array, save=np.save):
    content = io.BytesIO()
    save(content, array)
    return content.getvalue()


@pytest.mark.parametrize("array", [VALUES, np.asfortranarray(VALUES), VALUES.astype(">i2"), VALUES[:0]])
def test_an_array_is_read_into_memory(tmp_path, array):
    np.save(tmp_path / "a.npy", array)
    found = arrays.read(tmp_path / "a.npy", "table")
    assert type(found) is np.ndarray and found.flags.writeable
    np.testing.assert_array_equal(found, array, strict=True)


DAMAGED = {
    "empty": b"",
    "cut in the header": saved(VALUES)[:40],
    "cut in the values": saved(VALUES)[:-1],
    "a lost bracket": saved(VALUES).replace(b"3)", b"3 "),
    "a lost quote": saved(VALUES).replace(b"'shape'", b"'shape "),
    "an unknown type": saved(VALUES).replace(b"<f8", b"<?8"),
    "a shape beyond memory": saved(VALUES).replace(b"), }" + b" " * 13, b"0" * 13 + b"), }"),
    "a shape beyond int64": saved(VALUES).replace(b"), }" + b" " * 18, b"0" * 18 + b"), }"),
    "a negative shape": saved(VALUES).replace(b"(4, 3)", b"(4,-3)"),
    "pickled objects": saved(np.array([{"depth": VALUES}])),
    "an archive": saved(VALUES, np.savez),
    "text": saved(VALUES, np.savetxt),
}


@pytest.mark.parametrize("kind", DAMAGED)
def test_a_damaged_file_is_named_in_one_line(tmp_path, kind):
    (tmp_path / "a.npy").write_bytes(DAMAGED[kind])
    with pytest.raises(ValueError, match=r"a\.npy: cannot read the table: it is damaged[^\n]*$"):
        arrays.read(tmp_path / "a.npy", "table")
