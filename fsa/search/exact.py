"""The exact lattice of a graph and a network's output."""

import warnings

import torch
from torch import Tensor

from fsa.algorithms.levels import note_layers
from fsa.core.attributes import GRAPH_ONLY, from_arc_map
from fsa.core.budget import usable_memory
from fsa.core.dense import Lengths, NetworkOutput, as_dense
from fsa.core.fsa import Fsa
from fsa.core.structure import Structure
from fsa.search.utterances import Utterances, checked_beam
from ragged.indexes import MAX_ELEMENTS, check_size, count_up, empty_ints, gather, ranges, unchecked_splits, zero_ints
from ragged.launch import eager, launch

_BYTES_PER_CELL = 16
_WIDEST_RETRY_BEAM = 64.0
_NARROWEST_RETRY_BEAM = 1e-3


@eager
def intersect_dense(
    a_fsas: Fsa,
    b_fsas: NetworkOutput,
    output_beam: float,
    max_states: int = 15_000_000,
    max_arcs: int = 1_073_741_824,
    a_to_b_map: Tensor | None = None,
    seqframe_idx_name: str | None = None,
    frame_idx_name: str | None = None,
    *,
    lengths: Lengths | None = None,
) -> Fsa:
    """For each utterance, a lattice of every arc on a path within `output_beam` of the best. Differentiable.

    A path goes through one of the graphs `a_fsas`, and reads a label at each frame of `b_fsas`. That and `lengths` are
    a network's output in any form, as for `dense_tot_scores`. Label 0 is an ordinary symbol, the blank. One graph may
    serve all utterances; or there is one for each; or graph i meets utterance `a_to_b_map[i]`.

    This takes 16 bytes for each frame and graph state, so large graphs want `intersect_dense_pruned`. A lattice past
    `max_states` or `max_arcs` has its beam narrowed, with a warning. `frame_idx_name` and `seqframe_idx_name` name
    attributes to hold each arc's frame within its utterance, and its row of `DenseFsaVec.scores`.
    """
    if min(max_states, max_arcs) < 0:
        raise ValueError(f"max_states and max_arcs must be 0 or more, not {max_states} and {max_arcs}")
    batch = Utterances(a_fsas, as_dense(b_fsas, "b_fsas", lengths), a_to_b_map)
    device = batch.device
    trellis = _empty_trellis(batch, checked_beam(output_beam, "output_beam"))
    layers = batch.step_splits + count_up(batch.count + 1, device)  # [utterance + 1] -> layer
    num_states, num_arcs = _measure(batch, trellis, max_states, max_arcs)
    layer_splits, step_arc_splits = unchecked_splits(trellis["num_states"]), unchecked_splits(trellis["num_arcs"])
    arc_splits, dests, arc_map = (empty_ints(size, device) for size in (num_states + 1, num_arcs, num_arcs))
    arc_splits[-1:].fill_(num_arcs)
    launch(
        "FillLattice",
        device,
        batch.num_steps,
        batch=batch.arguments,
        trellis=trellis,
        utterance_of=ranges(batch.step_splits, batch.num_steps, None, 0),
        layer_splits=layer_splits,
        step_arc_splits=step_arc_splits,
        arc_splits=arc_splits,
        dests=dests,
        arc_map=arc_map,
    )
    del trellis
    structure = Structure.of(gather(layer_splits, layers), arc_splits, dests)
    note_layers(structure, batch.step_splits, layer_splits)
    lattices = from_arc_map(batch.graphs, structure, arc_map, GRAPH_ONLY)
    return batch.with_frames(lattices, step_arc_splits, seqframe_idx_name, frame_idx_name)


def _measure(batch: Utterances, trellis: dict[str, Tensor], max_states: int, max_arcs: int) -> tuple[int, int]:
    """Fill the trellis, narrowing beams until each lattice is within the limits. Returns their states and arcs."""
    device = batch.device
    while True:
        reports = torch.zeros(batch.count, 3, dtype=torch.int64, device=device)
        launch("MeasureLattice<WideTeam>", device, batch.count, batch=batch.arguments, trellis=trellis, reports=reports)
        outcomes, states, arcs = reports.T.tolist()
        batch.check(outcomes)
        too_large = [own_states > max_states or own_arcs > max_arcs for own_states, own_arcs in zip(states, arcs)]
        if not any(too_large):
            return check_size(sum(states), "states"), check_size(sum(arcs), "arcs")
        limits = f"max_states={max_states} or max_arcs={max_arcs}"
        _narrow(trellis["beams"], torch.tensor(too_large, device=device), limits)


def _empty_trellis(batch: Utterances, beam: float) -> dict[str, Tensor]:
    device = batch.device
    cells = (batch.step_splits.diff().long() + 1) * batch.num_graph_states
    graphs = batch.graphs._structure
    total = (batch.num_steps + batch.count) * graphs.num_states if graphs.num_fsas == 1 else int(cells.sum())
    if total > (limit := min(MAX_ELEMENTS, usable_memory() // _BYTES_PER_CELL if device.type == "cpu" else total)):
        raise RuntimeError(
            f"intersect_dense needs {total:,} cells, one for each frame and graph state, and the limit is "
            f"{limit:,}; use intersect_dense_pruned or a smaller batch"
        )
    return {
        "cell_splits": torch.cat([cells.new_zeros(1), cells.cumsum(0)]),
        "beams": torch.full((batch.count,), beam, dtype=torch.float32, device=device),
        "forward": torch.empty(total, dtype=torch.float32, device=device),
        "slack": torch.empty(total, dtype=torch.float32, device=device),
        "number": empty_ints(total, device),
        "first_arc": empty_ints(total, device),
        "best": torch.empty(batch.num_steps + batch.count, dtype=torch.float32, device=device),
        "num_states": zero_ints(batch.num_steps + batch.count, device),
        "num_arcs": zero_ints(batch.num_steps, device),
    }


def _narrow(beams: Tensor, too_large: Tensor, limits: str) -> None:
    if beams[too_large].min() < _NARROWEST_RETRY_BEAM:
        raise RuntimeError(f"intersect_dense: even the best paths alone exceed {limits}")
    warnings.warn(f"intersect_dense narrowed output_beam for a lattice that exceeded {limits}", stacklevel=5)
    beams[too_large] = (beams[too_large] / 2).clamp(max=_WIDEST_RETRY_BEAM)
