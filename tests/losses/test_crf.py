"""FsaModule, and the CRF on it against a list of every sequence of tags."""

import copy
import io
import itertools

import pytest
import torch
from torch.testing import assert_close

import fsa
import ragged
from examples import random_frames
from processes import torchrun

LIMITS = {
    "allowed_transitions": [(0, 0), (0, 1), (1, 2), (2, 2), (2, 0)],
    "allowed_starts": [0, 1],
    "allowed_ends": [0, 2],
}
TAGS = [[0, 1, 2, 0], [1, 2], [0]]


def model(device, **options):
    crf = fsa.CRF(3, **options).to(device, torch.float64)
    for i, parameter in enumerate(crf.parameters()):
        parameter.data = random_frames(i, *parameter.shape, device=device).double()
    return crf


def enumerated(crf, rows, limits):
    """Each sequence that is allowed, and its log-probability."""

    def is_allowed(tags):
        steps = {*itertools.pairwise(tags)} <= {*limits["allowed_transitions"]}
        return steps and tags[0] in limits["allowed_starts"] and tags[-1] in limits["allowed_ends"]

    def score(tags):
        moves = sum(crf.transitions[pair] for pair in itertools.pairwise(tags))
        return (
            crf.start_transitions[tags[0]]
            + moves
            + crf.end_transitions[tags[-1]]
            + sum(map(lambda row, tag: row[tag], rows, tags))
        )

    sequences = [list(each) for each in itertools.product(range(3), repeat=len(rows)) if not limits or is_allowed(each)]
    return sequences, torch.stack([*map(score, sequences)]).log_softmax(0)


@pytest.mark.parametrize("batch_first", [False, True])
@pytest.mark.parametrize("limits", [{}, LIMITS], ids=["free", "constrained"])
def test_likelihoods_gradients_best_tags_and_marginals_equal_those_of_every_sequence(device, limits, batch_first):
    crf, x = (
        model(device, batch_first=batch_first, **limits),
        random_frames(7, 3, 4, 3, device=device).double().requires_grad_(),
    )
    tags = torch.tensor([[0, 1, 2, 0], [1, -100, 2, -100], [0, -100, -100, -100]], device=device)
    turned = (lambda each: each) if batch_first else (lambda each: each.transpose(0, 1))
    mask, lists = turned(tags >= 0), [enumerated(crf, rows[row >= 0], limits) for rows, row in zip(x, tags)]
    expected = torch.stack([log_probs[sequences.index(row)] for (sequences, log_probs), row in zip(lists, TAGS)])
    for reduction, value in {
        "none": expected,
        "sum": expected.sum(),
        "mean": expected.mean(),
        "token_mean": expected.sum() / 7,
    }.items():
        found = crf(turned(x), turned(tags), mask.byte(), reduction)
        assert_close(found, value)
        assert_close(
            *(torch.autograd.grad(each.sum(), [x, *crf.parameters()], retain_graph=True) for each in (found, value))
        )
    assert crf.decode(turned(x), mask) == [sequences[log_probs.argmax()] for sequences, log_probs in lists]
    marginals = [
        torch.einsum("p,ptk->tk", p.exp(), torch.eye(3).to(p)[torch.tensor(sequences)]) for sequences, p in lists
    ]
    assert_close(turned(crf.marginals(turned(x), mask))[tags >= 0], torch.cat(marginals))


def test_ragged_input_may_have_empty_rows(device):
    crf, x = model(device, batch_first=True), random_frames(7, 4, 3, device=device).double()
    tags = ragged.RaggedTensor([[], TAGS[0], []], device=device)
    alone = crf(x[None], tags.values[None]).item()
    assert_close(crf(tags.with_values(x), tags, reduction="none").tolist(), [0.0, alone, 0.0])
    assert crf.decode(tags.with_values(x)) == [[], *crf.decode(x[None]), []]


def test_its_state_is_that_of_pytorch_crf():
    shapes = {name: list(value.shape) for name, value in fsa.CRF(3, **LIMITS).state_dict().items()}
    assert shapes == {"start_transitions": [3], "end_transitions": [3], "transitions": [3, 3]}


@pytest.mark.parametrize(
    ("tags", "error", "message"),
    [
        ([2, 2], ValueError, "sequence 1 go from the start to tag 2"),
        ([1, 0], ValueError, "sequence 1 go from tag 1 to tag 0"),
        ([0, 1], ValueError, "sequence 1 go from tag 1 to the end"),
        ([0, 3], IndexError, "tags.* is 3"),
    ],
)
def test_tags_that_are_not_allowed_are_named(device, tags, error, message):
    with pytest.raises(error, match=message):
        model(device, batch_first=True, **LIMITS)(
            torch.zeros(2, 2, 3, device=device), torch.tensor([[0, 0], tags], device=device)
        )


