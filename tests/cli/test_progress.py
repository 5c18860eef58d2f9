"""The progress bar, on a terminal and in a log."""

import re
import sys

from jaxgs.cli import progress


def test_a_log_gets_a_line_for_each_tenth_of_what_is_left(capsys):
    with progress.Bar("Training", 30_000, unit="step", done=20_000) as bar:
        for step in range(20_001, 30_001):
            bar.advance(f"loss {step}")
    said = capsys.readouterr().err
    counts = re.findall(r"^Training: +\d+% (\d+)/30000 \[.*, loss \1\]$", said, re.MULTILINE)
    assert counts == ["21000", "24000", "27000", "30000"]
    assert said.count("\n") == 4
    assert "\r" not in said


def test_a_terminal_gets_one_line_that_is_redrawn(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert list(progress.over("abc", "Rendering", unit="frame")) == ["a", "b", "c"]
    said = capsys.readouterr().err
    assert said.count("\n") == 1
    assert "3/3" in said.rpartition("\r")[2]


def test_a_single_item_gets_no_bar(capsys):
    assert list(progress.over([7], "Rendering", unit="frame")) == [7]
    assert capsys.readouterr().err == ""
