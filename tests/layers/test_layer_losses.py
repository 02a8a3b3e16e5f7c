"""Embeddings and losses against their parents in torch.nn, run on one row at a time."""

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import ragged
from layer_checks import LENGTHS, assert_same, labels_of, random_lengths, rows_of, seeded
from ragged.nn import losses


@pytest.fixture(autouse=True)
def same_numbers():
    seeded(0)


@pytest.mark.parametrize("options", [{"mode": "mean"}, {"mode": "max", "include_last_offset": True}, {"mode": "sum"}])
def test_embedding_bag(device, options):
    layer, rows = ragged.nn.EmbeddingBag(9, 3, **options).to(device, torch.float64), labels_of(LENGTHS, device, 0, 9)
    weights = rows_of(LENGTHS, device) if options["mode"] == "sum" else None
    reduce = {"mean": torch.mean, "max": torch.amax, "sum": torch.sum}[options["mode"]]
    bags = [layer.weight[row] * (1 if weights is None else weights[i][:, None]) for i, row in enumerate(rows)]
    expected = torch.stack([reduce(bag, 0) if len(bag) else bag.sum(0) for bag in bags])
    assert_same([layer(rows, weights)], [expected], [layer.weight])


@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
def test_cross_entropy(device, reduction):
    logits, targets = rows_of(LENGTHS, device, 6), labels_of(LENGTHS, device, 0, 6)
    found = ragged.nn.CrossEntropyLoss(reduction=reduction, label_smoothing=0.1)(logits, targets)
    each = torch.cat(
        [
            nn.functional.cross_entropy(x, y.long(), reduction="none", label_smoothing=0.1)
            for x, y in zip(logits, targets)
        ]
    )
    pair = (found.values, each) if reduction == "none" else (found, getattr(each, reduction)())
    assert_same([pair[0]], [pair[1]], [logits.values])
    with pytest.raises(ValueError, match="target has size 1 on axis 1"):
        ragged.nn.cross_entropy(logits, targets[::-1])


@pytest.mark.parametrize(("ignored", "options"), [(-100, {}), (9, {"ignore_index": 9})])
def test_only_the_ignored_target_may_be_out_of_range(device, ignored, options):
    logits = rows_of([2], device, 6)
    found = ragged.nn.cross_entropy(logits, ragged.RaggedTensor([[ignored, 5]], device=device), **options)
    assert_close(found, -logits.values[1].log_softmax(0)[5])
    with pytest.raises(IndexError, match=r"target.values\[1\] is 6"):
        ragged.nn.cross_entropy(logits, ragged.RaggedTensor([[ignored, 6]], device=device), **options)


def test_ctc_loss(device):
    logits, targets = rows_of([6, 0, 4, 2], device, 5), labels_of([3, 0, 0, 4], device, 1, 5)
    log_probs = logits.map_values(torch.log_softmax, -1)
    found = ragged.nn.CTCLoss(reduction="none", zero_infinity=True)(log_probs, targets)
    expected = [
        nn.functional.ctc_loss(x[:, None], y[None].long(), [len(x)], [len(y)], 0, "sum", True) if len(x) else x.sum()
        for x, y in zip(log_probs, targets)
    ]
    assert_same([found], [torch.stack(expected)], [logits.values])
    with pytest.raises(ValueError, match=r"targets.values\[0\] is \d+: it must be one of 5 classes"):
        ragged.nn.ctc_loss(log_probs, targets + 9)


@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
@pytest.mark.parametrize("seed", range(4))
def test_ctc_in_groups_equals_one_padded_call(device, monkeypatch, seed, reduction):
    monkeypatch.setitem(losses.CALL_COST, device.type, 300 * seed)
    rng = seeded(seed)
    frames, counts = random_lengths(rng, 12), [rng.randrange(5) for _ in range(12)]
    logits, targets = rows_of(frames, device, 5), labels_of(counts, device, 0, 4)
    log_probs = logits.map_values(torch.log_softmax, -1)
    padded = log_probs.to_padded(batch_first=False)
    expected = nn.functional.ctc_loss(padded, targets.values.long(), frames, counts, 4, reduction, True)
    assert_same([ragged.nn.ctc_loss(log_probs, targets, 4, reduction, True)], [expected], [logits.values])


def test_ctc_does_not_pad_short_rows_to_a_long_one(monkeypatch):
    sizes, plain = [], nn.functional.ctc_loss
    monkeypatch.setattr(nn.functional, "ctc_loss", lambda x, *rest: sizes.append(x.numel()) or plain(x, *rest))
    log_probs = rows_of([10] * 50 + [2000], "cpu", 30)
    ragged.nn.ctc_loss(log_probs, labels_of([3] * 51, "cpu", 1, 30))
    assert sum(sizes) == log_probs.numel()


@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
@pytest.mark.parametrize("name", ["BCEWithLogitsLoss", "MultiLabelSoftMarginLoss", "MultiLabelMarginLoss"])
def test_lists_of_classes_equal_dense_targets(device, name, reduction):
    lists, logits = [[3, 0], [], [1, 1, 2], [4, 3, 2, 1, 0]], rows_of([1, 0, 3], device, 5)
    weights = {"BCEWithLogitsLoss": ["weight", "pos_weight"], "MultiLabelSoftMarginLoss": ["weight"]}.get(name, [])
    options = {"reduction": reduction, **{each: torch.rand(5, dtype=torch.float64, device=device) for each in weights}}
    if weights:
        dense = torch.tensor([[float(i in each) for i in range(5)] for each in lists], device=device).double()
    else:
        dense = torch.tensor([[*set(each), *[-1] * 5][:5] for each in lists], device=device)
    expected, loss = getattr(nn, name)(**options)(logits.values, dense), getattr(ragged.nn, name)(**options)
    targets = ragged.RaggedTensor(lists, device=device)
    assert_same([loss(logits.values, targets)], [expected], [logits.values])
    found = loss(logits, ragged.from_row_splits(targets, logits.row_splits()))
    assert_same([found.values if reduction == "none" else found], [expected], [logits.values])
    assert loss(logits.values[:0], targets[:0]).sum() == 0
    with pytest.raises(IndexError, match=r"target.values\[0\] is 5"):
        loss(logits.values, targets + 2)
    with pytest.raises(ValueError, match="target has 3 rows, but input has 4"):
        loss(logits.values, targets[:3])
    with pytest.raises(TypeError, match="target must list classes as integers"):
        loss(logits.values, targets.to(torch.float32))
