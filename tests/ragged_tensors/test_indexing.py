import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import fsa
import ragged
import strategies
from ragged import RaggedTensor
from strategies import at_depth, build, flattened

bounds = st.none() | st.integers(-5, 5)
slices = st.builds(slice, bounds, bounds, st.sampled_from([None, 1, 2, -1, -3, 10**12]))


def indexed(lists, keys):
    if not keys:
        return lists
    if isinstance(keys[0], int):
        return indexed(lists[keys[0]], keys[1:])
    return [indexed(row, keys[1:]) for row in lists[keys[0]]]


@given(strategies.deep, st.lists(slices | st.integers(-2, 1), min_size=1, max_size=4))
def test_ints_and_slices_on_every_axis_are_pythons(device, example, keys):
    lists, depth = example
    tensor, keys = build(lists, depth, device), tuple(keys[:depth])
    try:
        expected = indexed(lists, keys)
    except IndexError:
        with pytest.raises(IndexError, match=r"out of (range|bounds)"):
            tensor[keys]
    else:
        assert tensor[keys].tolist() == expected


@pytest.mark.parametrize(
    "key",
    [
        -1,
        [2, -3],
        [],
        np.array([True, False, True]),
        np.s_[..., 1],
        np.s_[:, None],
        np.s_[1:, -1, ::2],
        np.s_[[0, 0], 1:, ..., None],
        np.s_[None, 1],
        np.s_[:, [3, -1, 0]],
        np.s_[:, :, torch.tensor([1])],
        np.s_[:, :, 1, [0, 0]],
    ],
    ids=str,
)
@pytest.mark.parametrize("ragged_dims", [1, 2])
def test_regular_input_is_indexed_as_torch_does(device, key, ragged_dims):
    dense = torch.arange(120, device=device).view(3, 4, 5, 2)
    tensor = ragged.from_tensors(dense, ragged_dims)
    assert tensor[key].tolist() == dense[key].tolist()
    tensor[key], dense[key] = -tensor[key], -dense[key]
    assert tensor.tolist() == dense.tolist()


@given(strategies.deep, st.data())
def test_masks_on_every_axis(device, example, data):
    lists, depth = example
    axis = data.draw(st.integers(0, depth - 1))
    marks = at_depth(axis + 1, lambda _: data.draw(st.booleans()), lists)
    expected = at_depth(axis, lambda row, keep: [item for item, kept in zip(row, keep) if kept], lists, marks)
    assert build(lists, depth, device)[build(marks, axis + 1, device, torch.bool)].tolist() == expected


@given(strategies.rows, st.data())
def test_gather_within_rows(device, rows, data):
    chosen = [data.draw(st.lists(st.integers(-len(row), len(row) - 1), max_size=3)) if row else [] for row in rows]
    found = build(rows, 2, device).gather(build(chosen, 2, device))
    assert found.tolist() == [[row[i] for i in indexes] for row, indexes in zip(rows, chosen)]


@given(strategies.deep, st.data())
def test_merging_axes_and_splitting_them_again(device, example, data):
    lists, depth = example
    tensor, axis = build(lists, depth, device), data.draw(st.integers(0, depth - 2))
    merged = tensor.merge_axes(axis, axis + 1)
    assert merged.tolist() == at_depth(axis, lambda rows: flattened(rows, 1), lists)
    assert tensor.merge_axes().tolist() == flattened(lists, depth - 1)
    if depth > 2:
        assert merged.split_axis(axis, build(at_depth(axis + 1, len, lists), axis + 1, device)) == tensor
    pairs = at_depth(axis + 1, lambda row: [row[i : i + 2] for i in range(0, len(row), 2)], lists)
    assert tensor.split_axis(axis + 1, 2).tolist() == pairs


@given(st.lists(st.tuples(st.integers(-5, 5), st.integers(-5, 5), st.sampled_from([1, 2, -1, -3]))))
def test_ranges_are_pythons(device, triples):
    columns = torch.tensor(triples, dtype=torch.int64, device=device).view(-1, 3).unbind(1)
    assert ragged.arange(*columns).tolist() == [list(range(*triple)) for triple in triples]


