"""Every `python` block of a page runs, in order, in an empty folder."""

import re
import warnings
from pathlib import Path

import click
import pytest

import sojourn as sj
from sojourn.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda p: p.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {}
    with warnings.catch_warnings(action="ignore", category=sj.SojournWarning):
        for block in blocks(page):
            exec(compile(block, page.name, "exec"), namespace)
    assert all(fit.converged for fit in namespace.values() if isinstance(fit, sj.Fit))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([\w./-]+\.\w+)[#)]", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_api_page_lists_the_public_names():
    rows = re.findall(r"^\| (`.*?) \|", (ROOT / "docs/api.md").read_text(), re.MULTILINE)
    in_prose = {"DataError", "ModelError", "SojournError", "SojournWarning", "TestResult"}
    assert set(re.findall(r"`(\w+)`", " ".join(rows))) | in_prose == set(sj.__all__)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_and_flags_exist(page):
    context, text = click.Context(main), page.read_text().replace("\\\n", "")
    flags = {
        name: {flag for option in main.get_command(context, name).params for flag in option.opts}
        for name in main.list_commands(context)
    }
    flags["report"] = everywhere = set().union({"--help"}, *flags.values())
    for name, rest in re.findall(r"^sojourn ([a-z-]+)(.*)", text, re.MULTILINE):
        assert set(re.findall(r" (--[a-z-]+)", rest)) <= flags[name]
    if page.name not in ("validation.md", "speed.md"):  # which have programs of their own
        assert set(re.findall(r"`(--[a-z-]+)", text)) <= everywhere
