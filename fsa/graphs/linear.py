"""Automata with a single path, or a single state."""

import operator
from collections.abc import Sequence
from typing import Any

import torch

from fsa.algorithms.self_loops import add_epsilon_self_loops
from fsa.algorithms.shortest_path import chain_acceptors, with_final_labels
from fsa.core.attribute_store import label_attribute
from fsa.core.columns import from_columns
from fsa.core.fsa import Fsa, assemble
from fsa.core.structure import Structure
from ragged import RaggedTensor, from_row_ids
from ragged.indexes import as_ints, check_size, count_up, first_true, gather, splits_from_sizes
from ragged.launch import eager
from ragged.shape import shape_of


def label_rows(labels: Any, device: torch.device | str | None, name: str) -> tuple[RaggedTensor, bool]:
    """[fsa][label], and whether the caller gave a batch."""
    batched = isinstance(labels, RaggedTensor) or (len(labels) > 0 and isinstance(labels[0], (list, tuple)))
    try:
        rows = labels if isinstance(labels, RaggedTensor) else RaggedTensor(labels if batched else [list(labels)])
    except (TypeError, ValueError) as error:
        raise type(error)(f"{name}: {error}") from None
    if rows.num_axes != 2:
        raise ValueError(f"{name} must be a list of labels or a list of such lists, but has {rows.num_axes} axes")
    return RaggedTensor(rows.shape, as_ints(rows.values, name)).to(device), batched


@eager
def linear_fsa(labels: Sequence[Any] | RaggedTensor, device: torch.device | str | None = None) -> Fsa:
    """The acceptor of one sequence of `labels`, or a batch of them for nested lists or a RaggedTensor.

    Scores are 0. The default `device` is that of a RaggedTensor, or else the CPU.
    """
    rows, batched = label_rows(labels, device, "labels")
    if (negative := rows.values < 0).any():
        raise ValueError(f"labels must be 0 or more, but one is {rows.values[first_true(negative)]}")
    batch = chain_acceptors(rows)
    if batched:
        return batch
    single = Structure.of(None, batch._structure.arc_splits, batch._structure.dests)
    return assemble(single, batch.labels, {"scores": batch.scores}, {})


@eager
def linear_fst(labels: Sequence[Any], aux_labels: Sequence[Any]) -> Fsa:
    """The transducer from one sequence of `labels` to as many `aux_labels`, or a batch of them for nested lists."""
    fst = linear_fsa(labels)
    rows, _ = label_rows(aux_labels, fst.device, "aux_labels")
    if not torch.equal(rows.shape.row_splits(1).diff() + 2, fst._structure.state_splits.diff()):
        raise ValueError("labels and aux_labels must have the same lengths")
    fst.aux_labels = with_final_labels(rows)
    return fst


def _without_epsilons(fsas: Fsa) -> Fsa:
    """The chains of these chains' labels above 0, with no scores or attributes."""
    rows = RaggedTensor(shape_of([fsas._structure.fsa_arc_splits()], fsas.num_arcs), fsas.labels).remove_values_leq(0)
    if (fsas._structure.arc_splits.diff() > 1).any() or (
        fsas._structure.batch_dests() != fsas._structure.sources() + 1
    ).any():
        raise ValueError("the input must be linear: each state has one arc, to the next")
    result = linear_fsa(rows)
    return result if fsas._structure.batched else result[0]


@eager
def linear_fsa_with_self_loops(fsas: Fsa) -> Fsa:
    """The labels of the chains `fsas`, without epsilons, and with an epsilon self-loop at each state. Scores are 0."""
    return add_epsilon_self_loops(_without_epsilons(fsas))


@eager
def linear_fst_with_self_loops(fsts: Fsa) -> Fsa:
    """The chains `fsts` without epsilons, and with an epsilon self-loop at each state.

    Scores stay, with their gradients, and so do `aux_labels`, which turn ragged. Those of an epsilon go to the next arc
    that stays. Other attributes are dropped.
    """
    result, aux_labels = _without_epsilons(fsts), label_attribute(fsts, "aux_labels")
    rows = (
        RaggedTensor(aux_labels[:, None]) if isinstance(aux_labels, torch.Tensor) else aux_labels
    ).remove_values_leq(0)
    fsas, stays = fsts._structure.fsa_of_arcs(), fsts.labels != 0
    stayed = splits_from_sizes(stays)[0]
    offsets = result._structure.fsa_arc_splits() - gather(stayed, fsts._structure.fsa_arc_splits())
    new_arcs = stayed[:-1] + gather(offsets, fsas)  # [old arc]
    result.aux_labels = from_row_ids(rows.values, gather(new_arcs, rows.shape.row_ids(1)), result.num_arcs)
    result.scores = from_row_ids(fsts.scores, new_arcs, result.num_arcs).sum()
    return add_epsilon_self_loops(result)


@eager
def trivial_graph(max_token: int, device: torch.device | str | None = None) -> Fsa:
    """A transducer on `device` that copies any sequence of the tokens 1 to `max_token`."""
    if operator.index(max_token) < 0:
        raise ValueError(f"max_token must be 0 or more, not {max_token}")
    labels = count_up(check_size(max_token + 1, "arcs"), torch.device(device or "cpu")) + 1
    labels[-1] = -1
    return from_columns(2, torch.zeros_like(labels), labels == -1, labels, {"aux_labels": labels})
