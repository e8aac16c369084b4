"""The manual's pages, and the code in them."""

import re
import shlex

from folders import ROOT

README = ROOT / "README.md"
PAGES = [README, *sorted((ROOT / "docs").rglob("*.md"))]
# Each tutorial has a test of its own.
GUIDES = [page for page in PAGES[1:] if page.parent.name != "tutorials"]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def commands(page):
    """The words of each command in the page's shell blocks."""
    lines = "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
    return [words for line in lines if (words := shlex.split(line, comments=True))]


def named(page):
    return page.relative_to(ROOT).as_posix()
