"""Situations that users meet: indexes, memory layout and dtypes."""

import pytest
import torch

import fsa as k2
from field_cases import REFUSALS, i32


def test_index_select_past_the_end_is_refused():
    """An index is one too large for the source."""
    with pytest.raises(REFUSALS, match=r"(?i)range|bound"):
        k2.index_select(torch.arange(4.0), i32([0, 4]))


def test_ragged_values_taken_from_a_matrix_column():
    """The values are a strided view of a tensor that needs gradients."""
    matrix = torch.tensor([[1.0, 10.0], [2.0, 20.0], [3.0, 30.0]], requires_grad=True)
    sums = k2.RaggedTensor(k2.RaggedShape("[ [x x] [] [x] ]"), matrix[:, 1]).sum()
    assert sums.tolist() == [10 + 20, 0, 30]
    (sums * torch.tensor([2.0, 5.0, 7.0])).sum().backward()
    assert matrix.grad.tolist() == [[0, 2], [0, 2], [0, 7]]
