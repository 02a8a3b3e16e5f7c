"""An automaton in OpenFst's terms, for the writers of its text and binary formats."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from fsa.algorithms.expand import expand_ragged_attributes
from fsa.core.fsa import Fsa, assemble, survey_of
from ragged import RaggedTensor
from ragged.indexes import as_ints, first_true

ARC = np.dtype([("label", "<i4"), ("aux_label", "<i4"), ("cost", "<f4"), ("dest", "<i4")])


class OpenFstArcs(NamedTuple):
    """State 0 is the start, if there are any states."""

    final_costs: NDArray[np.float32]  # [state]; infinite unless it is final
    sources: NDArray[np.int32]  # [arc], ascending
    arcs: NDArray[Any]  # [arc] of ARC

    def count_by_state(self, chosen: NDArray[np.bool_] | slice = slice(None)) -> NDArray[np.int64]:
        return np.bincount(self.sources[chosen], minlength=len(self.final_costs))


def _with_plain_outputs(fsa: Fsa) -> Fsa:
    """On the CPU, with float32 scores, one of aux_labels on each arc, and no other attribute."""
    outputs = fsa._tensor_attr.get("aux_labels", fsa.labels).cpu()
    if outputs.ndim != (2 if isinstance(outputs, RaggedTensor) else 1):
        raise ValueError(f"aux_labels must hold a label or a list of labels for each arc, but has {outputs.ndim} axes")
    values = as_ints(outputs.values if isinstance(outputs, RaggedTensor) else outputs, "aux_labels")
    if (negative := values < -1).any():
        raise ValueError(f"aux_labels holds {values[first_true(negative)]}, but OpenFst has no negative labels")
    scores = fsa.scores.detach().cpu().float()
    if (invalid := ~(scores < torch.inf)).any():
        arc = first_true(invalid)
        raise ValueError(f"scores[{arc}] is {fsa.scores[arc].item()}, for which OpenFst has no weight")
    plain = assemble(fsa._structure.to("cpu"), fsa.labels.cpu(), {"scores": scores}, {})
    if not isinstance(outputs, RaggedTensor):
        plain.aux_labels = values
        return plain
    plain.aux_labels = outputs.with_values(values).remove_values_leq(0)
    return expand_ragged_attributes(plain)


def openfst_arcs(fsa: Fsa) -> OpenFstArcs:
    """The same paths with the same scores, in either semiring.

    An arc labelled -1 becomes its source's final weight. Where that would lose something, because it has an output
    or its source has several, it becomes an epsilon arc instead, and the last state stays as a final one.
    """
    if fsa._structure.batched:
        raise ValueError("an OpenFst file holds one automaton, not a batch; choose one with [i]")
    survey_of(fsa)
    fsa = _with_plain_outputs(fsa)
    num_states, sources, labels = fsa._structure.num_states, fsa._structure.sources().numpy(), fsa.labels.numpy()
    arcs = np.empty(fsa.num_arcs, ARC)
    arcs["label"], arcs["aux_label"] = labels.clip(min=0), fsa.aux_labels.numpy().clip(min=0)
    arcs["cost"], arcs["dest"] = 0 - fsa.scores.numpy(), fsa._structure.dests.numpy()

    ending = np.flatnonzero(labels == -1)
    is_alone = np.bincount(sources[ending])[sources[ending]] == 1
    weights = ending[is_alone & (arcs["aux_label"][ending] == 0)]
    final_costs = np.full(num_states, np.inf, np.float32)
    final_costs[sources[weights]], final_costs[-1:] = arcs["cost"][weights], 0
    if len(weights) == len(ending):
        final_costs = final_costs[:-1]
    whole_arcs = arcs.view(f"V{ARC.itemsize}")  # NumPy copies fields one at a time.
    return OpenFstArcs(final_costs, np.delete(sources, weights), np.delete(whole_arcs, weights).view(ARC))
