import re

import pytest

import fsa
import ragged
from processes import ROOT, python


@pytest.fixture(scope="module")
def manual(tmp_path_factory):
    """Built as `make docs` builds it, and so with no warnings."""
    folder = tmp_path_factory.mktemp("manual")
    options = re.search(r"-m sphinx (.*) build/manual", (ROOT / "Makefile").read_text())[1].split()
    assert "--fail-on-warning" in options
    python("-m", "sphinx", *options, folder, cwd=ROOT)
    return folder


def test_the_reference_has_every_public_name(manual):
    pages = "".join(page.read_text(encoding="utf-8") for page in manual.glob("docs/api/*.html"))
    documented = set(re.findall(r'<dt [^>]*id="([\w.]+)"', pages))
    public = {f"{package.__name__}.{name}" for package in (fsa, ragged, ragged.nn) for name in package.__all__}
    for name, kind in (("fsa.Fsa", fsa.Fsa), ("ragged.RaggedTensor", ragged.RaggedTensor)):
        public |= {f"{name}.{member}" for member in dir(kind) if not member.startswith("_")}
    assert "fsa.Decoder.__call__" in documented
    assert public - documented == {"fsa.ragged", "ragged.nn"}  # Packages, which have a page each.


def test_the_sidebar_reaches_every_page(manual):
    sidebar = (manual / "docs/index.html").read_text(encoding="utf-8").split('class="sidebar-tree"')[1]
    linked = {
        (ROOT / "docs" / f"{page}.md").resolve()
        for page in re.findall(r'href="([^"#]*)\.html"', sidebar.split("</aside>")[0])
    }
    assert {*ROOT.glob("docs/**/*.md"), *ROOT.glob("tutorials/*.md")} - linked == {ROOT / "docs/index.md"}
