"""Moving scores along paths, without changing any path's sum."""

import math

from torch import Tensor

from fsa.algorithms.distances import state_totals, totals_to_end
from fsa.core.fsa import Fsa
from ragged.indexes import gather
from ragged.launch import eager


def reweighted(fsa: Fsa, scores: Tensor, potentials: Tensor) -> Tensor:
    """[arc] its score, plus the potential of its destination, less that of its source; -inf where one is infinite."""
    after, before = gather(potentials, fsa._structure.batch_dests()), gather(potentials, fsa._structure.sources())
    return (scores + (after - before)).masked_fill(~(after.isfinite() & before.isfinite()), -math.inf)


@eager
def push_weights(fsa: Fsa, *, log_semiring: bool = False, to_final: bool = False, remove_total: bool = False) -> Fsa:
    """`fsa` with its scores moved toward the start, so that the arcs leaving each state have a maximum of 0.

    With `log_semiring` their log-sum is 0 instead. With `to_final` they move toward the end, and that holds of the arcs
    entering each state. Paths keep their scores and gradients, so the automaton's total stays on the arcs of the start,
    or of the final state, unless `remove_total` subtracts it as a constant. Arcs on no path may become -inf. Cyclic
    input is solved on the CPU.
    """
    structure = fsa._structure
    potentials, _, totals = totals_to_end(fsa, "push_weights", log_semiring)
    if to_final:
        potentials = -state_totals(fsa, "push_weights", log_semiring)[0]
    # A path gains the final state's potential and loses the start's. The total stays at the end pushed toward.
    anchors, others = structure.start_states(), structure.final_states()
    if to_final:
        anchors, others = others, anchors
    kept = gather(potentials, others) + (totals * (-1 if to_final else 1) if remove_total else 0)
    potentials[anchors[anchors >= 0]] = kept[anchors >= 0]
    result = fsa.clone()
    result.scores = reweighted(fsa, fsa.scores, potentials).to(fsa.scores.dtype)
    return result
