"""A network's output as ordinary automata."""

import torch

from fsa.core.dense import Lengths, NetworkOutput, as_dense, steps_of
from fsa.core.fsa import Fsa, assemble
from fsa.core.structure import Structure
from ragged.indexes import count_up, gather, ranges, splits_from_sizes, zero_ints
from ragged.launch import eager


@eager
def convert_dense_to_fsa_vec(dense_fsa_vec: NetworkOutput, lengths: Lengths | None = None) -> Fsa:
    """For each utterance, an automaton with a state for each frame, and an arc from it for each class.

    `dense_fsa_vec` and `lengths` are a network's output in any form, as for `dense_tot_scores`. Gradients reach it.
    """
    dense_fsa_vec = as_dense(dense_fsa_vec, "dense_fsa_vec", lengths)
    log_probs, device = dense_fsa_vec._log_probs, dense_fsa_vec.device
    step_splits, rows = steps_of(dense_fsa_vec)
    state_splits = step_splits + count_up(len(step_splits), device)
    states = ranges(step_splits, len(rows), state_splits, 1)  # [step] -> the state that it leaves
    degrees = zero_ints(int(state_splits[-1]), device)
    degrees[states] = torch.where(rows < 0, 1, log_probs.shape[2]).int()
    arc_splits, num_arcs = splits_from_sizes(degrees, "arcs")
    step_arc_splits = torch.cat([arc_splits[states], arc_splits[-1:]])
    next_states = ranges(step_splits, len(rows), torch.ones_like(step_splits), 1)
    labels = ranges(step_arc_splits, num_arcs, rows.clamp(max=0), 1)
    cells = ranges(step_arc_splits, num_arcs, (rows * log_probs.shape[2]).masked_fill_(rows < 0, -1), 1)
    structure = Structure.of(state_splits, arc_splits, ranges(step_arc_splits, num_arcs, next_states, 0))
    return assemble(structure, labels, {"scores": gather(log_probs.flatten(), cells)}, {})
