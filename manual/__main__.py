"""Run every example of the manual, and build its site in `build/manual`."""

import argparse
import os
import re
import shutil
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from manual.pages import DOCS, EXAMPLE, ROOT, Example, contents, examples, lost_numbers, pages, read
from manual.reference import reference_pages
from manual.running import Run, run_page

SITE, SOURCE = ROOT / "build/manual", ROOT / "build/manual-source"
BRIEF = 12  # lines of output that are shown without a click


def refresh(page: Path, run: Run) -> None:
    """Rewrite the output and figures that a page keeps."""
    results = iter(run.shown)

    def renewed(found: re.Match[str]) -> str:
        example, shown = Example.of(found), next(results, None)
        if shown is None:  # past a failure
            return found[0]
        for (_, file), image in zip(example.figures, shown.figures, strict=False):
            (page.parent / file).write_bytes(image)
        return example.fenced(None if example.output is None else shown.output) + found["figures"]

    page.write_text(EXAMPLE.sub(renewed, read(page)), encoding="utf-8")


def faults(page: Path, run: Run) -> list[str]:
    if run.failure:
        return [run.failure]
    found = []
    for example, shown in zip(examples(read(page)), run.shown, strict=True):
        if lost := lost_numbers(example.output or "", shown.output):
            found.append(
                f"line {example.line}: the output no longer has {', '.join(lost[:5])}. Run `make "
                f"docs ONLY='--refresh {page.relative_to(ROOT)}'`, and check the text against it."
            )
        if example.figures and len(example.figures) != len(shown.figures):
            found.append(f"line {example.line}: the example draws {len(shown.figures)} figures.")
    return found


def staged(page: Path, run: Run | None, folder: Path) -> str:
    """A page with what its examples just printed and drew, whose figures go in `folder`."""
    results = iter(run.shown if run else ())

    def with_results(found: re.Match[str]) -> str:
        example, shown = Example.of(found), next(results, None)
        if shown is None:
            return found[0]
        text, count = example.fenced(), shown.output.count("\n")
        output = f"\n```text\n{shown.output}```\n"
        if example.output is not None or 0 < count <= BRIEF:
            text += output
        elif count:
            text += f'\n<details class="output"><summary>Output</summary>\n{output}\n</details>\n'
        for number, image in enumerate(shown.figures):
            unnamed = "The figure that this code draws", f"{page.stem}-{example.line}-{number}.png"
            about, file = example.figures[number] if example.figures else unnamed
            (folder / file).write_bytes(image)
            text += f"\n![{about}]({file})\n"
        return text

    text = EXAMPLE.sub(with_results, read(page))
    return text.replace("](../CHANGELOG.md", "](CHANGELOG.md").replace("](docs/", "](")


def menu(entries: list[str], *options: str) -> str:
    return "\n".join(["", "```{toctree}", *options, "", *entries, "```", ""])


def build(runs: dict[Path, Run]) -> int:
    from sphinx.cmd.build import build_main

    for folder in (SOURCE, SITE):
        shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(DOCS, SOURCE)
    texts = reference_pages()
    for page in pages():
        name = page.relative_to(DOCS if DOCS in page.parents else ROOT)
        texts[name.as_posix()] = staged(page, runs.get(page), (SOURCE / name).parent)
    del texts["README.md"]
    for parent, folder in {"api.md": "reference/", "commands.md": "commands/"}.items():
        texts[parent] += menu([name for name in texts if name.startswith(folder)], ":hidden:")
    texts["commands.md"] = re.sub(
        r"(?m)^\| `([a-z][a-z-]*)` \|", r"| [`\1`](commands/\1.md) |", texts["commands.md"]
    )
    for title, entries in contents().items():
        names = [entry.removeprefix("../") for entry in entries]
        texts["index.md"] += menu(names, ":hidden:", f":caption: {title}")
    for name, text in texts.items():
        (SOURCE / name).parent.mkdir(exist_ok=True)
        (SOURCE / name).write_text(text, encoding="utf-8")
    settings = ["--conf-dir", ROOT / "manual", "--doctree-dir", SOURCE / ".doctrees"]
    return build_main(list(map(str, ["--quiet", "--fail-on-warning", *settings, SOURCE, SITE])))


def outside_references() -> list[str]:
    """The site must work wherever it is copied, with no network."""
    outside = re.compile(
        rf'<(?:script|img|link)[^>]* (?:src|href)="(?:/|\w+://)|{re.escape(str(ROOT))}/'
    )
    return [
        f"{page.relative_to(ROOT)} refers to something outside the site: {found[0]}"
        for page in SITE.rglob("*.html")
        if (found := outside.search(read(page)))
    ]


def main() -> int:
    parser = argparse.ArgumentParser("python -m manual", description=__doc__)
    parser.add_argument("pages", nargs="*", type=Path, help="run only these, and build no site")
    parser.add_argument("--site", action="store_true", help="build the site even so")
    parser.add_argument("--refresh", action="store_true", help="rewrite kept output and figures")
    parser.add_argument("--jobs", type=int, default=min(os.cpu_count() or 1, 4))
    options = parser.parse_args()

    chosen = [page.resolve() for page in options.pages] or pages()
    chosen = [page for page in chosen if examples(read(page))]
    runs, failed = {}, False
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    with ProcessPoolExecutor(1 if options.pages else options.jobs, get_context("spawn")) as pool:
        for page, run in zip(chosen, pool.map(run_page, chosen), strict=True):
            runs[page] = run
            if options.refresh:
                refresh(page, run)
            print(f"{run.seconds:5.1f} s  {page.relative_to(ROOT)}", flush=True)
            for fault in faults(page, run):
                failed = True
                print(f"{page.relative_to(ROOT)}, {fault}", file=sys.stderr)
    if options.site or not options.pages:
        failed |= build(runs) != 0
        for fault in outside_references():
            failed = True
            print(fault, file=sys.stderr)
        print(f"The site is in {SITE.relative_to(ROOT) / 'index.html'}")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
