"""Configures Sphinx for `make docs`. Its source is the repository's root, so that links work as on a code host."""

import inspect
import re
from pathlib import Path

from docutils.statemachine import StringList
from sphinx.util.docutils import SphinxDirective
from sphinx.util.parsing import nested_parse_to_nodes

import fsa
import ragged

DOCS = Path(__file__).parent

project = "ragged-fsa"
root_doc = "docs/index"
include_patterns = ["README.md", "CONTRIBUTING.md", "docs/**", "tutorials/**"]
exclude_patterns = [".*", "**/.*", "build"]
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.autosummary"]

myst_heading_anchors = 4
smartquotes = False  # Or --flag would become a dash.
default_role = "literal"  # Docstrings put code in single backticks.
highlight_language = "none"

autosummary_generate = False
autodoc_inherit_docstrings = False  # Those of torch.nn describe padded input.
autoclass_content = "both"
python_maximum_signature_line_length = 100
python_use_unqualified_type_names = True
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = project
html_show_copyright = False
html_copy_source = False
html_static_path = ["manual.css"]
html_css_files = ["manual.css"]


def public_names():
    """Public name -> object, for everything in an `__all__` but the packages themselves."""
    packages = (fsa, ragged, ragged.nn)
    named = {f"{package.__name__}.{name}": getattr(package, name) for package in packages for name in package.__all__}
    return {name: value for name, value in named.items() if not any(value is package for package in packages)}


def groups():
    """The names under each comment of `fsa.__all__`: those to start with, the algorithms, and k2's spellings."""
    listed = inspect.getsource(fsa).partition("__all__ = [")[2]
    return [[f"fsa.{name}" for name in re.findall(r'"(\w+)"', group)] for group in listed.split("#")[1:]]


START_HERE, _, K2_SPELLINGS = groups()


def topic_of(name, value):
    """The narrowest folder or module that defines a name and that a page of docs/api asks for."""
    if name in K2_SPELLINGS:
        return "k2"
    pages = "".join(page.read_text(encoding="utf-8") for page in DOCS.glob("api/*.md"))
    topics = " ".join(re.findall(r"\{public-names\}(.*)", pages)).split()
    module = inspect.getmodule(value).__name__
    if name.split(".")[0] != module.split(".")[0]:
        return "fsa.core"  # Names of ragged that fsa has too.
    return max((topic for topic in topics if f"{module}.".startswith(f"{topic}.")), key=len, default=None)


def is_ours(value):
    return getattr(value, "__module__", "").split(".")[0] in ("fsa", "ragged")


def entry(name, value):
    """The lines of reStructuredText that document one name."""
    if inspect.ismodule(value):
        return [f".. py:data:: {name}", "", f"   {value.__doc__.splitlines()[0]}", ""]
    if not inspect.isclass(value):
        return [f".. autofunction:: {name}", ""]
    if name == f"fsa.{value.__name__}" and value.__module__.startswith("ragged."):
        return [f".. py:data:: {name}", "", f"   The same as :class:`ragged.{value.__name__}`.", ""]
    options = [":members:", ":undoc-members:"]
    if any(map(is_ours, value.__bases__)):
        options.append(":inherited-members: Module")  # Not those of torch's `Module`.
    if special := [method for method in ("__call__", "__getitem__") if is_ours(getattr(value, method, None))]:
        options.append(f":special-members: {', '.join(special)}")
    return [f".. autoclass:: {name}", *(f"   {option}" for option in options), ""]


def summary(names):
    """The lines of a table that links to each name, with the first line of its docstring."""
    return [".. autosummary::", "   :signatures: none", "", *(f"   ~{name}" for name in names), ""]


class StartHere(SphinxDirective):
    def run(self):
        return nested_parse_to_nodes(self.state, StringList(["```{eval-rst}", *summary(START_HERE), "```"]))


class PublicNames(SphinxDirective):
    """A table, then the docstrings, of the public names defined under the given modules."""

    required_arguments, optional_arguments = 1, 9

    def run(self):
        names = {name: value for name, value in public_names().items() if topic_of(name, value) in self.arguments}
        entries = [line for name, value in names.items() for line in entry(name, value)]
        return nested_parse_to_nodes(self.state, StringList(["```{eval-rst}", *summary(names), *entries, "```"]))


def add_navigation(app, page, source):
    """Make the sidebar from the lists of links in index.md, and the tutorials' from their file names."""

    def tree(pages, caption=""):
        return "\n".join(["", "```{toctree}", ":hidden:", f":caption: {caption}" if caption else "", "", *pages, "```"])

    if page == "tutorials/README":
        source[0] += tree(sorted(path.name for path in DOCS.parent.glob("tutorials/[0-9]*.md")))
    elif page == root_doc:
        sections = re.findall(r"^## (.*)\n((?:(?!## ).*\n)*)", source[0], re.MULTILINE)
        listed = {title: re.findall(r"^- \[(.*?)\]\((.*?)\)", text, re.MULTILINE) for title, text in sections}
        known = {"index.md", *(path for links in listed.values() for _, path in links)}
        source[0] += "".join(tree([f"{a} <{b}>" for a, b in links], title) for title, links in listed.items())
        if others := sorted({path.name for path in DOCS.glob("*.md")} - known):
            source[0] += tree(others, "More")


def setup(app):
    app.add_directive("public-names", PublicNames)
    app.add_directive("start-here", StartHere)
    app.connect("source-read", add_navigation)
