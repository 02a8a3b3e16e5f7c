import math
import re
import shutil
from xml.etree import ElementTree

import pytest

import fsa
import oracle
from examples import random_fsa
from fsa.io.draw import inline_text

pytest.importorskip("graphviz")  # `make gpu-check` installs nothing.
needs_dot = pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz")


def texts(svg):
    return {node.text for node in ElementTree.fromstring(svg).iterfind(".//{*}text")}


def edges(dot):
    return [line for line in dot.body if "->" in line]


@needs_dot
def test_symbols_stay_text(tmp_path):
    symbols = ["<unk>", '"', "a\\", "\\N", "&amp;", "<b>y</b>", "\u5c71", "\\n"]
    graph = fsa.linear_fsa(list(range(1, 10)))
    graph.labels_sym = fsa.SymbolTable(dict(enumerate([*symbols, "\x01"], 1)))
    graph.draw(tmp_path / "graph.svg", title="<b>x</b>")
    shown = texts((tmp_path / "graph.svg").read_bytes())
    assert shown >= {"<b>x</b>", "\\x01/0", *(f"{symbol}/0" for symbol in symbols)}


def test_the_source_is_k2s():
    graph = fsa.Fsa.from_str("0 2 0 [ 5 5 ] 1234567.8\n2 3 -1 [ ] -1.256\n3", ragged_label_names=["aux_labels"])
    graph.labels_sym, graph.aux_labels_sym = fsa.SymbolTable(), fsa.SymbolTable({5: "w"})
    assert fsa.to_dot(graph, "hi").source.split("\n\t") == [
        "digraph WFST {",
        'graph [center=1 label=hi nodesep=0.25 orientation=Portrait rankdir=LR ranksep=0.4 size="8.5,11"]',
        "0 [label=0 fontsize=14 shape=circle style=bold]",
        "2 [label=2 fontsize=14 shape=circle style=bold]",
        '0 -> 2 [label="ε:w w/1234567.75"]',
        "3 [label=3 fontsize=14 shape=doublecircle style=bold]",
        '2 -> 3 [label="-1:ε/-1.26"]\n}\n',
    ]


@needs_dot
@pytest.mark.parametrize(("name", "magic"), [("a.png", b"\x89PNG"), ("a.PDF", b"%PDF"), ("a.svg", b"<?xml")])
def test_the_extension_chooses_the_format(device, tmp_path, name, magic):
    random_fsa(1, device).draw(tmp_path / name, highlight="posteriors")
    assert (tmp_path / name).read_bytes().startswith(magic)


@pytest.mark.parametrize("seed", range(12))
def test_highlights_follow_the_enumerated_paths(device, seed):
    graph = random_fsa(seed, device).requires_grad_()
    scores = graph.scores.tolist()
    weights = {tuple(path): math.exp(sum(scores[arc] for arc in path)) for path in oracle.all_paths(graph)}
    marked = [arc for arc, line in enumerate(edges(fsa.to_dot(graph, highlight="best"))) if "penwidth" in line]
    assert marked == sorted(max(weights, key=weights.get, default=()))
    shown = [int(re.search(r"(\d+)%", line)[1]) for line in edges(fsa.to_dot(graph, highlight="posteriors"))]
    through = [sum(weight for path, weight in weights.items() if arc in path) for arc in range(graph.num_arcs)]
    assert shown == [round(100 * weight / (sum(weights.values()) or 1)) for weight in through]


def test_the_best_path_of_a_cyclic_graph_is_highlighted(device):
    graph = fsa.Fsa.from_str("0 0 1 -1\n0 1 2 -1\n1 0 3 -1\n1 2 -1 0\n2").to(device)
    assert ["penwidth" in line for line in edges(fsa.to_dot(graph, highlight="best"))] == [False, True, False, True]


@pytest.mark.parametrize(
    ("graph", "name", "highlight", "cause"),
    [
        (fsa.ctc_topo(50), "a.svg", None, "2,652 arcs are too many to draw.*prune"),
        (fsa.Fsa.from_str("0 9999 -1\n9999"), "a.svg", None, "10,000 states are too many to draw"),
        (fsa.linear_fsa([[1], [2]]), "a.svg", None, "not a batch"),
        (fsa.linear_fsa([1]), "a.picture", None, "needs an extension"),
        (fsa.linear_fsa([1]), "a.svg", "worst", "highlight must be"),
        (fsa.Fsa.from_str("0 1 -1 inf\n1"), "a.svg", "posteriors", "no posteriors"),
    ],
)
def test_what_cannot_be_drawn_is_refused(tmp_path, graph, name, highlight, cause):
    with pytest.raises(ValueError, match=cause):
        graph.draw(tmp_path / name, highlight=highlight)
    assert not list(tmp_path.iterdir())


@needs_dot
def test_a_layout_that_takes_too_long_is_stopped(tmp_path, monkeypatch):
    monkeypatch.setattr("fsa.io.draw.MAX_SECONDS", 0.01)
    with pytest.raises(RuntimeError, match="too tangled"):
        fsa.ctc_topo(40).draw(tmp_path / "a.svg")
    assert not list(tmp_path.iterdir())


def test_without_graphviz_drawing_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(RuntimeError, match="install graphviz"):
        fsa.linear_fsa([1]).draw(tmp_path / "a.svg")
    assert fsa.linear_fsa([1])._repr_svg_() is None
    assert "install Graphviz" in inline_text(fsa.linear_fsa([1]))


@needs_dot
def test_a_notebook_shows_a_small_graph_and_describes_others(device):
    assert "7/0" in texts(fsa.linear_fsa([7]).to(device)._repr_svg_())
    for graph, advice in ((fsa.ctc_topo(500), "too large"), (fsa.linear_fsa([[1], [2]]), "choose one")):
        assert graph.to(device)._repr_svg_() is None
        assert advice in inline_text(graph)
