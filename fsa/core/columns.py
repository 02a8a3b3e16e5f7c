"""Making automata from columns of arcs."""

import torch
from torch import Tensor

from fsa.core.attributes import from_arc_map
from fsa.core.fsa import Fsa, PerArc, assemble
from fsa.core.structure import Structure
from ragged.indexes import check_size, count_up, gather, splits_from_ids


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
