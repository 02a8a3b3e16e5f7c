import math

import pytest
import torch
from torch.testing import assert_close

import fsa
import transducer_oracle as oracle
from transducer_oracle import TYPES, assert_same_with_gradients, batch, joined, noise, within


def reference_starts(px, py, s_end, t_end, width, deprecated):
    """One utterance's, in plain Python. px and py are [frame][position], and zero in padding."""

    def held(t, s):
        return sum(py[t][s : s + width]) + (sum(px[t][s : s + width]) if deprecated else -px[t][s - 1] if s else 0)

    climb = width - 1 if len(px) > len(py) else 1
    starts = [max(range(len(py[0]) - width + 1), key=lambda s: held(t, s)) for t in range(t_end - 1)]
    starts += [max(s_end - width + 1, 0)] * (len(py) - len(starts))
    for t in reversed(range(len(py) - 1)):
        starts[t] = min(starts[t], starts[t + 1])
    for t in reversed(range(len(py) - 1)):
        starts[t] = max(starts[t], starts[t + 1] - climb)
    return [min(start, t * climb) for t, start in enumerate(starts)]


@pytest.mark.kernels
@pytest.mark.parametrize("deprecated", [False, True])
@pytest.mark.parametrize("rnnt_type", ["regular", "modified"])
@pytest.mark.parametrize("seed", range(3))
def test_ranges_are_the_best_windows_joined_up(device, seed, rnnt_type, deprecated):
    lm, am, symbols, boundary = batch(seed, device, [(12, 30), (9, 14), (1, 6)])
    _, (px, py) = fsa.rnnt_loss_simple(lm, am, symbols, 0, boundary, rnnt_type, return_grad=True)
    expected = [
        reference_starts(x.T.tolist(), y.T.tolist(), *box[2:], 3, deprecated)
        for x, y, box in zip(px, py, boundary.tolist())
    ]
    px[1, 9:] = py[1, 10:] = py[1, :, 14:] = math.nan
    ranges = (fsa.get_rnnt_prune_ranges_deprecated if deprecated else fsa.get_rnnt_prune_ranges)(px, py, boundary, 3)
    assert_close(ranges.cpu(), torch.tensor(expected)[:, :, None] + torch.arange(3))


@pytest.mark.parametrize(
    ("lengths", "asked", "width"), [((9, 2), 2, 6), ((4, 1), 2, 5), ((2, 5), 9, 3), ((0, 3), 2, 1)]
)
def test_the_width_is_changed_to_fit_and_leaves_a_path(device, lengths, asked, width):
    lm, am, symbols, boundary = batch(0, device, [lengths, (0, 0)])
    _, occupancies = fsa.rnnt_loss_simple(lm, am, symbols, 0, boundary, return_grad=True)
    with pytest.warns(UserWarning, match=f"s_range={asked} was"):
        ranges = fsa.get_rnnt_prune_ranges(*occupancies, boundary, asked)
    assert ranges.shape == (2, lengths[1], width)
    assert fsa.rnnt_loss_pruned(sum(fsa.do_rnnt_pruning(am, lm, ranges)), symbols, ranges, 0, boundary).isfinite()


@pytest.mark.kernels
@pytest.mark.parametrize("rnnt_type", TYPES)
def test_any_ranges_give_the_sum_over_the_paths_inside_them(device, rnnt_type):
    """Ranges that fall, that leave a gap, that miss the start, and that hold junk in padding."""
    lm, am, symbols, boundary = batch(1, device, [(4, 5)] * 4 + [(2, 3)])
    starts = torch.tensor([[0, 1, 0, 2, 2], [0, 2, 1, 2, 2], [0, 0, 0, 0, 0], [1, 1, 2, 2, 2], [0, 0, 0, 0, 0]])
    ranges = (starts[:, :, None] + torch.arange(3)).to(device)
    logits = within(joined(lm, am), ranges.clone())
    expected = oracle.losses(joined(lm, am).log_softmax(-1), symbols, 0, boundary, rnnt_type, ranges=ranges)
    ranges[4, 3:] = -77
    found = fsa.rnnt_loss_pruned(logits, symbols, ranges, 0, boundary, rnnt_type, reduction="none")
    assert_same_with_gradients(found, expected, (lm, am))
    assert not torch.autograd.grad(found.sum(), logits)[0][2:4].any()


def test_pruning_fetches_the_rows_in_the_ranges(device):
    am, lm = noise(0, 2, 3, 4, device=device), noise(1, 2, 5, 6, device=device)
    ranges = torch.tensor([[[0, 1], [1, 2], [3, 4]], [[0, 1], [0, 1], [2, 3]]], device=device)
    am_pruned, lm_pruned = fsa.do_rnnt_pruning(am, lm, ranges)
    assert_same_with_gradients(am_pruned, torch.stack([am, am], 2), am)
    assert_same_with_gradients(lm_pruned, torch.stack([rows[index] for rows, index in zip(lm, ranges)]), lm)


