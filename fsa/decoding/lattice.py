"""k2's two shorthands for decoding."""

import warnings

import torch
from torch import Tensor

from fsa.algorithms.shortest_path import shortest_path
from fsa.core.dense import DenseFsaVec
from fsa.core.emissions import check_emissions
from fsa.core.fsa import Fsa
from fsa.search.beam import intersect_dense_pruned
from ragged.indexes import MAX_ELEMENTS, as_ints, count_up, first_true
from ragged.launch import eager


@eager
def get_lattice(
    log_prob: Tensor,
    log_prob_len: Tensor,
    decoding_graph: Fsa,
    search_beam: float = 20,
    output_beam: float = 8,
    min_active_states: int = 30,
    max_active_states: int = 10000,
    subsampling_factor: int = 1,
) -> Fsa:
    """`intersect_dense_pruned` for [utterance][frame][class] log-probabilities and their lengths.

    A length may pass the end by less than `subsampling_factor`.
    """
    if log_prob.ndim != 3:
        raise ValueError(f"log_prob must be [utterance][frame][class], not of the shape {list(log_prob.shape)}")
    if not 1 <= subsampling_factor <= MAX_ELEMENTS:
        raise ValueError(f"subsampling_factor must be from 1 to {MAX_ELEMENTS:,}, not {subsampling_factor}")
    lengths, frames = as_ints(log_prob_len, "log_prob_len").cpu(), log_prob.shape[1]
    if len(lengths) != len(log_prob):
        raise ValueError(f"log_prob_len needs an entry for each of {len(log_prob)} utterances, but has {len(lengths)}")
    if (outside := (lengths < 0) | (lengths.long() >= frames + (subsampling_factor if frames else 1))).any():
        i = first_true(outside)
        raise ValueError(
            f"log_prob_len[{i}] is {lengths[i]}, but log_prob, as [utterance][frame][class], has {frames} frames"
        )
    segments = torch.stack([count_up(len(lengths), lengths.device), torch.zeros_like(lengths), lengths], 1)
    dense = DenseFsaVec(log_prob, segments, allow_truncate=subsampling_factor - 1)
    try:
        check_emissions(dense, "log_prob")
    except ValueError as error:  # k2 takes any scores here, so its programs must go on.
        warnings.warn(str(error), stacklevel=1)
    return intersect_dense_pruned(decoding_graph, dense, search_beam, output_beam, min_active_states, max_active_states)


@eager
def one_best_decoding(lattice: Fsa, use_double_scores: bool = True) -> Fsa:
    """`shortest_path`."""
    return shortest_path(lattice, use_double_scores)
