"""Random rows for the tests of layers, and a comparison in value and gradient."""

import random

import torch
from torch.testing import assert_close

import ragged

LENGTHS = [3, 0, 5, 1]


def seeded(seed):
    torch.manual_seed(seed)
    return random.Random(seed)


def random_lengths(rng, count=6):
    """With empty rows, equal rows and long rows."""
    return [rng.choice([0, 1, 2, 2, 3, 5, 8, 13, 30]) for _ in range(count)]


def rows_of(lengths, device, *dense):
    values = torch.randn(sum(lengths), *dense, dtype=torch.float64, device=device)
    return ragged.from_row_lengths(values, lengths).requires_grad_()


def labels_of(lengths, device, low, high):
    return ragged.from_row_lengths(torch.randint(low, high, (sum(lengths),), dtype=torch.int32, device=device), lengths)


def assert_same(found, expected, inputs):
    assert_close(found, expected)
    weights = [torch.rand_like(result) for result in expected]
    options = {"retain_graph": True, "materialize_grads": True}
    assert_close(*[torch.autograd.grad(results, inputs, weights, **options) for results in (found, expected)])
