"""The arcs that enter each state."""

from torch import Tensor

from fsa.core.structure import Structure
from ragged.indexes import empty_ints, zero_ints
from ragged.launch import launch


def group_entering(structure: Structure) -> tuple[dict[str, Tensor], Tensor]:
    """The reversed batch, as the kernels' `Graphs`, and the arc at each of its positions."""
    device = structure.device
    splits = zero_ints(structure.num_states + 1, device)
    arcs, sources = empty_ints(structure.num_arcs, device), empty_ints(structure.num_arcs, device)
    launch(
        "GroupEntering",
        device,
        structure.num_fsas,
        graphs=structure.graphs,
        ends=splits[1:],
        arcs=arcs,
        sources=sources,
    )
    return {"state_splits": structure.state_splits, "arc_splits": splits, "dests": sources}, arcs
