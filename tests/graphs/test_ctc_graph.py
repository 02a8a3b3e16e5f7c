import itertools

import pytest

import fsa
import oracle
from examples import same


def test_states_and_arcs_are_in_k2s_order(device):
    graphs = fsa.ctc_graph([[], [2, 2, 3]], device=device)
    lines = "0 0 0 0,0 1 2 2,1 2 0 0,1 1 2 0,2 2 0 0,2 3 2 2,3 4 0 0,3 3 2 0,3 5 3 3,4 4 0 0,4 5 3 3,5 6 0 0,5 5 3 0"
    for graph, text in zip(graphs, ["0 0 0 0,0 1 -1 -1,1", lines + ",5 7 -1 -1,6 6 0 0,6 7 -1 -1,7"], strict=True):
        expected = fsa.Fsa.from_str(text.replace(",", "\n"), acceptor=False)
        assert same(graph, expected)
        assert graph.aux_labels.tolist() == expected.aux_labels.tolist()
    assert same(fsa.ctc_graph(fsa.RaggedTensor([[], [2, 2, 3]]).to(device)), graphs)
    assert fsa.ctc_graph([], device=device).shape == (0, None, None)


@pytest.mark.parametrize(("blank", "tokens"), [(0, [1, 1, 2]), (2, [0, 0, 1]), (1, [2, 0])])
def test_the_paths_are_the_frames_that_collapse_to_the_transcript(device, blank, tokens):
    graph = fsa.ctc_graph([tokens], device=device, blank=blank)[0]
    paths = [path for path in oracle.all_paths(graph, 6) if len(path) == 6]
    assert sorted(tuple(graph.labels[path[:-1]].tolist()) for path in paths) == [
        frames
        for frames in itertools.product(range(3), repeat=5)
        if [token for token, _ in itertools.groupby(frames) if token != blank] == tokens
    ]
    assert set(oracle.values_along(graph, "aux_labels", paths)) == {tuple(token or blank for token in tokens)}


@pytest.mark.parametrize(
    ("symbols", "error"), [([1, 2], TypeError), ([[1.5]], TypeError), ([[-1]], ValueError), ([[3]], ValueError)]
)
def test_bad_symbols_are_named(symbols, error):
    with pytest.raises(error, match="symbols"):
        fsa.ctc_graph(symbols, blank=3)
