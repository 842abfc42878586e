"""The page in Chromium. A script of the test's own measures it, from outside its frame."""

import html
import json
import os
import re
import shutil
import subprocess

import pytest

MEASURE = """<!DOCTYPE html><meta charset="utf-8"><pre></pre><script>
function measure(frame) {
  const page = frame.contentDocument, all = selector => [...page.querySelectorAll(selector)];
  const inside = (a, b) => a.left >= b.left - 2 && a.right <= b.right + 2
    && a.top >= b.top - 2 && a.bottom <= b.bottom + 2;
  document.querySelector("pre").textContent = JSON.stringify({
    title: page.title,
    scripts: all("script").length,
    outside: all("[src], link, [href]:not([href^='#'])").length,
    broken: all("nav a").filter(a => !page.querySelector(a.getAttribute("href"))).length,
    ids: all("[id]").map(e => e.id),
    cells: all("td").map(e => e.textContent),
    figures: all("figure svg").map(e => e.getBoundingClientRect().height),
    clipped: all("svg text").map(e => [e, e.ownerSVGElement])
      .filter(pair => !inside(...pair.map(e => e.getBoundingClientRect())))
      .map(pair => pair[0].textContent),
    overflowing: all("html, .table").filter(e => e.scrollWidth > e.clientWidth).length,
  });
}
</script>"""


@pytest.fixture
def chromium(tmp_path):
    names = ("chromium", "chromium-browser", "google-chrome")
    if (program := next(filter(None, map(shutil.which, names)), None)) is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not on the PATH")
    flags = ["--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking"]
    flags += ["--disable-component-update", f"--user-data-dir={tmp_path / 'profile'}"]

    def opened(path, *more):
        command = [program, *flags, *more, path.as_uri()]
        return subprocess.run(command, capture_output=True, check=True, timeout=120).stdout.decode()

    return opened


def test_awkward_labels_are_text_and_fit_the_page(awkward, chromium, tmp_path):
    report, labels = awkward
    frame = '<iframe width="860" onload="measure(this)" srcdoc="%s"></iframe>'
    (path := tmp_path / "outer.html").write_text(
        MEASURE + frame % html.escape(report.html()), "utf8"
    )
    seen = json.loads(html.unescape(re.search("<pre>(.*?)</pre>", chromium(path, "--dump-dom"))[1]))
    assert seen["title"] == report.title
    assert set(labels) <= set(seen["cells"])
    assert len(seen["figures"]) == len(report.figures) > 0
    assert min(seen["figures"]) > 100
    assert len(set(seen["ids"])) == len(seen["ids"])
    assert seen["clipped"] == []
    assert [seen[name] for name in ("scripts", "outside", "broken", "overflowing")] == [0] * 4


def test_the_page_prints(awkward, chromium, tmp_path):
    awkward[0].save(page := tmp_path / "report.html")
    chromium(page, f"--print-to-pdf={tmp_path / 'report.pdf'}")
    assert 3 <= len(re.findall(rb"/Type /Page\b", (tmp_path / "report.pdf").read_bytes())) <= 10
