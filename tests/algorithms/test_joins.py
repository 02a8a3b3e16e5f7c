"""Union, concatenation, closure and reversal with `epsilons=False`, against totals over every split of the frames."""

import math
import pickle
import warnings

import pytest
import torch
from torch.testing import assert_close

import fsa
from examples import from_text, random_frames, random_fsa


def members(seed, device, count=3):
    graphs = [random_fsa(seed + i, device, labels=range(3), cyclic=True, states=4, density=3) for i in range(count)]
    for graph in graphs:
        graph.scores = graph.scores.double().requires_grad_()
    return graphs


def chance(graph, frames):
    return fsa.dense_tot_scores(graph, [frames])[0].exp()


def check(joined, expected_chance, graphs, device):
    for length in range(5):
        frames = random_frames(length, length, 3, device=device).double().requires_grad_()
        results = chance(joined, frames), expected_chance(frames) + 0 * frames.sum()
        inputs = [frames, *(graph.scores for graph in graphs)]
        assert_close(
            *([x, *torch.autograd.grad(x, inputs, retain_graph=True, materialize_grads=True)] for x in results)
        )


@pytest.mark.parametrize("seed", range(0, 24, 3))
def test_union_concat_and_reverse(device, seed):
    graphs = members(seed, device)

    def in_turn(frames, parts=graphs):
        if len(parts) == 1:
            return chance(parts[0], frames)
        return sum(chance(parts[0], frames[:t]) * in_turn(frames[t:], parts[1:]) for t in range(len(frames) + 1))

    check(
        fsa.union(fsa.create_fsa_vec(graphs), epsilons=False),
        lambda x: sum(chance(g, x) for g in graphs),
        graphs,
        device,
    )
    check(fsa.concat(*graphs, epsilons=False), in_turn, graphs, device)
    check(fsa.reverse(graphs[0], epsilons=False), lambda x: chance(graphs[0], x.flip(0)), graphs, device)


@pytest.mark.parametrize("seed", range(8))
def test_closure(device, seed):
    (graph,) = members(seed, device, 1)
    if chance(graph, torch.zeros(0, 3, device=device)) > 0:
        with pytest.raises(ValueError, match="cannot repeat an empty path"):
            fsa.closure(graph, epsilons=False)
        return

    def repeated(x):
        return sum(chance(graph, x[:t]) * repeated(x[t:]) for t in range(1, len(x) + 1)) if len(x) else x.new_ones(())

    check(fsa.closure(graph, epsilons=False), repeated, [graph], device)


def test_a_batch_is_joined_member_by_member(device):
    first, second = fsa.ctc_graph([[1], []], device=device), fsa.ctc_graph([[2], [1, 2]], device=device)
    frames, both = random_frames(0, 2, 4, 3, device=device), fsa.concat(first, second, epsilons=False)
    alone = [fsa.concat(first[i], second[i], epsilons=False) for i in range(2)]
    assert_close(*(fsa.dense_tot_scores(each, frames, [4, 4]) for each in (both, fsa.create_fsa_vec(alone))))
    assert isinstance(both.aux_labels, torch.Tensor)


def test_a_loop_over_words_keeps_its_size_and_the_words_on_final_arcs(device):
    words = [from_text(f"0 1 {i % 7} 0; 1 2 {i // 7} 0; 2 3 -1 {i + 1}; 3", device, acceptor=False) for i in range(49)]
    loop = fsa.closure(fsa.union(fsa.create_fsa_vec(words), epsilons=False), epsilons=False)
    assert loop.num_arcs == 2 * 49 + 1
    frames = 9 * torch.eye(7, device=device)[[3, 0, 0, 2]]
    best = fsa.shortest_path(fsa.intersect_dense(loop, [frames], math.inf))
    assert fsa.get_aux_labels(best) == [[4, 15]]


def test_joining_epsilons_bring_a_warning_until_they_are_gone(device):
    frames, words = [torch.zeros(3, 3, device=device)], fsa.linear_fsa([[1], [2]], device)
    joined = [fsa.union(words), fsa.concat(words[0], words[1]), fsa.closure(words[0])]
    sent = pickle.loads(pickle.dumps(joined[0].to("cpu"))).to(device)
    for graph in (*joined, sent, fsa.create_fsa_vec([fsa.arc_sort(fsa.connect(joined[0]))]).clone()):
        with pytest.warns(UserWarning, match="epsilons=False"):
            fsa.dense_entropy(graph, frames)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        fsa.dense_tot_scores(fsa.remove_epsilon(joined[0]), frames)
        fsa.dense_tot_scores(fsa.compose(fsa.ctc_topo(2, device=device), joined[0]), frames)
