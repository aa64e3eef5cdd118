"""The manual's links resolve, and the commands and flags that it shows exist."""

import re
from pathlib import Path

import pytest

from routetune.cli import main
from routetune.evaluators import passes
from routetune.formats import trtexec_flags

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]
FENCED = re.compile(r"^```.*?\n(.*?)^```", re.S | re.M)
FLAG = re.compile(r"(?<![\w=-])--?[a-zA-Z][\w-]*")
# Those of Docker and Triton.
FOREIGN_FLAGS = {"--gpus", "--backend-config"}

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def prose(page):
    return FENCED.sub("", page.read_text())


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def code(page):
    """Each span of code in the text, and each line of a block."""
    spans = [" ".join(span.split()) for span in re.findall(r"`([^`]+)`", prose(page))]
    blocks = "".join(FENCED.findall(page.read_text())).replace("\\\n", " ")
    return spans + [line.removeprefix("$ ").partition(" # ")[0] for line in blocks.splitlines()]


def flags_of(name):
    own = {flag for parameter in main.commands[name].params for flag in parameter.opts}
    theirs = {f"--{flag}" for flag in trtexec_flags.KNOWN} if name == "trtexec" else set()
    return {"--help", *own, *theirs}


@each_page
def test_links_resolve(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


@each_page
def test_commands_take_the_flags_that_are_shown_with_them(page):
    for line in code(page):
        if found := re.match(r"(?:route)?tune ([a-z]+)(.*)", line):
            name, rest = found.groups()
            assert name in main.commands, line
            assert set(FLAG.findall(re.sub(r'".*?"', "", rest))) <= flags_of(name), line


@each_page
def test_a_flag_that_is_shown_alone_belongs_to_a_command(page):
    known = FOREIGN_FLAGS.union(*map(flags_of, main.commands))
    shown = {FLAG.findall(span)[0] for span in code(page) if re.match(r"--[a-z]", span)}
    assert shown - known == set()


def test_the_readme_links_every_page():
    linked = set(re.findall(r"\]\(([^)#]+)", prose(PAGES[0])))
    assert {str(page.relative_to(ROOT)) for page in PAGES[1:]} - linked == set()


def test_every_command_and_pass_is_described():
    commands, routes = code(ROOT / "docs/commands.md"), code(ROOT / "docs/routes.md")
    shown = {line.split()[1] for line in commands if line.startswith("tune ")}
    assert set(main.commands) - shown == set()
    assert {*passes.rewrites(), *passes.precisions()} - set(routes) == set()


def test_the_source_points_to_pages_that_exist():
    folders = ("tuner", "routes", "evaluators", "storage", "configs", "benchmarks")
    source = "".join(path.read_text() for name in folders for path in ROOT.glob(f"{name}/**/*.py"))
    named = set(re.findall(r"\bdocs/[\w/-]+\.md", source))
    assert named
    assert [name for name in named if not (ROOT / name).exists()] == []
