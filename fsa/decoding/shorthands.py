"""k2's shorthands for decoding."""

import warnings

import numpy as np
from torch import Tensor

from fsa.algorithms.shortest_path import shortest_path
from fsa.core.attribute_store import label_attribute
from fsa.core.dense import Lengths, NetworkOutput, as_dense, from_padded
from fsa.core.emissions import check_emissions
from fsa.core.fsa import Fsa
from fsa.search.beam import intersect_dense_pruned
from ragged import RaggedTensor
from ragged.indexes import MAX_ELEMENTS
from ragged.launch import eager


@eager
def get_lattice(
    log_prob: NetworkOutput,
    log_prob_len: Lengths | None,
    decoding_graph: Fsa,
    search_beam: float = 20,
    output_beam: float = 8,
    min_active_states: int = 30,
    max_active_states: int = 10000,
    subsampling_factor: int = 1,
) -> Fsa:
    """A batch of lattices, from searching `decoding_graph` with a network's output. k2's form of
    `intersect_dense_pruned`.

    `log_prob` is [utterance][frame][class] and `log_prob_len` [utterance], or they are any other form, as for
    `dense_tot_scores`. A length may pass the end by less than `subsampling_factor`. The limits are as for
    `intersect_dense_pruned`.
    """
    if not 1 <= subsampling_factor <= MAX_ELEMENTS:
        raise ValueError(f"subsampling_factor must be from 1 to {MAX_ELEMENTS:,}, not {subsampling_factor}")
    if log_prob_len is not None and isinstance(log_prob, (Tensor, np.ndarray)):
        dense = from_padded(log_prob, log_prob_len, "log_prob", "log_prob_len", subsampling_factor - 1)
    else:
        dense = as_dense(log_prob, "log_prob", log_prob_len)
    try:
        check_emissions(dense, "log_prob")
    except ValueError as error:  # k2 takes any scores here, so its programs must go on.
        warnings.warn(str(error), stacklevel=1)
    return intersect_dense_pruned(decoding_graph, dense, search_beam, output_beam, min_active_states, max_active_states)


@eager
def one_best_decoding(lattice: Fsa, use_double_scores: bool = True) -> Fsa:
    """The best path of each `lattice` in a batch, as a chain: k2's name for `shortest_path`.

    `use_double_scores` changes nothing.
    """
    return shortest_path(lattice, use_double_scores)


@eager
def get_aux_labels(best_paths: Fsa) -> list[list[int]]:
    """A list of the aux labels along each of `best_paths`, a batch from `shortest_path`, without 0 and -1."""
    shape, aux_labels = best_paths._structure.batch_shape, label_attribute(best_paths, "aux_labels")
    if isinstance(aux_labels, RaggedTensor):
        shape, aux_labels = shape.compose(aux_labels.shape), aux_labels.values
    while shape.num_axes > 2:
        shape = shape.remove_axis(1)
    return RaggedTensor(shape, aux_labels).remove_values_leq(0).tolist()
