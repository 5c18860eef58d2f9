import numpy as np
import pytest

import jaxgs
from jaxgs.io import FormatWarning
from tests.io.scenes import OPAQUE, assert_same

HEADER = "x,y,z,rot_0,rot_1,rot_2,rot_3,scale_0,scale_1,scale_2,opacity,f_dc_0,f_dc_1,f_dc_2"
ROWS = ["1,2,3,1,0,0,0,-1,-2,-Infinity,Infinity,0.5,0,-0.5", "4,5,NaN,0,1,0,0,-3,-4,-5,1e-1,1,2,3"]
TEXT = "\n".join([HEADER, *ROWS, ""])
FIELDS = [
    [[1, 2, 3], [4, 5, np.nan]],
    [[1, 0, 0, 0], [0, 1, 0, 0]],
    [[-1, -2, -20], [-3, -4, -5]],
    [OPAQUE, 0.1],
    [[[0.5, 0, -0.5]], [[1, 2, 3]]],
]
SCENE = jaxgs.Gaussians(*map(np.float32, FIELDS))


def load(tmp_path, text):
    (tmp_path / "a.csv").write_bytes(text.encode())
    return jaxgs.load(tmp_path / "a.csv")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "text",
    [
        TEXT,
        "\ufeff" + TEXT.replace("\n", "\r\n") + ",,,\r\n",
        TEXT.replace(",", ", ").replace("\n", "\r\r"),
        '"' + TEXT.strip().replace(",", '","').replace("\n", '"\n"') + '"',
        TEXT.replace(",", "\t"),
        TEXT.replace(",", ";").replace(".", ",") + ";;;\n",
        "My scene\n\n# " + TEXT.upper(),
    ],
    ids=["plain", "windows", "spaced", "quoted", "tabs", "decimal commas", "title"],
)
def test_known_answer(tmp_path, text):
    assert_same(load(tmp_path, text), SCENE)


@pytest.mark.parametrize("label", ['"red, tall"', "#ff0000"])
def test_other_columns_get_a_note(tmp_path, label):
    with pytest.warns(FormatWarning, match="ignored the columns 'label'"):
        assert_same(load(tmp_path, f"label,{HEADER}\n{label},{ROWS[0]}\n# a comment\n#2,{ROWS[1]}"), SCENE)


@pytest.mark.filterwarnings("error")
def test_a_header_alone_is_an_empty_scene(tmp_path):
    assert_same(load(tmp_path, HEADER), SCENE[:0])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\n".join(ROWS), "no line above its rows names the columns"),
        (TEXT.replace(",", ";").replace(".", ",").replace("4;5", "4.00;5"), "line 3 must hold numbers"),
        (TEXT.replace("opacity", "alpha"), "lacks opacity$"),
        (f"x,{HEADER}\n7,{ROWS[0]}", "has x twice"),
        (TEXT.replace("0.5", "0,5"), "names 14 columns, and line 2 has 16"),
        (TEXT.replace("1e-1", ""), "line 3 must hold numbers .* got ''"),
        (TEXT[:-5], "line 3 has 12 columns"),
    ],
    ids=range(7),
)
def test_errors_name_the_cause(tmp_path, text, message):
    with pytest.raises(ValueError, match=f"a.csv: .*{message}"):
        load(tmp_path, text)


def test_an_error_names_the_line_that_an_editor_shows(tmp_path):
    names, row, *_ = TEXT.splitlines()
    (tmp_path / "a.csv").write_text("\n".join([names, row, "", "x" + row, row]))
    with pytest.raises(ValueError, match="line 4 must hold numbers"):
        jaxgs.load(tmp_path / "a.csv")