@pytest.mark.parametrize(
    "choose",
    [
        lambda t: t[[2, 0, 2]],
        lambda t: t[::-1, 1:],
        lambda t: t[t > 0.3],
        lambda t: t.merge_axes(1, 2).split_axis(0, 2),
    ],
)
def test_gradcheck(device, choose):
    values = torch.linspace(0, 1, 10, dtype=torch.float64, device=device).view(5, 2).requires_grad_()
    assert torch.autograd.gradcheck(
        lambda x: choose(ragged.from_row_lengths(x, [2, 0, 3])).values, values, nondet_tol=1e-12
    )


def test_items_and_slices_are_views(device):
    tensor = RaggedTensor([[1, 2], [], [3]], device=device)
    tensor[-1][0], tensor[:2].values[0] = 9, 8
    tensor[tensor == 2] = 7
    assert tensor.tolist() == [[8, 7], [], [9]]


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda t: t[3], "index 3 is out of range for a size of 3"),
        (lambda t: t[[0, -4]], r"indexes\[1\] is -4"),
        (lambda t: t[torch.tensor([0, 0, 3], device=t.device)], r"indexes\[2\] is 3"),
        (lambda t: t[:, 0], "for row 1, of size 0"),
        (lambda t: t[0, 0, 0], "too many"),
        (lambda t: t[[True, False]], "each of 3"),
        (lambda t: t[[0.5]], "int32 or int64"),
        (lambda t: t[t[:, :1] > 0], "the mask has size 1 on axis 1, but the tensor has size 2, in row 0"),
        (
            lambda t: t.gather(RaggedTensor([[0], [], [1]], device=t.device)),
            r"values\[1\] is 1, out of range for row 2",
        ),
        (lambda t: t.split_axis(1, [[1, 1], [], [2]]), "add up to 2, but axis 1 has size 1 in row 2"),
        (lambda t: t.split_axis(0, [1, 1]), "add up to 2"),
        (lambda t: t.tile(-1), r"times\[0\] is -1"),
        (lambda t: t.tile(2**31 - 1), "the limit"),
        (lambda t: ragged.arange([1, 2], 5, [1, 0]), "row 1 is zero"),
    ],
)
def test_bad_input_names_its_position(device, call, cause):
    with pytest.raises((IndexError, ValueError, TypeError, RuntimeError), match=cause):
        call(RaggedTensor([[1, 2], [], [3]], device=device))


def test_looping_over_ragged_rows_ends_after_the_last():
    """A for loop visits every row, empty ones included."""
    rows = [[4, 5], [], [6], []]
    assert [row.tolist() for row in itertools.islice(fsa.RaggedTensor(rows), 10)] == rows


@given(rows=strategies.nested(2, max_size=5), step=st.sampled_from([None, 2, -1, -2]), data=st.data())
def test_a_slice_may_have_bounds_for_each_row(device, rows, step, data):
    starts, stops = (data.draw(st.lists(st.integers(-6, 6), min_size=len(rows), max_size=len(rows))) for _ in "ab")
    tensor, bounds = build(rows, 2, device), torch.tensor(starts, dtype=torch.int32, device=device)
    assert tensor[:, bounds:stops:step].tolist() == [row[a:b:step] for row, a, b in zip(rows, starts, stops)]
    tensor[:, :bounds] = 9
    assert tensor.tolist() == [[9] * len(row[:a]) + row[a:] for row, a in zip(rows, starts)]


def test_bounds_of_another_number_or_kind_are_refused(device):
    tensor = build([[1], [2, 3], []], 2, device)
    with pytest.raises(IndexError, match="one for each of 3 rows"):
        tensor[:, : torch.tensor([1, 1])]
    with pytest.raises(TypeError, match="must be integers"):
        tensor[:, : torch.ones(3)]
