"""Making automata from columns of arcs."""

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from fsa.core.arcs import check_num_states
from fsa.core.attributes import from_arc_map
from fsa.core.fsa import Fsa, PerArc, assemble, survey_of
from fsa.core.structure import Structure
from ragged.indexes import as_ints, check_range, check_same_device, check_size, count_up, gather, splits_from_ids
from ragged.launch import eager


def grouped(state_splits: Tensor | None, num_states: int, sources: Tensor, dests: Tensor) -> tuple[Structure, Tensor]:
    """The structure of valid arcs given in any order, and where each of its arcs was. Those of one state keep theirs.

    Sources are numbered across the batch. With no `state_splits`, it is a single automaton.
    """
    sources, dests = sources.int().contiguous(), dests.int().contiguous()
    if (sources[1:] < sources[:-1]).any():
        sources, order = sources.sort(stable=True)
        order = order.int()
    else:
        order = count_up(len(sources), sources.device)
    return Structure.of(state_splits, splits_from_ids(sources, num_states), gather(dests, order)), order


def from_columns(num_states: int, sources: Tensor, dests: Tensor, labels: Tensor, per_arc: dict[str, PerArc]) -> Fsa:
    """One automaton from valid arcs in any order. Scores default to 0."""
    if "scores" not in per_arc:
        per_arc = {"scores": torch.zeros(len(labels), dtype=torch.float32, device=labels.device), **per_arc}
    structure, order = grouped(None, num_states, sources, dests)
    return from_arc_map(assemble(structure, labels.int().contiguous(), per_arc, {}), structure, order)


def label_loop(max_label: int, device: torch.device) -> Fsa:
    """An arc-sorted acceptor of any sequence of the labels 1 to `max_label`."""
    labels = count_up(check_size(max_label + 1, "arcs"), device) + 1
    labels[-1:].fill_(-1)
    return from_columns(2, torch.zeros_like(labels), labels == -1, labels, {})


@eager
def from_arcs(
    sources: Tensor | Sequence[int],
    dests: Tensor | Sequence[int],
    labels: Tensor | Sequence[int],
    scores: Tensor | Sequence[float] | None = None,
    *,
    num_states: int | None = None,
    **attributes: Any,
) -> Fsa:
    given = {"sources": sources, "dests": dests, "labels": labels}
    device = next((each.device for each in (*given.values(), scores) if isinstance(each, Tensor)), torch.device("cpu"))
    columns = {name: _int_column(column, name, device) for name, column in given.items()}
    check_same_device(**{name: column.device for name, column in columns.items()})
    sources, dests, labels = columns.values()
    if not len(sources) == len(dests) == len(labels):
        raise ValueError(f"sources, dests and labels must be of one length, not {[*map(len, columns.values())]}")
    if num_states is None:
        highest = max(int(sources.max()), int(dests.max())) if len(labels) else -2
        num_states = highest + (1 if (labels == -1).any() else 2)
    elif operator.index(num_states) < 0:
        raise ValueError(f"num_states cannot be negative, but is {num_states}")
    check_range(sources, num_states, "sources", lowest=0)
    check_range(dests, num_states, "dests", lowest=0)
    check_num_states(num_states, len(labels))
    structure, order = grouped(None, num_states, sources, dests)
    unordered = assemble(structure.checked(), labels, {}, {})  # Only to check the attributes, and to be reordered.
    if not isinstance(scores, Tensor):
        scores = torch.tensor([0] * len(labels) if scores is None else scores, dtype=torch.float32, device=device)
    for name, value in {"scores": scores, **attributes}.items():
        setattr(unordered, name, value)
    fsa = from_arc_map(unordered, structure, order)
    survey_of(fsa)
    return fsa


def _int_column(column: Tensor | Sequence[int], name: str, device: torch.device) -> Tensor:
    if not isinstance(column, Tensor):
        column = torch.tensor(column, dtype=None if len(column) else torch.int32, device=device)
    return as_ints(column, name)
