import copy
import pickle

import pytest
import torch

import fsa
import oracle
from examples import ints, random_fsa, same

TEXT = "0 1 3 8 -0.5\n0 1 2 0 0.25\n1 2 -1 -1 -1\n2"


@pytest.fixture
def graph(device):
    graph = fsa.Fsa.from_str(TEXT, acceptor=False).to(device)
    graph.words = fsa.RaggedTensor([[1, 2], [], [3]], device=device)
    graph.note = "text"
    return graph


def attributes(graph):
    return {name: value if isinstance(value, str) else value.tolist() for name, value in graph.as_dict().items()}


@pytest.mark.kernels
@pytest.mark.parametrize("seed", range(30))
def test_properties_equal_their_definitions(device, seed):
    graph = random_fsa(seed, device, states=4, density=1.2, labels=(0, 1, 2), cyclic=seed % 2)
    arcs, states = oracle.arcs_of(graph), range(graph.shape[0])
    keys = [(source, label % 2**32, dest) for source, dest, label, _ in arcs]
    moves = [(source, dest) for source, dest, *_ in arcs if source != dest]
    expected = [
        True,
        len(states) > 0,
        all(source <= dest for source, dest, *_ in arcs),
        all(source < dest for source, dest, *_ in arcs),
        keys == sorted(keys),
        keys == sorted(keys) and len({key[:2] for key in keys}) == len(keys),
        all(label != 0 for _, _, label, _ in arcs),
        set(states[1:]) <= {dest for _, dest in moves},
        set(states[:-1]) <= {source for source, _ in moves},
    ]
    assert graph.properties == sum(holds << bit for bit, holds in enumerate(expected))


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_edits_in_place_take_effect(device, mode):
    with mode():
        graph = fsa.arc_sort(fsa.Fsa.from_str(TEXT, acceptor=False).to(device))
        assert graph.get_tot_scores(True, False).item() == -0.75
        graph.scores[1] = 4
        graph.labels[1] = 0
        assert graph.get_tot_scores(True, False).item() == 3
        assert fsa.arc_sort(graph).labels.tolist() == [0, 2, -1]
        graph.labels[0] = -1
        with pytest.raises(ValueError, match="arc 0 enters state 1 with the label -1"):
            fsa.arc_sort(graph)


def test_resetting_the_properties_finds_an_edit_that_left_no_trace(graph):
    assert graph.properties & fsa.fsa_properties.EPSILON_FREE
    graph.labels.data[0] = 0
    graph.__dict__["_properties"] = None
    assert not graph.properties & fsa.fsa_properties.EPSILON_FREE


def test_assigned_labels_are_copied_and_fitted_to_the_final_arcs(graph, device):
    labels = ints([-1, 5, 0], device)
    graph.labels = labels
    assert (graph.labels.tolist(), labels.tolist()) == ([0, 5, -1], [-1, 5, 0])
    with pytest.raises(ValueError, match=r"labels\[2\] is 4"):
        graph.labels = ints([1, 1, 4], device)


def test_bad_attributes_are_refused(graph, device):
    with pytest.raises(ValueError, match="each of 3 arcs, but has 2"):
        graph.tags = ints([1, 2], device)
    with pytest.raises(ValueError, match=r"mixed devices.*tags is on meta"):
        graph.tags = ints([1, 2, 3], "meta")
    with pytest.raises(TypeError, match="scores must be a float32"):
        graph.scores = ints([1, 2, 3], device)
    with pytest.raises(AttributeError, match="shape"):
        graph.shape = 3
    del graph.note
    assert not hasattr(graph, "note")


@pytest.mark.parametrize("batched", [False, True])
@pytest.mark.parametrize(
    "duplicate",
    [
        fsa.Fsa.clone,
        fsa.Fsa.detach,
        copy.deepcopy,
        lambda graph: pickle.loads(pickle.dumps(graph)),
        lambda graph: fsa.Fsa.from_dict(copy.deepcopy(graph.as_dict())),
        lambda graph: graph.invert().invert(),
    ],
)
def test_copies_are_equal_and_independent(graph, duplicate, batched):
    graph = fsa.create_fsa_vec([graph, fsa.Fsa.from_str("").to(graph.device), graph]) if batched else graph
    expected, twin = attributes(graph), duplicate(graph)
    assert attributes(twin) == expected
    for column in (twin.labels, twin.scores, twin.aux_labels, twin.words.values):
        column[0] = 77
    assert attributes(graph) == expected


def test_a_packed_batch_has_k2s_layout(device):
    batch = fsa.linear_fsa([[], [7]], device)
    batch.scores[1] = 1
    rows = [0, 1, -1, 0, 0, 1, 7, 0x3F800000, 1, 2, -1, 0]
    assert batch.as_dict()["arcs"].tolist() == [2, 0, 0, 2, 5, 0, 1, 3, *rows]


