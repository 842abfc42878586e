"""The manual's links, names and flags. `make docs` runs its examples."""

import re

import click
import pytest

import sojourn as sj
from manual.pages import DOCS, ROOT, contents, examples, lost_numbers, pages, read
from manual.running import run_page
from sojourn.cli import main

PAGES = pages()


def test_the_front_page_lists_every_page_once():
    listed = [(DOCS / name).resolve() for names in contents().values() for name in names]
    assert sorted(listed) == sorted(set(PAGES) - {ROOT / "README.md", DOCS / "index.md"})


def test_the_page_of_commands_lists_them_all():
    listed = re.findall(r"^\| `([a-z][a-z-]*)` \|", read(DOCS / "commands.md"), re.MULTILINE)
    assert sorted(listed) == sorted(main.list_commands(click.Context(main)))


def test_a_page_runs_as_at_the_prompt_and_stops_at_a_failure(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "```python\nx = 2\nx + 1\n```\n\n```text\n3\n```\n\n"
        "```sh\npip install .\nsojourn demo --data v.csv\nsojourn describe v.csv\n```\n\n"
        "```sh\nsojourn describe absent.csv\n```\n"
    )
    run = run_page(page)
    assert [example.output for example in examples(read(page))] == ["3\n", None, None]
    assert run.shown[0].output == "3\n"
    assert re.search(r"Nobody in it is real(?s:.*)subjects +1,500", run.shown[1].output)
    assert re.match(r"line 17(?s:.*)absent.csv", run.failure)


def test_kept_output_is_stale_once_a_number_moves():
    kept = "rate 0.1797 of 1,945"
    assert lost_numbers(kept, "A rate of 0.1798 (se 0.02), from 1,945") == []
    assert lost_numbers(kept, "rate 0.1850 of 1,945") == ["0.1797"]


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
        name: {
            flag
            for option in main.get_command(context, name).params
            for flag in option.opts + option.secondary_opts
        }
        for name in main.list_commands(context)
    }
    flags["report"] = everywhere = set().union({"--help"}, *flags.values())
    for name, rest in re.findall(r"^sojourn ([a-z-]+)(.*)", text, re.MULTILINE):
        assert set(re.findall(r" (--[a-z-]+)", rest)) <= flags[name]
    if page.name not in ("validation.md", "speed.md", "CHANGELOG.md"):  # other programs, old flags
        assert set(re.findall(r"`(--[a-z-]+)", text)) <= everywhere
