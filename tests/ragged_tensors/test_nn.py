"""Each adapter against its parent in torch.nn, run on one row at a time."""

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import ragged

LENGTHS = [3, 0, 5, 1]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def rows_of(lengths, device, *dense):
    return ragged.from_row_lengths(
        torch.randn(sum(lengths), *dense, dtype=torch.float64, device=device), lengths
    ).requires_grad_()


def labels_of(lengths, device, low, high):
    return ragged.from_row_lengths(torch.randint(low, high, (sum(lengths),), dtype=torch.int32, device=device), lengths)


def assert_same(found, expected, inputs):
    assert_close(found, expected)
    weights = [torch.rand_like(result) for result in expected]
    grads = [torch.autograd.grad(results, inputs, weights, retain_graph=True) for results in (found, expected)]
    assert_close(*grads)


@pytest.mark.parametrize(("name", "options"), [("GRU", {}), ("LSTM", {}), ("LSTM", {"proj_size": 2})])
@pytest.mark.parametrize("has_state", [False, True])
@pytest.mark.filterwarnings("ignore:LSTM with projections")
def test_recurrent_layers(device, name, options, has_state):
    layer = getattr(ragged.nn, name)(3, 4, num_layers=2, bidirectional=True, **options).to(device, torch.float64)
    rows, widths = rows_of(LENGTHS, device, 3), [options.get("proj_size", 4), 4][: 1 + (name == "LSTM")]
    states = [has_state * torch.randn(4, len(LENGTHS), width, dtype=torch.float64, device=device) for width in widths]
    wrap, unwrap = (tuple, list) if name == "LSTM" else (lambda states: states[0], lambda state: [state])
    output, finals = layer(rows, wrap(states) if has_state else None)
    outputs, ends = [], []
    for i, row in enumerate(rows):
        state = wrap([each[:, i].contiguous() for each in states])
        if len(row):
            steps, state = getattr(nn, name).forward(layer, row, state)
            outputs.append(steps)
        ends.append(unwrap(state))
    expected = [torch.cat(outputs), *(torch.stack(each, 1) for each in zip(*ends))]
    assert output.shape == rows.shape
    assert_same([output.values, *unwrap(finals)], expected, [rows.values, *layer.parameters()])
    nothing = layer(rows[1:2])[0].values
    assert nothing.shape == (0, 2 * widths[0])
    assert not any(grad.any() for grad in torch.autograd.grad(nothing.sum(), list(layer.parameters())))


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


@pytest.mark.parametrize("batch_first", [False, True])
@pytest.mark.parametrize(("key_lengths", "is_causal"), [(None, False), (None, True), ([2, 4, 0, 6], False)])
def test_attention(device, batch_first, key_lengths, is_causal):
    layer = ragged.nn.MultiheadAttention(4, 2, batch_first=batch_first).to(device, torch.float64)
    nn.init.normal_(layer.out_proj.bias)
    queries = rows_of(LENGTHS, device, 4)
    keys = queries if key_lengths is None else rows_of(key_lengths, device, 4)
    found, _ = layer(queries, keys, is_causal=is_causal)
    expected = []
    for query, key in zip(queries, keys):
        future = torch.ones(len(query), len(key), dtype=torch.bool, device=device).triu(1) if is_causal else None
        attends = len(query) and len(key)
        expected.append(
            nn.MultiheadAttention.forward(layer, query, key, key, attn_mask=future)[0] if attends else 0 * query
        )
    assert_same([found.values], [torch.cat(expected)], [queries.values, keys.values, *layer.parameters()])
    with torch.no_grad():  # torch then takes its fused path.
        assert_close(layer.eval()(queries, keys, is_causal=is_causal)[0].values, found.values)
    assert (layer(queries[1:2])[0].tolist(), layer(queries[:0])[0].tolist()) == ([[]], [])
