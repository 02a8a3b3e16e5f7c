"""Reductions and sorting within rows, against torch on one row at a time."""

import math

import pytest
import torch
from torch.testing import assert_close

import ragged
from ragged import RaggedTensor
from ragged.launch import launcher
from ragged.sort import sort_keys_

pytestmark = pytest.mark.kernels


@pytest.fixture
def sizes(device):
    tile = launcher.ITEMS_PER_TEAM[device.type]
    return [0, 1, 17, 0, 0, 3 * tile + 5, 2, 100, tile, 33, 0]


def rows_of(sizes, dtype, device):
    values = torch.randint(-50, 50, (sum(sizes),), generator=torch.Generator().manual_seed(0)).to(device, dtype)
    return RaggedTensor(ragged.create_ragged_shape2(torch.tensor([0, *sizes], device=device).cumsum(0)), values)


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64, torch.float32, torch.float64])
def test_reductions_equal_torchs(device, sizes, dtype):
    tensor = rows_of(sizes, dtype, device)
    rows, limits = tensor.values.split(sizes), (torch.finfo if dtype.is_floating_point else torch.iinfo)(dtype)
    assert tensor.sum(2).tolist() == [row.sum().item() + 2 for row in rows]
    assert tensor.max().tolist() == [max(row.tolist(), default=limits.min) for row in rows]
    assert tensor.min(7).tolist() == [min([*row.tolist(), 7]) for row in rows]
    ends = tensor.shape.row_splits(1)[1:].tolist()
    assert tensor.argmax().tolist() == [
        end - 1 - row.flip(0).argmax().item() if len(row) else -1 for row, end in zip(rows, ends)
    ]
    if dtype.is_floating_point:
        assert_close(tensor.logsumexp(), torch.stack([row.logsumexp(0) for row in rows]))


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_sorting_is_stable(device, sizes, dtype):
    tensor = rows_of(sizes, dtype, device)
    splits, keys = tensor.shape.row_splits(1), tensor.values.clone()
    expected = torch.cat([row.argsort(stable=True) + start for row, start in zip(keys.split(sizes), splits)])
    assert torch.equal(sort_keys_(splits, keys).long(), expected)
    assert torch.equal(keys, tensor.values[expected])


@pytest.mark.parametrize("reduce", [RaggedTensor.sum, lambda rows: rows.logsumexp(0.5), RaggedTensor.max])
def test_gradcheck(device, reduce):
    shape = ragged.RaggedShape("[ [ [x x x] [x] ] [ [x x] ] ]").to(device)
    values = torch.tensor([3, 1, 2, -1, 0.25, 4], dtype=torch.float64, device=device, requires_grad=True)
    assert torch.autograd.gradcheck(lambda x: reduce(RaggedTensor(shape, x)), values)


def test_rows_that_are_not_finite(device):
    tensor = RaggedTensor([[-math.inf, -math.inf], [0.0, 0.0], [1, math.inf], [math.nan, 1]], device=device)
    assert_close(tensor.logsumexp().cpu(), torch.tensor([-math.inf, math.log(2), math.inf, math.nan]), equal_nan=True)
    assert tensor.argmax().tolist() == [-1, 3, 5, 6]
    masked = tensor[:2].clone().requires_grad_()
    masked.logsumexp().sum().backward()
    assert masked.grad.tolist() == [0, 0, 0.5, 0.5]
