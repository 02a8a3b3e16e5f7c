"""Shapes, indexing and joining, against plain lists."""

import copy
import itertools
import pickle
import random

import pytest
import torch

import fsa
import ragged
from examples import ints, random_rows
from ragged import RaggedShape, RaggedTensor

pytestmark = pytest.mark.kernels


@pytest.fixture(params=itertools.product(range(3), (2, 3, 5)), ids=str)
def rows(request):
    seed, depth = request.param
    rng, counter = random.Random(seed), itertools.count()
    deepest = [next(counter)]
    for _ in range(depth - 2):
        deepest = [deepest]
    return [*random_rows(rng, depth, counter.__next__), deepest, *random_rows(rng, depth, counter.__next__), []]


def merged(rows, axis):
    return list(itertools.chain(*rows)) if axis == 0 else [merged(row, axis - 1) for row in rows]


def joined(inputs, axis):
    return merged(inputs, 0) if axis == 0 else [joined(group, axis - 1) for group in zip(*inputs)]


def without(rows, unwanted):
    return [without(row, unwanted) if isinstance(row, list) else row for row in rows if row not in unwanted]


@pytest.mark.real_gpu("a pretended tensor is unpickled on the CPU")
def test_lists_text_and_copies_round_trip(device, rows):
    tensor = RaggedTensor(rows, device=device)
    assert tensor.tolist() == [row.tolist() for row in tensor] == rows
    for twin in (RaggedTensor(str(rows), device=device), copy.deepcopy(tensor), pickle.loads(pickle.dumps(tensor))):
        assert twin == tensor
    assert RaggedShape(str(tensor.shape)).to(device) == tensor.shape


def test_row_splits_and_row_ids_describe_the_lists(device, rows):
    shape = RaggedTensor(rows, device=device).shape
    for axis in range(1, shape.num_axes):
        assert shape.row_splits(axis).tolist() == list(itertools.accumulate(map(len, rows), initial=0))
        assert shape.row_ids(axis).tolist() == [i for i, row in enumerate(rows) for _ in row]
        assert shape.max_size(axis) == max(map(len, rows))
        rows = merged(rows, 0)


def test_indexing_and_removing(device, rows):
    tensor, order = RaggedTensor(rows, device=device), [len(rows) - 2, -1, 0, 0]
    chosen, positions = tensor.index(ints(order, device), axis=0, need_value_indexes=True)
    assert chosen.tolist() == [rows[i] if i >= 0 else [] for i in order]
    assert torch.equal(tensor.values[positions], chosen.values)
    assert tensor.index(RaggedTensor([[0], [], [1, 0]], device=device)).tolist() == [rows[:1], [], rows[1::-1]]
    for key in (-1, slice(1, None), slice(None, None, -2), slice(3, 1)):
        assert tensor[key].tolist() == rows[key]
    odd = torch.arange(1, tensor.numel() + 1, 2, device=device)[: tensor.numel() // 2]
    assert tensor.index(odd, axis=-1)[0].tolist() == without(rows, tensor.values[::2].tolist())
    assert tensor.remove_values_leq(2).tolist() == without(rows, [0, 1, 2])
    assert tensor.remove_values_eq(1).tolist() == without(rows, [1])
    for axis in range(tensor.num_axes - 1 if tensor.num_axes > 2 else 0):
        assert tensor.remove_axis(axis).tolist() == merged(rows, axis)


def test_cat_on_every_axis(device, rows):
    first = RaggedTensor(rows, device=device)
    second = first.remove_values_leq(3)
    for axis in range(first.num_axes):
        assert ragged.cat([first, second, first], axis).tolist() == joined([rows, second.tolist(), rows], axis)


def test_text_is_k2s():
    tensor = RaggedTensor([[[1.5, 2], []], [], [[3]]])
    assert str(tensor.shape) == "[ [ [ x x ] [ ] ] [ ] [ [ x ] ] ]"
    assert tensor.to_str_simple() == "RaggedTensor([[[1.5, 2], []], [], [[3]]], dtype=torch.float32)"
    assert str(RaggedTensor([[1], []])) == "RaggedTensor([[1],\n              []], dtype=torch.int32)"


@pytest.mark.parametrize("dtype", [torch.bool, torch.bfloat16, torch.int32, torch.float64])
def test_index_select_fills_and_takes_any_layout(device, dtype):
    source = torch.tensor([[0, 5, 0], [2, 0, 7]], device=device).to(dtype).t()
    found = fsa.index_select(source, torch.tensor([2, -1, 0], device=device), default_value=1)
    assert torch.equal(found, torch.stack([source[2], torch.ones_like(source[0]), source[0]]))


def test_index_select_has_a_gradient(device):
    source = torch.rand(3, 2, dtype=torch.float64, device=device, requires_grad=True)
    assert torch.autograd.gradcheck(lambda x: fsa.index_select(x, ints([2, -1, 2], device)), source, nondet_tol=1e-12)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda d: ragged.create_ragged_shape2(ints([1, 2], d)), r"row_splits\[0\] must be 0"),
        (lambda d: ragged.create_ragged_shape2(ints([0, 2, 1], d)), r"row_splits\[2\] is 1"),
        (lambda d: ragged.create_ragged_shape2(row_ids=ints([0, 2, 1], d)), r"row_ids\[2\] is 1"),
        (lambda d: ragged.create_ragged_shape2(ints([0, 2], d), cached_tot_size=3), "cached_tot_size is 3"),
        (lambda d: RaggedTensor(RaggedShape("[[x]]").to(d), ints([1, 2], d)), "1 elements"),
        (lambda d: RaggedTensor(RaggedShape("[[x]]").to(d), ints([1], "meta")), "mixed devices"),
        (lambda d: RaggedTensor([[1], 2]), "only lists"),
        (lambda d: RaggedTensor("[[1] [2]"), "brackets"),
        (lambda d: RaggedTensor([[1]], device=d)[ints([0, 1], d)], r"indexes\[1\] is 1"),
        (lambda d: RaggedTensor([[1], [2]], device=d).index(ints([1, 0], d), 1), "earlier row"),
        (lambda d: fsa.index_select(ints([1], d), ints([0, -2], d)), r"index\[1\] is -2"),
        (lambda d: fsa.index_select(ints([1], d), torch.tensor([2**32], device=d)), "out of the range"),
        (lambda d: ragged.cat([RaggedTensor(x, device=d) for x in ([[1]], [[1], []])], 1), "input 1 has size 2"),
        (lambda d: ragged.regular_ragged_shape(2**16, 2**16), "4,294,967,296 elements"),
    ],
)
def test_bad_input_names_its_cause(device, call, cause):
    with pytest.raises((ValueError, IndexError, RuntimeError), match=cause):
        call(device)
