import shutil
from xml.etree import ElementTree

import pytest

import fsa


@pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz")
def test_symbols_stay_text(tmp_path):
    symbols = ["<unk>", '"', "a\\", "\\N", "&amp;"]
    graph = fsa.linear_fsa([1, 2, 3, 4, 5])
    graph.labels_sym = fsa.SymbolTable(dict(enumerate(symbols, 1)))
    graph.draw(tmp_path / "graph.svg", title="<b>x</b>")
    shown = {node.text for node in ElementTree.parse(tmp_path / "graph.svg").iterfind(".//{*}text")}
    assert shown >= {"<b>x</b>", *(f"{symbol}/0" for symbol in symbols)}


def test_a_large_graph_is_refused(tmp_path):
    with pytest.raises(ValueError, match="too many to draw"):
        fsa.ctc_topo(50).draw(tmp_path / "graph.svg")
