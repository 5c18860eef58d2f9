import numpy as np
import pytest

import jaxgs
from jaxgs import cli
from tests.scene.rigs import ball


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    jaxgs.save("ball.ply", ball())


@pytest.mark.parametrize("line", ["ball.ply -o copy.ply", "--output copy.ply ball.ply", "ball.ply copy.ply"])
def test_the_output_is_an_option_or_the_second_name(line):
    assert cli.main(["convert", *line.split()]) == 0
    np.testing.assert_array_equal(jaxgs.load("copy.ply").means, ball().means)


@pytest.mark.parametrize(("line", "message"), [("ball.ply", "-o scene.spz"), ("ball.ply a.ply -o b.ply", "not both")])
def test_there_must_be_one_output(tmp_path, capsys, line, message):
    assert cli.main(["convert", *line.split()]) == 1
    assert message in capsys.readouterr().err
    assert [file.name for file in tmp_path.iterdir()] == ["ball.ply"]
