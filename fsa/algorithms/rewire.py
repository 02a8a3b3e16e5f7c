"""What the algorithms that add, drop and redirect arcs share."""

from typing import NamedTuple

import torch
from torch import Tensor

from fsa.core.attributes import from_arc_map
from fsa.core.columns import grouped
from fsa.core.fsa import Fsa
from fsa.core.structure import Structure
from ragged import RaggedTensor
from ragged.indexes import check_size, gather, splits_from_sizes, true_positions


class Arcs(NamedTuple):
    """Columns of arcs for an output. An int stands for a column of that value."""

    sources: Tensor  # Numbered across the batch.
    dests: Tensor | int  # Numbered within the automaton.
    labels: Tensor | int
    arc_map: Tensor | int = -1


def wired(state_splits: Tensor, batched: bool, *parts: Arcs) -> tuple[Structure, Tensor, Tensor]:
    """The structure, labels and arc map made of all these arcs. Within a state they stay in the order given."""
    check_size(sum(len(part.sources) for part in parts), "arcs")
    full = [[each if isinstance(each, Tensor) else torch.full_like(part[0], each) for each in part] for part in parts]
    sources, dests, labels, arc_map = (torch.cat(column).int() for column in zip(*full))
    structure, order = grouped(state_splits if batched else None, int(state_splits[-1]), sources, dests)
    return structure, gather(labels, order), gather(arc_map, order)


def kept_arcs(structure: Structure, keep: Tensor) -> tuple[Structure, Tensor]:
    """The same states with only the arcs marked in `keep`, and the arc map."""
    arc_map = true_positions(keep)
    arc_splits = gather(splits_from_sizes(keep)[0], structure.arc_splits)
    return structure.like(structure.state_splits, arc_splits, gather(structure.dests, arc_map)), arc_map


def keep_arcs(fsa: Fsa, keep: Tensor) -> Fsa:
    return from_arc_map(fsa, *kept_arcs(fsa._structure, keep))


class Insertion:
    """Room for `sizes[arc]` new states for each arc. They follow the arc's source, so top-sorting survives."""

    def __init__(self, structure: Structure, sizes: Tensor) -> None:
        inserted, total = splits_from_sizes(sizes, "states")  # [arc + 1] by the arcs before it
        check_size(structure.num_states + total, "states")
        numbers = gather(inserted, structure.arc_splits)
        numbers += torch.arange(len(numbers), dtype=torch.int32, device=numbers.device)  # [old state + 1] -> state
        self.state_splits = gather(numbers, structure.state_splits)
        # [old arc], numbered across the batch
        self.starts = gather(self.state_splits, structure.fsa_of_arcs())
        self.sources = gather(numbers, structure.sources())
        self.dests = gather(numbers, structure.batch_dests())
        self.first_inserted = inserted[:-1] + structure.sources() + 1


def with_final_marks(values: Tensor, labels: Tensor) -> Tensor:
    """A column of labels in which -1 stands on the final arcs that hold nothing else, and on no others."""
    return torch.where(values <= 0, -(labels == -1).to(values.dtype), values)


def mend_aux_labels_(fsa: Fsa) -> Fsa:
    """Move the -1 of `aux_labels` to the final arcs, after these have changed."""
    aux_labels = fsa._tensor_attr.get("aux_labels")
    if isinstance(aux_labels, RaggedTensor):
        fsa.aux_labels = aux_labels.remove_values_eq(-1)
    elif aux_labels is not None and aux_labels.ndim == 1 and aux_labels.dtype.is_signed:
        fsa.aux_labels = with_final_marks(aux_labels, fsa.labels)
    return fsa
