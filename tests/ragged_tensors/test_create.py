"""Constructors, lists of tensors, and printing."""

import copy
import itertools
import pickle

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

import ragged
import strategies
from ragged import RaggedTensor
from strategies import flattened

sizes = st.integers(1, 3).flatmap(lambda ndim: st.lists(st.tuples(*[st.integers(0, 3)] * ndim), min_size=1, max_size=5))


@given(strategies.rows)
def test_every_description_of_rows_gives_the_same_tensor(device, rows):
    values, lengths = torch.tensor(flattened(rows, 1), device=device), list(map(len, rows))
    splits = list(itertools.accumulate(lengths, initial=0))
    for tensor in (
        ragged.from_row_splits(values, torch.tensor(splits)),
        ragged.from_row_lengths(values, lengths),
        ragged.from_row_ids(values, [i for i, row in enumerate(rows) for _ in row], len(rows)),
        ragged.from_offsets(values, splits[:-1]),
        ragged.from_offsets(values, splits, include_last_offset=True),
    ):
        assert tensor.tolist() == rows
        assert tensor.values is values
    assert (tensor.to_offsets().tolist(), tensor.to_offsets(True).tolist()) == (splits[:-1], splits)


@pytest.mark.parametrize(
    ("create", "rows", "cause"),
    [
        (ragged.from_row_splits, [1, 3], r"row_splits\[0\] must be 0"),
        (ragged.from_row_splits, [0, 2, 1, 3], r"row_splits\[2\] is 1"),
        (ragged.from_row_splits, [0] * 500 + [4, 3], r"row_splits\[501\] is 3"),
        (ragged.from_row_splits, [0, 1, 2], r"2 elements \(row_splits\[2\]\), but the values have \[3\]"),
        (ragged.from_row_splits, [0.0, 3.0], "int32 or int64"),
        (ragged.from_row_splits, [0, 2**32 + 3], r"row_splits\[1\]"),
        (ragged.from_row_lengths, [4, -1], r"row_lengths\[1\] is -1"),
        (ragged.from_row_lengths, [2**31 - 1, 2**31 - 1, 5], "the limit"),
        (ragged.from_row_ids, [-1, 0, 0], r"row_ids\[0\] is -1"),
        (lambda values, ids: ragged.from_row_ids(values, ids, num_rows=2), [0, 1, 2], r"row_ids\[2\] is 2"),
    ],
)
def test_a_bad_description_names_its_position(device, create, rows, cause):
    with pytest.raises((ValueError, IndexError, TypeError, RuntimeError), match=cause):
        create(torch.zeros(3, device=device), rows)


@pytest.mark.real_gpu("a pretended tensor is unpickled on the CPU")
@given(sizes)
def test_tensors_are_stored_end_to_end_and_come_back_as_views(device, sizes):
    tensors = [torch.rand(size, device=device) for size in sizes]
    tensor = ragged.from_tensors(tensors)
    assert torch.equal(tensor.values.view(-1), torch.cat([each.flatten() for each in tensors]))
    for twin in (tensor, tensor + 0, copy.deepcopy(tensor), pickle.loads(pickle.dumps(tensor)), tensor[::-1][::-1]):
        assert_close(twin.unbind(), tensors)
        assert_close(list(twin), tensors)
    assert_close(ragged.cat([tensor, tensor[-1:]], 0).unbind(), [*tensors, tensors[-1]])
    tensor.values.zero_()
    assert not any(item.any() for item in (*tensor.unbind(), tensor[0]))


def test_unbind_gives_a_ragged_tensor_for_an_irregular_item(device):
    square, jagged = RaggedTensor([[[1, 2], [3, 4]], [[5], []]], device=device).unbind()
    assert (type(square), type(jagged), square.tolist(), jagged.tolist()) == (
        torch.Tensor,
        RaggedTensor,
        [[1, 2], [3, 4]],
        [[5], []],
    )


def test_ragged_dims_fixes_which_dimensions_are_dense(device):
    tensors = [torch.zeros(2, 3, device=device), torch.zeros(1, 3, device=device)]
    assert [ragged.from_tensors(tensors, count).values.shape for count in (None, 2)] == [(3, 3), (9,)]
    with pytest.raises(ValueError, match="input 2 has size 4 on dense dimension 1, but input 0 has 3"):
        ragged.from_tensors([*tensors, torch.zeros(2, 4, device=device)], 1)


