"""Automata with a single path."""

from collections.abc import Sequence
from typing import Any

import torch

from fsa.algorithms.shortest_path import chains
from fsa.core.fsa import Fsa, assemble
from fsa.core.structure import Structure
from ragged import RaggedTensor
from ragged.indexes import as_ints, count_up, first_true
from ragged.launch import eager


def _rows(labels: Any, device: torch.device | str | None, name: str) -> tuple[RaggedTensor, bool]:
    """[fsa][label], and whether the caller gave a batch."""
    batched = isinstance(labels, RaggedTensor) or (len(labels) > 0 and isinstance(labels[0], (list, tuple)))
    rows = labels if isinstance(labels, RaggedTensor) else RaggedTensor(labels if batched else [list(labels)])
    if rows.num_axes != 2:
        raise ValueError(f"{name} must be a list of labels or a list of such lists, but has {rows.num_axes} axes")
    return RaggedTensor(rows.shape, as_ints(rows.values, name)).to(device), batched


def _with_final_labels(rows: RaggedTensor) -> torch.Tensor:
    labels = rows.values.new_full((rows.numel() + rows.dim0,), -1)
    labels[count_up(rows.numel(), rows.device) + rows.shape.row_ids(1)] = rows.values
    return labels


@eager
def linear_fsa(labels: Sequence[Any] | RaggedTensor, device: torch.device | str | None = None) -> Fsa:
    """The acceptor of one sequence of labels, or a batch of them for nested lists or a RaggedTensor."""
    rows, batched = _rows(labels, device, "labels")
    if (negative := rows.values < 0).any():
        raise ValueError(f"labels must be 0 or more, but one is {rows.values[first_true(negative)]}")
    structure = chains(rows.shape.row_splits(1).diff() + 1)
    if not batched:
        structure = Structure.of(None, structure.arc_splits, structure.dests)
    scores = torch.zeros(structure.num_arcs, dtype=torch.float32, device=rows.device)
    return assemble(structure, _with_final_labels(rows), {"scores": scores}, {})


@eager
def linear_fst(labels: Sequence[Any], aux_labels: Sequence[Any]) -> Fsa:
    """`linear_fsa`, with an aux label for each label."""
    fst = linear_fsa(labels)
    rows, _ = _rows(aux_labels, fst.device, "aux_labels")
    if not torch.equal(rows.shape.row_splits(1).diff() + 2, fst._structure.state_splits.diff()):
        raise ValueError("labels and aux_labels must have the same lengths")
    fst.aux_labels = _with_final_labels(rows)
    return fst
