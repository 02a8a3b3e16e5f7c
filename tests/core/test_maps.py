import pytest
import torch

import fsa
from examples import ints


def test_minus_one_means_nothing(device):
    assert fsa.compose_arc_maps(ints([2, 0, -1], device), ints([1, -1, 2, 0], device)).tolist() == [0, -1, -1, 2]
    totals = torch.ones(2, 2, device=device)
    fsa.index_add(ints([1, -1, 1], device), torch.arange(6.0, device=device).view(3, 2), totals)
    assert totals.tolist() == [[1, 1], [5, 7]]
    with pytest.raises(IndexError, match="out of range"):
        fsa.index_add(ints([2], device), totals[:1], totals)


def test_each_row_may_pick_one_value_other_than_zero(device):
    source = ints([0, 5, 0, 7], device)
    assert fsa.simple_ragged_index_select(source, fsa.RaggedTensor([[0, 1], [], [2, 3]]).to(device)).tolist() == [
        5,
        0,
        7,
    ]
    with pytest.raises(ValueError, match="row 1 of indexes"):
        fsa.simple_ragged_index_select(source, fsa.RaggedTensor([[], [1, 3]]).to(device))


def test_a_sparse_matrix_adds_repeats_and_passes_gradients(device):
    values = torch.tensor([1.0, 2, 3, 4], device=device, requires_grad=True)
    matrix = fsa.create_sparse(
        ints([0, 1, 1, 0], device), ints([-1, 0, 0, 1], device), values, min_col_index=0
    ).to_dense()
    assert matrix.tolist() == [[0, 4], [5, 0]]
    matrix.square().sum().backward()
    assert values.grad.tolist() == [0, 10, 10, 8]


def test_index_select_past_the_end_is_refused():
    """An index is one too large for the source."""
    with pytest.raises(IndexError, match=r"(?i)range|bound"):
        fsa.index_select(torch.arange(4.0), torch.tensor([0, 4]))
