import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import ragged
import strategies
from ragged import RaggedTensor
from strategies import at_depth, build, flattened, nested


@pytest.mark.kernels
@given(strategies.deep, st.data(), st.booleans())
def test_joining_equals_pythons_on_every_axis(device, example, data, requires_grad):
    first, depth = example
    axis = data.draw(st.integers(0, depth - 1))
    inputs = [first, *(at_depth(axis, lambda _: data.draw(nested(depth - axis, max_size=2)), first) for _ in range(2))]
    tensors = [build(lists, depth, device, torch.float32).requires_grad_(requires_grad) for lists in inputs]
    assert ragged.cat(tensors, axis - depth).tolist() == at_depth(axis, lambda *rows: flattened(rows, 1), *inputs)
    assert ragged.stack(tensors, axis).tolist() == at_depth(axis, lambda *rows: list(rows), *inputs)


@pytest.mark.parametrize("wrap", [RaggedTensor, ragged.from_tensors, lambda dense: dense])
@pytest.mark.parametrize("size", [(3, 4), (2, 3, 4)])
@pytest.mark.parametrize("name", ["cat", "stack"])
def test_regular_input_gives_what_torch_gives_in_memory_and_gradient(device, name, size, wrap):
    inputs = [torch.rand(size, device=device, requires_grad=True) for _ in range(2)]
    ndim = len(size) + (name == "stack")
    for axis in range(-ndim, ndim):
        found, expected = getattr(ragged, name)(list(map(wrap, inputs)), axis), getattr(torch, name)(inputs, axis)
        assert found.tolist() == expected.tolist()
        assert torch.equal(found.values.view(-1), expected.flatten())
        weights = torch.rand(expected.numel(), device=device)
        torch.testing.assert_close(
            *(torch.autograd.grad(x.flatten(), inputs, weights) for x in (found.values, expected))
        )


def test_dtypes_are_promoted(device):
    assert ragged.cat([RaggedTensor(rows, device=device) for rows in ([[1]], [[0.5]])], 1).tolist() == [[1, 0.5]]


@pytest.mark.parametrize(
    ("join", "axis", "sizes", "message"),
    [
        (ragged.cat, 1, [(3, 4), (3, 5), (2, 4)], "input 2 has size 2 on axis 0, but input 0 has size 3"),
        (ragged.cat, -1, [(3, 4, 2), (3, 5, 2)], "input 1 has size 5 on axis 1, but input 0 has size 4"),
        (ragged.cat, 0, [(3, 4, 2), (3, 4, 6)], "input 1 has size 6 on axis 2, but input 0 has size 2"),
        (ragged.stack, 1, [(3, 4, 2), (3, 4, 6)], "input 1 has size 6 on axis 2, but input 0 has size 2"),
        (ragged.stack, 2, [(3, 4), (3, 5)], "input 1 has size 5 on axis 1, but input 0 has size 4"),
        (ragged.cat, 0, [(3, 4), (3, 4, 1)], "input 1 has 3 axes, but input 0 has 2"),
        (ragged.cat, 2, [(3, 4)], "axis 2 is out of range"),
        (ragged.stack, 0, [], "nothing to join"),
    ],
)
def test_a_mismatch_names_the_input_the_axis_and_both_sizes(device, join, axis, sizes, message):
    with pytest.raises((ValueError, IndexError), match=message):
        join([torch.zeros(size, device=device) for size in sizes], axis)
