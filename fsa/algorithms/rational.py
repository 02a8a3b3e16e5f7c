"""Union, concatenation, closure and reversal. Each keeps the arcs of its input, and joins them with epsilons.

Over frames there are no epsilons, since 0 is a class. For such graphs, each can take its own joins out again.
"""

import torch

from fsa.algorithms.joins import without_joins
from fsa.algorithms.rewire import Arcs, mend_aux_labels_, wired
from fsa.core.attribute_store import AttributeValueError
from fsa.core.attributes import Origin, carry
from fsa.core.batch import cat, index_fsa, paired
from fsa.core.fsa import Fsa, survey_of, with_joins_of
from ragged.indexes import count_up, gather, splits_from_sizes, true_positions
from ragged.launch import eager


def _rewired(
    fsa: Fsa, num_states: torch.Tensor, batched: bool, epsilons: bool, *parts: Arcs, mends: bool = False
) -> Fsa:
    """With `mends`, final arcs have changed, and the -1 of aux labels follows them."""
    survey_of(fsa)
    structure, labels, arc_map = wired(splits_from_sizes(num_states, "states")[0], batched, *parts)
    result = carry(structure, labels, Origin(fsa, arc_map))
    if mends:
        mend_aux_labels_(result)
    if not epsilons:
        return with_joins_of(without_joins(result, (labels == 0) & (gather(fsa.labels, arc_map, -1) == -1)), fsa)
    result.__dict__["_has_joins"] = True
    return result


@eager
def union(fsas: Fsa, *, epsilons: bool = True) -> Fsa:
    """One automaton with the paths of every member of the batch `fsas`, which a new start state enters by epsilons.

    Graphs over frames need `epsilons=False`. Then 0 is a label like any other, each join is merged into an arc beside
    it, and only the states that lie on a path are kept. The paths and their scores are the same.
    """
    structure = fsas._structure
    sizes = (structure.state_splits.diff() - 1).clamp_(min=0)  # They share one final state.
    firsts, total = splits_from_sizes(sizes, "states")
    firsts += 1
    offsets = gather(firsts, structure.fsa_of_arcs())
    dests = torch.where(fsas.labels == -1, total + 1, structure.dests + offsets)
    sources = structure.sources() - structure.start_of_arcs() + offsets
    entries = firsts[:-1][sizes > 0]
    return _rewired(
        fsas,
        sizes.new_tensor([total + 2 if total else 0]),
        False,
        epsilons,
        Arcs(torch.zeros_like(entries), entries, 0),
        Arcs(sources, dests, fsas.labels, count_up(fsas.num_arcs, fsas.device)),
    )


@eager
def concat(*fsas: Fsa, epsilons: bool = True) -> Fsa:
    """A path of the first, then one of the second, and so on. Final arcs become epsilons into the next input.

    Batches pair off, or one of size 1 serves all. The inputs must have the same per-arc attributes. `epsilons` is as
    for `union`.
    """
    joined = cat(fsas)
    for i, fsa in enumerate(fsas):
        if (extra := fsa._tensor_attr.keys() - joined._tensor_attr.keys()) and fsa.num_arcs:
            raise AttributeValueError(f"input {i} has the attribute {min(extra)!r}, which another lacks")
    chosen, batched = paired(**{f"input {i}": fsa for i, fsa in enumerate(fsas)})
    counts = joined.labels.new_tensor([fsa._structure.num_fsas for fsa in fsas])
    members = torch.stack(chosen, 1) + splits_from_sizes(counts)[0][:-1]  # [output][part]
    has_empty_part = (joined._structure.state_splits.diff()[members] == 0).any(1)
    parts = index_fsa(joined, members.masked_fill_(has_empty_part[:, None], -1).flatten())

    # A part's final state becomes the next one's start.
    structure, part_of_arcs = parts._structure, parts._structure.fsa_of_arcs()
    sizes = (structure.state_splits.diff() - 1).clamp_(min=0).view(-1, len(fsas))
    merged = splits_from_sizes(~has_empty_part)[0][:-1] * (len(fsas) - 1)  # [output] states lost before it
    rank = part_of_arcs % len(fsas)
    sources = structure.sources() - gather(merged, part_of_arcs // len(fsas)) - rank
    dests = structure.dests + gather((sizes.cumsum(1) - sizes).int().flatten(), part_of_arcs)
    labels = torch.where(rank == len(fsas) - 1, parts.labels, parts.labels.clamp(min=0))
    arcs = Arcs(sources, dests, labels, count_up(parts.num_arcs, parts.device))
    return _rewired(parts, sizes.sum(1) + ~has_empty_part, batched, epsilons, arcs, mends=True)


@eager
def closure(fsa: Fsa, *, epsilons: bool = True) -> Fsa:
    """Any number of paths of `fsa` one after another, none included. Final arcs become epsilons back to the start.

    Where arcs re-enter the start state, a new one is put before it. An automaton with no states stays so. `epsilons`
    is as for `union`. Without them, `fsa` may not have an empty path, which could be repeated without end.
    """
    structure, fsas = fsa._structure, fsa._structure.fsa_of_arcs()
    if not epsilons and ((fsa.labels == -1) & (structure.sources() == structure.start_of_arcs())).any():
        raise ValueError(
            "closure without epsilons cannot repeat an empty path; remove the arc from the start to the final state"
        )
    shifts = torch.zeros(structure.num_fsas, dtype=torch.int32, device=fsa.device)
    shifts[fsas[structure.dests == 0]] = 1
    sizes = structure.state_splits.diff() + shifts
    starts = splits_from_sizes(sizes, "states")[0][:-1]
    sources = structure.sources() + gather(starts + shifts - structure.state_splits[:-1], fsas)
    dests = torch.where(fsa.labels == -1, 0, structure.dests + gather(shifts, fsas))
    return _rewired(
        fsa,
        sizes,
        structure.batched,
        epsilons,
        Arcs(sources, dests, fsa.labels.clamp(min=0), count_up(fsa.num_arcs, fsa.device)),
        Arcs(starts[shifts > 0], 1, 0),
        Arcs(starts[sizes > 0], sizes[sizes > 0] - 1, -1),
        mends=True,
    )


@eager
def reverse(fsa: Fsa, *, epsilons: bool = True) -> Fsa:
    """Every path of `fsa`, backwards. The start and the final state swap numbers, and a new final state follows them.

    Attributes stay on their arcs as they are, so the entries of a ragged row keep their order. `epsilons` is as for
    `union`.
    """
    structure, fsas = fsa._structure, fsa._structure.fsa_of_arcs()
    sizes = structure.state_splits.diff()
    nonempty = true_positions(sizes > 0)
    starts = structure.state_splits[:-1] + splits_from_sizes(sizes > 0)[0][:-1]
    last = structure.final_of_arcs()

    def swapped(states: torch.Tensor) -> torch.Tensor:
        return torch.where((states == 0) | (states == last), last - states, states)

    sources = swapped(structure.dests) + gather(starts, fsas)
    dests = swapped(structure.sources() - structure.start_of_arcs())
    return _rewired(
        fsa,
        sizes + (sizes > 0),
        structure.batched,
        epsilons,
        Arcs(sources, dests, fsa.labels.clamp(min=0), count_up(fsa.num_arcs, fsa.device)),
        Arcs(gather(starts + sizes - 1, nonempty), gather(sizes, nonempty), -1),
    )
