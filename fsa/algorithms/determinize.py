"""Weighted determinization."""

import enum

import torch

from fsa.algorithms.arc_kinds import carried_arcs
from fsa.algorithms.connect import connect
from fsa.algorithms.host import built_from_host, from_host, rows_from_host, to_host
from fsa.core import properties
from fsa.core.attributes import Origin, carry
from fsa.core.budget import arc_budget
from fsa.core.fsa import Fsa
from ragged import _native
from ragged.launch import eager


class DeterminizeWeightPushingType(enum.IntEnum):
    """How much of the scores of the arcs that it merges a new arc takes: their maximum, or for kLog their log-sum."""

    kTropicalWeightPushing = 0
    kLogWeightPushing = 1
    kNoWeightPushing = 2


@eager
def determinize(
    fsa: Fsa,
    weight_pushing_type: DeterminizeWeightPushingType = DeterminizeWeightPushingType.kNoWeightPushing,
    *,
    log_semiring: bool = False,
    max_arcs: int | None = None,
) -> Fsa:
    """`fsa` with one path for each label sequence, whose score and attributes are those of the best. Runs on the CPU.

    With `log_semiring`, its score is instead the log-sum over all of them, and its attributes those of one. Label 0
    counts as an ordinary symbol. `weight_pushing_type` decides where on a path its score stands. Integer attributes
    turn ragged, and stand on the first arc at which the best path is certain. A sorted, deterministic input is returned
    itself.

    Where cycles leave no deterministic equivalent, this raises a RuntimeError. So does a result past `max_arcs`, or by
    default one that is far larger than the input.
    """
    if fsa.requires_grad and torch.is_grad_enabled():
        raise ValueError("determinize is not differentiable; detach() the input")
    push_log_sums = DeterminizeWeightPushingType(weight_pushing_type) == DeterminizeWeightPushingType.kLogWeightPushing
    if fsa.properties & properties.ARC_SORTED_AND_DETERMINISTIC:
        return fsa
    fsa = connect(fsa)  # Dead cycles could keep the construction from ending.
    batch = to_host(fsa._structure, fsa.labels, fsa.scores)
    carried = carried_arcs(fsa).numpy(force=True)  # Paths with equal attributes then share output states.
    options = push_log_sums, bool(log_semiring), arc_budget(max_arcs), max_arcs is None
    built, scores, arc_map = _native.determinize(batch, carried, *options)
    return carry(
        *built_from_host(built, fsa._structure.batched, fsa.device),
        Origin(fsa, rows_from_host(arc_map, fsa.device)),
        given={"scores": from_host(scores, fsa.device).to(fsa.scores.dtype)},
    )
