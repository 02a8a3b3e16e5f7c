"""The kernels on rows that cross tiles, against torch on one row at a time."""

import math

import pytest
import torch
from torch.testing import assert_close

import ragged
from ragged import RaggedTensor
from ragged.launch import launcher
from ragged.ops import sort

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


# On a GPU, small tiles are folded by a worker, a warp or a team; in usual ones the rows' elements are shared so; and
# larger ones do not fit in shared memory.
@pytest.mark.parametrize("tile", [4, 2048, 5000])
def test_rows_of_every_size_are_reduced_whatever_the_tiles(device, tile, monkeypatch):
    monkeypatch.setitem(launcher.ITEMS_PER_TEAM, device.type, tile)
    sizes = [32, 33, 256, 257, 0, 1024, 1025, *[0, 1, 2] * 90, *[40] * 9, 4200]
    tensor = rows_of(sizes, torch.float32, device)
    tensor.values[:65], tensor.values[70], tensor.values[400] = -math.inf, math.inf, math.nan
    rows, ends = tensor.values.cpu().split(sizes), tensor.row_splits()[1:].tolist()
    assert_close(tensor.sum().cpu(), torch.stack([row.sum() for row in rows]), rtol=0, atol=0, equal_nan=True)
    assert_close(tensor.logsumexp().cpu(), torch.stack([row.logsumexp(0) for row in rows]), equal_nan=True)
    assert tensor.argmax().tolist() == [
        end - 1 - row.flip(0).argmax().item() if (row != -math.inf).any() else -1 for row, end in zip(rows, ends)
    ]


def test_columns_of_rows_that_cross_tiles(device, sizes):
    flat = rows_of([3 * size for size in sizes], torch.float64, device)
    tensor = ragged.from_row_lengths(flat.values.view(-1, 3), sizes)
    rows = tensor.values.split(sizes)
    assert_close(tensor.mean(), torch.stack([row.mean(0).nan_to_num() for row in rows]))
    assert_close(tensor.logsumexp(), torch.stack([row.logsumexp(0) for row in rows]))
    assert_close(tensor.cumsum().values, torch.cat([row.cumsum(0) for row in rows]))
    assert_close(tensor.reverse().tile(2).values, torch.cat([row.flip(0).repeat(2, 1) for row in rows]))
    assert_close(ragged.cat([tensor, -tensor], 1).values, torch.cat([part for row in rows for part in (row, -row)]))


def test_more_chosen_rows_than_one_team_takes(device, sizes):
    order = torch.arange(sum(sizes), device=device) * 7 % 4 - 1
    rows = [[1, 2], [], [3], []]
    assert RaggedTensor(rows[:3], device=device)[order].tolist() == [rows[i] for i in order.tolist()]


@pytest.mark.parametrize("longest_run", [20, 40, 10**9])
@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize("dtype", [torch.int32, torch.int64, torch.float32, torch.float64])
def test_sorting_is_torchs_stable_sort(device, sizes, dtype, descending, longest_run, monkeypatch):
    monkeypatch.setitem(sort.LONGEST_RUN, device.type, longest_run)
    tensor = rows_of(sizes, dtype, device) * 1_000_003
    if dtype.is_floating_point:
        for start, special in enumerate([-0.0, math.inf, -math.inf, math.nan]):
            tensor.values[start::11] = special
    before = tensor.values.clone()
    orders = [row.argsort(stable=True, descending=descending) for row in before.cpu().split(sizes)]
    expected = torch.cat([order + start for order, start in zip(orders, tensor.row_splits().cpu())])
    assert torch.equal(tensor.sort_(descending, need_new2old_indexes=True).cpu().long(), expected)
    assert torch.equal(tensor.values.view(torch.uint8), before[expected].view(torch.uint8))
