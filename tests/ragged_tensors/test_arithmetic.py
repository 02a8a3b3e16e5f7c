import operator

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

import ragged
from ragged import RaggedTensor
from strategies import at_depth, build, nested

OPERATORS = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "lt", "le", "gt", "ge", "and_", "or_", "xor"]


@pytest.mark.parametrize("name", OPERATORS)
@given(nested(2, st.integers(1, 5)))
def test_operators_with_scalars_rows_and_equal_shapes(device, name, rows):
    function, tensor = getattr(operator, name), build(rows, 2, device)
    for other, plain in [
        (np.int64(2), [[2] * len(row) for row in rows]),
        (tensor.row_lengths(), [[len(row)] * len(row) for row in rows]),
        (tensor.row_lengths()[:, None], [[len(row)] * len(row) for row in rows]),
        (tensor.row_lengths().cpu().numpy(), [[len(row)] * len(row) for row in rows]),
        (tensor.reverse(), [row[::-1] for row in rows]),
    ]:
        for found, lists in ((function(tensor, other), (rows, plain)), (function(other, tensor), (plain, rows))):
            assert found.tolist() == [pytest.approx(row) for row in at_depth(2, function, *lists)]


def test_equality_is_whole_between_ragged_tensors_and_elementwise_otherwise(device):
    tensor = RaggedTensor([[1, 2], [2]], device=device)
    assert (tensor == tensor.clone(), tensor != tensor.reverse(), tensor == None) == (True, True, False)  # noqa: E711
    assert (tensor == 2).tolist() == (~tensor.ne(2)).tolist() == [[False, True], [True]]
    assert tensor.eq(tensor.reverse()).tolist() == [[False, False], [True]]
    with pytest.raises(ValueError, match="ambiguous"):
        bool(tensor > 0)


def test_broadcasting_over_dense_dimensions_and_outer_axes(device):
    dense = torch.rand(3, 2, 4, 3, device=device)
    tensor, first = ragged.from_tensors(dense, ragged_dims=2), ragged.from_tensors(dense[:, :, 0, 0])
    assert_close((tensor - tensor.mean()).to_padded(), dense - dense.mean(2, keepdim=True))
    assert_close((tensor * dense[0, 0, 0]).to_padded(), dense * dense[0, 0, 0])
    assert_close((tensor + dense[:, :1, :1]).to_padded(), dense + dense[:, :1, :1])
    assert_close((first / tensor).to_padded(), dense[:, :, :1, :1] / dense)
    assert_close(tensor.add(ragged.from_tensors(dense), alpha=2).to_padded(), 3 * dense)


def test_gradcheck_through_a_layer_and_per_row_values(device):
    layer = torch.nn.Linear(2, 3, device=device, dtype=torch.float64)

    def function(values, per_row):
        return (per_row * ragged.from_row_lengths(values, [2, 0, 1]).map_values(layer).exp()).values

    inputs = [torch.rand(3, size, dtype=torch.float64, device=device, requires_grad=True) for size in (2, 3)]
    assert torch.autograd.gradcheck(function, inputs, nondet_tol=1e-12)


def test_operands_that_do_not_fit_are_refused(device):
    tensor = RaggedTensor([[1, 2], [3]], device=device)
    with pytest.raises(ValueError, match=r"\[3\] does not fit: one value per row has the shape \[2\]"):
        tensor + tensor.values
    with pytest.raises(ValueError, match="size 1 on axis 1, but the left has size 2, in row 0"):
        tensor + tensor[::-1]
    with pytest.raises(ValueError, match="3 elements"):
        tensor.map_values(lambda values: values[1:])


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_half_precision_gradient_adds_up_over_a_long_row(device, dtype):
    per_row = torch.ones(1, dtype=dtype, device=device, requires_grad=True)
    rows = ragged.from_row_lengths(per_row.new_zeros(8192), [8192])
    for result in (rows + per_row, ragged.from_row_lengths(per_row, [1]).tile(8192)):
        assert torch.autograd.grad(result.values.sum(), per_row)[0].item() == 8192