@pytest.mark.real_gpu("vmap's tensors cannot be pretended")
@pytest.mark.parametrize(
    ("function", "calls"),
    [(lambda m: m @ m.T, 3), (torch.linalg.norm, 3), (lambda m: m.sum(0), 3), (lambda m: m[m > 0.5], 7)],
)
def test_map_equals_a_loop_in_value_and_gradient_with_a_call_for_each_shape(device, function, calls):
    shapes, seen = [(2, 3), (4, 1), (2, 3), (3, 3), (4, 1), (2, 3)], []
    matrices = [torch.rand(shape, device=device, requires_grad=True) for shape in shapes]
    found = list(ragged.from_tensors(matrices).map(lambda matrix: seen.append(matrix) or function(matrix)))
    expected = list(map(function, matrices))
    assert_close(found, expected)
    assert_close(*(torch.autograd.grad(sum((x**2).sum() for x in results), matrices) for results in (found, expected)))
    assert len(seen) == calls


def test_map_over_irregular_items(device):
    tensor = RaggedTensor([[[1, 2], [3, 4]], [[5], []]], device=device)
    assert tensor.map(lambda item: item * 2) == tensor * 2


def test_a_large_tensor_prints_its_ends():
    tensor = ragged.arange([2000, 0, 1, 1, 1, 1, 2])
    assert tensor.to_str_simple() == (
        "RaggedTensor([[0, 1, 2, ..., 1997, 1998, 1999], [], [0], ..., [0], [0], [0, 1]], dtype=torch.int64)"
    )
    assert len(repr(ragged.from_row_lengths(torch.zeros(10**4, 512), [100] * 100))) < 4000
    assert len(repr(ragged.regular_ragged_shape(10**5, 0))) < 100


def test_random_shapes_are_valid_and_within_their_bounds():
    torch.manual_seed(0)
    for _ in range(20):
        shape = ragged.random_ragged_shape(False, 3, 5, 4, 30)
        assert 3 <= shape.num_axes <= 5
        assert 4 <= shape.numel() <= 30
        assert pickle.loads(pickle.dumps(shape)) == shape  # Unpickling checks the row splits.


def test_an_empty_item_does_not_turn_integers_into_floats(device):
    items = [torch.tensor(ids, device=device) for ids in ([], [2**24 + 1])]
    assert ragged.from_tensors(items).tolist() == [[], [2**24 + 1]]


@pytest.mark.real_gpu("a pretended tensor is unpickled on the CPU")
def test_plain_torch_load_reads_a_saved_tensor(device, tmp_path):
    matrices = [torch.ones(size) for size in ((0, 5), (2, 1))]
    torch.save(ragged.from_tensors(matrices), tmp_path / "rows.pt")
    loaded = torch.load(tmp_path / "rows.pt", map_location=device, weights_only=True)
    assert_close(loaded[torch.tensor([1, 0])].cpu().unbind(), matrices[::-1])


@given(ids=st.lists(st.integers(0, 4), max_size=12))
def test_grouping_by_unsorted_ids_keeps_the_order_within_each_row(device, ids):
    values = torch.arange(float(len(ids)), device=device, requires_grad=True)
    groups = ragged.group_by(values, ids, 6)
    expected = [[i for i, each in enumerate(ids) if each == row] for row in range(6)]
    assert groups.tolist() == expected
    assert ragged.group_by(values, ids).tolist() == expected[: max(ids, default=-1) + 1]
    assert torch.autograd.grad(groups.sum() @ torch.arange(6.0, device=device), values)[0].tolist() == ids
    rows = ragged.arange(torch.arange(len(ids), device=device))
    assert ragged.group_by(rows, ids, 6).tolist() == [[list(range(i)) for i in row] for row in expected]


@pytest.mark.parametrize(
    ("ids", "message"), [([0, -1], r"ids\[1\] is -1"), ([3, 0], r"ids\[0\] is 3"), ([0], "each of 2")]
)
def test_ids_that_name_no_row_are_refused(device, ids, message):
    with pytest.raises((IndexError, ValueError), match=message):
        ragged.group_by(torch.ones(2, device=device), ids, 3)
