"""The examples of the manual and the docstrings run, and the manual's links lead somewhere.

The site itself is checked by building it: `zensical build --strict --clean`.
"""

import doctest
import functools
import importlib
import inspect
import re
import shlex
from pathlib import Path

import jax
import pytest

import jaxgs
from jaxgs import cli, editing, io, losses, perception, tiles, train
from tests.test_api import PUBLIC

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def anchor_of(title):
    without_links = re.sub(r"\]\(.*?\)", "", title)
    return re.sub(r"[^\w -]", "", without_links).lower().replace(" ", "-")


def code_of(page, language):
    blocks = re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)
    return "\n".join(blocks)


def python_of(page):
    return code_of(page, "python")


def commands_of(page):
    """The arguments of each `jaxgs` command in the page's shell blocks."""
    lines = re.findall(r"(?:^|&& )jaxgs (.*)", code_of(page, "sh"), re.MULTILINE)
    return [shlex.split(line, comments=True) for line in lines]


def public_in(*packages):
    """Each public function and class once, by name."""
    public = [getattr(package, name) for package in packages for name in package.__all__]
    return {each.__name__: each for each in public if callable(each)}


def is_called(value):
    """False for a class that only holds data."""
    return not inspect.isclass(value) or "__call__" in vars(value)


def sections_of(value):
    return dict(re.findall(r"^(\w+):\n((?:    .*\n?|\n(?=    ))+)", inspect.getdoc(value) or "", re.MULTILINE))


OPERATORS = {name: each for name, each in public_in(jaxgs, tiles, perception, losses).items() if is_called(each)}
EVERYTHING = public_in(jaxgs, tiles, perception, losses, train, editing, io)
FUNCTIONS = OPERATORS | {name: each for name, each in EVERYTHING.items() if not inspect.isclass(each)}
WITH_EXAMPLES = [name for name, each in EVERYTHING.items() if "Example" in sections_of(each)]


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if python_of(page)], ids=name_of)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):  # as for a reader
        exec(compile(python_of(page), page.name, "exec"), {"__name__": "example"})


@pytest.mark.parametrize("page", [page for page in PAGES if commands_of(page)], ids=name_of)
def test_commands_parse(page, monkeypatch):
    for name in cli.COMMANDS:
        module = importlib.import_module(f"jaxgs.cli.{name}")
        monkeypatch.setattr(module, name, functools.wraps(getattr(module, name))(lambda *args, **options: None))
    for arguments in commands_of(page):
        assert cli.main(arguments) == 0


def test_examples_and_operators_are_found():
    """Otherwise a change of markup or of a module would leave the tests of them with no cases."""
    assert "jaxgs.render(" in python_of(ROOT / "README.md")
    assert ["demo"] in commands_of(ROOT / "README.md")
    assert {"render", "calc_render", "Voxelization", "grid_sample", "ssim"} <= set(OPERATORS)
    assert {"fit", "prune", "load_dataset", "photometric_loss"} <= set(FUNCTIONS)
    assert set(OPERATORS) <= set(WITH_EXAMPLES)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_docstring_has_every_argument_and_the_result(name):
    sections = sections_of(FUNCTIONS[name])
    signature = inspect.signature(FUNCTIONS[name])
    lines = re.findall(r"^    ([\w*][\w*, ]*):", sections.get("Args", ""), re.MULTILINE)
    assert sorted(re.findall(r"\w+", " ".join(lines))) == sorted(signature.parameters)
    returns_nothing = inspect.isfunction(FUNCTIONS[name]) and signature.return_annotation in (None, "None")
    assert returns_nothing or {"Returns", "Yields"} & set(sections)


@pytest.mark.parametrize("name", OPERATORS)
def test_an_operator_has_an_example(name):
    examples = doctest.DocTestParser().get_examples(sections_of(OPERATORS[name])["Example"])
    assert any(f".{name}(" in example.source for example in examples), "the example must call the operator"
    assert any(example.want for example in examples), "the example must show a result"


@pytest.mark.slow
@pytest.mark.parametrize("name", WITH_EXAMPLES)
def test_a_docstring_example_gives_what_it_shows(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # No globals, so that an example works when it is pasted into a fresh interpreter.
    examples = doctest.DocTestParser().get_doctest(inspect.getdoc(EVERYTHING[name]), {}, name, None, None)
    failed, attempted = doctest.DocTestRunner(verbose=False).run(examples)
    assert attempted and not failed


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_resolve(page):
    for target, heading in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if page.is_relative_to(ROOT / "docs"):
            assert linked.resolve().is_relative_to((ROOT / "docs").resolve()), f"the site does not hold {target}"
        if heading:
            titles = re.findall(r"^#+ (.*)", linked.read_text(encoding="utf-8"), re.MULTILINE)
            assert heading in map(anchor_of, titles)


def test_the_site_has_every_page():
    listed = re.findall(r"- (\S+\.md)$", (ROOT / "mkdocs.yml").read_text(encoding="utf-8"), re.MULTILINE)
    assert sorted(f"docs/{name}" for name in listed) == sorted(name_of(page) for page in PAGES[1:])


@pytest.mark.parametrize("module", PUBLIC)
def test_the_reference_has_every_public_name(module):
    """The reference follows a package's `__all__`, unless its page lists the members."""
    text = "".join(page.read_text(encoding="utf-8") for page in (ROOT / "docs/reference").glob("*.md"))
    options = dict(re.findall(r"^::: (\S+)\n((?:    .*\n)*)", text, re.MULTILINE))[module]
    members = re.search(r"members: \[(.*)\]", options)
    shown = members[1].split(", ") if members else importlib.import_module(module).__all__
    assert shown == PUBLIC[module]
