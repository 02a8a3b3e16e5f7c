"""Convolution and pooling against torch's, run on one row at a time."""

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import ragged
from layer_checks import assert_same, random_lengths, rows_of, seeded
from ragged.nn import windows

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")


@pytest.fixture(params=[0, 10**6], ids=["windows apart", "rows end to end"])
def layout(request, monkeypatch):
    monkeypatch.setattr(windows, "WASTE", request.param)


def each_row(parent, layer, rows, width):
    """[row] torch's results as [step][channel]. A row that torch finds too short is empty."""
    results = []
    for row in rows:
        try:
            result = parent.forward(layer, row.t()) if len(row) else None
        except RuntimeError as error:
            assert "too small" in str(error) or "can't be greater" in str(error) or "Invalid computed" in str(error)
            result = None
        parts = (row.new_zeros(width, 0), row.new_zeros(width, 0).long()) if result is None else result
        results.append([part.t() for part in (parts if isinstance(parts, tuple) else [parts])])
    return results


def assert_rows(found, expected, inputs):
    assert found.row_lengths().tolist() == [len(parts[0]) for parts in expected]
    assert_same([found.values], [torch.cat([parts[0] for parts in expected])], inputs)


@pytest.mark.parametrize("seed", range(30))
def test_convolution(device, layout, seed):
    rng = seeded(seed)
    size, stride, dilation = rng.randint(1, 5), rng.randint(1, 4), rng.randint(1, 3)
    padding = rng.choice([0, 1, 4, "valid", "same", "same"])
    mode, stride = (
        rng.choice(["zeros", "zeros", "reflect", "replicate", "circular"]),
        1 if padding == "same" else stride,
    )
    options = (size, stride, padding, dilation, rng.choice([1, 2, 4]), rng.random() < 0.7, mode)
    layer = ragged.nn.Conv1d(4, 8, *options, device, torch.float64)
    least = max(layer._reversed_padding_repeated_twice) * (mode in ("reflect", "circular"))  # Torch wraps only once.
    rows = rows_of([length and length + least for length in [*random_lengths(rng), 20]], device, 4)
    assert_rows(layer(rows), each_row(nn.Conv1d, layer, rows, 8), [rows.values, *layer.parameters()])


@pytest.mark.parametrize("seed", range(30))
def test_pooling(device, layout, seed):
    rng = seeded(seed)
    size, rows = rng.randint(1, 5), rows_of([*random_lengths(rng), 20], device, 3)
    options = {
        "stride": rng.choice([None, 1, 2, 3, 7]),
        "padding": rng.randint(0, size // 2),
        "ceil_mode": seed % 2 == 0,
    }
    layer = ragged.nn.AvgPool1d(size, **options, count_include_pad=rng.random() < 0.5)
    assert_rows(layer(rows), each_row(nn.AvgPool1d, layer, rows, 3), [rows.values])
    layer = ragged.nn.MaxPool1d(size, **options, dilation=rng.randint(1, 3), return_indices=True)
    tied = rows.with_values(rows.values.round().masked_fill(rows.values < 0, -torch.inf))
    for given in (rows, tied):
        (found, steps), expected = layer(given), each_row(nn.MaxPool1d, layer, given, 3)
        assert_close(steps.values, torch.cat([parts[1] for parts in expected]))
        assert_close(found.values, torch.cat([parts[0] for parts in expected]))
    if layer.dilation == 1:  # Otherwise a window may miss its row, and torch's gradient then lands outside it.
        assert_rows(layer(rows)[0], each_row(nn.MaxPool1d, layer, rows, 3), [rows.values])


@pytest.mark.parametrize("size", [1, 3, 7])
def test_adaptive_pooling(device, size):
    rows = rows_of([*random_lengths(seeded(size)), 0, 9], device, 3)
    means, (tops, steps) = ragged.nn.AdaptiveAvgPool1d(size)(rows), ragged.nn.AdaptiveMaxPool1d(size, True)(rows)
    kept = rows.row_lengths() > 0
    parts = [(nn.AdaptiveAvgPool1d(size)(x.t()), *nn.AdaptiveMaxPool1d(size, True)(x.t())) for x in rows if len(x)]
    expected = [torch.stack(each).mT for each in zip(*parts)]
    assert_same([means[kept], tops[kept]], expected[:2], [rows.values])
    assert_close(steps[kept], expected[2])
    assert not means[~kept].any() and not tops[~kept].any() and (steps[~kept] == -1).all()


def test_two_convolutions_pass_nothing_between_rows(device, layout):
    model = nn.Sequential(*[ragged.nn.Conv1d(2, 2, 3, padding=1) for _ in range(2)]).to(device, torch.float64)
    rows = rows_of([3, 6, 1], device, 2).detach()
    alone = [model(rows[i : i + 1]).values for i in (0, 2)]
    rows[1] = torch.nan
    assert_close(model(rows)[[0, 2]].values, torch.cat(alone))


@pytest.mark.parametrize("lengths", [[], [0, 0], [1, 2]])
def test_a_batch_with_no_window(device, layout, lengths):
    rows, layer = rows_of(lengths, device, 2), ragged.nn.Conv1d(2, 3, 4).to(device, torch.float64)
    for each in (layer, ragged.nn.MaxPool1d(4), ragged.nn.AvgPool1d(4)):
        assert each(rows).tolist() == [[]] * len(lengths)
    assert not any(grad.any() for grad in torch.autograd.grad(layer(rows).values.sum(), list(layer.parameters())))


def test_reflection_repeats_in_a_row_shorter_than_its_padding():
    layer = ragged.nn.Conv1d(1, 1, 1, padding=3, padding_mode="reflect", bias=False)
    nn.init.ones_(layer.weight)
    found = layer(ragged.RaggedTensor([[1.0, 2.0], [5.0]]).unsqueeze(2))
    assert found[..., 0].tolist() == [[2, 1, 2, 1, 2, 1, 2, 1], [5] * 7]


def test_a_wide_dilation_over_short_rows_costs_no_padding():
    rows = rows_of([5] * 100, "cpu", 1)
    assert len(windows.Strip(rows.shape, 500, windows.Window(3, 1, 512, 512, 512)).sources) == 3 * 501
