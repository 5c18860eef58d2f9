"""Tables of points, as scripts and spreadsheets write them."""

import numpy as np
import pytest

from jaxgs.io import FormatWarning
from jaxgs.io.captures import clouds

pytestmark = pytest.mark.filterwarnings("ignore:.*columns that are no colours")

POINTS = np.array([[0.5, -1.25, 1500.125], [4, 5.5, 6], [7, 8, 9.75]])
COLORS = np.array([[10, 20, 30], [200, 100, 0], [255, 1, 2]])
VALUES = dict(zip("xyzrgb", [*POINTS.T, *COLORS.T], strict=True)) | {"n": ["wall", "old, tall tree", ""]}


def rows(layout):
    return "".join(layout.format(**{name: VALUES[name][row] for name in VALUES}) + "\n" for row in range(3))


PLAIN = rows("{x},{y},{z},{r},{g},{b}")
TABLES = {
    "no header": PLAIN,
    "labels that look like comments": "id,x,y,z,r,g,b\n#surveyed\n" + rows("#7,{x},{y},{z},{r},{g},{b}"),
    "a row of totals": "id,x,y,z,r,g,b\n"
    + rows("P,{x},{y},{z},{r},{g},{b}")
    + "Total,11.5,12.25,1515.875,465,121,32\n",
    "another order": "b,z,y,x,g,r\n" + rows("{b},{z},{y},{x},{g},{r}"),
    "CloudCompare": "//X Y Z Nx Ny Nz R G B\n3\n" + rows("{x} {y} {z} 0 0.6 0.8 {r} {g} {b}"),
    "normals first, and no header": rows("{x} {y} {z} 0 0.6 0.8 {r} {g} {b}"),
    "a header as numpy.savetxt writes it": "# id x y z r g b\n" + rows("7,{x},{y},{z},{r},{g},{b}"),
    "a comment that is no header": "# x y and z are in metres, like this\n" + PLAIN,
    "an index without a name": ",x,y,z,red,green,blue\n" + rows("0,{x},{y},{z},{r},{g},{b}"),
    "labels": "x,y,z,label,r,g,b,note\n" + rows('{x},{y},{z},"{n}",{r},{g},{b},"{n}"'),
    "units and prefixes": "X (m)\tY (m)\tZ [m]\tcolor_r\tcolor_g\tcolor_b\n" + PLAIN.replace(",", "\t"),
    "quotes": '"x","y","z","r","g","b"\n' + rows('"{x}","{y}","{z}","{r}","{g}","{b}"'),
    "a European spreadsheet": "\ufeffsep=;\nx;y;z;r;g;b\n" + PLAIN.replace(",", ";").replace(".", ","),
    "decimal commas and spaces": PLAIN.replace(",", "  ").replace(".", ","),
    "decimal commas in quotes": rows('"{x}","{y}","{z}",{r},{g},{b}').replace(".", ","),
    "thousands set off by commas": PLAIN.replace("1500.125", '"1,500.125"').replace("-", "−"),
    "thousands set off by points": PLAIN.replace(",", ";").replace(".", ",").replace("1500", "1.500"),
    "a row of units": "x,y,z,r,g,b\nm,m,m,-,-,-\n" + PLAIN,
    "a title and empty cells": "Scan 3,,,,,,\n,,,,,,\nx,y,z,r,g,b,\n" + PLAIN.replace("\n", ",\n,,,,,,\n"),
    "spaces and tabs": rows("{x} {y} {z}\t{r} {g} {b}\t"),
    "commas and tabs": PLAIN.replace(",", ",\t"),
    "a label with another delimiter": "x,y,z,r,g,b,note\n" + PLAIN.replace("\n", ",a\n").replace("a", "a;b", 1),
    "ParaView": '"R","G","B","Points:0","Points:1","Points:2"\n' + rows("{r},{g},{b},{x},{y},{z}"),
    "units after the names": "x_m,y_m,z_m,r,g,b\n" + PLAIN,
    "several scans in a .pts": rows("1\n{x} {y} {z} -100 {r} {g} {b}"),
    "joined files": "".join(f"x, y, z, r, g, b\r\n{line}\r\n" for line in PLAIN.replace(",", ", ").splitlines()),
}


@pytest.mark.parametrize("kind", TABLES)
def test_a_table_gives_the_same_points_however_it_was_saved(tmp_path, kind):
    (tmp_path / "a.csv").write_bytes(TABLES[kind].encode())
    np.testing.assert_equal(clouds.read(tmp_path / "a.csv"), (POINTS, COLORS))


def test_an_empty_cell_is_no_number(tmp_path):
    (tmp_path / "a.csv").write_text("x,y,z\n1,,3\n4,5,6\nNA,8,9\n")
    np.testing.assert_equal(clouds.read(tmp_path / "a.csv")[0], [[1, np.nan, 3], [4, 5, 6], [np.nan, 8, 9]])


def test_columns_with_other_names_are_not_taken_for_colours(tmp_path):
    (tmp_path / "a.csv").write_text("x,y,z,nx,ny,nz\n" + rows("{x},{y},{z},0,0.6,0.8"))
    with pytest.warns(FormatWarning, match="ignored 3 columns"):
        np.testing.assert_equal(clouds.read(tmp_path / "a.csv"), (POINTS, None))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("lat,lon,alt\n1,2,3", "its header must name the columns x, y and z, got 'lat, lon, alt'"),
        ("x,y,z,x\n1,2,3,4", "names several columns x"),
        ("x,y,z\n1,5,2,5,3,5", "its header names 3 columns, and line 2 has 6"),
        ("x,y,z\n1,2,3\n\n4,5\n7,8,9", "line 4 has 2 columns"),
        ("x,y,z\n1,2,3\n#DIV/0!,5,6\n7,8,9", "line 3 must hold numbers.*'#DIV/0!'"),
        ("1,500 2,250 3", "line 1 has '1,500', whose comma may be decimal or set off thousands"),
        ("1,5;2.5;3", r"line 1 must hold numbers such as -1234,5, got '2\.5'"),
        ("1 2 3 4 5", "without a header, it must have the columns"),
        ("x,y,z\n", "no points"),
    ],
)
def test_an_unclear_table_is_refused_with_its_cause(tmp_path, text, cause):
    (tmp_path / "a.txt").write_text(text)
    with pytest.raises(ValueError, match=f"a.txt: .*{cause}"):
        clouds.read(tmp_path / "a.txt")


def test_an_array_with_named_fields_is_read_by_name(tmp_path):
    np.save(tmp_path / "a.npy", np.rec.fromarrays([VALUES[name] for name in "bgrnzyx"], names=list("BGRNZYX")))
    np.testing.assert_equal(clouds.read(tmp_path / "a.npy"), (POINTS, COLORS))


def test_a_damaged_array_is_named(tmp_path):
    np.save(path := tmp_path / "a.npy", POINTS)
    path.write_bytes(path.read_bytes().replace(b"3)", b"3 "))
    with pytest.raises(ValueError, match=r"a\.npy: cannot read the point cloud"):
        clouds.read(path)
