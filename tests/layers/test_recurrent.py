"""Recurrent layers against their parents in torch.nn, run on one row at a time."""

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import ragged
from layer_checks import assert_same, random_lengths, rows_of, seeded
from ragged.nn import recurrent

pytestmark = pytest.mark.filterwarnings("ignore:LSTM with projections")

KINDS = [("GRU", {}), ("LSTM", {}), ("LSTM", {"proj_size": 2}), ("RNN", {}), ("RNN", {"nonlinearity": "relu"})]


@pytest.mark.parametrize(("name", "options"), KINDS)
@pytest.mark.parametrize("seed", range(6))
def test_outputs_states_and_gradients_equal_those_of_each_row(device, name, options, seed):
    rng = seeded(seed)
    lengths, has_state = [*random_lengths(rng), 0, 2], seed % 2
    options = {**options, "num_layers": rng.choice([1, 2]), "bidirectional": seed < 4, "bias": seed != 3}
    layer = getattr(ragged.nn, name)(3, 4, **options).to(device, torch.float64)
    rows, widths = rows_of(lengths, device, 3), [options.get("proj_size", 4), 4][: 1 + (name == "LSTM")]
    sizes = (layer.num_layers * (1 + layer.bidirectional), len(lengths))
    states = [(has_state * torch.randn(*sizes, n, dtype=torch.float64, device=device)).requires_grad_() for n in widths]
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
    assert_same([output.values, *unwrap(finals)], expected, [rows.values, *layer.parameters(), *states * has_state])
    nothing = layer(rows[6:7])[0].values
    assert nothing.shape == (0, output.values.size(1))
    assert not any(grad.any() for grad in torch.autograd.grad(nothing.sum(), list(layer.parameters())))


def test_the_fused_float32_kernel_keeps_the_cell_through_padding():
    seeded(0)
    layer, rows = ragged.nn.LSTM(8, 16), rows_of([40, 3, 38, 1], "cpu", 8).to(torch.float32)
    _, (hidden, cell) = layer(rows)
    for i, row in enumerate(rows):
        assert_close((hidden[:, i], cell[:, i]), nn.LSTM.forward(layer, row)[1])


@pytest.mark.parametrize("seed", range(5))
def test_padding_is_bounded_for_each_call(seed):
    seeded(seed)
    lengths = (20 * torch.randn(64).exp()).long().numpy()
    stairs = recurrent.Staircase(lengths, 96)
    assert lengths.sum() <= stairs.size <= lengths.sum() + 96 * len(stairs.shapes) < lengths.max() * 64


@pytest.mark.parametrize("name", ["LSTM", "GRU", "RNN"])
def test_dropout_autocast_and_the_state_dict_of_the_parent(name):
    seeded(0)
    layer, rows = getattr(ragged.nn, name)(3, 4, 2, dropout=0.5), rows_of([4, 0, 9], "cpu", 3).to(torch.float32)
    layer.load_state_dict(getattr(nn, name)(3, 4, 2).state_dict())
    assert not torch.equal(layer(rows)[0].values, layer(rows)[0].values)
    exact = layer.eval()(rows)[0].values
    with torch.autocast("cpu"):
        assert_close(layer(rows)[0].values.float(), exact, atol=0.03, rtol=0)


def test_bad_input_is_named():
    layer, rows = ragged.nn.LSTM(3, 4).double(), rows_of([2, 1], "cpu", 3)
    with pytest.raises(ValueError, match="the input has 2 features, but the layer takes 3"):
        layer(rows[..., :2])
    with pytest.raises(ValueError, match=r"hx, the initial state, must have the shape \[\(1, 2, 4\)"):
        layer(rows, (torch.zeros(1, 3, 4),) * 2)
    with pytest.raises(TypeError, match="the input must be a RaggedTensor"):
        layer(rows.values)
