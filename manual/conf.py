"""Sphinx's settings. The site loads nothing from a network: formulas become MathML here."""

import re

from docutils import nodes
from latex2mathml.converter import convert
from sphinx import addnodes

import sojourn as sj

project, release = "sojourn", sj.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon", "sphinx_copybutton"]
myst_enable_extensions = ["deflist", "dollarmath"]
myst_heading_anchors = 3
myst_dmath_allow_digits = False
smartquotes = False

default_role = "literal"
add_module_names = False
autodoc_member_order = "groupwise"
autodoc_typehints = "description"
autodoc_typehints_description_target = "documented_params"
python_use_unqualified_type_names = True
toc_object_entries_show_parents = "hide"

html_theme, html_title = "furo", f"sojourn {release}"
html_static_path, html_css_files = ["static"], ["manual.css"]
html_math_renderer = "mathml"
html_copy_source = html_show_copyright = html_show_sphinx = False
copybutton_selector = "div:not(.highlight-text) > div.highlight > pre"
copybutton_exclude = ".linenos, .gp, .go"


def inline_formula(writer, node):
    writer.body.append(convert(node.astext()))
    raise nodes.SkipNode


def displayed_formula(writer, node):
    writer.body.append(f'<div class="formula">{convert(node.astext(), display="block")}</div>')
    raise nodes.SkipNode


def link_public_names(app, doctree):
    """Make `MultiState` or `sj.MultiState` in a page a link to its entry in the reference."""
    for code in list(doctree.findall(nodes.literal)):
        found = re.fullmatch(r"(sj\.)?(\w+)(\(.*\))?", code.astext())
        if not found or found[2] not in sj.__all__:
            continue
        is_plain_word = found[2].isalpha() and found[2].islower() and not (found[1] or found[3])
        is_listed = app.env.docname == "api"
        if isinstance(code.parent, nodes.paragraph) and (is_listed or not is_plain_word):
            link = addnodes.pending_xref(
                refdomain="py", reftype="obj", reftarget=f"sojourn.{found[2]}"
            )
            code.replace_self(link)
            link += code


def setup(app):
    app.add_html_math_renderer("mathml", (inline_formula, None), (displayed_formula, None))
    app.connect("doctree-read", link_public_names)