def test_bad_ranges_are_named(device):
    lm, am, symbols, _ = batch(0, device, [(2, 2)])
    for rows in ([[0, 1], [2, 3]], [[0, 1], [0, 2]], [[0, 1], [-1, 0]]):
        with pytest.raises(ValueError, match=r"ranges\[0, 1\] is"):
            fsa.rnnt_loss_pruned(joined(lm[:, :2], am), symbols, torch.tensor([rows]), 0)
    with pytest.raises(IndexError, match=r"ranges\[0, 1, 1\] is 3"):
        fsa.do_rnnt_pruning(am, lm, torch.tensor([[[0, 1], [2, 3]]]))
    with pytest.raises(ValueError, match="s_range must be at least 1"):
        fsa.get_rnnt_prune_ranges(*fsa.get_rnnt_logprobs(lm, am, symbols, 0), None, 0)


@pytest.mark.parametrize("rnnt_type", TYPES)
def test_the_recipe_equals_its_four_calls_and_keeps_padding_from_the_joiner(device, rnnt_type):
    lm, am, symbols, boundary = batch(2, device, [(6, 9), (3, 5)])
    decoder, encoder, weight = (noise(3, *shape, device=device) for shape in [(2, 7, 4), (2, 9, 4), (4, 5)])
    inputs, options = (lm, am, decoder, encoder, weight), {"rnnt_type": rnnt_type, "delay_penalty": 0.1}

    def joiner(am_pruned, lm_pruned):
        return (am_pruned + 2 * lm_pruned).tanh() @ weight

    simple, occupancies = fsa.rnnt_loss_smoothed(lm, am, symbols, 0, 0.25, 0.0, boundary, return_grad=True, **options)
    ranges = fsa.get_rnnt_prune_ranges(*occupancies, boundary, 3)
    logits = joiner(*fsa.do_rnnt_pruning(encoder, decoder, ranges))
    pruned = fsa.rnnt_loss_pruned(logits, symbols, ranges, 0, boundary, **options)
    decoder.data[1, 4:] = encoder.data[1, 5:] = math.nan
    found = fsa.pruned_transducer_loss(
        lm, am, symbols, [6, 3], [9, 5], joiner, joiner_lm=decoder, joiner_am=encoder, s_range=3, **options
    )
    assert_same_with_gradients(torch.stack([found.simple, found.pruned]), torch.stack([simple, pruned]), inputs)
    with pytest.raises(ValueError, match=r"frame_lengths\[0\] is 10"):
        fsa.pruned_transducer_loss(lm, am, symbols, [6, 3], [10, 5], torch.add)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64], ids=str)
def test_the_lattice_has_the_arcs_of_the_band(device, dtype):
    starts, frames, symbols = [[0, 0, 1, 3], [0, 0, 0, 0], [0, 2, 9, 9]], [4, 0, 2], [[1, 2, 3, 1, 2], [9] * 5, [3] * 5]
    ranges = (torch.tensor(starts)[:, :, None] + torch.arange(3)).int().to(device)
    logits = noise(0, 3, 4, 3, 4, device=device, dtype=dtype)
    expected = []
    for b, count in enumerate(frames):
        for state in range(3 * count):
            t, j = divmod(state, 3)
            row, s = (12 * b + state) * 4, starts[b][t] + j
            if j < 2:
                expected.append([state, state + 1, symbols[b][s], row + symbols[b][s]])
            if t + 1 < count and s >= starts[b][t + 1]:
                expected.append([state, 3 * (t + 1) + s - starts[b][t + 1], 0, row])
        expected += [[3 * count - 1, 3 * count, -1, -1]] if count else []
    arcs, arc_map = fsa.pruned_ranges_to_lattice(ranges, torch.tensor(frames).int(), torch.tensor(symbols), logits)
    lattices = fsa.Fsa(arcs)
    assert torch.cat([arcs.values()[:, :3], arc_map[:, None]], 1).tolist() == expected
    assert arcs.row_splits(1).tolist() == [0, 13, 13, 20]
    assert_close(lattices.scores, logits.flatten()[arc_map].masked_fill(arc_map < 0, 0).float())


def test_the_lattices_total_is_the_pruned_loss_but_for_the_last_blank(device):
    lm, am, symbols, boundary = batch(4, device, [(5, 7), (3, 4)])
    _, occupancies = fsa.rnnt_loss_simple(lm, am, symbols, 0, boundary, return_grad=True)
    ranges = fsa.get_rnnt_prune_ranges(*occupancies, boundary, 3)
    log_probs = within(joined(lm, am), ranges).log_softmax(-1)
    arcs, _ = fsa.pruned_ranges_to_lattice(ranges, boundary[:, 3], symbols, log_probs)
    totals = fsa.Fsa(arcs).get_tot_scores(True, True) + log_probs[[0, 1], [6, 3], 2, 0]
    losses = fsa.rnnt_loss_pruned(log_probs, symbols, ranges, 0, boundary, reduction="none")
    assert_close(totals, -losses, rtol=0, atol=1e-5)
