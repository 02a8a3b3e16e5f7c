"""arc_sort, top_sort and connect."""

import pytest

import fsa
import oracle
from examples import numbered, random_fsa

pytestmark = pytest.mark.kernels
seeds = pytest.mark.parametrize("seed", range(0, 30, 10))


@seeds
def test_arc_sort_is_a_stable_sort_by_unsigned_label_then_destination(device, seed):
    graphs = [
        numbered(random_fsa(seed + i, device, density=5 * i, labels=(0, 1, 2**31 - 1), cyclic=True)) for i in range(10)
    ]
    batch = fsa.create_fsa_vec(graphs)
    result, arc_map = fsa.arc_sort(batch, ret_arc_map=True)
    for i, graph in enumerate(graphs):
        expected = sorted(
            enumerate(oracle.arcs_of(graph), 1), key=lambda arc: (arc[1][0], arc[1][2] % 2**32, arc[1][1])
        )
        assert list(zip(result[i].number.tolist(), oracle.arcs_of(result[i]))) == expected
    assert batch.number[arc_map].tolist() == result.number.tolist()
    assert fsa.arc_sort(result) is result


@seeds
def test_top_sort_keeps_every_path_and_points_arcs_forward(device, seed):
    graphs = [numbered(random_fsa(seed + i, device, states=9)) for i in range(10)]
    result = fsa.top_sort(fsa.create_fsa_vec(graphs))
    for i, graph in enumerate(graphs):
        assert all(source < dest for source, dest, *_ in oracle.arcs_of(result[i]))
        assert oracle.listing(result[i], "number") == oracle.listing(graph, "number")
        assert result[i].shape == graph.shape


def test_top_sort_keeps_self_loops_and_the_start_first(device):
    result = fsa.top_sort(fsa.Fsa.from_str("0 2 1\n1 0 9\n2 2 2\n2 3 -1\n3").to(device))
    assert fsa.to_str(result) == "0 1 1 0\n1 1 2 0\n1 2 -1 0\n2\n"


def test_top_sort_names_a_cycle_through_the_start(device):
    with pytest.raises(ValueError, match="cycle 0 -> 1 -> 0"):
        fsa.top_sort(fsa.Fsa.from_str("0 1 1\n1 0 2\n1 2 -1\n2").to(device))


@seeds
def test_connect_keeps_exactly_the_arcs_on_a_path(device, seed):
    graphs = [numbered(random_fsa(seed + i, device, states=8, density=1.7, cyclic=True)) for i in range(10)]
    result = fsa.connect(fsa.create_fsa_vec(graphs))
    for i, graph in enumerate(graphs):
        arcs, reached, leads_on = oracle.arcs_of(graph), {0}, {graph.shape[0] - 1}
        for _ in arcs:
            reached |= {dest for source, dest, *_ in arcs if source in reached}
            leads_on |= {source for source, dest, *_ in arcs if dest in leads_on}
        kept = sorted(reached & leads_on)
        expected = [(kept.index(s), kept.index(d), *rest) for s, d, *rest in arcs if s in kept and d in kept]
        assert (result[i].shape[0], oracle.arcs_of(result[i])) == (len(kept), expected)
    assert fsa.connect(result) is result
