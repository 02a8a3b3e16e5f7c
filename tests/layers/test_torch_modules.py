"""torch's own modules and functions for these layers, on a ragged batch and on each row."""

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

import ragged
from layer_checks import LENGTHS, assert_same, labels_of, rows_of, seeded

CHANNELS_FIRST = [
    lambda: nn.Sequential(nn.Conv1d(4, 6, 3, padding=1), nn.ReLU(), nn.Conv1d(6, 2, 3, 2, 2, 2, groups=2)),
    lambda: nn.MaxPool1d(3, 2, 1),
    lambda: nn.AvgPool1d(2, ceil_mode=True),
    lambda: nn.AdaptiveAvgPool1d(2),
    lambda: nn.AdaptiveMaxPool1d(2),
]


@pytest.mark.parametrize("build", CHANNELS_FIRST)
def test_layers_that_take_the_channels_first(device, build):
    seeded(0)
    layer, rows = build().to(device, torch.float64), rows_of([3, 8, 1], device, 4)
    expected = [layer(row.t()).t() for row in rows]
    for batch in (rows.transpose(1, 2), ragged.from_tensors([row.t() for row in rows])):
        assert_same(list(layer(batch).transpose(1, 2).unbind()), expected, [rows.values, *layer.parameters()])
    with pytest.raises(ValueError, match=r"takes \[row\]\[channel\]\[step\].*ragged.nn"):
        layer(rows)


@pytest.mark.parametrize("layer", [nn.MaxPool1d(2, return_indices=True), nn.AdaptiveMaxPool1d(2, return_indices=True)])
def test_the_steps_of_maxima(device, layer):
    rows = rows_of([3, 8], device, 4)
    assert layer(rows.mT)[1].tolist() == [layer(row.t())[1].tolist() for row in rows]


@pytest.mark.parametrize("name", ["LSTM", "GRU", "RNN"])
def test_recurrent_modules_with_the_batch_first(device, name):
    seeded(0)
    layer = getattr(nn, name)(3, 4, 2, batch_first=True, bidirectional=True).to(device, torch.float64)
    rows = rows_of([3, 8, 1], device, 3)
    (found, states), alone = layer(rows), [layer(row) for row in rows]
    assert_same([found.values], [torch.cat([each[0] for each in alone])], [rows.values, *layer.parameters()])
    assert_close(tuple(each[:, 1] for each in states) if name == "LSTM" else states[:, 1], alone[1][1])
    with pytest.raises((TypeError, ValueError), match="ragged"):
        getattr(nn, name)(3, 4).to(device, torch.float64)(rows)


def test_attention_with_the_heads_first(device):
    seeded(0)
    queries, keys = rows_of(LENGTHS, device, 8), rows_of([2, 4, 7, 1], device, 8)

    def attention(x, y):
        q, k = (each.unflatten(-1, (2, 4)).transpose(-2, -3) for each in (x, y))
        return functional.scaled_dot_product_attention(q, k, k, is_causal=True).transpose(-2, -3).flatten(-2)

    expected = torch.cat([attention(x, y) for x, y in zip(queries, keys)])
    assert_same([attention(queries, keys).values], [expected], [queries.values, keys.values])
    with pytest.raises(ValueError, match="attends along dim -2, which is dense"):
        functional.scaled_dot_product_attention(*[queries.unflatten(-1, (2, 4))] * 3)


def test_embedding_bag(device):
    layer, ids = nn.EmbeddingBag(9, 3, device=device), labels_of(LENGTHS, device, 0, 9)
    assert_close(layer(ids), torch.stack([layer.weight[row].sum(0) / max(len(row), 1) for row in ids]))
