"""One run of every kernel, on rows longer than a GPU's team, against the host build. Short enough for a sanitizer."""

import pytest
import torch

import builds
import fsa
from examples import dense, random_frames, random_fsa
from fsa.search.stream import SearchStream
from ragged import _native
from ragged.launch import launcher
from ragged.ops import sort

pytestmark = pytest.mark.kernels


def automata(device):
    graph = random_fsa(0, device, states=40, density=20, labels=range(5), cyclic=True)
    hub = fsa.Fsa.from_str("".join(f"0 {i % 2} {i * 7 % 5} {-i / 64}\n" for i in range(600)) + "1 0 1\n1 2 -1\n2")
    graphs = fsa.arc_sort(fsa.create_fsa_vec([graph, hub.to(device)]))
    log_probs = random_frames(0, 2, 22, 5, device=device).requires_grad_()
    pruned = fsa.intersect_dense_pruned(graphs, dense(log_probs, [22, 3]), 3.0, 2.0, 4, 12)
    exact = fsa.intersect_dense(graphs, dense(log_probs, [3, 2]), 100.0)
    pairs = fsa.top_sort(fsa.connect(fsa.intersect(exact, fsa.linear_fsa([[1, 2, 0], [2, 0]], device), False)))
    results = [lattice.arcs_as_tensor() for lattice in (pruned, exact, pairs, fsa.shortest_path(exact))]
    results.append(fsa.random_paths(exact, True, 5).values)
    for log_semiring in (False, True):
        loss = exact.get_arc_post(True, log_semiring).exp().sum() + pruned.get_tot_scores(True, log_semiring).sum()
        results += [loss, *torch.autograd.grad(loss, log_probs, retain_graph=True)]
        totals = fsa.dense_tot_scores(graphs, (log_probs, [4, 3]), log_semiring=log_semiring)
        results += [totals, *torch.autograd.grad(totals.sum(), log_probs)]
    stream = SearchStream(graph, 3.0, 2.0, 4, 12)
    stream.feed(log_probs[0])
    return [*results, *stream.partial(), stream.finish().arcs_as_tensor()]


def ragged_tensors(device):
    splits = torch.tensor([0, 0, 3, 5000, 5001, 5100], device=device)
    rows = fsa.RaggedTensor(fsa.ragged.create_ragged_shape2(splits), random_frames(1, 5100, device=device))
    results = [rows.sum(), rows.logsumexp(), rows.argmax(), rows.min(), rows.cumsum().values, rows.softmax().values]
    return [
        *results,
        rows[[2, 4, 0]].values,
        rows.sort().indices.values,
        rows.with_values(rows.values[:, None] * splits).mean(),
    ]


def transducers(device):
    lm, am = (30 * random_frames(2, 1, rows, 300, device=device).requires_grad_() for rows in (4, 70))
    symbols = torch.tensor([[7, 299, 7]], device=device)
    losses = fsa.pruned_transducer_loss(lm, am, symbols, [3], [70], lambda a, b: fsa.swoosh_r(a + b), s_range=2)
    found = fsa.transducer_search(
        lambda frame, _, contexts: am[0, frame + contexts[:, -1] % 9] / 9, [4, 2], 300, device=device
    )
    return [*losses, *torch.autograd.grad(sum(losses), (lm, am)), found.arcs_as_tensor()]


def alignments(device):
    return [fsa.align(random_frames(3, 1, 400, 5, device=device), [400], [[1, 2, 3, 4] * 75])[0].labels]


def tour(device):
    parts = automata, ragged_tensors, transducers, alignments
    return [result.detach().cpu() for part in parts for result in part(device)]


def test_every_kernel_agrees_with_the_host_build(device, monkeypatch):
    ran, packer = set(), launcher.packer
    monkeypatch.setattr(launcher, "packer", lambda kernel: ran.add(kernel.partition("<")[0]) or packer(kernel))
    monkeypatch.setitem(sort.LONGEST_RUN, device.type, 2000)
    found = tour(device)
    assert ran == {kernel.partition("<")[0] for kernel in _native.host_kernels()}
    with builds.host():
        torch.testing.assert_close(found, tour(torch.device("cpu")), rtol=1e-5, atol=1e-4)
