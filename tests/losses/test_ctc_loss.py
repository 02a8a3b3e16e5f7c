import itertools
import math

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import fsa
from examples import dense, ints


def noise(seed, *shape, device="cpu"):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed)).to(device)


def random_tokens(seed, count, num_classes):
    return torch.randint(1, num_classes, (count,), generator=torch.Generator().manual_seed(seed)).tolist()


def torch_ctc(log_probs, lengths, transcripts, reduction="none", **options):
    flat = torch.tensor([token for row in transcripts for token in row], dtype=torch.int64, device=log_probs.device)
    sizes = [len(row) for row in transcripts]
    return torch.nn.functional.ctc_loss(log_probs.transpose(0, 1), flat, lengths, sizes, reduction=reduction, **options)


def check_against_torch(logits, lengths, transcripts, blank=0):
    """Ours in float32 against torch's in float64. Torch's gradient is right only through the softmax."""
    logits, graphs = logits.requires_grad_(), fsa.ctc_graph(transcripts, device=logits.device, blank=blank)
    found = fsa.ctc_loss(graphs, (logits.log_softmax(-1), lengths), reduction="none")
    expected = torch_ctc(logits.double().log_softmax(-1), lengths, transcripts, blank=blank).float()
    assert_close(found, expected, rtol=1e-6, atol=1e-4)
    assert_close(*(torch.autograd.grad(losses.sum(), logits) for losses in (found, expected)), rtol=0, atol=5e-5)


@pytest.mark.parametrize("blank", [0, 2, 4])
def test_a_batch_in_any_order_of_length_equals_torch(device, blank):
    transcripts = [[(token + blank) % 5 for token in row] for row in ([3], [1, 2, 1, 1], [], [4, 4, 3, 1])]
    check_against_torch(noise(0, 4, 9, 5, device=device), [4, 9, 2, 7], transcripts, blank)


@pytest.mark.parametrize("margin", [10, 40])
def test_blank_heavy_output_equals_torch(device, margin):
    logits = noise(1, 2, 400, 30, device=device)
    logits[..., 0] += margin
    check_against_torch(logits, [400, 310], [random_tokens(1, 150, 30), random_tokens(2, 100, 30)])


def test_five_thousand_frames_equal_torch(device):
    check_against_torch(3 * noise(2, 1, 5000, 20, device=device), [5000], [random_tokens(3, 600, 20)])


@pytest.mark.parametrize("extra", ["", " these eight extra words were never actually spoken"])
def test_real_speech_equals_torch(device, speech, extra):
    tokens, emissions = fsa.SymbolTable.from_file(speech / "tokens.txt"), np.load(speech / "emissions.npz")
    lines = [line.split(" ", 1) for line in (speech / "text").read_text().splitlines()]
    lines = [(name, text + extra) for name, text in lines if len(emissions[name]) > 2 * len(text + extra)][:6]
    assert lines
    frames = [torch.from_numpy(emissions[name]).float() for name, _ in lines]
    transcripts = [[tokens[letter] for letter in text.replace(" ", "|") + "|"] for _, text in lines]
    logits = torch.nn.utils.rnn.pad_sequence(frames, batch_first=True).to(device)
    check_against_torch(logits, [len(rows) for rows in frames], transcripts)


def test_a_label_beyond_the_networks_outputs_is_refused(device):
    with pytest.raises(ValueError, match=r"label 4.*4 classes"):
        fsa.ctc_loss(fsa.ctc_graph([[1, 4]], device=device), dense(noise(1, 1, 5, 4, device=device), [5]))


def test_the_mean_with_a_silent_utterance_equals_torch(device):
    log_probs, transcripts = noise(2, 2, 6, 4, device=device).log_softmax(-1), [[1, 2], []]
    module = fsa.CtcLoss(1000, "mean")
    found = module(fsa.ctc_graph(transcripts, device=device), dense(log_probs, [6, 4]), target_lengths=ints([2, 0]))
    assert_close(found, torch_ctc(log_probs, [6, 4], transcripts, "mean"))


def test_options_are_as_lenient_as_k2s(device):
    graphs, frames = fsa.ctc_graph([[1], [2]], device=device), (noise(2, 2, 6, 4, device=device), [6, 4])
    expected = fsa.ctc_loss(graphs, frames) / 3
    for lengths in (torch.tensor([1.5, 1.5]), torch.tensor([1.5]), 1.5):
        assert_close(fsa.ctc_loss(graphs, frames, 10, -1.0, "mean", target_lengths=lengths), expected)


def ctc(graphs, frames, **options):
    return fsa.ctc_loss(graphs, frames, **options)


def mmi(graphs, frames, **options):
    """With log-probabilities that sum to 1, this denominator is 1, so that the loss is CTC."""
    return fsa.mmi_loss(graphs, fsa.ctc_topo(3, device=graphs.device), frames, **options)


