"""Losses inside `torch.compile(fullgraph=True)`, against the same calls outside it."""

import pytest
import torch
from torch.testing import assert_close

import fsa
import ragged
from examples import ints, random_frames

pytestmark = pytest.mark.real_gpu("torch.compile sees through pretended tensors")


def losses_over_frames(device):
    graphs, topology = fsa.ctc_graph([[1, 2], [3, 3], [2]], device=device), fsa.ctc_topo(3, device=device)
    learned, segments = fsa.FsaModule(topology), ints([[2, 1, 4], [0, 0, 5], [2, 0, 3]])
    choice, divisors = ints([1, 1, 0], device), ints([2, 2, 1], device)

    def losses(x, lengths):
        x = x.log_softmax(-1)
        return [
            fsa.ctc_loss(graphs, (x, lengths)),
            fsa.ctc_loss(graphs, x, delay_penalty=0.1, reduction="mean", target_lengths=divisors, lengths=lengths),
            fsa.CtcLoss(reduction="none")(graphs, fsa.DenseFsaVec(x, segments)),
            fsa.mmi_loss(graphs, topology, x.bfloat16(), lengths, reduction="none"),
            fsa.dense_tot_scores(graphs, ragged.from_padded(x, lengths), log_semiring=False),
            fsa.dense_tot_scores(graphs, [x[0, :4], x[1]], a_to_b_map=choice),
            learned(x, [5, 4, 3]),
        ]

    return losses, [learned.scores]


def transducer_losses(device):
    symbols, lm = ints([[1, 2], [3, 3], [2, 0]], device), random_frames(1, 3, 3, 4, device=device).requires_grad_()
    counts = ints([2, 2, 1], device)

    def losses(am, lengths):
        boundary = torch.stack([0 * counts, 0 * counts, counts, lengths], 1)
        simple, occupancies = fsa.rnnt_loss_smoothed(lm, am, symbols, 0, boundary=boundary, return_grad=True)
        ranges = fsa.get_rnnt_prune_ranges(*occupancies, boundary, 2)
        return [
            simple,
            fsa.rnnt_loss_pruned(torch.add(*fsa.do_rnnt_pruning(am, lm, ranges)), symbols, ranges, 0, boundary),
            fsa.rnnt_loss_simple(lm, am, symbols, 0, rnnt_type="modified", reduction="none"),
            fsa.rnnt_loss(am[:, :, None] * lm[:, None], symbols, 0, boundary, delay_penalty=0.1, reduction="none"),
            *fsa.pruned_transducer_loss(lm, am, symbols, [2, 2, 1], lengths, torch.mul, s_range=2),
        ]

    return losses, [lm]


@pytest.mark.parametrize("kind", [losses_over_frames, transducer_losses])
def test_values_and_gradients_are_the_same_and_new_lengths_compile_nothing(device, kind):
    losses, parameters = kind(device)
    compiled = torch.compile(losses, fullgraph=True, backend="aot_eager")

    def results(function, x, lengths):
        found = function(x, lengths)
        weighted = torch.cat([each.flatten().float() for each in found])
        weights = torch.linspace(1, -2, len(weighted), device=device)
        return [*found, *torch.autograd.grad(weighted, [x, *parameters], weights)]

    for seed, lengths in enumerate(([5, 4, 3], [3, 5, 2])):
        inputs = random_frames(seed, 3, 5, 4, device=device).requires_grad_(), ints(lengths, device)
        with torch.compiler.set_stance("fail_on_recompile" if seed else "default"):
            assert_close(results(compiled, *inputs), results(losses, *inputs), rtol=0.01, atol=1e-4)


def test_a_length_on_the_host_is_still_refused():
    graphs = fsa.ctc_graph([[1]])
    loss = torch.compile(lambda x, lengths: fsa.ctc_loss(graphs, (x, lengths)), fullgraph=True, backend="aot_eager")
    with pytest.raises(ValueError, match=r"lengths\[0\] is 4"):
        loss(torch.zeros(1, 3, 2), ints([4]))
