"""The total score of each automaton, with cycles or without."""

import math

import torch
from torch import Tensor

from fsa.algorithms.distances import cyclic_log_totals
from fsa.algorithms.levels import is_acyclic
from fsa.algorithms.path_scores import acyclic_totals
from fsa.algorithms.shortest_path import best_paths
from fsa.core.fsa import Fsa
from ragged.launch import eager
from ragged.ops.reduce import sum_rows


@eager
def tot_scores(fsa: Fsa, use_double_scores: bool, log_semiring: bool) -> Tensor:
    if is_acyclic(fsa._structure):
        totals = acyclic_totals(fsa, log_semiring)
    elif log_semiring:
        totals = cyclic_log_totals(fsa, "get_tot_scores")
    else:
        paths = best_paths(fsa, "get_tot_scores")
        splits = paths._structure.fsa_arc_splits()
        totals = sum_rows(splits, paths.scores.double()).masked_fill(splits.diff() == 0, -math.inf)
    return totals.to(torch.float64 if use_double_scores else torch.float32)