@pytest.mark.parametrize("loss", [ctc, mmi])
@pytest.mark.parametrize("zero_infinity", [False, True])
def test_an_utterance_with_no_path_spares_its_batch(device, loss, zero_infinity):
    logits = noise(3, 2, 6, 4, device=device).requires_grad_()
    graphs, log_probs = fsa.ctc_graph([[1, 2], [3, 3, 3]], device=device), logits.log_softmax(-1)
    losses = loss(graphs, dense(log_probs, [6, 4]), reduction="none", zero_infinity=zero_infinity)
    expected = torch_ctc(logits[:1].log_softmax(-1), [6], [[1, 2]], "sum")
    assert losses.tolist() == pytest.approx([expected.item(), 0 if zero_infinity else math.inf], abs=1e-5)
    found, before_softmax = torch.autograd.grad(losses.sum(), [logits, log_probs])
    assert_close(found, torch.autograd.grad(expected, logits)[0])
    assert not before_softmax[1].any()


@pytest.mark.parametrize("loss", [ctc, mmi])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_every_form_and_dtype_gives_the_same_loss_under_autocast(device, loss, dtype):
    log_probs = noise(4, 6, 2, 4, device=device).log_softmax(-1).to(dtype).transpose(0, 1).requires_grad_()
    graphs, lengths = fsa.ctc_graph([[2, 1], [3]], device=device), [4, 6]
    expected = loss(graphs, dense(log_probs.double(), lengths))
    shape = fsa.RaggedShape("[ [x x x x] [x x x x x x] ]").to(device)
    rows = fsa.RaggedTensor(shape, torch.cat([log_probs[0, :4], log_probs[1]]))
    for form in (dense(log_probs, lengths), (log_probs, torch.tensor(lengths, device=device)), rows):
        with torch.autocast(device.type):
            found = loss(graphs, form)
        assert_close(found, expected.to(torch.promote_types(dtype, torch.float32)))
        assert_close(*(torch.autograd.grad(total, log_probs, retain_graph=True) for total in (found, expected)))


@pytest.mark.parametrize("loss", [ctc, mmi])
def test_gradcheck(device, loss):
    graphs, log_probs = fsa.ctc_graph([[2, 2], [3]], device=device), noise(5, 2, 4, 4, device=device).double()
    options = {"delay_penalty": 0.2} if loss is ctc else {"den_scale": 0.7, "reduction": "mean"}
    assert torch.autograd.gradcheck(
        lambda x: loss(graphs, (x, [4, 3]), **options), log_probs.requires_grad_(), nondet_tol=1e-12
    )


@pytest.mark.kernels
@pytest.mark.parametrize("blank", [0, 2])
@pytest.mark.parametrize("marked", [False, True])
def test_the_delay_penalty_rewards_early_first_frames(device, blank, marked):
    log_probs, lengths, transcripts = noise(6, 2, 5, 3, device=device), [4, 5], [[1, 2 - blank], [2 - blank]]
    if marked:
        graphs = fsa.numerator_graphs(transcripts, fsa.Topology("ctc", 2, blank), device=device)
        del graphs.aux_labels
    else:
        graphs = fsa.ctc_graph(transcripts, device=device, blank=blank)
    expected = []
    for rows, length, tokens in zip(log_probs.tolist(), lengths, transcripts):
        total = 0
        for frames in itertools.product(range(3), repeat=length):
            starts = [t for t, c in enumerate(frames) if c != blank and (t == 0 or c != frames[t - 1])]
            if [frames[t] for t in starts] == tokens:
                bonus = 0.3 * sum(length // 2 - t for t in starts)
                total += math.exp(sum(row[c] for row, c in zip(rows, frames)) + bonus)
        expected.append(-math.log(total))
    found = fsa.ctc_loss(graphs, (log_probs, lengths), delay_penalty=0.3, reduction="none")
    assert found.tolist() == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"reduction": "max"}, "reduction"),
        ({"reduction": "mean"}, "needs target_lengths"),
        ({"reduction": "mean", "target_lengths": [1, 2]}, "target_lengths needs an entry"),
        ({"reduction": "mean", "target_lengths": [-1]}, "target_lengths must be 0 or more"),
        ({"output_beam": -1}, "output_beam"),
        ({"delay_penalty": math.nan}, "delay_penalty"),
        ({"delay_penalty": 0.1}, "_is_repeat_token_"),
    ],
)
def test_bad_options_are_named(options, cause):
    with pytest.raises(ValueError, match=cause):
        fsa.ctc_loss(fsa.linear_fsa([[1]]), (torch.zeros(1, 1, 2), [1]), **options)
