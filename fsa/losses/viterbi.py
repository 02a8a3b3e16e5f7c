"""Totals in the tropical semiring: the score of each utterance's best path."""

import torch
from torch import Tensor

from fsa.algorithms.entering import group_entering
from fsa.losses.paths import path_scores
from fsa.search.utterances import Utterances
from ragged.indexes import empty_ints, gather, materialized
from ragged.launch import C_NAMES, lanes_for, launch


def best_totals(utterances: Utterances) -> Tensor:
    """[utterance] float64."""
    path, totals = best_paths(utterances)
    return path_scores(utterances, path, 1).where(totals.isfinite(), totals)


def best_paths(utterances: Utterances) -> tuple[Tensor, Tensor]:
    """[step] the arc taken, or -1 where there is no path; and [utterance] the total."""
    graphs, log_probs, device = utterances.graphs, utterances.dense._log_probs, utterances.device
    entering, arcs = graphs._structure.derived(group_entering)
    states = utterances.num_graph_states.cpu().long()
    max_states = max(states.tolist(), default=0)
    room = max((states * (utterances.dense._duration + 1)).tolist(), default=0)
    lanes = lanes_for(utterances.count, device)
    path = empty_ints(utterances.num_steps, device).fill_(-1)
    totals = torch.empty(utterances.count, dtype=torch.float64, device=device)
    launch(
        f"Viterbi<{C_NAMES[log_probs.dtype]}>",
        device,
        utterances.count,
        entering=entering,
        arcs=arcs,
        labels=gather(graphs.labels, arcs),
        scores=gather(graphs.scores.detach().double(), arcs),
        graph_of=utterances.graph_of,
        log_probs=materialized(log_probs.detach()),
        num_classes=utterances.num_classes,
        step_splits=utterances.step_splits,
        step_rows=utterances.step_rows,
        best=totals.new_empty(2 * lanes * max_states),
        max_states=max_states,
        pointers=empty_ints(lanes * room, device),
        room=room,
        path=path,
        totals=totals,
    )
    return path, totals
