"""What the beam search keeps when states tie or wait, and what a batch costs it."""

import math
import sys

import pytest
import torch
from torch.profiler import ProfilerActivity, profile

import fsa
import oracle
from examples import dense, host_threads, numbered, random_frames, random_fsa, same
from fsa.search.beam import BeamSearch
from fsa.search.utterances import Utterances
from gpu_sim import counting
from pretended_gpu import pretended_gpu


def lexicon(first_scores, device):
    """Not determinized: every word begins with the label 1, and then may wait. Only the last goes on with 3."""
    n = len(first_scores)
    arcs = [f"0 {i} 1 {score}" for i, score in enumerate(first_scores, 1)]
    arcs += [f"{i} {i} 0 0\n{i} {n + 1} {3 if i == n else 2} 0" for i in range(1, n + 1)]
    arcs += [f"{n + 1} {n + 1} 0 0", f"{n + 1} {n + 2} -1 0", f"{n + 2}"]
    return numbered(fsa.Fsa.from_str("\n".join(arcs)).to(device))


def said(labels, device):
    return dense((20 * torch.eye(4, device=device)[labels]).log_softmax(-1)[None], [len(labels)])


@pytest.mark.parametrize("wait", [0, 70])
def test_words_that_tie_on_their_first_token_outlive_max_active(device, wait):
    frames = said([1, *[0] * wait, 3, *[0] * 10], device)
    lattice = fsa.intersect_dense_pruned(lexicon([0] * 2000, device), frames, 30, 8, 30, 1000)
    assert lattice.get_tot_scores(True, False).item() == pytest.approx(0, abs=1e-3)


def test_words_that_nearly_tie_outlive_max_active_for_a_few_frames(device):
    graph = lexicon([-i / 512 for i in range(2000)], device)
    lattice = fsa.intersect_dense_pruned(graph, said([1, 0, 0, 3, *[0] * 10], device), 30, 8, 30, 100)
    assert lattice.get_tot_scores(True, False).item() == pytest.approx(-1999 / 512, abs=1e-3)


def test_ties_have_a_ceiling(device):
    frames = said([1, *[0] * 8, 2, 0], device)
    lattice = fsa.intersect_dense_pruned(lexicon([0] * 2000, device), frames, 10, 8, 0, 3, frame_idx_name="frame")
    assert lattice.number[lattice.frame == 0].tolist() == list(range(1, 64 * 3 + 1))


@pytest.mark.parametrize("spacing", [1 / 128, 1 / 16])
def test_a_pause_thins_the_states_that_wait(device, spacing):
    graph, log_probs = lexicon([-i * spacing for i in range(600)], device), torch.full((75, 4), -math.inf)
    log_probs[0, 1] = log_probs[1:70, 0] = log_probs[70, 2:] = log_probs[71:, 0] = 0
    lattice = fsa.intersect_dense_pruned(graph, dense(log_probs[None].to(device), [75]), 50, 99, 0, 1000, None, "frame")
    found = set(zip(lattice.frame.tolist(), (lattice.number - 1).tolist()))
    assert found == oracle.searched_arcs(graph, log_probs.tolist(), 50, 0, 1000)
    assert (lattice.frame == 0).sum() == 256


@pytest.mark.parametrize("seed", range(3))
def test_no_path_within_the_output_beam_is_lost_over_many_prunings(device, seed):
    graph = numbered(random_fsa(seed, device, states=40, density=6, labels=(0, 1, 2), cyclic=True))
    log_probs = random_frames(seed, 90, 3, device=device)
    lattice = fsa.intersect_dense_pruned(graph, dense(log_probs[None], [90]), 99, 3, 0, 1000, None, "frame")
    expected = oracle.arcs_within_beam(graph, log_probs.tolist(), 3)
    assert set(zip(lattice.frame.tolist(), (lattice.number - 1).tolist())) == expected
    assert len(expected) > 200


