"""The reference pages, written from the docstrings and the commands."""

import inspect
import re
import textwrap
from collections.abc import Iterator

import click

import sojourn as sj
from manual.pages import DOCS, read
from sojourn.cli import main


def reference_pages() -> dict[str, str]:
    """The text of each page, by its path in the site."""
    python = {f"reference/{_slug(title)}.rst": text for title, text in _python_pages()}
    context = click.Context(main, info_name="sojourn")
    commands = {
        f"commands/{name}.md": _command_page(name, context) for name in main.list_commands(context)
    }
    return python | commands


def _slug(title: str) -> str:
    return re.sub(r"\W+", "-", title.lower())


def _python_pages() -> Iterator[tuple[str, str]]:
    """A page for each section of `api.md`, with its names in the order of its table."""
    sections = re.split(r"^## (.*)\n", read(DOCS / "api.md"), flags=re.MULTILINE)[1:]
    for title, body in zip(sections[::2], sections[1::2], strict=True):
        cells = " ".join(re.findall(r"^\| (`.*?) \|", body, re.MULTILINE))
        if names := re.findall(r"`(\w+)`", cells):
            entries = [_entry(getattr(sj, name), f"sojourn.{name}") for name in names]
            yield title, _page(title, entries)
    for name in sj.__all__:  # a class of fit exists only once its model is imported
        getattr(sj, name)
    kinds = sorted(set(_descendants(sj.Fit)), key=lambda kind: kind.__name__)
    entries = [
        _entry(kind, f"{kind.__module__}.{kind.__name__}")
        for kind in kinds
        if kind.__name__ not in sj.__all__ and kind.__module__.startswith("sojourn")
    ]
    lead = "What each model's ``fit`` returns. Each has the members of its bases too.\n"
    yield "Kinds of fit", _page("Kinds of fit", [lead, *entries])


def _descendants(kind: type) -> Iterator[type]:
    for child in kind.__subclasses__():
        yield child
        yield from _descendants(child)


def _page(title: str, entries: list[str]) -> str:
    return "\n".join([title, "=" * len(title), "", *entries])


def _entry(thing: object, path: str) -> str:
    if not inspect.isclass(thing):
        return f".. autofunction:: {path}\n"
    if issubclass(thing, Exception):
        return f".. autoexception:: {path}\n"
    is_fit = issubclass(thing, sj.Fit)
    hidden = thing._hidden() if hasattr(thing, "_hidden") else ()
    options = [":members:", f":exclude-members: {', '.join(sorted(hidden) or ['_'])}"]
    if not is_fit or thing is sj.Fit:
        options.append(":inherited-members: object, str, tuple")
    else:
        options.append(":show-inheritance:")
    signature = "()" if is_fit else ""  # users are given fits, and do not make them
    return f".. autoclass:: {path}{signature}\n" + "".join(f"   {line}\n" for line in options)


def _command_page(name: str, parent: click.Context) -> str:
    command = main.get_command(parent, name)
    context = click.Context(command, parent, info_name=name)
    about, _, example = inspect.cleandoc(command.help).partition("\b")
    usage = " ".join(["sojourn", name, *command.collect_usage_pieces(context)])
    lines = [f"# {name}", "", "```shell", usage, "```", "", _prose(about)]
    if example:
        heading, _, calls = example.strip("\n").partition("\n")
        lines += [heading, "", "```shell", textwrap.dedent(calls.replace("\b", "")), "```"]
    lines += ["", "## Flags", ""]
    for option in command.params:
        if record := option.get_help_record(context):
            lines += [f"`{record[0]}`", f": {_prose(record[1]) or '&nbsp;'}", ""]
    return "\n".join(lines)


def _prose(text: str) -> str:
    """Help text as Markdown: flags are code, and nothing else outside backticks is markup."""
    parts = re.split(r"(`[^`]*`|(?<![\w-])--[a-z][a-z-]*)", text)
    parts[::2] = [re.sub(r"([*_<>\[\]$~\\])", r"\\\1", part) for part in parts[::2]]
    parts[1::2] = [f"`{part.strip('`')}`" for part in parts[1::2]]
    return "".join(parts)
