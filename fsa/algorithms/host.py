"""Passing automata to and from the sequential algorithms of cuda/host. GPU input is copied over and back."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from fsa.core.structure import Structure
from ragged import RaggedTensor, _native
from ragged.shape import shape_of


def to_host(structure: Structure, labels: Tensor, scores: Tensor | None = None) -> _native.Batch:
    state_splits, arc_splits, dests = (tensor.numpy(force=True) for tensor in structure.graphs.values())
    doubles = None if scores is None else scores.detach().cpu().double().contiguous().numpy()
    return _native.Batch(state_splits, arc_splits, dests, labels.numpy(force=True), doubles)


def from_host(array: Any, device: torch.device) -> Tensor:
    return torch.from_numpy(array).to(device)


def built_from_host(built: Sequence[Any], batched: bool, device: torch.device) -> tuple[Structure, Tensor]:
    """The structure and labels that a `Builder` made."""
    state_splits, arc_splits, dests, labels = (from_host(array, device) for array in built)
    return Structure.of(state_splits if batched else None, arc_splits, dests), labels


def rows_from_host(rows: Sequence[Any], device: torch.device) -> RaggedTensor:
    splits, values = (from_host(array, device) for array in rows)
    return RaggedTensor(shape_of([splits], len(values)), values)