@pytest.mark.parametrize("min_active", [0, 2])
@pytest.mark.parametrize("seed", range(3))
def test_no_path_that_stays_within_the_search_beam_is_lost(device, seed, min_active):
    graph, log_probs = numbered(fsa.ctc_topo(3, device=device)), random_frames(seed, 6, 4, device=device)
    graph.scores = random_frames(seed + 10, graph.num_arcs, device=device) / 4
    paths = torch.tensor([path for path, _ in oracle.dense_paths(graph, log_probs.tolist())], device=device)
    acoustic = torch.nn.functional.pad(log_probs, (0, 1, 0, 1))[torch.arange(7), graph.labels[paths].long()]
    so_far = (graph.scores[paths] + acoustic).cumsum(1)  # [path][frame]
    behind = so_far.amax(0) - so_far
    within = paths[(behind.amax(1) <= 2) & (behind[:, -1] <= 1.5)].tolist()
    lattice = fsa.intersect_dense_pruned(graph, dense(log_probs[None], [6]), 2, 1.5, min_active, 4, None, "frame")
    found = set(zip(lattice.frame.tolist(), (lattice.number - 1).tolist()))
    assert found >= {arc for path in within for arc in enumerate(path)}
    assert len(within) > 3


def many_states():
    """A search of it may hold 10,000 states, but this one holds few."""
    arcs = "0 0 0 0\n0 0 1 -1\n0 1 2 -1\n0 20000 -1 0\n1 0 0 0\n1 1 2 0\n20000"
    return fsa.Fsa.from_str(arcs)


def canonical(graph, frames):
    batch = Utterances(graph, frames)
    search = BeamSearch(graph, 20, 2, 30, 10_000, True)
    return search.finished(batch).in_order()


def test_calls_launches_and_waits_do_not_grow_with_the_batch():
    def costs_of(count, graph):
        frames, calls = dense(random_frames(0, count, 100, 3, device=graph.device), [100] * count), []
        with counting() as costs:
            sys.setprofile(lambda frame, *_: calls.append(frame.f_code.co_filename))
            canonical(graph, frames)
            sys.setprofile(None)
        return costs.totals(), sum(name.startswith(fsa.__path__[0]) for name in calls)

    with pretended_gpu() as device:
        graph = fsa.ctc_topo(2, device=device)
        costs_of(1, graph)  # The graph's properties are found once.
        assert costs_of(2, graph) == costs_of(50, graph) == costs_of(120, graph)


@pytest.mark.parametrize("on_gpu", [False, True])
def test_many_short_utterances_take_little_memory(monkeypatch, on_gpu):
    if on_gpu:  # There, every team that is launched may run at once.
        monkeypatch.setattr("fsa.search.beam.lanes_for", lambda teams, _: teams)
    graph, frames = many_states(), dense(random_frames(0, 10_000, 3, 3), [3] * 10_000)
    with host_threads(2), profile(activities=[ProfilerActivity.CPU], profile_memory=True) as found:
        canonical(graph, frames)
    allocated = sum(max(event.self_cpu_memory_usage, 0) for event in found.events())
    assert 1e6 < allocated < (300e6 if on_gpu else 100e6)


@pytest.mark.parametrize("lanes", [1, 3])
def test_lanes_that_take_turns_and_run_out_of_room_give_the_same_lattices(device, monkeypatch, request, lanes):
    graph = numbered(random_fsa(1, device, states=60, density=5, labels=(0, 1, 2), cyclic=True))
    frames = dense(random_frames(2, 7, 30, 3, device=device), [30, 2, 11, 0, 25, 30, 7])
    expected = fsa.intersect_dense_pruned(graph, frames, 9, 9, 5, 50, allow_partial=True)
    request.getfixturevalue("least_room")
    monkeypatch.setattr("fsa.search.beam.MAX_LANES", lanes)
    assert same(fsa.intersect_dense_pruned(graph, frames, 9, 9, 5, 50, allow_partial=True), expected)
