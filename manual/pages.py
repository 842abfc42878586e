"""The Markdown pages, and the examples in them."""

import re
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"

# A block of code, then any output and figures that the page keeps for readers of the repository.
EXAMPLE = re.compile(
    r"^```(?P<language>python|sh)\n(?P<code>(?:(?!```).*\n)*)```\n"
    r"(?:\n```text\n(?P<output>(?:(?!```).*\n)*)```\n)?"
    r"(?P<figures>(?:\n!\[.*\]\(.*\)\n)*)",
    re.MULTILINE,
)
NUMBER = re.compile(r"(?<![\w.])-?\d+(?:,\d{3})*(?:\.\d+)?(?:e[-+]?\d+)?")


@dataclass(frozen=True)
class Example:
    language: str
    code: str
    line: int
    output: str | None
    figures: tuple[tuple[str, str], ...]  # each one's description and file

    @classmethod
    def of(cls, found: re.Match[str]) -> "Example":
        line = found.string.count("\n", 0, found.start()) + 2
        figures = tuple(re.findall(r"!\[(.*)\]\((.*)\)", found["figures"]))
        return cls(found["language"], found["code"], line, found["output"], figures)

    def fenced(self, output: str | None = None) -> str:
        code = f"```{self.language}\n{self.code}```\n"
        return code if output is None else f"{code}\n```text\n{output}```\n"


def pages() -> list[Path]:
    return [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(DOCS.rglob("*.md"))]


def read(page: Path) -> str:
    return page.read_text(encoding="utf-8")


def examples(text: str) -> list[Example]:
    return [Example.of(found) for found in EXAMPLE.finditer(text)]


def contents() -> dict[str, list[str]]:
    """The pages that each section of the front page links to. They are the site's menu."""
    sections = re.split(r"^## (.*)\n", read(DOCS / "index.md"), flags=re.MULTILINE)[1:]
    return {
        title: list(dict.fromkeys(re.findall(r"\]\(([\w./-]+\.md)\)", body)))
        for title, body in zip(sections[::2], sections[1::2], strict=True)
    }


def lost_numbers(kept: str, fresh: str) -> list[str]:
    """The numbers of a kept output that a fresh one lacks, to within 1%, as platforms differ."""
    values = [float(text.replace(",", "")) for text in NUMBER.findall(fresh)]
    lost, position = [], 0
    for text in NUMBER.findall(kept):
        wanted = float(text.replace(",", ""))
        near = (
            later
            for later in range(position, len(values))
            if abs(values[later] - wanted) <= 0.01 * abs(wanted) + 1e-6
        )
        if (found := next(near, None)) is None:
            lost.append(text)
        else:
            position = found + 1
    return lost
