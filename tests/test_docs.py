"""The examples of the manual and the docstrings run, and the manual's links lead somewhere."""

import doctest
import inspect
import re
from pathlib import Path

import jax
import pytest

import jaxgs
from jaxgs import losses, perception, tiles

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def python_of(page):
    return "\n".join(re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE))


def public_operators():
    """Each once, by name. Classes that only hold data are left out, and so are modules."""
    public = [getattr(module, name) for module in (jaxgs, tiles, perception, losses) for name in module.__all__]
    called = [each for each in public if ("__call__" in vars(each) if inspect.isclass(each) else callable(each))]
    return {each.__name__: each for each in called}


OPERATORS = public_operators()


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if python_of(page)], ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with jax.numpy_rank_promotion("allow"):
        exec(compile(python_of(page), page.name, "exec"), {"__name__": "example"})


def test_examples_and_operators_are_found():
    """Otherwise a change of markup or of a module would leave the tests of them with no cases."""
    assert "jaxgs.render(" in python_of(ROOT / "README.md")
    assert {"render", "calc_render", "Voxelization", "grid_sample", "ssim"} <= set(OPERATORS)


@pytest.mark.parametrize("name", OPERATORS)
def test_a_docstring_has_arguments_a_result_and_an_example(name):
    text = inspect.getdoc(OPERATORS[name])
    sections = dict(re.findall(r"^(\w+):\n((?:    .*\n?)+)", text, re.MULTILINE))
    assert {"Args", "Returns", "Example"} <= set(sections)
    described = ", ".join(re.findall(r"^    (\w[\w, ]*):", sections["Args"], re.MULTILINE)).split(", ")
    assert sorted(described) == sorted(inspect.signature(OPERATORS[name]).parameters)
    examples = doctest.DocTestParser().get_examples(sections["Example"])
    assert any(f".{name}(" in example.source for example in examples), "the example must call the operator"
    assert any(example.want for example in examples), "the example must show a result"


@pytest.mark.slow
@pytest.mark.parametrize("name", OPERATORS)
def test_a_docstring_example_gives_what_it_shows(name):
    # No globals, so that an example works when it is pasted into a fresh interpreter.
    examples = doctest.DocTestParser().get_doctest(inspect.getdoc(OPERATORS[name]), {}, name, None, None)
    failed, attempted = doctest.DocTestRunner(verbose=False).run(examples)
    assert attempted and not failed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for target, heading in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if heading:
            titles = re.findall(r"^#+ (.*)", linked.read_text(encoding="utf-8"), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]
