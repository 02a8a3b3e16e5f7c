"""Hypothesis strategies for nested lists, and plain recursion over them."""

import torch
from hypothesis import strategies as st

import ragged

numbers = st.integers(-4, 4)


def nested(depth, items=numbers, max_size=4):
    return st.lists(items if depth == 1 else nested(depth - 1, items, max_size), max_size=max_size)


rows = nested(2, max_size=6)
deep = st.integers(2, 4).flatmap(lambda depth: st.tuples(nested(depth, max_size=3), st.just(depth)))


def build(lists, depth, device, dtype=torch.int64):
    """A ragged tensor of exactly this depth, which empty lists alone would not show."""
    if depth == 1:
        return torch.tensor(lists, dtype=dtype, device=device)
    inner = build([item for row in lists for item in row], depth - 1, device, dtype)
    return ragged.from_row_lengths(inner, [len(row) for row in lists])


def at_depth(depth, function, *lists):
    """`function` of the lists that lie `depth` levels down."""
    return function(*lists) if depth == 0 else [at_depth(depth - 1, function, *group) for group in zip(*lists)]


def flattened(lists, levels):
    return lists if levels == 0 else flattened([item for row in lists for item in row], levels - 1)
