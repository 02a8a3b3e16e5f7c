"""Lattices over frames on a GPU: states of every degree, levels that need no search, and launches and waits."""

import math

import pytest
import torch
from torch.testing import assert_close

import fsa
from examples import dense, random_frames, random_fsa, same
from fsa.algorithms import path_scores
from fsa.algorithms.levels import levels_of
from fsa.core.structure import Structure
from gpu_sim import counting
from pretended_gpu import pretended_gpu

pytestmark = pytest.mark.kernels
STATES, CLASSES, FRAMES = 520, 5, 3
# Either side of where a worker hands over to a warp, and a warp to a team of 64, 256 or 512.
# States 0 and 512 fall to the same worker of any team.
DEGREES = {0: 2049, 1: 64, 2: 65, 3: 256, 30: 257, 31: 1024, 40: 1025, 41: 2048, 42: 0, 512: 2100}


def hubs():
    """Sources, destinations and labels. State 7 is entered by a quarter of the arcs."""
    sources = torch.arange(STATES).repeat_interleave(torch.tensor([DEGREES.get(i, i % 6) for i in range(STATES)]))
    arcs = torch.arange(len(sources))
    return sources, torch.where(arcs % 4 == 0, 7, arcs // 4 * 3 % STATES), arcs % CLASSES


@pytest.mark.parametrize("log_semiring", [False, True])
@pytest.mark.parametrize(("least_for_wide", "width"), [(1, "WideTeam"), (10**6, "PlainTeam")])
def test_totals_and_gradients_are_right_for_states_of_every_degree(
    device, least_for_wide, width, log_semiring, monkeypatch
):
    monkeypatch.setattr(path_scores, "_LEAST_STATES_FOR_WIDE_TEAMS", least_for_wide)
    sources, dests, labels = hubs()
    generator = torch.Generator().manual_seed(0)
    scores, frames = (torch.randn(size, generator=generator) for size in (len(sources), (1, FRAMES, CLASSES)))
    leaves = scores.requires_grad_(), frames.requires_grad_()
    total_of = torch.logsumexp if log_semiring else torch.amax
    forward = torch.full((STATES,), -1e4).index_fill(0, torch.tensor(0), 0)
    for frame in frames[0]:
        arrivals = forward[sources] + scores + frame[labels]
        forward = torch.stack([total_of(arrivals[dests == state], 0) for state in range(STATES)])
    expected = total_of(forward, 0)

    columns = (each.to(device) for each in (sources, dests, labels, scores))
    graph = fsa.Fsa.from_arcs(*columns, final_states=range(STATES))
    with counting(torch_kernels=False) as costs:
        (found,) = fsa.intersect_dense(graph, list(frames.to(device)), 1000).get_tot_scores(False, log_semiring).cpu()

    assert_close(found, expected)
    assert_close(torch.autograd.grad(found, leaves), torch.autograd.grad(expected, leaves), check_device=False)
    assert all(width in kernel for kernel in costs.launches if kernel.startswith("PathScores"))


@pytest.mark.parametrize("beam", [1, 4])
def test_a_pruned_lattice_of_hubs_is_the_same_on_every_device(device, beam):
    sources, dests, labels = hubs()
    graph = fsa.Fsa.from_arcs(sources, dests, labels, random_frames(0, len(sources)), final_states=range(STATES))
    frames = random_frames(1, 2, FRAMES, CLASSES)
    expected = fsa.intersect_dense_pruned(graph, dense(frames, [FRAMES, 1]), math.inf, beam, 0, 10**6)
    assert same(fsa.intersect_dense(graph.to(device), dense(frames.to(device), [FRAMES, 1]), beam), expected)


@pytest.mark.parametrize(
    "intersect",
    [
        lambda *inputs: fsa.intersect_dense(*inputs, 2),
        lambda *inputs: fsa.intersect_dense_pruned(*inputs, 3, 2, 1, 4),
        lambda *inputs: fsa.intersect_dense_pruned(*inputs, 3, 2, 1, 4, allow_partial=True),
    ],
    ids=["exact", "pruned", "partial"],
)
def test_the_layers_of_a_lattice_are_the_levels_that_a_search_finds(device, intersect):
    graphs = [random_fsa(seed, device, states=6, density=3, labels=range(3), cyclic=True) for seed in range(12)]
    frames = dense(random_frames(0, 12, 25, 3, device=device), [25, 0, 1, 7] * 3)
    known = intersect(fsa.create_fsa_vec(graphs), frames)._structure
    found, expected = (levels_of(each, "a test") for each in (known, Structure(known.shape, known.dests)))
    assert found.num_levels.tolist() == expected.num_levels.tolist()
    assert {0, 27} <= set(found.num_levels.tolist())
    assert found.level_of.tolist() == expected.level_of.tolist()
    assert not found.cycles.any()
    splits = known.state_splits.tolist()
    for begin, end, count in zip(splits, splits[1:], found.num_levels.tolist()):
        assert found.level_ends[begin : begin + count].tolist() == expected.level_ends[begin : begin + count].tolist()
        assert found.order[begin:end].tolist() == list(range(end - begin))


@pytest.mark.parametrize("batch", [1, 4])
def test_a_lattice_its_total_and_its_gradient_wait_once(batch):
    with pretended_gpu() as device:
        graph = fsa.ctc_topo(CLASSES - 1, device=device)
        frames = random_frames(0, batch, 10 * batch, CLASSES, device=device).requires_grad_()
        for _ in range(2):  # The graph's properties are found once.
            with counting() as costs:
                fsa.intersect_dense(graph, (frames, [10 * batch] * batch), 10).get_tot_scores(
                    True, True
                ).sum().backward()
    launches, torch_kernels, waits = costs.totals()
    assert "FindLevels" not in costs.launches
    assert (launches <= 14, torch_kernels <= 40, waits) == (True, True, 1), costs