def test_a_sequence_with_no_tags_allowed_is_named(device):
    crf = model(device, allowed_transitions=torch.zeros(3, 3, dtype=torch.bool))
    with pytest.raises(ValueError, match="sequence 1"):
        crf.decode(ragged.from_tensors([torch.zeros(length, 3, device=device) for length in (1, 2, 1)]))


def test_a_module_trains_and_is_saved_copied_and_converted(device):
    module, frames = fsa.FsaModule(fsa.ctc_topo(1)).to(device), (torch.zeros(1, 3, 2, device=device), [3])
    optimizer, totals = torch.optim.SGD(module.parameters(), lr=1), []
    for _ in range(3):
        optimizer.zero_grad()
        (total := module(*frames)).backward()
        optimizer.step()
        totals.append(total.item())
    assert totals[0] > totals[1] > totals[2]
    loaded, file = fsa.FsaModule(fsa.ctc_topo(1)).to(device), io.BytesIO()
    loaded.load_state_dict(module.state_dict())
    assert_close(loaded(*frames), module(*frames))
    if device.type == "cpu":
        torch.save(module, file)
        for other in (torch.load(io.BytesIO(file.getvalue()), weights_only=False), copy.deepcopy(module).bfloat16()):
            assert_close(other(*frames), module(*frames), rtol=0.02, atol=0.02)


@pytest.mark.parametrize(
    "limit", [{"allowed_starts": torch.tensor([1, 1, 0])}, {"allowed_ends": [0, 0, 1]}, {"allowed_ends": [1, 1, 1]}]
)
def test_a_mask_of_integers_is_not_read_as_tags(limit):
    with pytest.raises(ValueError, match="give a mask as bools"):
        fsa.CRF(3, **limit)


@pytest.mark.parametrize("form", [set, lambda places: torch.tensor(places, dtype=torch.uint8)])
def test_what_is_allowed_may_be_a_set_or_a_tensor(device, form):
    found = model(device, **{name: form(places) for name, places in LIMITS.items()})
    assert torch.equal(found.graph.arcs_as_tensor(), model(device, **LIMITS).graph.arcs_as_tensor())


def test_a_frozen_networks_output_trains_the_transitions(device):
    crf, tags = model(device), torch.zeros(4, 2, dtype=torch.long, device=device)
    with torch.inference_mode():
        frozen = random_frames(0, 4, 2, 3, device=device)

    def gradient(emissions):
        loss = crf(emissions, tags) + fsa.dense_tot_scores(crf.graph, emissions, [2] * 4).sum()
        return torch.autograd.grad(loss + crf.marginals(emissions).square().sum(), crf.transitions)

    assert_close(gradient(frozen), gradient(frozen.clone()))


DISTRIBUTED = """
import copy, torch, fsa
torch.distributed.init_process_group("gloo")

def batch(rank, step, classes):
    return torch.randn(2, 3 + rank, classes, generator=torch.Generator().manual_seed(2 * step + rank))

def tagged(rank, step):
    return (emissions := batch(rank, step, 3)), torch.full(emissions.shape[:2], rank)

for build, inputs in [
    (lambda: fsa.CRF(3, batch_first=True, allowed_starts=[0, 1]), tagged),
    (lambda: fsa.FsaModule(fsa.ctc_topo(20)), lambda rank, step: (batch(rank, step, 21), [3 + rank, 2])),
]:
    for options in [{}, {"static_graph": True}, {"find_unused_parameters": True}]:
        torch.manual_seed(rank := torch.distributed.get_rank())
        model = torch.nn.parallel.DistributedDataParallel(build(), **options)
        alone = copy.deepcopy(model.module)
        optimizer = torch.optim.SGD([*model.parameters(), *alone.parameters()], lr=0.5)
        for step in range(3):
            optimizer.zero_grad()
            model(*inputs(rank, step)).sum().backward()
            sum(alone(*inputs(each, step)).sum() / 2 for each in range(2)).backward()
            optimizer.step()
            torch.testing.assert_close(model.module.state_dict(), alone.state_dict())
        print("averaged")
torch.distributed.destroy_process_group()
"""


def test_two_processes_learn_what_one_does_from_both_batches(tmp_path):
    (tmp_path / "train.py").write_text(DISTRIBUTED)
    assert torchrun(tmp_path / "train.py").stdout.count("averaged") == 12
