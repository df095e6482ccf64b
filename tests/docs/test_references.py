"""What the manual names exists: pages, headings, files, commands, flags and extras."""

import re
import shlex
import tomllib
from functools import cache

import pytest
import typer

from nearfold.cli.main import COMMANDS, app, command
from tests.docs.pages import PAGES, ROOT, Page
from tests.docs.runner import commands

_PATH = re.compile(
    r"(?<![\w/.-])(?:benchmarks|deploy|docs|examples|tests|\w+/nearfold)/[\w/.-]*\w(?![\w/.-]*\*)"
)
_SOURCES = ("benchmarks", "cli", "client", "deploy", "examples", "index", "proto", "server")

each_page = pytest.mark.parametrize("page", PAGES.values(), ids=str)


def shell_text(page):
    """Every shell command of a page, and every code span, which may be one."""
    blocks = (block for block in page.blocks if block.language == "sh")
    return page.spans + [command for block in blocks for command in commands(block.code)]


@cache
def nearfold_flags():
    """The flags of each command. Those of the program itself are under the empty name."""
    program = typer.main.get_command(app)
    named = {name: command(name) for name in COMMANDS}
    return {
        name: {"--help"}
        | {
            flag
            for part in (each, *getattr(each, "commands", {}).values())
            for parameter in part.params
            for flag in parameter.opts + parameter.secondary_opts
        }
        for name, each in {"": program, "COMMAND": program, **named}.items()
    }


def benchmark_flags(name):
    """Read from the source, since benchmarks import packages that the tests do not install."""
    path = ROOT.joinpath("benchmarks", *name.split("."))
    script = path / "__main__.py" if path.is_dir() else path.with_suffix(".py")
    return set(re.findall(r'"(--[\w-]+)"', script.read_text()))


def flags_in(text):
    return set(re.findall(r"(?<!\S)--[\w-]+", text))


@pytest.mark.parametrize("page", [*PAGES.values(), Page(ROOT / "CHANGELOG.md")], ids=str)
def test_relative_links_and_their_anchors_resolve(page):
    for link in page.links:
        if "://" not in link:
            path, _, anchor = link.partition("#")
            target = page.path.parent / path if path else page.path
            assert target.exists(), link
            assert not anchor or anchor in Page(target).anchors, link


@each_page
def test_the_files_that_a_page_names_exist(page):
    paths = {path for text in shell_text(page) for path in _PATH.findall(text)}
    assert not {path for path in paths if not (ROOT / path).exists()}


def test_the_pages_that_the_source_names_exist():
    patterns = [f"{top}/**/*.{kind}" for top in _SOURCES for kind in ("py", "proto", "yaml", "yml")]
    source = "\n".join(file.read_text() for pattern in patterns for file in ROOT.glob(pattern))
    named = set(re.findall(r"docs/[\w/-]+\.md", source))
    assert named
    assert named <= PAGES.keys()


@each_page
def test_commands_flags_and_extras_exist(page):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    for text in shell_text(page):
        if found := re.match(r"nearfold (\w*)([^|]*)", text):
            assert flags_in(found[2]) <= nearfold_flags()[found[1]], text
        elif found := re.search(r"python -m benchmarks\.([a-z_.]+)", text):
            assert flags_in(text) <= benchmark_flags(found[1]), text
        elif text.startswith("make "):
            assert shlex.split(text)[1] in targets, text
        for extras in re.findall(r"(?:\.|nearfold)\[([\w,]+)\]", text):
            assert set(extras.split(",")) <= project["optional-dependencies"].keys(), text
