"""Situations that users meet: losses and gradients."""

import math

import torch

import fsa as k2
from field_cases import NEG_INF, near


def test_logsumexp_gradient_with_a_fully_masked_row():
    """One row is all -inf and the loss uses only the other row."""
    values = torch.tensor([NEG_INF, NEG_INF, 1.0, 2.0], requires_grad=True)
    sums = k2.RaggedTensor(k2.RaggedShape("[ [x x] [x x] ]"), values).logsumexp()
    assert sums.tolist() == near([NEG_INF, math.log(math.e + math.e**2)])
    sums[1].backward()
    assert values.grad.tolist() == near([0, 0, 1 / (1 + math.e), math.e / (1 + math.e)])