@pytest.mark.parametrize(
    ("arcs", "cause"),
    [
        ([[1, 2, -1, 0], [0, 1, 1, 0]], "order of source"),
        ([[0, -3, 1, 0], [0, 1, -1, 0]], "state -3"),
        ([[0, 1, -1, 0], [1, 0, 1, 0]], "leaves the final state"),
        ([[0, 1, -1, 0], [0, 1, 5, 0]], "label 5"),
        ([[0, 0, -1, 0]], "one state"),
        ([[0, 2**31 - 1, -1, 0]], "too many"),
        ([5, 0, 0], "header"),
        ([1, 0, 0, 2, 0, 1, 7, 1, -1, 0], "out of range"),
    ],
)
def test_invalid_arcs_are_refused(device, arcs, cause):
    with pytest.raises(ValueError, match=cause):
        fsa.Fsa(ints(arcs, device))


def test_batches_join_and_index_with_attributes_and_gradients(graph, device):
    other = fsa.linear_fst([4], [6]).to(device)
    other.words = graph.words[1:]
    graph.requires_grad_(True)
    batch = fsa.cat([fsa.create_fsa_vec([graph]), fsa.create_fsa_vec([other, graph])])
    chosen = fsa.index_fsa(batch, ints([1, -1, 2, 0], device))
    assert [member.shape[0] for member in chosen] == [2 + 1, 0, 3, 3]
    assert same(chosen[0], other)
    assert attributes(chosen[-1]) == attributes(graph)
    chosen.scores.sum().backward()
    assert graph.grad.tolist() == [2, 2, 2]
    with pytest.raises(AttributeError, match="input 0 lacks the attribute 'aux_labels'"):
        fsa.create_fsa_vec([fsa.linear_fsa([1], device), graph])
    with pytest.raises(ValueError, match="mixed devices"):
        fsa.create_fsa_vec([graph, graph.to("meta")])


def test_renaming_takes_the_symbols_along(graph):
    graph.aux_labels_sym = "table"
    graph.rename_tensor_attribute_("aux_labels", "outputs")
    assert (graph.outputs.tolist(), graph.outputs_sym, hasattr(graph, "aux_labels")) == ([8, 0, -1], "table", False)


def test_get_aux_labels_reads_plain_and_ragged_labels(graph, device):
    assert fsa.get_aux_labels(fsa.linear_fst([[1, 2], [], [3]], [[0, 5], [], [7]]).to(device)) == [[5], [], [7]]
    graph.aux_labels = graph.words
    graph.scores[0] = 9
    assert fsa.get_aux_labels(fsa.shortest_path(fsa.create_fsa_vec([graph]), True)) == [[1, 2, 3]]


def test_an_argument_of_the_wrong_type_is_named(graph):
    with pytest.raises(TypeError, match="arc_sort: fsa must be of type Fsa, not list"):
        fsa.arc_sort([graph])
    with pytest.raises(TypeError, match="b_fsas must be of type DenseFsaVec, not Fsa"):
        fsa.intersect_dense(graph, b_fsas=graph, output_beam=1)
    with pytest.raises(TypeError, match="input 1 must be an Fsa"):
        fsa.create_fsa_vec([graph, TEXT])


def test_a_batch_has_a_length_and_is_always_true(graph):
    assert (len(fsa.create_fsa_vec([graph] * 2)), bool(fsa.create_fsa_vec([])), bool(graph)) == (2, True, True)


def test_total_score_after_editing_one_score_in_place():
    """A score is overwritten between two evaluations of the same graph."""
    graph = fsa.linear_fsa([[1, 2]])
    assert graph.get_tot_scores(log_semiring=True).tolist() == [0]
    graph.scores[0] = 5
    assert graph.get_tot_scores().tolist() == [5]


def test_deepcopy_of_a_module_that_holds_a_graph():
    """Model averaging deep-copies the whole module, decoding graph included."""
    model = torch.nn.Linear(2, 2)
    model.graph = fsa.Fsa.from_str("0 1 3 8 -0.5\n1 2 -1 -1 -1\n2", acceptor=False)
    twin = copy.deepcopy(model)
    assert oracle.listing(twin.graph) == [((3,), -0.5 - 1)]
    assert twin.graph.aux_labels.tolist() == [8, -1]
    twin.graph.scores = torch.zeros(2)
    assert model.graph.scores.tolist() == [-0.5, -1]


def test_an_automaton_describes_itself():
    graphs = fsa.ctc_graph([[1], [2]]).requires_grad_()
    assert repr(graphs) == "<Fsa: a batch of 2, 8 states, 14 arcs, requires_grad; with aux_labels>"
    assert repr(fsa.linear_fsa([1])) == "<Fsa: 3 states, 2 arcs>"
    assert (graphs.num_states, graphs[0].num_states) == (8, 4)
    assert graphs.structure.state_splits.tolist() == [0, 4, 8]


def test_attributes_that_were_named_as_later_properties_still_work(tmp_path):
    graph = fsa.linear_fsa([1, 2])
    graph.num_states, graph.structure = "many", torch.tensor([7, 8, 9])
    fsa.save(graph, tmp_path / "graph")
    loaded = fsa.connect(fsa.load(tmp_path / "graph"))
    assert (loaded.num_states, loaded.structure.tolist()) == ("many", [7, 8, 9])
    del loaded.num_states
    assert loaded.num_states == 4
